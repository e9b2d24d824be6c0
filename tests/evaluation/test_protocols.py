"""The protocols of test-time adaptation: mixed corruptions, Dirichlet order, lists of settings, and seeds."""

import csv
import json
import shutil
from collections import Counter
from statistics import fmean, stdev

import numpy as np
import pytest

import stabletta
from stabletta import StablettaError
from stabletta.cli import main
from stabletta.data.order import arrange
from stabletta.evaluation.entries import run_label

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")

TWO = {"corruption": ["contrast", "pixelate"], "severity": 1}
TENT = "tent(guard=off)"


@pytest.fixture
def evaluate(tiny_cnn, class_folders):
    def run(methods, data=class_folders, workers=0, **arguments):
        return stabletta.evaluate(data, tiny_cnn, methods, workers=workers, **arguments)

    return run


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def untimed(result):
    return [{key: value for key, value in run.items() if "second" not in key} for run in result.runs]


@pytest.mark.parametrize("source", ["generated", "tree", "zip"])
def test_a_mix_holds_every_image_under_every_corruption_once(evaluate, class_folders, tmp_path, source):
    data, chosen = class_folders, {"corruption": ["contrast", "shot_noise"], "severity": 1, "limit": 18}
    if source != "generated":
        with pytest.raises(SystemExit):
            main(f"corrupt {data} --corruption contrast,shot_noise --severity 1 --out {tmp_path / 'tree'}".split())
        data = tmp_path / "tree" if source == "tree" else shutil.make_archive(tmp_path / "c", "zip", tmp_path / "tree")
    mixed = evaluate("batch-stats", data, mix_corruptions=True, out=tmp_path / "mixed", **chosen)
    apart = evaluate("plain", data, out=tmp_path / "apart", **chosen).runs
    plain, adapted = mixed.runs
    assert (plain["corruption"], plain["severity"], plain["images"]) == ("mixed", 1, 36)
    assert plain["generated"] == (source == "generated")
    seen = rows(tmp_path / "mixed" / plain["predictions"])
    for part, alone in zip(plain["by_corruption"], apart, strict=True):
        assert (part["corruption"], part["top1"], part["images"]) == (alone["corruption"], alone["top1"], 18)
        ours = {row["file"]: float(row["confidence"]) for row in seen if row["corruption"] == part["corruption"]}
        theirs = {row["file"]: float(row["confidence"]) for row in rows(tmp_path / "apart" / alone["predictions"])}
        assert ours == pytest.approx(theirs, abs=1e-4)
    assert len({row["corruption"] for row in seen if row["batch"] == "0"}) == 2
    table = rows(tmp_path / "mixed" / "tables" / "top1.csv")[1]
    assert float(table["mean"]) == pytest.approx(100 * adapted["top1"], abs=0.01) and table["mixed"] == "True"
    assert "mixed corruptions 1" in mixed.conclusion


def test_a_mix_resumes_with_other_workers_and_refuses_another_protocol(evaluate, tmp_path):
    whole = evaluate(TENT, mix_corruptions=True, out=tmp_path, **TWO)
    *_, last = chunks = sorted(tmp_path.glob("work/*/0*.safetensors"))
    last.unlink()
    assert untimed(evaluate(TENT, mix_corruptions=True, out=tmp_path, workers=1, **TWO)) == untimed(whole)
    assert len(chunks) == 3
    with pytest.raises(StablettaError, match="mix_corruptions was True"):
        evaluate(TENT, out=tmp_path, **TWO)


def test_each_severity_is_a_mix_and_an_unreadable_image_shifts_no_corruption(evaluate, class_folders, tmp_path):
    data = shutil.copytree(class_folders, tmp_path / "data", ignore=shutil.ignore_patterns("*[2-9].png", "*1?.png"))
    (data / "green" / "green0.png").write_bytes(b"junk")
    chosen = {"corruption": ["clean", "contrast"], "severity": [1, 5], "order": "sorted"}
    apart = {run["severity"]: run["nll"] for run in evaluate("plain", data, **chosen).runs}
    mixed = evaluate("plain", data, mix_corruptions=True, **chosen).runs
    assert [run["images"] for run in mixed] == [22, 22]
    assert {part["severity"]: part["nll"] for run in mixed for part in run["by_corruption"]} == pytest.approx(
        apart, abs=1e-4
    )


@pytest.mark.parametrize("corruption", [(), "fog"])
def test_one_corruption_is_no_mix(evaluate, corruption):
    with pytest.raises(StablettaError, match="two or more corruptions"):
        evaluate("plain", mix_corruptions=True, corruption=corruption)


def test_lists_give_what_each_value_gives_alone_and_every_run_has_its_own_name(evaluate):
    common, resets = {"limit": 16, **TWO}, ["corruption", "continual", "episodic"]
    result = evaluate(TENT, reset=resets, batch_size=[4, 8], rate=[0.01, 0.03], **common)
    tents = [run for run in result.runs if run["method"] == TENT]
    assert len({(run_label(run), run["batch_size"], run["corruption"]) for run in tents}) == len(tents) == 24
    last = {(run["reset"], run["batch_size"], run["tent"]["rate"]): run for run in tents}
    assert len({run["nll"] for run in last.values()}) == 10  # One episodic step predicts before it learns.
    for reset, size, rate in zip(resets, (8, 4, 8), (0.01, 0.03, 0.03), strict=True):
        alone = evaluate(TENT, reset=reset, batch_size=size, rate=rate, **common).runs[-1]
        assert last[reset, size, rate]["nll"] == alone["nll"] and reset in run_label(last[reset, size, rate])
    for mean in result.summary["means"]:
        own = [run for run in result.runs if (run_label(run), run["batch_size"]) == (mean["label"], mean["batch_size"])]
        assert mean["corruptions"] == 2 and mean["nll"] == pytest.approx(fmean(run["nll"] for run in own))
    assert "tent, rate=0.03, unguarded, continual" in result.report()


def test_a_method_with_no_episodic_form_says_so(evaluate):
    with pytest.warns(stabletta.StablettaWarning, match="no episodic form"):
        assert evaluate("adapt", reset="episodic", limit=8).runs[-1]["reset"] == "corruption"


def test_a_default_is_named_where_it_is_one_of_several(evaluate):
    runs = evaluate("coherent,centre", span=["batch", "stream"], limit=16).runs[1:]
    assert list(map(run_label, runs)) == ["coherent, batch", "coherent, stream", "centre, batch", "centre, stream"]


def test_the_small_model_of_two_duos_is_not_averaged_across_them(
    tiny_cnn_folder, tiny_vit_folder, class_folders, tmp_path
):
    models = [str(tiny_cnn_folder), str(shutil.copytree(tiny_cnn_folder, tmp_path / "other"))]
    arguments = {"small": str(tiny_vit_folder), "temperatures": (1, 1), "loading": {"backend": "eager"}, "workers": 0}
    summary = stabletta.evaluate(class_folders, models, "duo", limit=4, **arguments, **TWO).summary
    assert [mean["corruptions"] for mean in summary["means"]] == [2] * 6 and not summary["over_seeds"]


def test_seeds_give_a_mean_and_a_standard_deviation(evaluate, tmp_path):
    result = evaluate("batch-stats", seed=[0, 1, 2], limit=24, batch_size=4, out=tmp_path, **TWO)
    runs = [run for run in result.runs if run["method"] == "batch-stats"]
    values = {name: [run["top1"] for run in runs if run["corruption"] == name] for name in TWO["corruption"]}
    values["mean"] = list(map(fmean, zip(*values.values(), strict=True)))
    over = json.loads((tmp_path / "summary.json").read_text())["over_seeds"]
    table = rows(tmp_path / "tables" / "top1.csv")[1]
    for name, each in values.items():
        (entry,) = (one for one in over if (one["method"], one["corruption"]) == ("batch-stats", name))
        assert [entry["top1"], entry["top1_sd"]] == pytest.approx([fmean(each), stdev(each)]) and stdev(each) > 0
        assert [float(table[key]) / 100 for key in (name, f"{name}_sd")] == pytest.approx(
            [fmean(each), stdev(each)], abs=1e-4
        )
        assert f"{100 * fmean(each):.1f} ± {100 * stdev(each):.1f}" in (tmp_path / "tables" / "top1.md").read_text()
    (conclusion,) = result.summary["conclusions"]
    assert conclusion["best"]["difference"] == pytest.approx(fmean(run["vs_plain"]["difference"] for run in runs))
    assert (conclusion["photos"], conclusion["seeds"]) == (24, 3)


@pytest.mark.parametrize("concentration", [0.01, 0.1, 1, 10])
def test_dirichlet_runs_are_as_long_as_when_slots_fill_up_by_hand(concentration):
    targets, random, changes = np.repeat(np.arange(20), 50), np.random.default_rng(0), []
    for _ in range(20):
        slots = [Counter() for _ in range(20)]
        for label in range(20):
            free = [slot for slot in slots if slot.total() < 50]
            ends = [*(np.cumsum(random.dirichlet([concentration] * len(free)))[:-1] * 50 + 1e-6).astype(int), 50]
            for slot, count in zip(free, np.diff([0, *ends]), strict=True):
                slot[label] = count
        stream = [label for slot in slots for label in random.permutation(20) for _ in range(slot[label])]
        changes.append(np.count_nonzero(np.diff(stream)))
    orders = (arrange(np.arange(1000), targets, f"dirichlet:{concentration}", seed) for seed in range(20))
    found = [np.count_nonzero(np.diff(targets[order])) for order in orders]
    assert np.mean(found) == pytest.approx(np.mean(changes), rel=0.08)


def test_a_smaller_concentration_puts_more_of_a_class_in_a_batch(evaluate):
    runs = evaluate("batch-stats", order=["dirichlet:0.01", "dirichlet:10", "shuffled"], batch_size=4).runs[1::2]
    shares = [run["leakage"]["same_label"] for run in runs]
    assert shares == sorted(shares, reverse=True) and runs[0]["order"] == "dirichlet:0.01"
