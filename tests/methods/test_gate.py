"""The gate, and the pairs that it weighs unasked."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import cohen_kappa_score
from torch.testing import assert_close

import stabletta
from stabletta.inference.set_stages import finish
from stabletta.methods.chain import Chain
from stabletta.models.gate import weigh
from stabletta.models.temperatures import duo_logits

pytestmark = pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
EVEN = torch.arange(300) % 10


def members(truth, *skills, seed=0):
    noise = torch.randn(len(truth), 2, 10, generator=torch.Generator().manual_seed(seed))
    return noise + torch.tensor(skills)[:, None] * torch.eye(10)[truth][:, None]


def gated(chain, logits, size=20):
    outputs = stabletta.Outputs(logits.mean(1), logits[:, 0, :0], {"members": logits})
    batches = (outputs[start : start + size] for start in range(0, len(outputs), size))
    return torch.cat([batch.logits for batch in finish(Chain.parse(chain), batches)])


def test_the_weight_and_the_agreement_follow_their_definitions():
    logits = members(EVEN, 2.0, 4.0)
    first, second = (np.linalg.norm(own.softmax(-1), "nuc") / np.sqrt(300 * 10) for own in logits.unbind(1))
    found, logs = weigh(logits, teacher=1), logits.log_softmax(-1)
    assert found.share == pytest.approx(1 / (1 + second / (1 - second) * (1 - first) / first), abs=1e-4)
    assert found.agreement == pytest.approx(cohen_kappa_score(*(logs - logs.mean(0)).argmax(-1).T), abs=1e-4)
    as_temperatures = duo_logits(*logits.unbind(1), found.temperatures)
    assert_close(found.logits(logits).softmax(-1), as_temperatures.softmax(-1))


@pytest.mark.parametrize("skills", [(1.0, 4.0), (4.0, 1.0), (2.5, 2.5)])
@pytest.mark.parametrize("chain", ["gate", "gate(window=100)"])
def test_it_keeps_up_with_the_better_member(skills, chain):
    logits = members(EVEN, *skills)
    right = [(one.argmax(-1) == EVEN).float().mean() for one in (gated(chain, logits), *logits.unbind(1))]
    assert right[0] > max(right[1:]) - 0.02


def test_a_teacher_that_scatters_over_one_class_is_not_taken_for_the_better():
    logits = members(torch.zeros(300, dtype=torch.int64), 6.0, 0.0) * torch.tensor([1, 5])[:, None]
    assert weigh(logits, teacher=1).share < 0.5
    with pytest.warns(stabletta.StablettaWarning, match="hardly more than chance"):
        assert gated("gate(teacher=1)", logits).equal(logits.mean(1))


def test_a_window_follows_a_stream_and_never_looks_ahead():
    logits = torch.cat([members(EVEN, 5.0, 1.0), members(EVEN, 1.0, 5.0, seed=1)])
    answers = gated("gate(window=100)", logits)
    assert answers[:300].equal(gated("gate(window=100)", logits[:300]))
    assert (answers[400:].argmax(-1) == EVEN[100:]).float().mean() > 0.98
    assert_close(answers[-20:], weigh(logits[-100:]).logits(logits[-20:]))


def test_a_ruled_out_class_and_a_large_set_in_class_order_are_weighed():
    truth = torch.arange(5000) // 556
    logits = members(truth, 1.0, 4.0)
    logits[:, 0, 9] = -torch.inf
    assert (gated("gate", logits, 128).argmax(-1) == truth).float().mean() > 0.97


def test_a_pair_without_temperatures_is_gated_and_a_teacher_that_guesses_is_set_aside(
    tiny_cnn, tiny_teachers, class_folders
):
    teacher = stabletta.load(tiny_teachers[0], labels=tiny_cnn.labels.names, backend="eager", device="cpu")
    files = sorted(class_folders.glob("*/*.png"))
    alone = [one.index for one in stabletta.predict(files, tiny_cnn, "plain")]
    for pair in ((teacher, tiny_cnn), (tiny_cnn, teacher)):
        answers = stabletta.predict(files, stabletta.load_duo(*pair))
        assert answers[0].method == "duo+gate" and [one.index for one in answers] == alone

    def lone(*pair):
        return stabletta.predict(files[0], stabletta.load_duo(*pair)).log_probabilities

    assert_close(lone(teacher, tiny_cnn), lone(teacher, tiny_cnn, (1, 1)))
    assert_close(lone(tiny_cnn, teacher), lone(tiny_cnn, tiny_cnn, (1, 1)), atol=0.01, rtol=0)


def test_eval_reports_the_gate_beside_fixed_temperatures(tiny_cnn, tiny_vit, class_folders):
    duo, files = stabletta.load_duo(tiny_cnn, tiny_vit, (0.7, 1.4)), sorted(class_folders.glob("*/*.png"))
    runs = stabletta.evaluate(class_folders, duo, ["duo", "tent"], fit=["given", "gate"], workers=0).runs
    chains = {(run["chain"], run.get("fit")): run for run in runs}
    assert chains.keys() >= {("duo", "given"), ("duo+gate", "gate"), ("tent", "given"), ("tent+gate", "gate")}
    answers = zip(stabletta.predict(files, duo, "gate"), files, strict=True)
    nll = -np.mean([one.log_probabilities[duo.labels.find(file.parent.name)] for one, file in answers])
    assert chains["duo+gate", "gate"]["nll"] == pytest.approx(nll, abs=1e-4)


def test_a_result_folder_that_began_at_1_and_1_goes_on_so(tiny_cnn_folder, tiny_vit_folder, class_folders, tmp_path):
    options = {"small": str(tiny_vit_folder), "out": tmp_path, "workers": 0, "loading": {"backend": "eager"}}
    before = stabletta.evaluate(class_folders, tiny_cnn_folder, "duo", temperatures=(1.0, 1.0), **options)
    settings = json.loads((tmp_path / "settings.json").read_text())
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"temperatures": None}))
    after = stabletta.evaluate(class_folders, tiny_cnn_folder, "duo", **options)
    assert [run["nll"] for run in after.runs] == [run["nll"] for run in before.runs]
    assert "without the gate" in after.summary["warnings"][-1]
