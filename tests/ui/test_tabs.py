"""The tabs' handlers, without a browser."""

import json
import pickle
import re
import zipfile
from dataclasses import replace

import gradio as gr
import plotly.graph_objects as go
import pytest
import torch

from stabletta import StablettaError
from stabletta.data.conditions import CLEAN, Condition
from stabletta.duo.temperatures import Temperatures
from stabletta.figures import results
from stabletta.models.classifier import Classifier
from stabletta.ui.tabs import adapt, classify, disagreement, duo, sequence
from stabletta.ui.visit import Visit
from stabletta.ui.work import filming, pairing, scoring


@pytest.fixture
def passes(monkeypatch):
    counted, call = [], Classifier.__call__
    monkeypatch.setattr(Classifier, "__call__", lambda self, pixels: counted.append(len(pixels)) or call(self, pixels))
    return counted


@pytest.fixture
def photo(class_folders):
    return class_folders / "purple" / "purple4.png"


def validated(figure):
    """The app skips Plotly's validation for speed."""
    return go.Figure(json.loads(figure))


def test_sliders_compute_only_new_views(host, photo, passes):
    tab, visit = classify.ClassifyTab(host), Visit(photo=photo)
    stages = list(tab.classify(visit, host.models[0], None, 12, 3))
    assert sum(passes) == 12 + 4, "the views, and scales, whose first pass is plain"
    assert "0 of 12 views" in stages[0][0], "the plain answer comes before any view"
    first_twelve = visit.ballots.experts
    passes.clear()
    for n, k in ((12, 1), (4, 6), (12, 3)):
        classify.redraw(visit, n, k)
        list(tab.add_views(visit, n))
    list(tab.classify(visit, host.models[0], None, 12, 3))
    assert not passes
    list(tab.add_views(visit, 17))
    assert sum(passes) == 5 and visit.ballots.experts[:12].equal(first_twelve)


def test_work_on_an_older_photo_never_lands(host, photo):
    tab, visit = classify.ClassifyTab(host), Visit(photo=photo)
    older = tab.classify(visit, host.models[0], None, 32, 3)
    next(older)
    visit.photo = photo.with_name("purple5.png")
    list(tab.classify(visit, host.models[0], None, 32, 3))
    list(older)
    assert visit.ballots.question.scene.photo == visit.photo and len(visit.ballots.experts) == 32


def test_an_older_models_work_cannot_land_during_a_download(host, photo, monkeypatch):
    tab, visit = classify.ClassifyTab(host), Visit(photo=photo)
    older = tab.classify(visit, host.models[0], None, 2, 3)
    next(older)
    monkeypatch.setattr(classify.controls, "download", lambda *_: list(older))
    list(tab.classify(visit, host.models[1], None, 2, 3))
    assert visit.ballots.question.model == host.models[1]


def test_a_bad_partner_replaces_the_answer(host, photo, tmp_path):
    (tmp_path / "notes.jpg").write_text("no picture")
    stages = classify.ClassifyTab(host).classify(Visit(photo=photo), host.models[0], str(tmp_path / "notes.jpg"), 2, 3)
    assert "Partner notes.jpg: not an image" in next(stages)[0]
    with pytest.raises(gr.Error):
        next(stages)


def test_the_heat_map_greys_what_nss_suppresses_and_names_stay_text(host, photo):
    list(classify.ClassifyTab(host).classify(visit := Visit(photo=photo), host.models[0], None, 5, 2))
    ballots = replace(pickle.loads(pickle.dumps(visit.ballots)), names=tuple(f"<b>{at}" for at in range(6)))
    *pages, heat, curve = classify.draw(ballots, 5, 2)
    (cells,) = validated(heat).data
    kept = torch.tensor(cells.customdata).T[torch.tensor(cells.z).T >= 0].view(5, 2)
    torch.testing.assert_close(kept.sort(descending=True).values, ballots.experts.topk(2).values, atol=0.01, rtol=0)
    assert not any(
        "<b>" in page
        for page in [*pages, *validated(heat).layout.yaxis.ticktext, validated(curve).layout.yaxis.title.text]
    )


def test_each_preset_of_the_toy_experts_does_what_it_says():
    verdicts = {name: disagreement.count(1, *logits) for name, logits in disagreement.PRESETS.items()}
    assert "All agree" in verdicts.pop("All agree")
    assert all("They disagree" in verdict for verdict in verdicts.values())
    assert verdicts["Three different winners"].count(" against ") == 2


def test_the_temperature_plane_shows_each_members_answer_in_its_corner(host, photo, passes):
    ladder = pairing.climb(host, photo, next(iter(host.pairs)), "fog")
    ladder = replace(ladder, large=5 * torch.eye(6)[[0] * 6], small=5 * torch.eye(6)[[2] * 6])
    passes.clear()
    page, plane, curve = duo.draw(ladder, 3, Temperatures(2, 0.5))
    assert f"{ladder.pair} on {host.classifier(host.models[0]).engine().name}" in page
    maps = {trace.name: trace.z for trace in validated(plane).data if trace.type == "heatmap"}
    assert maps["red"][-1][0] == 1 and maps["blue"][0][-1] == 1 and not passes
    assert [len(trace.y) for trace in validated(curve).data] == [6] * 3
    (ring,) = validated(plane).layout.shapes
    assert (10**ring.xanchor, 10**ring.yanchor) == pytest.approx((2, 0.5))


def start(host, visit, batches):
    adapt.take_ticket(visit)
    return adapt.adapt(host, False, visit, host.models[0], "joint", "host", None, batches, 5, False, False)


def test_stop_and_start_continue_the_same_stream(host, photo):
    whole, halted = (Visit(photo=photo, condition=Condition("contrast", 2)) for _ in range(2))
    *_, (_, chart, *_), _ = start(host, whole, 5)
    assert {len(trace.y) for trace in validated(chart).data} == {5}
    run = start(host, halted, 5)
    next(run), next(run)
    adapt.halt(halted)
    list(run)
    assert halted.course.batches == 2
    list(start(host, halted, 3))
    assert halted.course.history == whole.course.history
    adapt.forget(halted)
    assert halted.course is None


def test_a_new_photo_gets_the_answer_that_it_would_have_got_all_along(host, photo):
    changed, throughout = Visit(tab="adapt", photo=photo), Visit(photo=photo.with_name("purple5.png"))
    *_, (*_, before), _ = start(host, changed, 2)
    *_, (*_, expected), _ = start(host, throughout, 2)
    assert adapt.follow_scene(host, changed) == gr.skip()
    changed.photo = throughout.photo
    assert adapt.follow_scene(host, changed)[1] == expected != before


def test_the_hard_vote_shows_only_votes_that_were_cast():
    page = disagreement.count(1, 6, 5, 0, 0, 5, 6, 7, 5, 0)
    assert re.findall(r"(\w+)</span><span>(\d) of 3", page) == [("cat", "2"), ("fox", "1"), ("dog", "0")]


def test_a_zips_classes_can_be_the_only_ones(host, class_folders, tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for name in ("red/red0.png", "teal/teal0.png"):
            archive.write(class_folders / name, name)
    for mask in (False, True):
        page = scoring.report_on(
            host, tmp_path / "two.zip", host.models[0], [], "sorted", 1, mask, CLEAN, lambda *_, **__: 0
        )
        assert ("The data has 2 of the model" in page) != mask


def test_reset_has_the_last_word_and_an_idle_stop_says_nothing(host, photo):
    run = start(host, visit := Visit(photo=photo), 3)
    next(run)
    cleared = adapt.forget(visit)
    assert next(run) == cleared
    list(start(host, visit, 1))
    assert adapt.halt(visit) == gr.skip()


def test_sparse_confidence_bins_are_pooled():
    bins = [{"images": 1, "confidence": at / 20, "accuracy": at % 2} for at in range(12)]
    bins.append({"images": 88, "confidence": 0.95, "accuracy": 0.9})
    run = {"method": "plain", "on": "model", "images": 100, "reliability": bins}
    assert list(results.reliability([run]).data[1].y) == [0.5, 0.9]


def test_the_audit_has_one_bar_for_each_method_and_order():
    run = {"method": "stable", "order": "sorted", "leakage": {"same_label": 1}}
    runs = [run | {"n": n, "vs_plain": {"difference": n / 100, "interval": [0, 1]}} for n in (2, 4)]
    assert list(results.audit_bars(runs).data[0].y) == [4]


def test_a_long_sequence_is_refused_and_a_bad_frame_is_named(host, paint, photo, tmp_path):
    frames = [paint("red", number) for number in range(filming.MOST_FRAMES + 1)]
    frames[0].save(tmp_path / "long.gif", save_all=True, append_images=frames[1:], duration=250)
    with pytest.raises(StablettaError, match="limit here is 120 frames"):
        next(filming.screen(host, [tmp_path / "long.gif"], host.models[0], CLEAN, 4, 2, False))
    (tmp_path / "a.png").write_text("no picture")
    *_, film = filming.screen(host, [tmp_path / "a.png", photo, photo], host.models[0], CLEAN, 4, 2, False)
    status, _, chart, _ = sequence.draw(film, "")
    assert "a.png: not an image" in status and sum(len(trace.x) for trace in validated(chart).data) == 2 * 3


@pytest.mark.parametrize(("files", "size", "message"), [(501, 1, "500 images"), (4, 80_000_000, "300 MB")])
def test_a_zip_past_the_limits_is_refused(tmp_path, files, size, message):
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(files):
            archive.writestr(f"red/{number}.png", bytes(size))
    with pytest.raises(StablettaError, match=message):
        scoring.check_limits(tmp_path / "big.zip")
