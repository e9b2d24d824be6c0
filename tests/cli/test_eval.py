import json
import re
import shutil

import pytest
import torch
from PIL import ExifTags, Image

import stabletta
from stabletta.imaging.corruptions.catalogue import ALEXNET_ERROR
from stabletta.methods.chain import settings_of

METRICS = ("top1", "top5", "nll", "ece")


def figures(run):
    return [run[name] for name in METRICS]


def assert_same_answers(predictions, answers):
    assert [row["label"] for row in predictions] == [answer.label for answer in answers]
    assert [float(row["confidence"]) for row in predictions] == pytest.approx([a.confidence for a in answers], abs=1e-4)


def test_the_summary_keeps_its_contract(cli, tiny, tiny_cnn, class_folders, tmp_path):
    result = cli("eval", class_folders, "--out", tmp_path, *tiny, "-n", 4, "--limit", 500)
    summary = json.loads((tmp_path / "summary.json").read_text())
    plain, stable, auto = summary["runs"]
    assert (auto["method"], auto["chain"], auto["passes"]) == (
        "auto",
        "four-views",
        4,
    ) and "auto, four-views" in result.out
    assert summary["format"] == 2 and summary["warnings"] == [] and summary["versions"]["torch"]
    for run, method in ((plain, "plain"), (stable, "stable")):
        expected = {"model": tiny_cnn.name, "method": method, "order": "shuffled", "corruption": "clean"}
        assert run.items() >= (expected | {"severity": 0, "images": 72}).items() and run["images_per_second"] > 0
    files = sorted(class_folders.rglob("*.png"))
    logits = tiny_cnn(torch.stack([tiny_cnn.framing.cut(Image.open(file)) for file in files]) / 255)
    targets = torch.tensor([tiny_cnn.labels.names.index(file.parent.name) for file in files])
    assert plain["top1"] == int((logits.argmax(-1) == targets).sum()) / 72
    assert plain["nll"] == pytest.approx(float(torch.nn.functional.cross_entropy(logits, targets)), abs=1e-5)
    assert stable["vs_plain"]["fixed"] - stable["vs_plain"]["broken"] == round(72 * (stable["top1"] - plain["top1"]))
    assert "order shuffled" in result.out and "Evaluating" in result.err and "Evaluating" not in result.out


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
def test_each_method_answers_as_it_does_in_the_library(evaluate, tiny_cnn, class_folders, tmp_path, rows):
    methods = "stable,tta,scales,feature-crop,batch-mean,batch-stats,tent,coherent"
    options = ["--method", methods, "-n", 3, "-k", 2, "--partner", "batch,reference", "--views", "ten-crop,mixup"]
    runs = evaluate(*options, "--seed", 5, "--order", "bursts:6")["runs"]
    assert len(runs) == 12
    for run in runs:
        predictions = rows(tmp_path / "out" / run["predictions"])
        settings = {name: run[name] for name in ("n", "k", "views", "vote", "partner") if name in run}
        settings = {name: value for name, value in settings.items() if name in settings_of([run["method"]])}
        files = [class_folders / row["file"] for row in predictions]
        assert_same_answers(predictions, stabletta.predict(files, tiny_cnn, run["method"], seed=5, **settings))


def test_a_table_of_n_k_and_votes_costs_one_run(evaluate, forwards):
    grid = evaluate(
        "--method", "stable", "-n", "2,4,8", "-k", "1,6", "--vote", "nss,logit,hard,soft", "--partner", "batch"
    )["runs"]
    # Loading, warming up and counting operations pass single images.
    assert sum(size for size in forwards if size > 1) == 72 * (1 + 8)
    assert len(grid) == 1 + 3 * 5 and all(run["passes"] == run["n"] for run in grid[1:])
    by_settings = {(run["n"], run["vote"], run.get("k")): figures(run) for run in grid[1:]}
    alone = evaluate("-n", 4, "-k", 1, "--partner", "batch", out="alone")["runs"][1]
    assert by_settings[4, "nss", 1] == pytest.approx(figures(alone), abs=1e-5)
    assert by_settings[8, "nss", 6] == pytest.approx(by_settings[8, "logit", None])


def test_sorted_order_leaks_labels_and_the_run_says_so(evaluate):
    options = ["--partner", "batch,reference", "--order", "sorted,shuffled", "--batch-size", 12]
    summary = evaluate("--method", "stable", "-n", 4, *options)
    runs = {(run["order"], run.get("partner")): run for run in summary["runs"]}
    assert runs["sorted", "batch"]["leakage"] == {"same_label": 1, "chance": 11 / 71, "above_chance": True}
    assert not runs["shuffled", "batch"]["leakage"]["above_chance"] and not runs["sorted", "reference"]["leakage"]
    assert runs["sorted", "batch"]["top1"] > runs["shuffled", "batch"]["top1"]
    assert figures(runs["sorted", "reference"]) == pytest.approx(figures(runs["shuffled", "reference"]), abs=1e-5)
    assert [runs["sorted", at]["vs_plain"]["resampled"] for at in ("batch", "reference")] == ["batches", "images"]
    assert [warning[:29] for warning in summary["warnings"]] == ["Label leakage in order sorted"]


@pytest.mark.parametrize(("span", "lookahead"), [("causal", 0), ("window:4", 4)])
def test_a_span_is_the_librarys_lookahead(evaluate, tiny_cnn, class_folders, tmp_path, rows, span, lookahead):
    run = evaluate("--method", "coherent", "--order", "sorted", "--span", span)["runs"][1]
    predictions = rows(tmp_path / "out" / run["predictions"])
    files = [class_folders / row["file"] for row in predictions]
    assert_same_answers(predictions, stabletta.predict(files, tiny_cnn, "coherent", lookahead=lookahead))


def test_the_protocols_flags_take_lists_and_the_output_opens_with_the_conclusion(cli, tiny, class_folders, tmp_path):
    options = "--method tent --reset corruption,continual --rate 0.01,1e-3 --batch-size 4,8 --limit 8 --workers 0"
    options += " --corruption contrast,pixelate --mix-corruptions"
    out = cli("eval", class_folders, "--out", tmp_path, *tiny, *options.split()).out
    assert out.startswith("Keep plain (batches of 4)") and "corruptions mixed in one stream" in out
    assert len(re.findall("^tent, rate=0.001, continual", out, re.M)) == 4


def test_coherent_helps_within_sorted_batches(evaluate):
    plain, coherent = evaluate("--method", "coherent", "--order", "sorted")["runs"]
    assert coherent["top1"] > plain["top1"] and (coherent["passes"], coherent["images"]) == (1, 72)


def test_known_bursts_are_smoothed_whole(evaluate, tiny_cnn, class_folders, tmp_path, rows):
    files = sorted(class_folders.rglob("*.png"))
    bursts = {file.name: f"{file.parent.name}{number % 2}" for number, file in enumerate(files)}
    lines = [f"{file.name},{file.parent.name},{bursts[file.name]}" for file in files]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,group", *lines]))
    run = evaluate("--method", "coherent", "--order", "groups", "--labels", tmp_path / "labels.csv")["runs"][1]
    predictions = rows(tmp_path / "out" / run["predictions"])
    files = [class_folders / row["file"] for row in predictions]
    assert_same_answers(
        predictions, stabletta.predict(files, tiny_cnn, "coherent", groups=[bursts[f.name] for f in files])
    )


def test_a_limit_on_sorted_data_takes_whole_classes(evaluate):
    (run,) = evaluate("--method", "plain", "--order", "sorted", "--limit", 30)["runs"]
    assert run["images"] == 24


def test_unreadable_images_are_listed_and_shift_no_label(evaluate, class_folders, tmp_path, rows):
    data = shutil.copytree(class_folders, tmp_path / "data")
    for number in range(70):
        (data / "red" / f"bad{number}.png").write_bytes(b"junk")
    options = ["--method", "plain,coherent,tent,stable", "-n", 2, "--partner", "batch", "--order", "sorted"]
    damaged, whole = evaluate(*options, data=data), evaluate("--method", "plain", out="whole")
    assert len(damaged["unreadable"]) == 70 and "70 unreadable" in damaged["warnings"][-1]
    assert {(run["images"], run["unreadable"]) for run in damaged["runs"]} == {(72, 70)}
    assert figures(damaged["runs"][0]) == pytest.approx(figures(whole["runs"][0]), abs=1e-5)
    assert all(
        row["file"].startswith(row["true_label"]) for row in rows(tmp_path / "out" / damaged["runs"][1]["predictions"])
    )


def test_accuracy_near_chance_names_the_layout(evaluate, tiny_cnn, tmp_path):
    (tmp_path / "names.txt").write_text("\ufeff" + "\r\n".join(tiny_cnn.labels.names[::-1]) + "\r\n\r\n")
    (warning,) = evaluate("--method", "plain", "--class-names", tmp_path / "names.txt")["warnings"]
    assert "probably wrong" in warning and "class folders" in warning


def test_masking_classes(evaluate, tiny_cnn, class_folders, tmp_path, rows):
    for name in ("teal", "green"):
        shutil.copytree(class_folders / name, tmp_path / "data" / name)
    assert "--mask-classes" in evaluate("--method", "plain", data=tmp_path / "data", out="all")["warnings"][0]
    summary = evaluate("--method", "plain,tent", "--mask-classes", data=tmp_path / "data")
    predictions = rows(tmp_path / "out" / summary["runs"][0]["predictions"])
    answers = stabletta.predict([tmp_path / "data" / row["file"] for row in predictions], tiny_cnn, "plain")
    expected = [max([1, 4], key=answer.log_probabilities.__getitem__) for answer in answers]
    assert [int(row["index"]) for row in predictions] == expected and not summary["warnings"]


def test_exif_orientation_is_obeyed_unless_photos_are_taken_as_stored(cli, tiny, evaluate, paint, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    pictures = {"tagged": paint("red", 0), "stored": paint("red", 0), "turned": paint("red", 0).rotate(180)}
    for name, picture in pictures.items():
        (tmp_path / name / "red").mkdir(parents=True)
        picture.save(tmp_path / name / "red" / "a.png", exif=exif if name == "tagged" else None)

    def nll(name, *flag):
        return evaluate("--method", "plain", *flag, data=tmp_path / name, out=f"{name}{len(flag)}")["runs"][0]["nll"]

    assert nll("tagged") == nll("turned") != nll("stored") == nll("tagged", "--as-stored")
    assert "begun with --as-stored" in evaluate("--method", "plain", data=tmp_path / "tagged", out="tagged1", status=1)
    for command, expected in (("paper table6", "stored"), ("audit -n 1", "turned")):
        out = tmp_path / command.partition(" ")[0]
        cli(*command.split(), tmp_path / "tagged", *tiny, "--out", out, "--workers", 0)
        assert json.loads((out / "summary.json").read_text())["runs"][0]["nll"] == nll(expected)


def test_the_report_is_self_contained_and_keeps_names_as_text(
    evaluate, tiny_cnn, tiny_cnn_folder, class_folders, tmp_path, rows
):
    names, lines = [f"=<u>{name} é" for name in tiny_cnn.labels.names], []
    (tmp_path / "data").mkdir()
    for file in class_folders.rglob("*.png"):
        shutil.copy(file, tmp_path / "data" / f"=<u> é {file.name}")
        lines.append(f"=<u> é {file.name},=<u>{file.parent.name} é")
    (tmp_path / "<u>.csv").write_text("\n".join(lines))
    (tmp_path / "names.txt").write_text("\n".join(names))
    options = ["--labels", tmp_path / "<u>.csv", "--class-names", tmp_path / "names.txt", "--order", "sorted"]
    model = shutil.copytree(tiny_cnn_folder, tmp_path / "<u>model")
    summary = evaluate(*options, "--model", model, "--method", "batch-mean", data=tmp_path / "data")
    page = re.sub(r"<script>.*?</script>", "", (tmp_path / "out" / "report.html").read_text(), count=1, flags=re.S)
    assert "<u>" not in page and "=&lt;u&gt; é " in page and "data:image/jpeg" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert all(row["file"].startswith("'=<u> é") for row in rows(tmp_path / "out" / summary["runs"][0]["predictions"]))


def test_a_tree_scores_as_corruption_on_the_fly_does(cli, evaluate, class_folders, tmp_path):
    for name in ("red", "blue"):
        shutil.copytree(class_folders / name, tmp_path / "data" / name, ignore=shutil.ignore_patterns("*[2-9].png"))
    cli("corrupt", tmp_path / "data", "--corruption", "contrast,shot_noise", "--out", tmp_path / "tree")
    official = evaluate("--method", "plain", data=tmp_path / "tree")
    options = ["--method", "plain", "--corruption", "shot_noise,contrast", "--severity", "1-5"]
    generated = evaluate(*options, data=tmp_path / "data", out="generated")
    assert len(official["runs"]) == 10
    for one, other in zip(official["runs"], generated["runs"], strict=True):
        assert (one["corruption"], one["severity"], not one["generated"]) == (
            other["corruption"],
            other["severity"],
            other["generated"],
        )
        assert figures(one) == pytest.approx(figures(other), abs=1e-4)
    *by_severity, overall = official["means"]
    assert overall["mce"] == pytest.approx(
        sum((1 - run["top1"]) / ALEXNET_ERROR[run["corruption"]] for run in official["runs"]) / 10
    )
    assert by_severity[4]["nll"] == pytest.approx(
        sum(run["nll"] for run in official["runs"] if run["severity"] == 5) / 2
    )
    partial = evaluate("--method", "plain", "--severity", 5, data=tmp_path / "tree", out="partial")
    assert [mean.get("mce") for mean in partial["means"]] == [None]


def test_a_duo_runs_beside_its_members_and_controls(evaluate, tiny_cnn, tiny_vit, class_folders, tmp_path, rows):
    options = ["--small", tiny_vit.name, "--temperatures", "0.5,2", "--method", "tent,coherent", "--mode", "all"]
    runs = evaluate(*options)["runs"]
    assert [run["method"] for run in runs] == ["plain", "plain", "duo", *["batch-stats"] * 3, *["tent"] * 6, "coherent"]
    assert runs[1]["model"] == tiny_vit.name and all(run["vs_batch_stats"] and run["vs_duo"] for run in runs[6:12])
    predictions = rows(tmp_path / "out" / runs[2]["predictions"])
    duo = stabletta.load_duo(tiny_cnn, tiny_vit, (0.5, 2))
    assert_same_answers(predictions, stabletta.predict([class_folders / row["file"] for row in predictions], duo))
    assert stabletta.AdaptationState.load(tmp_path / "out" / runs[6]["state"]).settings.mode == "joint"


def test_a_model_that_cannot_be_had_is_reported_and_the_rest_go_on(cli, tiny, tiny_cnn, class_folders, tmp_path):
    models = f"torchvision/alexnet,{tiny_cnn.name}"
    result = cli("eval", class_folders, "--out", tmp_path / "out", *tiny, "--model", models, "-n", 1, status=1)
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert [entry["model"] for entry in summary["skipped"]] == ["torchvision/alexnet"]
    assert len(summary["runs"]) == 3 and "Skipped torchvision/alexnet" in result.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--method stabel", "Did you mean 'stable'"),
        ("--method duo", "--small"),
        ("--method scales+stable", "at most one"),
        ("--size big", "--size"),
        ("--fit mixed", "--small"),
        ("--temperatures 1,1", "--small"),
        ("-n many", "'many'"),
        ("-n 0", "N must be"),
        ("-n 8-4", "'8-4'"),
        ("-k ,", "no value"),
        ("--seed -1", "seed must be"),
        ("--weights 0.7", "ranges like"),
        ("--order random", "Unknown order"),
        ("--order groups", "folder per burst"),
        ("--method coherent --span window", "Unknown span"),
        ("--batch-size 0", "batch size"),
        ("--severity 3", "needs a corruption"),
        ("--corruption fog --severity 6", "severity must be"),
        ("--corruption foggy", "Did you mean 'fog'"),
        ("--labels absent.csv", "absent.csv"),
        ("--class-names absent.txt", "absent.txt"),
        ("--partner-image absent.jpg", "absent.jpg"),
        ("--frost-textures absent", "absent"),
        ("--calibration absent", "absent"),
        ("--model someone/absent", "check the name"),
        ("--device tpu", "Unknown device"),
        ("--method tent --mode both", "Unknown mode"),
        ("--method tent --rate -1", "learning rate"),
        ("--guard maybe", "maybe"),
        ("--reset continual,never", "Unknown reset"),
        ("--rate fast", "'fast'"),
        ("--mix-corruptions", "two or more corruptions"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(evaluate, tmp_path, options, cause):
    assert cause in evaluate(*options.split(), status=1)
    assert not (tmp_path / "out").exists()


def test_data_that_cannot_be_used(evaluate, tmp_path):
    assert "no data at" in evaluate(data=tmp_path / "data", status=1)
    (tmp_path / "data" / "red").mkdir(parents=True)
    assert "not a folder of images" in evaluate(data=tmp_path / "data", status=1)
    (tmp_path / "data" / "red" / "a.png").touch()
    assert "No image could be read. red/a.png: the file is empty" in evaluate(data=tmp_path / "data", status=1)
    assert "too long" in evaluate(data=tmp_path / ("x" * 300), out="other", status=1)


def test_members_adapt_alone_as_they_would_without_a_duo(evaluate, tiny_vit_folder):
    options = ["--method", "tent", "--guard", "off", "--corruption", "contrast", "--severity", 1]
    pair = ["--small", tiny_vit_folder, "--temperatures", "1,1", "--members", "--rate", 0.01, "--small-rate", 0.03]
    together = {run["on"]: run for run in evaluate(*options, *pair)["runs"] if run["method"] == "tent"}
    large = evaluate(*options, "--rate", 0.01, out="large")["runs"][-1]
    assert list(together) == ["duo", "model", "small"] and together["small"]["tent"]["rate"] == 0.03
    assert (together["model"]["nll"], together["model"]["vs_batch_stats"]) == (large["nll"], large["vs_batch_stats"])


def test_the_modes_of_a_duo_are_one_run_on_one_model(evaluate):
    assert [run["method"] for run in evaluate("--method", "tent", "--mode", "all")["runs"]] == [
        "plain",
        "batch-stats",
        "tent",
    ]


def test_a_chain_runs_beside_the_same_chain_on_its_control(evaluate):
    runs = evaluate("--method", "centre+tent+tta(n=2,views=flip),neighbours", "--limit", 32)["runs"]
    assert [run["method"] for run in runs] == [
        "plain",
        "batch-stats+tta+centre",
        "centre+tent+tta(n=2,views=flip)",
        "neighbours",
    ]
    assert runs[2]["vs_batch_stats"]["difference"] == pytest.approx(runs[2]["top1"] - runs[1]["top1"])


def test_python_gives_what_the_shell_gives_for_a_users_module(evaluate, tiny_cnn, class_folders):
    loading = {"labels": tiny_cnn.labels.names, "backend": "eager", "device": "cpu"}
    result = stabletta.evaluate(
        class_folders, tiny_cnn.network.model, ["plain", "scales+centre"], loading=loading, workers=0
    )
    for ours, theirs in zip(result.runs, evaluate("--method", "scales+centre")["runs"], strict=True):
        assert ours.keys() == theirs.keys() and figures(ours) == figures(theirs)
    assert "scales+centre" in repr(result) and "scales+centre" in result.report()
