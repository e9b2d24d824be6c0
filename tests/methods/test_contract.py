"""What every method must do, whoever wrote it."""

import copy
import csv
import json
import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import stabletta
from stabletta.core.processes import Processes
from stabletta.evaluation.entries import run_label
from stabletta.imaging.framing import Batch
from stabletta.inference.choice import ChainChoice
from stabletta.inference.driver import Driver
from stabletta.inference.inputs import Arrangement
from stabletta.inference.job import Job, JobRun
from stabletta.inference.pipeline import Pipeline, run_batch
from stabletta.inference.set_stages import finish
from stabletta.inference.store import Store
from stabletta.methods.base import STAGES
from stabletta.methods.chain import Chain, settings_of
from stabletta.methods.table import is_built_in, table

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")


def few_views(method):
    return {"n": 3} if "n" in settings_of([method]) else {}


@pytest.fixture(params=[*table(), "with-grey"])
def name(request, guide):
    return request.param


@pytest.fixture
def model(name, tiny_cnn, tiny_vit):
    return stabletta.load_duo(tiny_cnn, tiny_vit, (0.7, 1.4)) if "pair" in table()[name].needs else tiny_cnn


@pytest.fixture(scope="module")
def files(class_folders):
    found = sorted(class_folders.glob("*/*.png"))
    return [found[at] for at in np.random.default_rng(0).permutation(len(found))[:32]]


def answers(files, model, method, **options):
    return torch.stack(
        [one.log_probabilities for one in stabletta.predict(files, model, method, **few_views(method), **options)]
    )


def batches_for(pipeline, files):
    return [
        Batch.cut(map(stabletta.load_image, files[at : at + 16]), pipeline.framings) for at in range(0, len(files), 16)
    ]


def test_it_describes_itself_and_is_stored_whole(name):
    kind, chain = table()[name], Chain.parse(name)
    assert 10 < len(kind.summary) < 130 and "\n" not in kind.summary
    assert set(kind.needs) <= {
        "features",
        "layers",
        "normalisation",
        "gradients",
        "pair",
        "order",
        "one model",
        "members",
    }
    assert Chain.read(json.loads(json.dumps(chain.stored))) == chain
    assert chain.resolve(True).resolve(True) == chain.resolve(True)


def test_it_repeats_itself_and_changes_nothing_else(name, model, files):
    weights, generator = copy.deepcopy(model.lead.network.state_dict()), torch.get_rng_state()
    legacy, plain = np.random.get_state()[1].copy(), answers(files, model, "plain")
    predictions = stabletta.predict(files, model, name, **few_views(name))
    first = torch.stack([one.log_probabilities for one in predictions])
    assert first.shape == (32, 6) and first.isfinite().all() and first.equal(answers(files, model, name))
    assert torch.stack([one.plain.log_probabilities for one in predictions]).equal(plain)
    assert_close(model.lead.network.state_dict(), weights, atol=0, rtol=0)
    assert generator.equal(torch.get_rng_state()) and (legacy == np.random.get_state()[1]).all()


def test_predict_eval_and_the_loop_agree(name, model, class_folders, tmp_path):
    settings = few_views(name)
    runs = stabletta.evaluate(class_folders, model, name, out=tmp_path / "out", limit=32, workers=0, **settings).runs
    run = next(run for run in runs if run["method"] == name)
    with (tmp_path / "out" / run["predictions"]).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    files = [class_folders / row["file"] for row in rows]
    expected = answers(files, model, name)
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected.amax(1).exp().tolist(), abs=1e-4)
    assert run["nll"] == pytest.approx(
        -float(expected[range(32), [int(row["true_index"]) for row in rows]].mean()), abs=1e-4
    )
    pipeline = Pipeline(model, Chain.parse(name, settings))
    outputs = (run_batch([pipeline], batch)[0].outputs for batch in batches_for(pipeline, files))
    assert_close(torch.cat([batch.logits for batch in finish(pipeline.chain, outputs)]).log_softmax(-1), expected)
    report = (tmp_path / "out" / "report.html").read_text().rpartition("</head>")[2]
    cells = [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall(r"(?s)<tr.*?</tr>", report)]
    assert [run_label(run), f"{100 * run['top1']:.1f}"] in [row[:2] for row in cells]


def test_a_second_run_gets_the_same_answers_from_the_store(name, model, files, forwards):
    def run(store):
        job = Job(files, Arrangement(), ChainChoice(model.is_pair, name, few_views(name)), pytest.fail)
        return list(JobRun(job, model, Driver(model.device, store, 0), Processes()).rows())

    expected = run(None)
    assert run(Store()) == expected
    forwards.clear()
    method = Chain.parse(name).methods[0]
    assert run(Store()) == expected and (not forwards or (method.stage == "model" and not is_built_in(method)))


def test_it_reports_the_passes_that_it_made(name, model, files, forwards):
    pipeline = Pipeline(model, Chain.parse(name, few_views(name)))
    first, second = batches_for(pipeline, files)
    run_batch([pipeline], first)
    forwards.clear()
    assert run_batch([pipeline], second)[0].cost.passes == pytest.approx(sum(forwards) / 16)


def test_order_plays_a_part_only_if_it_says_so(name, model, files):
    method = Chain.parse(name).resolve(model.is_pair)
    forward, backward = answers(files, model, name), answers(files[::-1], model, name, batch_size=5).flip(0)
    is_the_same = torch.allclose(forward, backward, atol=1e-3, rtol=0)
    # Two methods say that order matters, and then leave these unrelated, familiar pictures as they are.
    is_plain = torch.allclose(forward, answers(files, model, "plain"), atol=1e-3, rtol=0)
    assert is_the_same != method.order_matters or (method.order_matters and is_plain)


def test_it_chains_with_the_other_stages(name, model, files):
    stage = table()[name].stage
    chain = dict(zip(STAGES, ("batch-stats", "four-views", "neighbours"), strict=True)) | {stage: name}
    before = answers(files, model, "+".join(chain.values()))
    assert before.equal(answers(files, model, "+".join(reversed(chain.values()))))
    assert_close(
        answers(files, model, "+".join([*chain.values(), "centre"])), (before - before.mean(0)).log_softmax(-1)
    )


def test_what_learns_goes_on_exactly_from_its_saved_state(name, model, files, tmp_path):
    whole = Pipeline(model, Chain.parse(name))
    if whole.chain.learns:
        first, second = batches_for(whole, files)
        run_batch([whole], first)
        whole.state.save(tmp_path / "state.safetensors")
        resumed = Pipeline(model, whole.chain, stabletta.AdaptationState.load(tmp_path / "state.safetensors"))
        for batch in (second, first):
            assert run_batch([resumed], batch)[0].outputs.logits.equal(run_batch([whole], batch)[0].outputs.logits)
    else:
        assert whole.state is None


@pytest.mark.parametrize("stage", [name for name, kind in table().items() if kind.stage == "model"])
def test_a_view_stage_that_changes_nothing_leaves_a_model_stages_answers(stage, tiny_cnn, files, guide):
    alone = answers(files, tiny_cnn, stage)
    assert answers(files, tiny_cnn, f"{stage}+plain").equal(alone)
    assert_close(answers(files, tiny_cnn, f"{stage}+with-grey(share=0)"), alone, atol=1e-3, rtol=0)
