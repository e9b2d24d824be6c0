"""The Adapt tab, as the server draws it."""

import re
import shutil
from statistics import fmean

import pytest

import stabletta
from stabletta.methods.base import Alarm
from stabletta.methods.table import table
from stabletta.ui.tabs.adapt_results import conclusion
from stabletta.ui.work import adapting
from stabletta.ui.work.adapting import UNADAPTED, Reading, Update
from tests.ui.headless import Visitor, shown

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
    assert "fog 5" in demo.text("status") and "fog until you choose" in demo.text("summary")
    assert "fog" not in demo.choose(corruption="contrast").settle().text()
    assert "fog" not in Visitor(app, "adapt", stream="demo").upload("files", photo).settle().text()


@pytest.mark.parametrize("method", MODEL_STAGE)
def test_in_pieces_or_after_expiry_a_run_ends_as_in_one_go(app, method):
    # Corrupting costs more than learning, and only `adapt` leaves clean images alone.
    choices = {"method": method, "corruption": "contrast" if method == "adapt" else "clean"}
    whole = result(adapting_visitor(app, batches=4, **choices).press("Start").settle())
    visitor = adapting_visitor(app, batches=1, **choices).press("Start").settle()
    assert result(visitor.choose(batches=3).press("Start").settle()) == whole
    app.screen.forget()
    assert result(visitor.settle()) == whole and choices["corruption"] in visitor.text("status")
    assert bool(re.search(r"What adapt decided: \w+", visitor.text("status"))) == (method == "adapt")


@pytest.mark.parametrize("method", ["tent", "batch-stats"])
def test_a_new_photo_gets_the_answer_that_it_would_have_got_all_along(app, photo, method):
    throughout = adapting_visitor(app, method=method, batches=2).upload("photo", photo).press("Start").settle()
    for ran in (2, 3):  # The state after batch 2 is kept only if the run went no further.
        changed = adapting_visitor(app, method=method, batches=ran).press("Start").settle().choose(until=2)
        assert changed.draw().text("answers") != throughout.text("answers")
        assert result(changed.upload("photo", photo).settle()) == result(throughout)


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
        (lambda: visitor.choose(severity=3), "no longer applies"),
        (lambda: visitor.upload("files", tmp_path / "a.zip").press("Start"), "not a zip"),
    ):
        assert told in change().settle().text("status")
        assert not visitor.html("curves") and not visitor.html("means") and "after batch" not in visitor.text()


def test_a_labelled_zip_gives_true_accuracy(app, archive, class_folders, tiny_cnn, monkeypatch):
    monkeypatch.setattr("stabletta.ui.work.streams.BATCH", 12)
    visitor = adapting_visitor(app, corruption="clean", batches=6).upload("files", archive).press("Start").settle()
    photos = sorted(class_folders.glob("*/*.png"))
    right = [
        one.label == path.parent.name
        for one, path in zip(stabletta.predict(photos, tiny_cnn, "plain"), photos, strict=True)
    ]
    assert "Method Accuracy" in visitor.text("means") and f"{UNADAPTED} {fmean(right):.0%}" in visitor.text("means")


def test_clutter_is_ignored_and_an_unreadable_photo_is_named(app, class_folders, tmp_path):
    photos = [shutil.copy(path, tmp_path) for path in sorted(class_folders.glob("*/*0.png"))]
    for name in ("Thumbs.db", "._red0.png", "broken.jpg"):
        (tmp_path / name).write_text("no picture")
    visitor = adapting_visitor(app).upload("files", *sorted(tmp_path.iterdir())).press("Start").settle()
    assert len(photos) == 12 and "3 batches" in visitor.text("status")
    assert "1 file left out. broken.jpg: not an image" in visitor.text("status")


def test_every_method_and_every_mode_can_be_compared(app, host):
    visitor = adapting_visitor(app, batches=1).press("Compare methods").settle()
    assert {trace.name for trace in visitor.figure("curves").data} == {UNADAPTED, *MODEL_STAGE}
    assert re.search("wins|winner", visitor.text("status")) and "Compare modes" not in visitor.text()
    visitor.choose(model=next(iter(host.pairs))).press("Compare modes").settle()
    assert len({trace.name for trace in visitor.figure("curves").data}) == 7 and visitor.control("mode")["visible"]


@pytest.mark.parametrize(
    ("right", "images", "sentence"),
    [
        ((20, 90, 40), 100, "a wins, by 70 points"),
        ((20, 90, 89), 100, "Adapting helps, with no single winner: a gains 70 points, and b is too close"),
        ((20, 21, 10), 100, "There is no clear winner: a leads by 1 point,"),
        ((50, 50, 10), 100, "There is no winner"),
        ((90, 20, 10), 100, "The unadapted model wins"),
        ((50, 100, 0), 2, "There is no clear winner: a leads by 50 points, but 2 images"),
    ],
)
def test_a_winner_is_named_only_on_evidence(right, images, sentence):
    titles = (adapting.UNADAPTED, "a", "b")
    readings = {
        title: Reading(0, 1, [at < count for at in range(100)]) for title, count in zip(titles, right, strict=True)
    }
    update = Update([at * images // 100 for at in range(100)], readings, None, None, ())
    assert conclusion([update], "Accuracy")[0].startswith(sentence)
