"""The commands share one store: none repeats another's pass, and none reads a pass that is not its own."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from torch import nn

import stabletta
from stabletta.data import loader
from stabletta.inference.store import LIMIT_VARIABLE, Store
from stabletta.methods import table

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


@pytest.fixture
def pictures_run(forwards):
    """How many pictures went through a model since the last call. Loading it runs one or two at a time."""

    def count():
        total = sum(size for size in forwards if size > 2)
        forwards.clear()
        return total

    return count


@pytest.fixture
def predict(cli, tiny, class_folders):
    return lambda *options, data=class_folders: cli("predict", data, *tiny, "--json", "--workers", 0, *options).records


def scores(summary):
    return [(run["method"], run["passes"], round(run["nll"], 4)) for run in summary["runs"]]


def test_eval_after_predict_runs_only_the_views_that_are_new(predict, evaluate, pictures_run, monkeypatch):
    predict()
    predict("--method", "stable", "-n", 3)
    assert pictures_run() == 72 * (4 + 3)
    options = "--method", "auto,mirror+neighbours,stable", "-n", "2,5", "-k", "1,2"
    summary = evaluate(*options)
    assert pictures_run() == 72 * 2
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    fresh = evaluate(*options, out="fresh")
    assert scores(summary) == scores(fresh) and pictures_run() == 72 * (4 + 5)


def test_a_stored_pass_counts_with_the_time_that_it_took(evaluate, monkeypatch):
    with monkeypatch.context() as slow:
        slow.setattr("stabletta.core.timing.Stopwatch.seconds", property(lambda _: 100.0))
        evaluate("--method", "plain")
    assert evaluate("--method", "plain", out="again")["runs"][0]["seconds"] == pytest.approx(500, abs=20)


def test_a_renamed_file_costs_nothing_and_a_changed_one_is_run(predict, class_folders, paint, tmp_path, forwards):
    before = predict("--method", "plain")
    folder = shutil.copytree(class_folders, tmp_path / "moved")
    for name in ("red0", "red1", "red2"):
        paint("blue", 90 + int(name[-1])).save(folder / "red" / f"{name}.png")
    forwards.clear()
    after = predict("--method", "plain", data=folder)
    assert [size for size in forwards if size > 2] == [3]
    changed = [new["file"][-8:] for old, new in zip(before, after, strict=True) if old["top5"] != new["top5"]]
    assert changed == ["red0.png", "red1.png", "red2.png"]


def test_files_whose_passes_are_stored_are_not_decoded(predict, class_folders, tmp_path, monkeypatch):
    folder = shutil.copytree(class_folders, tmp_path / "data")
    expected, decoded, decode = predict(data=folder), [], loader.load_image
    monkeypatch.setattr(loader, "load_image", lambda content, **how: decoded.append(1) or decode(content, **how))
    assert predict(data=folder) == expected and len(decoded) == 16


def test_a_repeated_search_decodes_one_batch_and_finds_the_same(cli, tiny, class_folders, tmp_path, monkeypatch):
    def search(out):
        cli("tune", class_folders, *tiny, "--minutes", 0, "--workers", 0, "--out", tmp_path / out)
        recipe = stabletta.Recipe.load(tmp_path / out)
        return recipe.chain, recipe.measured["top1"]

    expected, decoded, decode = search("first.json"), [], loader.load_image
    monkeypatch.setattr(loader, "load_image", lambda content, **how: decoded.append(1) or decode(content, **how))
    assert search("second.json") == expected and len(decoded) == 72 // 3


@pytest.mark.parametrize(
    ("method", "first", "second"),
    [
        ("plain", "", "--mean 0.3"),
        ("plain", "", "--size 48"),
        ("plain", "", "--as-stored"),
        ("plain", "--corruption fog", "--corruption fog --seed 1"),
        ("plain", "--corruption fog", "--corruption fog --severity 2"),
        ("stable(n=2)", "", "--seed 1"),
        ("stable(n=2)", "", "--weights 0.9-1"),
        ("stable(n=2)", "", "--partner-image PARTNER"),
        ("stable(n=2,partner=batch)", "", "--batch-size 6"),
        ("stable(n=2,partner=neighbour)", "", "--order sorted"),
        ("mirror", "", "--mask-classes"),
        ("batch-stats+mirror", "", "--batch-size 9"),
    ],
)
def test_whatever_changes_a_pass_changes_its_key(evaluate, paint, tmp_path, method, first, second):
    turned = Image.Exif()
    turned[0x0112] = 6
    for name in ("red", "green", "blue"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(6):
            paint(name, number).save(tmp_path / "data" / name / f"{number}.jpg", exif=turned)
    paint("teal", 0).save(tmp_path / "partner.png")

    def run(options, out):
        options = options.replace("PARTNER", str(tmp_path / "partner.png")).split()
        return scores(evaluate("--method", method, *options, data=tmp_path / "data", out=out))

    earlier, after_it = run(first, "first"), run(second, "second")
    Store().clear()
    assert after_it == run(second, "fresh") != earlier


def test_the_store_can_be_seen_cleared_and_turned_off(cli, predict, monkeypatch):
    predict("--method", "plain")
    assert "holds 144 entries" in cli("store").out and "limit is 5 GB" in cli("store").out
    assert "holds 0 entries in 0.0 MB" in cli("store", "--clear").out
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    predict("--method", "plain")
    assert not Store().path.exists()


def test_predict_takes_an_archive_as_it_takes_its_folder(predict, class_folders, tmp_path, pictures_run):
    expected = predict()
    pictures_run()
    for kind in ("zip", "gztar"):
        archive = shutil.make_archive(tmp_path / "photos", kind, class_folders)
        rows = predict(data=archive)
        assert [row | {"file": row["file"].replace(archive, str(class_folders))} for row in rows] == expected
    files = [row["file"] for row in expected]
    pq.write_table(pa.table({"image": [Path(file).read_bytes() for file in files]}), tmp_path / "unlabelled.parquet")
    assert [row["top5"] for row in predict(data=tmp_path / "unlabelled.parquet")] == [row["top5"] for row in expected]
    assert len(predict(data=f"{archive}/red")) == 12 and not pictures_run()


def test_the_same_weights_under_other_code_share_no_pass(tiny_cnn):
    module, how = tiny_cnn.network.model, {"labels": tiny_cnn.labels.names, "size": 32, "backend": "eager"}
    clamped = nn.Sequential(nn.Hardtanh(-2, 2), module)
    assert stabletta.load(clamped, **how).identity() != stabletta.load(module, **how).identity()
    assert stabletta.load(module, **how).identity() == stabletta.load(module, **how).identity()


def test_a_model_stage_that_is_defined_again_is_run_again(predict, monkeypatch):
    monkeypatch.setattr(table, "_TABLE", table.table(learned=True))

    def confidences(factor):
        @stabletta.register
        class Mine(stabletta.ModelMethod):
            name, summary = "mine", "TENT at a rate of my own"

            def start(self, model):
                return stabletta.Tent(model, rate_scale=factor, guard=False).settings.start(model)

        return [row["confidence"] for row in predict("--method", "mine")]

    assert confidences(0.1) != confidences(10)
