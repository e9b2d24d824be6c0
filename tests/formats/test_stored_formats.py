"""Files that a release wrote must open in every later one. The samples beside this file are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import stabletta
from stabletta.evaluation.evaluate import evaluate
from stabletta.evaluation.plan import Plan, grid

FORMAT_1 = Path(__file__).parent / "1"
NAMES = ["red", "green", "blue", "yellow", "teal", "purple"]


def fixed_model(phase):
    """Its weights are small fractions, so they are the same on every machine."""
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 6)
    module = nn.Sequential(*layers).requires_grad_(False)
    for weight in module.parameters():
        weight.copy_((torch.arange(weight.numel()).mul(phase) % 11 - 4).view_as(weight) / 8)
    return stabletta.load(module, labels=NAMES, preprocessing=stabletta.Preprocessing(8), device="cpu", backend="eager")


def run_plan(data, out):
    plan = Plan(data, {"shuffled": grid(["stable", "coherent", "tent"], ns=[2])}, ["fixed"])
    return evaluate(plan, out, workers=0, loaded={"fixed": fixed_model(3)})


def test_a_half_finished_result_folder_resumes(class_folders, tmp_path):
    stored = shutil.copytree(FORMAT_1 / "folder", tmp_path / "stored")
    settings = json.loads((stored / "settings.json").read_text()) | {"data": str(class_folders.resolve())}
    (stored / "settings.json").write_text(json.dumps(settings))
    (first_chunk,) = stored.glob("work/*/00000.safetensors")
    before = first_chunk.read_bytes()
    resumed, fresh = (
        [run["nll"] for run in run_plan(class_folders, out)["runs"]] for out in (stored, tmp_path / "new")
    )
    assert resumed == pytest.approx(fresh, abs=1e-3) and first_chunk.read_bytes() == before


def test_a_temperature_file_opens_with_its_network(paint):
    duo = stabletta.load_duo(fixed_model(3), fixed_model(5), FORMAT_1 / "temperatures.json", fit="network")
    given = stabletta.load_duo(duo.large, duo.small, (0.5, 2.0))
    assert duo.calibration.choices == ["clean", "mixed", "oracle", "network"]
    torch.testing.assert_close(*(stabletta.predict(paint("red", 0), one).log_probabilities for one in (duo, given)))


def test_an_adaptation_state_goes_on(class_folders):
    photos, model = sorted(class_folders.glob("*/*.png"))[::4], fixed_model(3)
    stored = stabletta.Tent(model, state=stabletta.AdaptationState.load(FORMAT_1 / "state.safetensors"))
    fresh = stabletta.Tent(model, rate=0.1, guard=False)
    fresh.step(photos)
    for _ in range(2):
        torch.testing.assert_close(stored.step(photos).logits, fresh.step(photos).logits, atol=1e-3, rtol=0)
