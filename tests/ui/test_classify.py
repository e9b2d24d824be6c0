"""Classify, the toy votes and Duo, as the server draws them."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import stabletta
from stabletta import StablettaError
from stabletta.methods.view_stage.plain import Plain
from stabletta.models.temperatures import Temperatures
from stabletta.reporting.figures.duo import temperature_plane
from stabletta.reporting.figures.style import colour_of
from stabletta.ui.app import build
from stabletta.ui.host import Host
from stabletta.ui.tabs import disagreement
from stabletta.ui.work import running
from stabletta.ui.work.voting import gather
from tests.ui.conftest import LOADING
from tests.ui.headless import Visitor, shown


def test_it_leads_with_auto_beside_plain_and_votes_as_the_library_does(app, photo, tiny_cnn):
    visitor = Visitor(app, n=12, k=3).upload("photo", photo).settle()
    auto, plain = (shown(stabletta.predict(photo, tiny_cnn, method)) for method in ("auto", Plain.name))
    assert re.search(rf"\(auto\) four-views, 4 passes {auto} .* Plain .* {plain}", visitor.text("status"))
    for rule, title in (("soft", "mean probability"), ("logit", "mean logit"), ("nss", "top-K logits")):
        expected = stabletta.predict(photo, tiny_cnn, "stable", n=12, k=3 if rule == "nss" else None, vote=rule)
        assert f"{title} {shown(expected)}" in visitor.text()


def test_sliders_compute_only_new_views(app, photo, passes):
    visitor = Visitor(app, n=12).upload("photo", photo).settle()
    assert sum(passes) == 4 + 1 + 12, "auto, whose first pass is plain; the partner; the views"
    passes.clear()
    for n, k in ((12, 1), (4, 6), (12, 3)):
        assert f"on {n} mixed views" in visitor.choose(n=n, k=k).draw().text("votes")
    assert not passes and not visitor.is_busy
    visitor.choose(n=17).settle()
    assert sum(passes) == 5
    fresh = Visitor(app, n=17, k=3).upload("photo", photo).settle()
    assert visitor.text("votes") == fresh.text("votes") and visitor.html("pictures") == fresh.html("pictures")


def test_the_figures_grey_what_nss_suppresses_and_count_only_votes_cast(app, photo):
    visitor = Visitor(app, n=5, k=2).upload("photo", photo).settle()
    cells = re.findall(r'logit (\S+)"(?: style="[^"]*/(\S+)\)")?>', visitor.html("heat"))
    logits, opacities = (
        torch.tensor([[float(one or 0) for one in cell] for cell in cells]).view(6, 5, 2).permute(2, 1, 0)
    )
    is_kept = opacities > 0
    assert opacities[is_kept][logits[is_kept].argsort()].diff().min() >= 0, "a larger logit is never fainter"
    assert logits[is_kept].view(5, 2).sort(descending=True).values.equal(logits.topk(2).values)
    hard = next(trace for trace in visitor.figure("curve").data if trace.name == "Hard vote")
    votes = [share * count for count, share in zip(hard.x, hard.y, strict=True)]
    assert votes == pytest.approx([round(one) for one in votes], abs=0.01)


@pytest.mark.parametrize(
    ("ours", "voted", "told"),
    [(0, 2, "blue, comes from the partner"), (0, 1, "green, is for a mixture"), (2, 2, ""), (0, 0, "")],
)
def test_votes_and_views_are_set_against_our_answer(app, monkeypatch, ours, voted, told):
    def run(*arguments):
        *_, views = gather.run(*arguments)
        sure = 9 * torch.eye(6)
        yield replace(views, auto=sure[ours], experts=sure[[voted]], partner_logits=sure[2])

    monkeypatch.setattr("stabletta.ui.tabs.classify.gather", replace(gather, run=run))
    visitor = Visitor(app, n=1).settle()
    assert told in visitor.text("votes") and ("Go by our answer above, red" in visitor.text("votes")) == bool(told)
    assert ("view differs" in visitor.html("views").partition("<div")[2]) == bool(told)


def test_a_bad_file_is_named_with_what_to_do_and_names_stay_text(app, tmp_path):
    bad = tmp_path / "<b>notes.pdf"
    bad.write_text("%PDF")
    visitor = Visitor(app).upload("photo", bad).settle()
    assert "<b>notes.pdf: not an image" in visitor.text("status") and "Use a photo" in visitor.text("status")
    assert "<b>notes" not in visitor.html() and not visitor.html("votes")
    visitor.choose(photo="cat").upload("partner", bad).settle()
    assert "notes.pdf: not an image" in visitor.text("votes") and "Plain" in visitor.text("status")


def test_only_uploaded_files_can_be_named(app, photo, tmp_path):
    visitor = Visitor(app).upload("photo", photo)
    upload = visitor.choices["photo"]
    outside = shutil.copy(photo, tmp_path)
    for path in (outside, f"{Path(upload['paths'][0]).parent}/../../{tmp_path.name}/{photo.name}"):
        upload["paths"] = [str(path)]
        assert Path(path).is_file()
        assert visitor.settle().text("status") == "Uploading…" and visitor.reply["missing"] == [upload["key"]]


def test_a_control_is_given_the_value_that_is_used(app):
    visitor = Visitor(app, n=2.5, k=5000, corruption="snow", severity=0).settle()
    assert [visitor.control(name)["value"] for name in ("n", "k", "severity")] == [2, 6, 1]
    assert visitor.choose(photo="wine").draw().control("k")["value"] == 6, "also while another photo runs"
    assert (
        visitor.choose(photo="cat").settle().text()
        == Visitor(app, n=2, k=6, corruption="snow", severity=1).settle().text()
    )


@pytest.mark.parametrize("tab", ["classify", "why", "duo", "adapt", "sequence", "evaluate"])
def test_no_value_of_any_choice_breaks_a_drawing(app, tab):
    for value in ("", 0, -1, 1e9, "a", [], ["start"], {"a": 1}, {"names": [1], "paths": [1], "choices": 1}, True):
        visitor = Visitor(app, tab)
        visitor.choices |= dict.fromkeys(app.screen.form.readers, value)
        assert "went wrong" not in visitor.draw().text()
    app.screen.forget()


def test_a_failed_download_says_what_to_do_and_can_be_tried_again(monkeypatch, tiny_cnn_folder, tiny_cnn):
    def fetch(name, progress):
        progress(1, 2)
        raise StablettaError("log in with `hf auth login`")

    monkeypatch.setattr(running, "fetch", fetch)
    monkeypatch.setattr("stabletta.ui.host.is_image_text", lambda name: False)
    monkeypatch.setattr("stabletta.ui.host.load", lambda *_, **__: tiny_cnn)
    visitor = Visitor(build(Host(("someone/absent",), loading=LOADING))).settle()
    assert (
        visitor.text("status") == "The server could not download absent. Try again, or choose another model. Try again"
    )
    monkeypatch.setattr(running, "fetch", lambda *_: tiny_cnn_folder)
    assert "Plain" in visitor.choose(attempt=1).settle().text("status")


def toy(app, *logits):
    names = [f"{name}{expert}" for expert in (1, 2, 3) for name in disagreement.CLASSES]
    return Visitor(app, "why", **dict(zip(names, logits, strict=True))).draw().text("status")


def test_each_case_of_the_toy_experts_does_what_it_says(app):
    verdicts = {name: toy(app, *logits) for name, logits in disagreement.PRESETS.items()}
    assert "The four votes agree: cat." in verdicts.pop("All agree")
    assert all("The four votes disagree" in verdict for verdict in verdicts.values())
    assert verdicts["Three different winners"].count(" against ") == 2
    assert "cat 2 of 3 fox 1 of 3 dog 0 of 3" in verdicts["A steady runner-up"]


def test_a_tie_is_called_a_tie(app):
    assert toy(app, 3, 1, 0, 1, 3, 0, 0, 0, 1).startswith(
        "The four votes have no winner: each ends in a tie of cat and dog."
    )
    assert "tie broken by the soft vote cat 1 of 3" in toy(app, 9, 1, 0, 1, 3, 0, 0, 0, 1)
    shared = toy(app, 5, 5, 0, 5, 5, 0, 0, 5, 0)
    assert shared.startswith("The four votes agree: dog.") and "shares the vote dog 2 of 3 cat 1 of 3" in shared


def test_temperatures_weigh_the_members_with_no_pass(app, photo, passes, tiny_cnn, tiny_vit):
    visitor = Visitor(app, "duo").upload("photo", photo).settle()
    assert "No temperatures are fitted" in visitor.text("presets")
    duos = {pair: stabletta.load_duo(tiny_cnn, tiny_vit, pair) for pair in ((2, 0.5), (50, 0.01), (1000, 1))}
    expected = {pair: shown(stabletta.predict(photo, duo)) for pair, duo in duos.items()}
    passes.clear()
    for typed, pair in (((2, 0.5), (2, 0.5)), ((50, 0), (50, 0.01)), ((1e6, 1), (1000, 1))):
        visitor.choose(preset="own", large=typed[0], small=typed[1]).draw()
        assert f"small {expected[pair]}" in visitor.text("status")
        assert (visitor.control("large")["value"], visitor.control("small")["value"]) == pair
        assert [10**at for at in visitor.figure("plane").layout.meta["ring"]] == pytest.approx(
            [min(max(one, 0.1), 10) for one in pair]
        )
    assert not passes and [len(trace.y) for trace in visitor.figure("severities").data] == [6] * 3


def test_the_gate_weighs_the_pair_on_the_visitors_photos(app, class_folders, tiny_cnn, tiny_vit):
    files = sorted(class_folders.glob("*/*[0-4].png"))
    visitor = Visitor(app, "duo", preset="gate").upload("photo", files[0]).upload("set", *files).settle()
    answers = stabletta.predict(files, stabletta.load_duo(tiny_cnn, tiny_vit))
    assert f"Both have seen {len(files)} photos. The gate gives" in visitor.text("gate")
    # The controls hold the gate's temperatures to two decimals.
    pair = tuple(visitor.control(role)["value"] for role in ("large", "small"))
    rounded = stabletta.predict(files[0], stabletta.load_duo(tiny_cnn, tiny_vit, pair))
    assert pair != (1, 1) and rounded.confidence == pytest.approx(answers[0].confidence, abs=0.003)
    assert f"small {shown(rounded)}" in visitor.text("status")
    assert "at least 8 pictures" in visitor.upload("set", *files[:3]).settle().text("gate")
    assert visitor.control("large")["value"] == 1


@pytest.mark.parametrize(("large", "small"), [(0, 2), (2, 0)])
def test_the_temperature_map_has_each_members_answer_in_its_corner_and_colour(large, small):
    figure = temperature_plane(5 * torch.eye(3)[large], 5 * torch.eye(3)[small], Temperatures(), {}, "abc")
    maps = {trace["name"]: trace["z"] for trace in figure["data"] if trace["type"] == "heatmap"}
    keys = {trace["name"]: trace["marker"]["color"] for trace in figure["data"] if trace["type"] == "scatter"}
    assert maps["abc"[large]][-1][0] == maps["abc"[small]][0][-1] == 1
    assert keys == {"abc"[large]: colour_of("large"), "abc"[small]: colour_of("small")}


@pytest.mark.real
def test_the_oracle_follows_the_corruption(resnet18):
    host = Host(("timm/resnet50.a1_in1k", resnet18.name), loading=LOADING)
    visitor = Visitor(build(host), "duo", preset="oracle").settle()
    assert "choose one first" in visitor.text("presets")
    fits = stabletta.load_duo(host.places[0], resnet18, **LOADING).calibration.fits
    for corruption in ("fog", "gaussian_noise"):
        shown_value = visitor.choose(corruption=corruption).settle().control("small")["value"]
        assert shown_value == round(fits[corruption].small, 2)
    assert shown_value > 10, "a preset beyond the slider's usual end is shown as it is"
