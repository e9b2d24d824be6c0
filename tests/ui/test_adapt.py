"""The Adapt tab, as the server draws it."""

import itertools
import re
import shutil
from statistics import fmean

import pytest

import stabletta
from stabletta.methods.base import Alarm
from stabletta.methods.table import table
from stabletta.ui.tabs.adapt_results import conclusion
from stabletta.ui.work import adapting, computation
from stabletta.ui.work.adapting import UNADAPTED, Reading, Update
from tests.ui.headless import Visitor, shown, zipped

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
MODEL_STAGE = [name for name, kind in table().items() if kind.stage == "model"]


def adapting_visitor(app, **choices):
    return Visitor(app, "adapt", **{"method": "tent", "batches": 3, "corruption": "contrast", "severity": 2} | choices)


def result(visitor):
    return [visitor.text(region) for region in ("status", "means", "answers")], visitor.figure("curves")


def test_the_photo_has_its_answer_before_start_and_after_reset(app, photo, tiny_cnn):
    visitor = Visitor(app, "adapt", batches=1).upload("photo", photo).settle()
    before = visitor.text()
    assert f"unadapted {shown(stabletta.predict(photo, tiny_cnn, 'plain'))}" in before
    assert "adapt after batch 1" in visitor.press("Start").settle().text("answers")
    assert visitor.press("Reset").settle().text() == before


def test_fog_that_nobody_chose_is_explained_and_only_ever_on_the_examples(app, photo):
    demo = Visitor(app, "adapt", stream="demo").settle()
    assert "fog 5" in demo.text("status") and "the demo has fog" in demo.text("summary")
    assert ["The demo's fog 5", "clean"] in demo.control("corruption")["choices"]
    assert "fog" not in demo.choose(corruption="contrast").settle().text()
    assert "snow 1" in demo.choose(corruption="snow", severity=0).settle().text("status")
    assert "fog" not in Visitor(app, "adapt", stream="demo").upload("files", photo).settle().text()


@pytest.mark.parametrize("method", MODEL_STAGE)
def test_in_pieces_or_in_short_turns_after_expiry_a_run_ends_as_in_one_go(app, method, monkeypatch):
    # Corrupting costs more than learning, and only `adapt` leaves clean images alone.
    choices = {"method": method, "corruption": "contrast" if method == "adapt" else "clean"}
    whole = result(adapting_visitor(app, batches=4, **choices).press("Start").settle())
    visitor = adapting_visitor(app, batches=1, **choices).press("Start").settle()
    assert result(visitor.choose(batches=3).press("Start").settle()) == whole
    app.screen.forget()
    visitor.turns.clear()
    monkeypatch.setattr(computation, "TURN_SECONDS", 0)
    assert result(visitor.settle()) == whole and choices["corruption"] in visitor.text("status")
    assert visitor.turns.count(computation.LONG) == 4
    assert bool(re.search(r"What adapt decided: \w+", visitor.text("status"))) == (method == "adapt")


@pytest.mark.parametrize("method", ["tent", "batch-stats"])
def test_a_new_photo_gets_the_answer_that_it_would_have_got_all_along(app, photo, method):
    throughout = adapting_visitor(app, method=method, batches=2).upload("photo", photo).press("Start").settle()
    for ran in (1, 2):
        changed = adapting_visitor(app, method=method, batches=2).press("Start")
        changed.until(lambda one, ran=ran: f"after batch {ran}" in one.text("answers")).upload("photo", photo)
        changed.until(lambda one: "After" in one.text("answers"))
        assert re.search(r"after batch \d (Classifying|\w+ \d+%)", changed.text("answers")), "the card is never blank"
        assert result(changed.settle()) == result(throughout)


def test_stop_keeps_the_batches_on_screen_and_their_alarms(app, monkeypatch):
    read = Reading.of
    monkeypatch.setattr(
        Reading, "of", lambda *given: Reading(*list(vars(read(*given)).values())[:3], Alarm("x", "Harm."))
    )
    visitor = adapting_visitor(app, batches=30).press("Start").until(lambda one: "alarm" in one.text("status"))
    done = visitor.press("Stop").choices["adapt-until"]
    assert f"raised {done} alarm" in visitor.settle().text("status") and len(visitor.figure("curves").data[0].y) == done


def test_a_change_ends_the_run_and_leaves_nothing_of_it(app, tmp_path):
    visitor = adapting_visitor(app, batches=1).press("Start").settle()
    (tmp_path / "a.zip").write_text("no zip")
    for change, told in (
        (lambda: visitor.choose(severity=3), "Your last run belongs to other choices"),
        (lambda: visitor.upload("files", tmp_path / "a.zip").press("Start"), "not a zip"),
    ):
        assert told in change().settle().text()
        assert not visitor.html("curves") and not visitor.html("means") and "after batch" not in visitor.text()


def test_a_run_ends_at_the_limit_and_says_so(app, monkeypatch):
    monkeypatch.setattr("stabletta.ui.tabs.adapt_results.MOST_BATCHES", 2)
    visitor = adapting_visitor(app, batches=1).press("Start").settle()
    assert "“Start” goes on from here" in visitor.text("status")
    status = visitor.press("Start").settle().press("Start").settle().text("status")
    assert "2 batches" in status and "That is the limit" in status and "goes on" not in status


def test_an_abandoned_run_stays_stopped_and_can_be_gone_back_to(app):
    visitor = adapting_visitor(app, batches=30).press("Start").until(lambda one: "Batch 2 of" in one.text("status"))
    assert not visitor.choose(corruption="snow").settle().html("curves")
    assert "2 batches" in visitor.choose(corruption="contrast").settle().text("status")
    visitor.choose(method="sar", severity=5).settle()
    assert "2 batches" in visitor.press("Go back to those choices").settle().text("status")
    assert not visitor.control("stop")["interactive"] and visitor.control("method")["value"] == "tent"


def test_a_zip_laid_out_by_corruption_has_its_folder_chosen_and_named(app, class_folders, tmp_path):
    files = {
        f"{folder}/{path.parent.name}/{path.name}": path.read_bytes()
        for folder, pattern in (("fog/3", "*/*1.png"), ("snow/5", "*/*2.png"))
        for path in class_folders.glob(pattern)
    }
    visitor = adapting_visitor(app, batches=1).upload("files", zipped(tmp_path / "tree.zip", files))
    assert "with every image" in visitor.press("Start").settle().text("status") and "snow 5" in visitor.text("status")
    assert visitor.control("folder")["choices"] == [["snow 5", "snow 5"], ["fog 3", "fog 3"]]
    assert visitor.control("folder")["value"] == "snow 5" and not visitor.control("corruption")["visible"]
    status = visitor.choose(folder="fog 3").press("Start").settle().text("status")
    assert "fog 3" in status and "Not used: snow 5" in visitor.text("omissions") and "contrast" not in visitor.text()


def test_a_labelled_zip_gives_true_accuracy_however_often_an_image_comes(app, archive, class_folders, tiny_cnn):
    visitor = adapting_visitor(app, corruption="clean", batches=2).upload("files", archive).press("Start").settle()
    assert "with 28 of the 72 images" in visitor.text("status")
    assert "7 batches, with every image" in visitor.choose(batches=5).press("Start").settle().text("status")
    photos = sorted(class_folders.glob("*/*.png"))
    right = [
        one.label == path.parent.name
        for one, path in zip(stabletta.predict(photos, tiny_cnn, "plain"), photos, strict=True)
    ]
    assert "Method Accuracy" in visitor.text("means") and f"{UNADAPTED} {fmean(right):.0%}" in visitor.text("means")


def test_unreadable_photos_are_named_before_the_start(app, class_folders, tmp_path):
    photos = [shutil.copy(path, tmp_path) for path in sorted(class_folders.glob("*/*0.png"))]
    for name in ("a.jpg", "broken.jpg"):
        (tmp_path / name).write_text("no picture")
    visitor = adapting_visitor(app).upload("files", *sorted(tmp_path.iterdir())).settle()
    assert "2 files that cannot be read: a.jpg, broken.jpg: not an image" in visitor.text("omissions")
    assert len(photos) == 12 and "3 batches, with every image" in visitor.press("Start").settle().text("status")


def test_every_method_and_every_mode_can_be_compared(app, host):
    visitor = adapting_visitor(app, batches=1).press("Compare methods").settle()
    assert {trace.name for trace in visitor.figure("curves").data} == {UNADAPTED, *MODEL_STAGE}
    assert re.search("wins|winner", visitor.text("status"))
    assert all(table()[name].summary in visitor.text("means") for name in MODEL_STAGE)
    places = [trace.x[0] for trace in visitor.figure("curves").data if trace.showlegend]
    assert len(set(places)) == len(places) and {round(place) for place in places} == {1}
    visitor.choose(method="adapt").press("Compare modes").settle()
    assert visitor.control("model")["value"] in host.pairs and "Both models learn" in visitor.text("means")
    assert len({trace.name for trace in visitor.figure("curves").data}) == 7 and visitor.control("mode")["visible"]


def test_after_a_comparison_the_card_and_the_notices_are_the_winners(app, monkeypatch):
    def read(result, targets):
        title = next(titles)
        return Reading(0, 1, [title == "roid"] * len(targets), Alarm("x", f"Harm to {title}."))

    titles = itertools.cycle(dict.fromkeys([UNADAPTED, "tent", "adapt", *MODEL_STAGE]))
    monkeypatch.setattr(Reading, "of", read)
    visitor = adapting_visitor(app, batches=1).press("Compare methods").settle()
    assert visitor.text("status").startswith("roid wins") and "After roid after batch 1" in visitor.text("answers")
    assert re.findall(r"Harm to (\w+)", visitor.text("status")) == ["roid"]


@pytest.mark.parametrize(
    ("right", "images", "sentence"),
    [
        ((20, 90, 40), 100, "a wins, by 70 points"),
        ((20, 90, 89), 100, "Adapting helps, with no single winner: a gains 70 points, and b is too close"),
        (
            (20, 21, 10),
            100,
            "There is no clear winner: a is 1 point ahead of the unadapted model, but 100",
        ),
        ((50, 50, 10), 100, "There is no winner"),
        ((90, 20, 10), 100, "The unadapted model wins"),
        ((50, 100, 0), 2, "There is no clear winner: a is 50 points ahead of the unadapted model, but 2 images"),
    ],
)
def test_a_winner_is_named_only_on_evidence(right, images, sentence):
    titles = (adapting.UNADAPTED, "a", "b")
    readings = {
        title: Reading(0, 1, [at < count for at in range(100)]) for title, count in zip(titles, right, strict=True)
    }
    update = Update([at * images // 100 for at in range(100)], readings, None, {})
    assert conclusion([update], "Accuracy")[0].startswith(sentence)
