"""States of formats 1 to 3 go on as the code that wrote them did. The samples are never rewritten.

To add samples, run this file with the code that should write them, and name their format: `python FILE 3`.
"""

import copy
import functools
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from torch.testing import assert_close

import stabletta
from stabletta import AdaptationState, StablettaError
from stabletta.imaging.framing import Batch
from stabletta.methods import table
from stabletta.models.passes import Passes

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")

RELEASE, SAMPLES = Path(__file__).parent / "9f8fc49", Path(__file__).parent / "states"
# Each has a model, a method and its settings. They stop after 55 images: adapt is then in a trial and between two
# steps, and the guard of tent-braked has gone back.
CASES = {
    "tent-braked": ("vit", "tent", {"rate": 4.0}),
    "tent-duo": ("duo", "tent", {"eta": True, "mode": "indep-duo"}),
    "sar": ("sure cnn", "sar", {"rate": 0.01}),
    "deyo": ("sure cnn", "deyo", {"rate": 0.01}),
    "roid-duo": ("duo", "roid", {"rate": 0.01, "small_rate": 0.01}),
    "adapt-duo": ("duo", "adapt", {}),
    "wrapped": ("vit", "wrapped-tent", {}),
}
NEWEST = ("tent-duo", "adapt-duo")


@dataclass(frozen=True)
class WrappedTent(stabletta.ModelMethod):
    name = "wrapped-tent"
    summary = "A stranger's method, whose snapshots are those of TENT"

    def start(self, model):
        return stabletta.Tent(model, rate=0.05).settings.start(model)


@pytest.fixture(autouse=True)
def _with_the_strangers_method(monkeypatch):
    monkeypatch.setitem(table._TABLE, WrappedTent.name, WrappedTent)


@functools.cache
def model_of(name):
    if name == "duo":
        return stabletta.load_duo(model_of("sure cnn"), model_of("vit"), (1.0, 1.1))
    if name != "sure cnn":
        return stabletta.load(RELEASE / name, device="cpu", backend="eager")
    # The tiny model is too unsure for the papers' filters to keep any image.
    module = copy.deepcopy(model_of("cnn").network.model)
    for parameter in module.get_classifier().parameters():
        parameter.data = parameter.data * 4
    preprocessing = stabletta.Preprocessing(32, 32, mean=[0.5] * 3, std=[0.5] * 3)
    names = model_of("cnn").labels.names
    return stabletta.load(module, labels=names, preprocessing=preprocessing, device="cpu", backend="eager")


@functools.cache
def batches_of(name):
    """Return ten batches of 11 hazy pictures, in which the classes take turns."""
    files = sorted(RELEASE.glob("data/*/*.png"))
    pictures = [stabletta.load_image(files[at * 13 % len(files)]) for at in range(110)]
    # Pillow resizes alike on every processor, and PyTorch does not.
    hazy = [picture.point(lambda level: level // 4 + 96) for picture in pictures]
    framings = [member.framing for member in model_of(name).members]
    return [Batch.cut(hazy[start : start + 11], framings) for start in range(0, 110, 11)]


@torch.no_grad()
def answers(state, name):
    """Return some logits that the state predicts, and then some of each batch that it goes on to learn from."""
    adapter, batches = state.resume(model_of(name), state.settings), batches_of(name)[5:]
    steps = [adapter.predict(Passes(batches[0])), *(adapter.step(Passes(batch)) for batch in batches)]
    return torch.stack([step.logits[0] for step in steps])


@torch.no_grad()
def learned(case):
    name, method = CASES[case][0], table.build(*CASES[case][1:])
    adapter = method.start(model_of(name))
    for batch in batches_of(name)[:5]:
        adapter.step(Passes(batch))
    return AdaptationState.of(model_of(name), method, adapter)


def sample(case, number):
    """Return the sample's file and the name of its model."""
    if number == 1:
        return RELEASE / "state.safetensors", "cnn"
    return SAMPLES / f"{case}-{number}.safetensors", CASES[case][0]


def shapes(state):
    return {name: tensor.shape for name, tensor in state.tensors.items()}


@pytest.mark.parametrize(
    ("case", "number"), [("tent", 1), *((case, 2) for case in CASES), *((case, 3) for case in NEWEST)]
)
def test_a_state_goes_on_as_it_did_when_it_is_loaded_copied_or_migrated(case, number, tmp_path):
    path, name = sample(case, number)
    expected = torch.tensor(json.loads((SAMPLES / "answers.json").read_text())[f"{case}-{number}"])
    state = AdaptationState.load(path)
    migrated = AdaptationState.of(model_of(name), state.settings, state.resume(model_of(name), state.settings))
    for one, written in ((state, max(number, 2)), (migrated, 3)):
        one.save(tmp_path / "again.safetensors")
        with safe_open(tmp_path / "again.safetensors", "pt") as file:
            assert json.loads(file.metadata()["stabletta"])["format"] == written
        again = AdaptationState.load(tmp_path / "again.safetensors")
        assert_close(again.tensors, one.tensors, atol=0, rtol=0)
        assert_close(answers(again, name), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_a_migrated_state_is_the_one_that_the_same_stream_gives_today(case):
    path, name = sample(case, 2)
    state = AdaptationState.load(path)
    assert_close(state.resume(model_of(name), state.settings).snapshot(), learned(case).tensors, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("case", NEWEST)
def test_the_names_and_shapes_of_the_newest_format_stay(case):
    assert shapes(learned(case)) == shapes(AdaptationState.load(sample(case, 3)[0]))


@pytest.mark.parametrize(
    ("case", "number", "key"),
    [
        ("tent-duo", 2, "large.3.weight"),
        ("tent-duo", 3, "learned.large.moments"),
        ("adapt-duo", 2, "large.learned.blend.offsets"),
        ("adapt-duo", 3, "small.learner.affine"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_refused(case, number, key):
    state = AdaptationState.load(sample(case, number)[0])
    others = {name: tensor for name, tensor in state.tensors.items() if name != key}
    for tensors in (others, others | {key: state.tensors[key][1:]}):
        with pytest.raises(StablettaError, match="does not fit"):
            replace(state, tensors=tensors).resume(model_of("duo"), state.settings)


def record(number):
    stabletta.register(WrappedTent)
    file = SAMPLES / "answers.json"
    known = json.loads(file.read_text()) if file.exists() else {}
    for case in {1: ["tent"], 2: CASES}.get(number, NEWEST):
        path, name = sample(case, number)
        if not path.exists():
            learned(case).save(path)
        logits = answers(AdaptationState.load(path), name)
        known.setdefault(f"{case}-{number}", logits.double().round(decimals=5).tolist())
    file.write_text("{\n" + ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in known.items()) + "\n}\n")


if __name__ == "__main__":
    record(int(sys.argv[1]))
