"""`eval` scores what it was asked to score: these pixels, these settings, and the chain that `predict` runs."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from openpyxl import load_workbook
from PIL import Image
from safetensors.torch import load_file

import stabletta
from stabletta.methods import table


def answers_for(run, out, class_folders, rows, model, method, **settings):
    predictions = rows(out / run["predictions"])
    expected = stabletta.predict([class_folders / row["file"] for row in predictions], model, method, **settings)
    assert [float(row["confidence"]) for row in predictions] == pytest.approx(
        [a.confidence for a in expected], abs=1e-4
    )
    return expected


@pytest.mark.parametrize("method", ["centre", "tent"])
def test_changed_pixels_are_scored_again_even_with_the_same_size_and_date(evaluate, class_folders, tmp_path, method):
    for file in class_folders.glob("*/*.png"):
        (tmp_path / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(tmp_path / "data" / file.parent.name / f"{file.stem}.bmp")

    def scores(out):
        return [run["nll"] for run in evaluate("--method", method, data=tmp_path / "data", out=out)["runs"]]

    before, changed = scores("out"), tmp_path / "data" / "red" / "red0.bmp"
    status = changed.stat()
    shutil.copyfile(tmp_path / "data" / "blue" / "blue0.bmp", changed)
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert changed.stat().st_size == status.st_size
    assert before != scores("out") == scores("fresh")


def test_a_seed_in_brackets_is_the_methods_own(evaluate, class_folders, tiny_cnn, tmp_path, rows):
    runs = evaluate("--method", "stable(seed=1),stable(seed=0),stable", "-n", 2, "--seed", 7)["runs"][1:]
    for run, seed in zip(runs, (1, 0, 7), strict=True):
        answers_for(run, tmp_path / "out", class_folders, rows, tiny_cnn, "stable", n=2, seed=seed)
    assert len({run["nll"] for run in runs}) == 3


def test_a_plug_in_keeps_its_defaults_unless_a_flag_is_given(evaluate, monkeypatch):
    monkeypatch.setattr(table, "_TABLE", table.table(learned=True))
    seen = set()

    @stabletta.register
    @dataclass(frozen=True)
    class Own(stabletta.ViewMethod):
        name, summary = "own", "Has settings with familiar names"
        n: int = 3
        k: float = 0.5
        steps: int = 7
        mode: str = "gentle"
        seed: int = 11
        early_stop: bool = True

        def outputs(self, classifier, passes):
            seen.add(self)
            return passes.outputs(classifier)

    evaluate("--method", "own,stable(n=2)", "--limit", 4)
    assert seen == {Own()}
    seen.clear()
    evaluate("--method", "own", "--limit", 4, "--steps", 2, "--seed", 0, out="given")
    assert Own(steps=2, seed=0) in seen


@pytest.mark.parametrize(
    "options", ["-n 4", "-k 2", "--span causal", "--steps 2", "--early-stop", "--reset continual", "--members"]
)
def test_a_setting_that_nothing_takes_is_refused(evaluate, options):
    error = evaluate("--method", "scales,batch-mean", *options.split(), status=1)
    assert options.split()[0].strip("-").replace("-", "_") in error


@pytest.mark.parametrize("method", ["mirror+centre", "coherent", "neighbours(span=window:5)", "batch-mean"])
def test_the_saved_logits_are_the_final_ones(evaluate, class_folders, tiny_cnn, tmp_path, rows, method):
    for _ in range(2):
        run = evaluate("--method", method, "--save-logits", "--order", "bursts:6")["runs"][1]
        expected = answers_for(run, tmp_path / "out", class_folders, rows, tiny_cnn, method)
        saved = torch.cat([load_file(file)["logits.1"] for file in sorted((tmp_path / "out").glob("work/*/0*"))])
        torch.testing.assert_close(
            saved.log_softmax(1), torch.stack([one.log_probabilities for one in expected]), atol=1e-3, rtol=0
        )


def test_predicts_workbook_is_not_taken_for_the_truth(cli, tiny, evaluate, class_folders, tmp_path):
    truth = evaluate("--method", "plain")["runs"][0]["top1"]
    cli("predict", class_folders, *tiny, "--method", "plain", "--out", answers := tmp_path / "answers.xlsx")
    assert "Head it true_label" in evaluate("--labels", answers, out="refused", status=1)
    sheet = (workbook := load_workbook(answers)).active
    column = sheet.max_column + 1
    sheet.cell(1, column, "true_label")
    for row in range(2, sheet.max_row + 1):
        sheet.cell(row, column, Path(sheet.cell(row, 1).value).parent.name)
    workbook.save(answers)
    assert evaluate("--labels", answers, "--method", "plain", out="own")["runs"][0]["top1"] == truth < 1
