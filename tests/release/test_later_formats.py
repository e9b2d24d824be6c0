"""Result folders 2 and 3, adaptation state 2, recipes 1 to 3 and preprocessing 1. The samples are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

import stabletta
from tests.release import pin
from tests.release.test_release import assert_holds, chunks, here, runs_of  # noqa: F401

SAMPLES = Path(__file__).parent / "later"
CHAINS = "--method auto,tent+mirror+centre,neighbours(nearest=3),adapt --reset continual"
CHAINS_3 = "--method stable(n=2,seed=3)+coherent,centre(span=window:4) --seed 1"


@pytest.fixture(autouse=True)
def _beside_the_release(here):  # noqa: F811
    shutil.copytree(SAMPLES, Path.cwd(), dirs_exist_ok=True)
    for settings in Path("folders").glob("chains*/settings.json"):
        settings.write_text(settings.read_text().replace("HERE", str(Path.cwd())))


@pytest.mark.parametrize(
    "options",
    [
        "--recipe recipe.json",
        "--recipe recipe-2.json",
        "--recipe recipe-3.json",
        "--state state-2.safetensors --model cnn",
    ],
)
def test_a_recipe_and_a_state_give_the_answers_that_they_gave(options):
    expected = json.loads(Path("answers.json").read_text())[options]
    assert_holds(pin.answers(f"{options} --device cpu --backend eager"), expected)


def test_exported_weights_keep_their_preprocessing():
    shutil.copy("cnn/model.safetensors", "weights.safetensors")
    expected = stabletta.load("cnn", size=(32, 40), mean=(0.2, 0.4, 0.6), std=0.5, bgr=True, framing="pad")
    assert stabletta.load("weights.safetensors", architecture="local-dir:cnn").stamp == expected.stamp


@pytest.mark.parametrize(("name", "options"), [("chains", CHAINS), ("chains-3", CHAINS_3)])
def test_a_half_finished_folder_of_chains_ends_as_a_fresh_one(name, options):
    before = chunks(name)
    for folder in (name, "fresh"):
        pin.run(f"eval data --out folders/{folder} --workers 0 {pin.MODEL} {options}")
    assert len(before) == 1 and before.items() < chunks(name).items()
    assert_holds(runs_of(name), runs_of("fresh"))
