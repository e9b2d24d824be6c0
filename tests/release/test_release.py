"""What release 9f8fc49 stored and answered, recorded by pin.py. The stored files are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release import pin

SAMPLES = Path(__file__).parent / "9f8fc49"
ANSWERS = [json.loads(line) for line in (SAMPLES / "answers.jsonl").read_text().splitlines()]
INTERFACE = json.loads((SAMPLES / "interface.json").read_text())


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    folder = shutil.copytree(SAMPLES, tmp_path / "release").resolve()
    for file in folder.glob("folders/*/s*.json"):
        file.write_text(file.read_text().replace("HERE", str(folder)))
    monkeypatch.chdir(folder)


def assert_holds(now, released, where=""):
    """Every released key is still there with its value. New keys are welcome."""
    if isinstance(released, dict):
        # The release's intervals were a bootstrap's, and too narrow. `assert_intervals` checks today's.
        for key, value in ((key, value) for key, value in released.items() if key != "interval"):
            assert_holds(now[key], value, f"{where}/{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), where
        for at, (one, other) in enumerate(zip(now, released, strict=True)):
            assert_holds(one, other, f"{where}/{at}")
    else:
        assert now == (pytest.approx(released, abs=2e-3) if isinstance(released, float) else released), where


def assert_intervals(runs):
    """Bonett and Price's interval, from the counts alone. One over batches may only be wider."""
    for run in runs:
        change, count = run["vs_plain"], run["images"] + 2
        if change and change["interval"]:
            fixed, broken = (change["fixed"] + 1) / count, (change["broken"] + 1) / count
            reach = 1.96 * ((fixed + broken - (fixed - broken) ** 2) / count) ** 0.5
            low, high = change["interval"]
            slack = fixed - broken - reach - low, high - (fixed - broken + reach)
            assert min(slack) > -1e-3 and (change["resampled"] == "batches" or max(slack) < 1e-3), run["method"]


def runs_of(name):
    runs = json.loads(Path("folders", name, "summary.json").read_text())["runs"]
    for run in (run for run in runs if run["method"] != "tent"):
        run.pop("tent", None)  # The release gave batch-stats a record of TENT's settings.
    return [{key: value for key, value in run.items() if "second" not in key} for run in runs]


def chunks(name):
    return {path: path.read_bytes() for path in Path("folders", name).glob("work/*/0*.safetensors")}


def test_every_flag_is_still_there():
    flags = pin.flags()
    assert {command: set(old) - set(flags[command]) for command, old in INTERFACE["flags"].items()} == {
        command: set() for command in INTERFACE["flags"]
    }


@pytest.mark.parametrize("name", INTERFACE["python"])
def test_every_argument_and_attribute_is_still_there(name):
    now, released = pin.interface()[name], INTERFACE["python"][name]
    assert [argument for argument in now["arguments"] if argument in released["arguments"]] == released["arguments"]
    assert set(released["attributes"]) <= set(now["attributes"])


@pytest.mark.parametrize("pinned", ANSWERS, ids=lambda pinned: pinned["options"].removeprefix(pin.MODEL))
def test_a_named_method_or_setting_gives_the_released_answers(pinned):
    assert_holds(pin.answers(pinned["options"]), pinned["records"])


@pytest.mark.parametrize("name", ["default", "single", "duo", "half-single", "half-duo"])
def test_a_result_folder_resumes_and_keeps_its_work(name):
    whole, before = pin.HALF_FINISHED.get(name, name), chunks(name)
    released = runs_of(whole)
    pin.run(f"eval data --out folders/{name} --workers 0 {pin.FOLDERS[whole]}")
    assert Path("folders", name, "report.html").is_file() and before.items() <= chunks(name).items()
    if name != whole:
        # Chunks of format 1 do not name their engine, and here no summary does either.
        released = [run | {"engine": f"unrecorded + {run['engine']}"} for run in released]
    assert_holds(runs_of(name), released)
    assert_intervals(runs_of(name))


def test_a_folder_with_one_run_six_times_over_opens_with_it_once():
    released, before = runs_of("modes"), chunks("modes")
    pin.run(f"eval data --out folders/modes --workers 0 {pin.FOLDERS['modes']}")
    assert_holds(runs_of("modes"), [released[at] for at in (0, 1, 4)])
    assert chunks("modes") == before


def test_a_stored_state_goes_on_learning_as_a_fresh_run_would():
    earlier = "data/green data/yellow data/purple"
    resumed = pin.run(f"predict data/red {pin.MODEL} --json --state state.safetensors --save-state next.safetensors")
    whole = pin.run(f"predict {earlier} data/red {pin.MODEL} --json --method tent --save-state whole.safetensors")
    assert_holds(*([json.loads(line) for line in printed.splitlines()[-12:]] for printed in (resumed, whole)))


@pytest.mark.parametrize("name", ["single", "duo"])
def test_a_fresh_evaluation_gives_the_released_runs(name):
    pin.run(f"eval data --out folders/fresh --workers 0 {pin.FOLDERS[name]} {'--span batch' * (name == 'single')}")
    assert_holds(runs_of("fresh"), runs_of(name))


def test_a_folder_says_where_it_differs_from_a_new_one():
    pin.run(f"eval data --out folders/single --workers 0 {pin.FOLDERS['single']}")
    summary = json.loads(Path("folders/single/summary.json").read_text())
    assert not summary["settings"]["upright"] and {run.get("span") for run in summary["runs"]} == {None, "batch"}
    assert any("coherent has the span" in one and "read as stored" in one for one in summary["warnings"])
