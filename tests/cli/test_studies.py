"""`audit`, `paper`, `calibrate` and `sweep`."""

import json
import shutil
from itertools import product

import pytest
import torch
import torchvision

from stabletta import predict
from stabletta.core.seeds import generator
from stabletta.imaging.corruptions.catalogue import TEST
from stabletta.imaging.images import list_images
from stabletta.methods.table import table
from stabletta.studies.experiments import ABLATION_MODELS, published_table1


@pytest.fixture
def common(tiny, class_folders):
    return [class_folders, *tiny, "--workers", 0]


def read(path):
    return json.loads(path.read_text())


def cells(text, start):
    (line,) = (line.strip() for line in text.splitlines() if line.strip().startswith(start))
    return line.removeprefix(start).split()


def test_the_audit_sets_the_orders_side_by_side(cli, common, tmp_path):
    out = cli("audit", *common, "-n", 4, "--batch-size", 12, "--out", tmp_path).out
    top1 = {
        (r["method"], r.get("partner"), r["order"]): f"{100 * r['top1']:.1f}"
        for r in read(tmp_path / "summary.json")["runs"]
    }
    assert cells(out, "plain") == ["1", *[top1["plain", None, "sorted"]] * 2]
    assert cells(out, "stable, partner batch  ")[1::2] == [top1["stable", "batch", at] for at in ("sorted", "shuffled")]
    assert cells(out, "stable, partner reference")[1::2] == [top1["stable", "reference", "sorted"]] * 2
    assert cells(out, "batch-mean")[0] == "1" and cells(out, "Partners with the image's own label")[0] == "100%"
    assert cli("audit", *common, "-n", 4, "--batch-size", 12).out == out and "eager-fp32" in out


@pytest.mark.parametrize(
    ("name", "runs", "rows"),
    [
        ("table1", 2, 1),
        ("table2", 3, 3),
        ("table3", 37, 9),
        ("table4", 9, 2),
        ("table5", 25, 4),
        ("table6", 10, 1),
        ("nss", 37, 12),
    ],
)
def test_the_papers_tables(cli, common, tiny_cnn, tmp_path, name, runs, rows):
    out = cli("paper", name, *common, "--limit", 6, "--out", tmp_path).out
    summary = read(tmp_path / "summary.json")
    assert len(summary["runs"]) == runs and out.count(tiny_cnn.name) == rows and "order sorted" in out
    assert all(f"{100 * run['top1']:.1f}" in out for run in summary["runs"])
    assert "eager-fp32" in out and "order sorted" in (tmp_path / "report.html").read_text()


def test_table_1_names_71_real_weights_and_goes_on_without_most(cli, class_folders, tmp_path):
    published = published_table1()
    assert len(published) == 71 and set(ABLATION_MODELS) <= set(published)
    name = "torchvision/shufflenet_v2_x0_5.IMAGENET1K_V1"
    url = torchvision.models.ShuffleNet_V2_X0_5_Weights.IMAGENET1K_V1.url
    (folder := tmp_path / "torch" / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(torchvision.models.shufflenet_v2_x0_5().state_dict(), folder / url.rpartition("/")[2])
    shutil.copytree(class_folders / "red", tmp_path / "data" / "n01440764")
    options = ["--limit", 2, "--backend", "eager", "--workers", 0, "--out", tmp_path / "out"]
    out = cli("paper", "table1", tmp_path / "data", *options, status=1).out
    assert cells(out, name)[1::2] == [published[name][key] for key in ("plain_top1", "stable_top1", "stable_top5")]
    skipped = read(tmp_path / "out" / "summary.json")["skipped"]
    assert len(skipped) == 70 and all(entry["cause"].startswith("Cannot download") for entry in skipped)


def test_one_pass_serves_both_analyses(cli, common, tmp_path, forwards):
    assert cells(cli("paper", "normality", *common, "--limit", 4, "--out", tmp_path).out, "stable")[0] == "24"
    forwards.clear()
    out = cli("paper", "holder", *common, "--limit", 4, "--out", tmp_path).out
    found = {row["policy"]: row for row in read(tmp_path / "spread.json")["rows"]}
    assert len(found) == 9 and sum(forwards) <= 1 and (tmp_path / "spread.html").is_file()
    assert cells(out, "stable")[0] == f"{found['stable']['holder']['input_distance']:.3f}" and "eager-fp32" in out


def test_calibrate_writes_what_eval_and_predict_read(cli, tiny, common, evaluate, tiny_vit, class_folders, tmp_path):
    file, small = tmp_path / "duo.json", ["--small", tiny_vit.name]
    fits = ["--fit", "clean,mixed,oracle,network", "--corruption", "contrast", "--severity", 3, "--hidden", 8]
    out = cli("calibrate", *common, *small, *fits, "--test-corruption", "pixelate", "--limit", 40, "--out", file).out
    content = read(file)
    provenance, held_out = content["provenance"], content["provenance"]["held_out"]
    assert (
        set(content["fits"]) == {"clean", "mixed", "contrast", "pixelate"} and content["small"]["name"] == tiny_vit.name
    )
    assert provenance["photos"] == {"fit": 32, "report": 8} and provenance["fitted_on"] == ["clean", "contrast 3"]
    assert content["default"] == min(
        ["clean", "mixed", "network"], key=lambda fit: sum(at[fit]["nll"] for at in held_out.values())
    )
    assert provenance["engine"] == "eager-fp32" and "eager-fp32" in out
    assert cells(out, "pixelate 3")[0] == f"{content['fits']['pixelate']['large']:.3f}"

    use = [*small, "--temperatures", file]
    runs = evaluate(
        "--method", "duo", *use, "--fit", "mixed,oracle,network", "--corruption", "contrast", "--limit", 12
    )["runs"]
    assert [run["temperatures"] for run in runs[2:]] == [content["fits"][at] for at in ("mixed", "contrast", "mixed")]
    assert "no oracle temperatures for fog" in evaluate(
        *use, "--fit", "oracle", "--corruption", "fog", out="fog", status=1
    )
    (record,) = cli("predict", class_folders / "red" / "red0.png", *tiny, *use, "--fit", "network", "--json").records
    assert (record["method"], record["passes"]) == ("duo", 2)


def test_a_clean_fit_ignores_the_held_out_photos_labels(cli, common, tiny_vit, class_folders, tmp_path):
    names, held_out = list_images(class_folders), generator("split", 0).permutation(72)[58:]
    fits, small = [], ["--small", tiny_vit.name]
    for spoiled in ([], held_out):
        lines = [f"{name},{'red' if row in spoiled else name.split('/')[0]}" for row, name in enumerate(names)]
        (tmp_path / "labels.csv").write_text("\n".join(lines))
        cli("calibrate", *common, *small, "--labels", tmp_path / "labels.csv", "--out", tmp_path / "duo.json")
        fits.append(read(tmp_path / "duo.json"))
    assert fits[0]["fits"] == fits[1]["fits"] and fits[0]["provenance"]["held_out"] != fits[1]["provenance"]["held_out"]


@pytest.mark.parametrize("mislabelled", [0, 8])
def test_a_fit_that_saw_no_mistake_is_called_too_confident(cli, tiny, tiny_cnn, class_folders, tmp_path, mislabelled):
    names = list_images(class_folders)
    answers = [one.index for one in predict([class_folders / name for name in names], tiny_cnn, "plain")]
    lines = [f"{name},{(answers[row] + (row < mislabelled)) % 6}" for row, name in enumerate(names)]
    (labels := tmp_path / "labels.csv").write_text("\n".join(lines))
    options = ["--small", tiny_cnn.name, "--labels", labels, "--workers", 0, "--out", tmp_path / "duo.json"]
    assert ("too confident" in cli("calibrate", class_folders, *tiny, *options).err) == (not mislabelled)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--limit 5", "at least 10"),
        ("--fit best", "Unknown fit"),
        ("--out .", "is a folder"),
        ("--severity 9 --fit mixed", "severity"),
    ],
)
def test_calibrates_mistakes(cli, common, tiny_vit, tmp_path, options, cause):
    command = ["calibrate", *common, "--small", tiny_vit.name, "--out", tmp_path / "duo.json", *options.split()]
    assert cause in cli(*command, status=1).error


def test_every_pair_is_ranked_from_one_pass_a_model(cli, common, tiny_cnn, tiny_vit, tmp_path, forwards, monkeypatch):
    monkeypatch.setenv("STABLETTA_CACHE", str(tmp_path / "cache"))
    other = shutil.copytree(tiny_cnn.name, tmp_path / "other")
    config = (other / "config.json").read_text()
    (other / "config.json").write_text(config.replace('"crop_pct": 1.0', '"crop_pct": 0.5'))
    cli("sweep", "pairs", *common, "--model", f"{tiny_vit.name},{tiny_cnn.name},{other}", "--out", tmp_path)
    pairs = read(tmp_path / "pairs.json")["rows"]
    assert len(pairs) == 3 and sum(size for size in forwards if size > 1) == 3 * 72
    assert [pair["top1"] for pair in pairs] == sorted((pair["top1"] for pair in pairs), reverse=True)
    for pair in pairs:
        assert pair["gain"] == pytest.approx(pair["top1"] - max(pair["large_top1"], pair["small_top1"]), abs=1e-4)
        assert 0 < pair["added_cost"] <= 1 and pair["engines"] == ["eager-fp32"] * 2
    assert "two models" in cli("sweep", "pairs", *common, "--out", tmp_path, status=1).error


def test_the_composition_sweep(cli, class_folders, tiny_cnn, tiny_vit, tmp_path):
    models = ["--model", tiny_cnn.name, "--small", tiny_vit.name, "--workers", 0, "--device", "cpu", "--hidden", 4]
    data = [class_folders, "--limit", 25, "--corruption", "saturate", "--test-corruption", "contrast", "--severity", 3]
    out = cli("sweep", "composition", *data, *models, "--sizes", "-1,0,1,5,1000", "--seeds", 0, "--out", tmp_path).out
    found = read(tmp_path / "composition.json")["rows"]
    assert [(row["fit"], row["used"]) for row in found] == [
        (fit, used) for used in (0, 0, 1, 5, 20) for fit in ("fixed", "network")
    ]
    assert "openvino-fp32" in out
    assert cells(out, "+ 20 of each")[3] == f"{found[-2]['nll']:.3f}" and (tmp_path / "composition.html").is_file()


def test_the_imagenet_c_table_has_every_model_stage_method_and_resumes(cli, common, tmp_path, forwards, rows):
    out = cli("paper", "imagenet-c", *common, "--limit", 2, "--out", tmp_path).out
    methods = {name for name, kind in table().items() if kind.stage == "model"}
    runs, written = read(tmp_path / "summary.json")["runs"], rows(tmp_path / "tables" / "top1.csv")
    assert {(run["method"], run["corruption"]) for run in runs} == set(product(methods | {"plain"}, TEST))
    assert {(run["severity"], run["batch_size"], run["order"]) for run in runs} == {(5, 64, "shuffled")}
    assert list(written[0])[:17] == ["method", *TEST, "mean"] and len(cells(out, "tent ")) == 16
    forwards.clear()
    assert cli("paper", "imagenet-c", *common, "--limit", 2, "--out", tmp_path).out == out and set(forwards) <= {1}
