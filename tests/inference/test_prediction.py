import json
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import stabletta
from stabletta import StablettaError, StablettaWarning, predict
from stabletta.core.choices import POLICIES


@pytest.fixture
def pictures(paint):
    return [paint(name, number) for number in (100, 101) for name in ("red", "green", "blue", "yellow", "teal")]


def stacked(answers):
    return torch.stack([answer.log_probabilities for answer in answers])


def test_one_image_in_any_form_gives_one_answer(tiny_cnn, paint, tmp_path):
    paint("teal", 100).save(path := tmp_path / "a.png")
    answers = [predict(form, tiny_cnn) for form in (path, str(path), path.read_bytes(), paint("teal", 100))]
    assert {(answer.label, answer.index, answer.method, answer.passes) for answer in answers} == {
        ("teal", 4, "four-views", 4)
    }
    assert len({answer.confidence for answer in answers}) == 1
    assert "teal" in repr(answers[0]) and predict([], tiny_cnn) == []


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, "four-views"),
        ({"batch_size": 3}, "four-views"),
        ({"seed": 0}, "four-views"),
        ({"lookahead": 0}, "coherent"),
        ({"groups": "aaaaabbbbb"}, "coherent"),
        ({"method": "auto+centre"}, "four-views+centre"),
        ({"method": "auto+coherent", "lookahead": 2}, "four-views+coherent"),
    ],
)
def test_the_answer_names_what_ran(tiny_cnn, pictures, settings, method):
    assert json.loads(json.dumps(predict(iter(pictures), tiny_cnn, **settings)[0].as_dict()))["method"] == method


@pytest.mark.parametrize("policy", POLICIES)
def test_with_the_reference_partner_batch_mates_play_no_part(tiny_cnn, pictures, policy):
    settings = {"views": policy, "n": None if policy == "ten-crop" else 6, "partner": "reference"}
    together = predict(pictures, tiny_cnn, "tta", **settings)
    apart = predict(pictures[::-1], tiny_cnn, "tta", batch_size=3, **settings)[::-1]
    assert_close(stacked(together), stacked(apart), atol=1e-4, rtol=0)
    assert together[0].passes == (10 if policy == "ten-crop" else 6)


def test_an_image_as_its_own_partner_gives_the_plain_answer(tiny_cnn, pictures):
    answer = predict(pictures[0], tiny_cnn, "stable", partner_image=pictures[0])
    assert_close(answer.log_probabilities, answer.plain.log_probabilities, atol=1e-4, rtol=0)


def test_a_lone_image_falls_back_to_the_reference_and_says_so(tiny_cnn, pictures):
    with pytest.warns(StablettaWarning, match="no batch-mate"):
        answer = predict(pictures[0], tiny_cnn, "stable", partner="batch")
    assert torch.equal(answer.log_probabilities, predict(pictures[0], tiny_cnn, "stable").log_probabilities)


def test_batch_mean_adds_the_batchs_mean_logits(tiny_cnn, pictures):
    answers = predict(pictures, tiny_cnn, "batch-mean", batch_size=4)
    expected = torch.cat([rows + rows.mean(0) for rows in stacked(answer.plain for answer in answers).split(4)])
    assert_close(stacked(answers), expected.log_softmax(-1))


@pytest.mark.parametrize("settings", [{}, {"lookahead": 0}, {"lookahead": 3}, {"groups": [0] * 9 + [1] * 9}])
def test_coherent_is_the_pure_function_of_the_plain_logits(tiny_cnn, paint, settings):
    frames = [paint(name, number) for name in ("red", "teal") for number in range(9)]
    answers = predict(frames, tiny_cnn, "coherent", batch_size=4, **settings)
    assert_close(stacked(answers), stabletta.coherent(stacked(answer.plain for answer in answers), **settings))
    assert [answer.overruled for answer in answers] == [answer.index != answer.plain.index for answer in answers]


@pytest.mark.parametrize("lookahead", [None, 4])
def test_coherent_keeps_a_cut_that_every_frame_agrees_on(tiny_cnn, paint, lookahead):
    names = ["red"] * 8 + ["teal"] * 8
    answers = predict(
        [paint(name, 100 + at % 8) for at, name in enumerate(names)], tiny_cnn, "coherent", lookahead=lookahead
    )
    assert [answer.plain.label for answer in answers] == names
    assert [answer.label for answer in answers] == names


def test_early_stop_reports_the_passes_that_it_took(tiny_cnn, paint):
    early = predict(paint("teal", 100), tiny_cnn, "stable", early_stop=True)
    assert early.passes < 32
    assert_close(
        early.log_probabilities, predict(paint("teal", 100), tiny_cnn, "stable", n=early.passes).log_probabilities
    )


def test_a_saved_state_predicts_without_learning(tiny_cnn, pictures, tmp_path):
    tent = stabletta.Tent(tiny_cnn)
    tent.state.save(tmp_path / "state.safetensors")
    answers = predict(pictures * 2, tiny_cnn, state=tmp_path / "state.safetensors", batch_size=10)
    assert answers[0].method == "tent" and torch.equal(stacked(answers[:10]), stacked(answers[10:]))
    with pytest.raises(StablettaError, match="goes with the method tent"):
        predict(pictures, tiny_cnn, "plain", state=tent.state)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "stabel"}, "Did you mean 'stable'"),
        ({"method": "duo"}, "second model"),
        ({"seed": -1}, "seed must be"),
        ({"method": "stable", "n": 0}, "N must be"),
        ({"method": "stable", "k": 1.5}, "K must be"),
        ({"method": "stable", "weights": (0.9, 0.1)}, "weights must"),
        ({"batch_size": 0}, "batch size"),
        ({"state": "a.safetensors"}, "Cannot read"),
        ({"strenght": 1}, "Unknown setting"),
        ({"method": "scales", "groups": [0]}, "go with the method coherent"),
        ({"method": "plain", "lookahead": 2}, "lookahead goes with"),
    ],
)
def test_mistakes_are_named(tiny_cnn, pictures, settings, cause):
    with pytest.raises(StablettaError, match=cause):
        predict(pictures[0], tiny_cnn, **settings)


def test_the_public_names_are_what_they_say():
    assert [getattr(stabletta, name).__name__ for name in stabletta.__all__] == stabletta.__all__
    assert not hasattr(stabletta, "absent")


def test_the_core_imports_without_the_apps_libraries_and_help_without_torch():
    script = """
import sys
sys.modules.update(gradio=None, plotly=None, spaces=None)
import stabletta.cli
assert "torch" not in sys.modules
from stabletta import *
import stabletta.cli.running, stabletta.tuning.temperatures.fitting, stabletta.inference.inputs
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
