"""However quickly and in whatever order a visitor chooses, the screen ends as that of a fresh visit."""

import random
import shutil
import time

import pytest

from stabletta.models.classifier import Classifier

pytestmark = [pytest.mark.browser, pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")]

TABS = ("classify", "duo", "adapt", "sequence")


@pytest.fixture
def slow_model(monkeypatch):
    delays, outputs = random.Random(0), Classifier.outputs
    monkeypatch.setattr(Classifier, "outputs", lambda *given: time.sleep(delays.uniform(0, 0.08)) or outputs(*given))


@pytest.fixture
def changes(host, class_folders, tmp_path):
    """By name: the tabs that have the choice, how to make it, and its values."""
    (tmp_path / "notes.pdf").write_text("%PDF")
    red, blue = (sorted((class_folders / name).iterdir()) for name in ("red", "blue"))
    models = [host.title(name) for name in host.models]
    streams = [[shutil.copy(path, tmp_path) for path in paths] for paths in (red[:3], blue[:4] + red[4:9])]

    def photo(visitor, value):
        visitor.example(value) if isinstance(value, str) else visitor.upload("photo", value)

    def corruption(visitor, value):
        visitor.select("corruption", value[0])
        if value[1]:
            visitor.slide("severity", value[1])

    def temperatures(visitor, value):
        visitor.slide("large", value[0]).slide("small", value[1])

    return {
        "photo": (TABS[:3], photo, ["wine", "drum", red[0], blue[1], tmp_path / "notes.pdf"]),
        "corruption": (TABS, corruption, [("None", 0), ("Contrast", 2), ("Contrast", 5), ("Brightness", 4)]),
        "n": (["classify"], lambda visitor, value: visitor.slide("n", value), [3, 8, 20, 41]),
        "k": (["classify"], lambda visitor, value: visitor.slide("k", value), [1, 2, 4]),
        "model": (["classify"], lambda visitor, value: visitor.select("model", value), models),
        "partner": (["classify"], lambda visitor, value: visitor.upload("partner", value), [red[2], blue[2]]),
        "temperatures": (["duo"], temperatures, [(0.5, 3), (7, 0.2), (2, 2.5)]),
        "method": (["adapt"], lambda visitor, value: visitor.select("method", value), ["tent", "batch-stats"]),
        "stream": (["adapt"], lambda visitor, value: visitor.upload("files", *value), streams),
        "button": (["adapt"], lambda visitor, value: visitor.press(value), ["Start", "Start", "Stop", "Reset"]),
        "frames": (["sequence"], lambda visitor, value: visitor.upload("files", *value), streams),
    }


def make(visitor, tabs, change, value, dice):
    if visitor.tab not in tabs:
        visitor.open(dice.choice(tabs))
    change(visitor, value)


def settled_screens(visitor):
    screens = {tab: visitor.open(tab).settle().screen() for tab in TABS if tab != "adapt"}
    # How far a run got before Stop depends on the clock, so both visitors run it anew.
    visitor.open("adapt").settle().press("Reset").limit_batches(3)
    return screens | {"adapt": visitor.press("Start").settle().screen()}


@pytest.mark.parametrize("seed", [0, 1])
def test_random_quick_changes_end_as_a_fresh_visit(visit, served, changes, slow_model, seed):
    dice, hasty, chosen, held = random.Random(seed), visit(), {}, []
    # Uploads arrive late, and not in the order in which they were chosen.
    hasty.page.route("**/upload*", lambda route: held.append(route))
    for name in dice.sample([*changes, "photo", "corruption"] * 2, 2 * len(changes) + 4):
        tabs, change, values = changes[name]
        chosen[name] = dice.choice(values)
        make(hasty, tabs, change, chosen[name], dice)
        hasty.page.wait_for_timeout(dice.choice([0, 0, 20, 150]))
        if held and dice.random() < 0.4:
            held.pop(dice.randrange(len(held))).continue_()
        if dice.random() < 0.1:
            served.screen.forget()
    hasty.page.unroute_all()  # Those that are still held go on.
    seen = settled_screens(hasty)

    fresh = visit()
    for name, (tabs, change, _) in changes.items():
        if name != "button":
            make(fresh, tabs, change, chosen[name], dice)
            fresh.settle()
    for tab, screen in settled_screens(fresh).items():
        assert seen[tab] == screen, f"{tab} after {chosen}"
    assert "%" in "".join(seen["sequence"]["words"]) and seen["adapt"]["figures"]
