"""Result folder 2, adaptation state 2 and recipe 1, for the release's tiny model. The samples are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release import pin
from tests.release.test_release import assert_holds, chunks, here, runs_of  # noqa: F401

SAMPLES = Path(__file__).parent / "later"
CHAINS = "--method auto,tent+mirror+centre,neighbours(nearest=3),adapt --reset continual"


@pytest.fixture(autouse=True)
def _beside_the_release(here):  # noqa: F811
    shutil.copytree(SAMPLES, Path.cwd(), dirs_exist_ok=True)
    settings = Path("folders/chains/settings.json")
    settings.write_text(settings.read_text().replace("HERE", str(Path.cwd())))


@pytest.mark.parametrize("options", ["--recipe recipe.json", "--state state-2.safetensors --model cnn"])
def test_a_recipe_and_a_state_give_the_answers_that_they_gave(options):
    expected = json.loads(Path("answers.json").read_text())[options]
    assert_holds(pin.answers(f"{options} --device cpu --backend eager"), expected)


def test_a_half_finished_folder_of_chains_ends_as_a_fresh_one():
    before = chunks("chains")
    for name in ("chains", "fresh"):
        pin.run(f"eval data --out folders/{name} --workers 0 {pin.MODEL} {CHAINS}")
    assert len(before) == 1 and before.items() < chunks("chains").items()
    assert_holds(runs_of("chains"), runs_of("fresh"))
