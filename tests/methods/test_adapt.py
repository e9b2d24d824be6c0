import copy
import math
import warnings
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import stabletta
from stabletta import AdaptationState, StablettaWarning
from stabletta.imaging.framing import Batch
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.methods.adaptation.evidence import Evidence, Order
from stabletta.methods.adaptation.guard import Harm
from stabletta.methods.adaptation.learner import Learner
from stabletta.methods.chain import Chain
from stabletta.methods.model_stage.adapt import choose, infomax_loss

pytestmark = pytest.mark.filterwarnings("error::stabletta.StablettaWarning")


def sharpened(model):
    """The tiny models are far less sure of their answers than real ones."""
    module = copy.deepcopy(model.network.model)
    for parameter in module.get_classifier().parameters():
        parameter.data = parameter.data * 3
    preprocessing = stabletta.Preprocessing(model.framing.size, model.framing.resize, mean=[0.5] * 3, std=[0.5] * 3)
    return stabletta.load(module, labels=model.labels.names, preprocessing=preprocessing, device="cpu", backend="eager")


@pytest.fixture(scope="module")
def cnn(tiny_cnn):
    return sharpened(tiny_cnn)


@pytest.fixture(scope="module")
def clean(paint, cnn):
    """192 shuffled pictures, and their classes."""
    pictures = [paint(name, number) for name in cnn.labels.names for number in range(32)]
    order = torch.randperm(192, generator=torch.Generator().manual_seed(0))
    return Batch.cut(pictures, [cnn.framing]).pixels(cnn.framing)[order], order // 32


def hazy(pixels):
    return 0.25 * pixels + 0.375


def run(pipeline, pixels, size=16):
    """Each batch's result, and the plain logits."""
    pipelines = [Pipeline(pipeline.model, PLAIN), pipeline]
    pairs = [run_batch(pipelines, Batch.fit(part, pipeline.framings)) for part in pixels.split(size)]
    return [pair[1] for pair in pairs], logits_of(pair[0] for pair in pairs)


def adapt(model, chain="adapt", **options):
    return Pipeline(model, Chain.parse(chain), **options)


def logits_of(results):
    return torch.cat([result.outputs.logits for result in results])


def kinds(results):
    return [result.step.decision.kind for result in results]


def accuracy(logits, targets):
    return float((logits.argmax(-1) == targets).float().mean())


def answers(*classes, sure=0.9, count=10):
    return (sure * torch.eye(count)[list(classes)] + (1 - sure) / count).log()


def test_information_and_score_by_hand():
    evidence = Evidence().after(torch.tensor([[0.9, 0.1]]).log()).after(torch.tensor([[0.1, 0.9]]).log())
    assert (evidence.information, evidence.confidence) == pytest.approx((math.log(2) - 0.3251, 0.9), abs=1e-4)
    assert evidence.score == pytest.approx(math.log(2) - 0.3251 - math.log(0.3751), abs=1e-3)


def test_scattering_one_class_raises_the_information_but_not_the_score():
    right, scattered = (
        Evidence().after(answers(*[0] * 8, sure=0.98)),
        Evidence().after(answers(*[0] * 6, 1, 2, sure=0.8)),
    )
    assert scattered.information > right.information + 0.3 and scattered.score < right.score


def test_the_loss_by_hand():
    # Confidence 0.8 and entropy 0.5004.
    logits, usual = torch.tensor([[0.8, 0.2]]).log(), torch.tensor([0.75, 0.25])
    uncrowded = 0.8 * (0.5004 + 0.8 * (0.8 * math.log(0.75) + 0.2 * math.log(0.25)))
    assert float(infomax_loss(logits, usual, 0.75)) == pytest.approx(uncrowded, abs=1e-4)
    assert float(infomax_loss(logits, usual, 0.5)) == pytest.approx(uncrowded + 0.8 * 2 * 0.8 * math.log(1.5), abs=1e-4)


@pytest.mark.parametrize(("ceiling", "is_pushed_out"), [(0.1, True), (0.3, False)])
def test_a_class_far_commoner_than_the_plain_models_commonest_is_pushed_out(ceiling, is_pushed_out):
    logits, usual = answers(0, sure=0.5).requires_grad_(), torch.tensor([0.28] + [0.08] * 9)
    infomax_loss(logits, usual, ceiling).backward()
    assert (float(logits.grad[0, 0]) > 0) == is_pushed_out


@pytest.mark.parametrize(
    ("confidences", "chosen"),
    [((0.5, 0.51, 0.4), None), ((0.7, 0.71, 0.71), 0), ((0.7, 0.8, 0.81), 1), ((0.5, 0.5, 0.7), 2)],
)
def test_a_larger_move_must_be_clearly_better(confidences, chosen):
    plain, *candidates = (Evidence().after(answers(*list(range(10)) * 7, sure=sure)) for sure in (0.5, *confidences))
    assert choose(candidates, plain) == chosen


@given(st.integers(1, 40), st.integers(0, 1000))
def test_sorted_answers_are_told_from_shuffled_ones(size, seed):
    logits = answers(*torch.arange(10).repeat_interleave(20).tolist())

    def is_ordered(logits):
        order = Order()
        for part in logits.split(size):
            order = order.after(part)
        return order.is_by_class

    assert is_ordered(logits)
    assert not is_ordered(logits[torch.randperm(200, generator=torch.Generator().manual_seed(seed))])


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_a_blend_is_batch_norm_on_blended_statistics(cnn, clean, share):
    network, pixels = copy.deepcopy(cnn.network), hazy(clean[0][:16])

    def blend_in(layer, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        deviation = (1 - share) * (layer.running_var + layer.eps).sqrt() + share * (variance + layer.eps).sqrt()
        layer.running_mean, layer.running_var = layer.running_mean.lerp(mean, share), deviation**2 - layer.eps

    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(blend_in)
    learner = Learner(cnn, "adam", 0.5, blends=True)
    outputs, norms = learner.on_blend(replace(learner.source, shares=learner.source.shares + share), pixels)
    assert_close(outputs.logits, network(pixels), atol=1e-3, rtol=0)
    assert_close(learner.frozen(norms)(pixels), outputs.logits, atol=1e-4, rtol=0)
    assert_close(learner.outputs(norms, pixels[:1]).logits, outputs.logits[:1], atol=1e-4, rtol=0)


def test_single_images_add_up_to_their_batchs_statistics(cnn, clean):
    learner = Learner(cnn, "adam", 0.5, blends=True)
    norms = learner.source
    for image in clean[0][:8].split(1):
        norms = learner.on_blend(norms, image)[1]
    assert_close(norms.moments, learner.on_blend(learner.source, clean[0][:8])[1].moments, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("size", [1, 16, 64])
@pytest.mark.parametrize("ordered", [False, True])
def test_familiar_images_get_exactly_the_plain_answer(cnn, clean, size, ordered):
    pixels = clean[0][clean[1].argsort()] if ordered else clean[0]
    results, plain = run(adapt(cnn), pixels, size)
    assert logits_of(results).equal(plain) and set(kinds(results)) == {"source"}
    assert results[-1].cost.passes == 1


@pytest.mark.parametrize("size", [1, 16, 64])
def test_it_wins_back_what_haze_takes(cnn, clean, size):
    results, plain = run(adapt(cnn), hazy(clean[0]), size)
    assert accuracy(logits_of(results), clean[1]) > accuracy(plain, clean[1]) + 0.2
    assert kinds(results)[-1] == "adapted" and "% of the way" in results[-1].step.decision.message
    assert results[-1].cost.passes == 2


def test_it_goes_back_when_the_haze_lifts(cnn, clean):
    pipeline = adapt(cnn)
    run(pipeline, hazy(clean[0]))
    results, plain = run(pipeline, clean[0])
    assert "reset" in kinds(results)[:2] and logits_of(results)[-96:].equal(plain[-96:])


@pytest.mark.parametrize("damage", [torch.nan, 50.0])
def test_a_state_that_has_collapsed_or_is_not_finite_is_dropped(cnn, clean, damage):
    pipeline = adapt(cnn)
    run(pipeline, hazy(clean[0][:64]))
    state = pipeline.state
    state.tensors["large.learner.affine"][-16:] += damage
    results, plain = run(adapt(cnn, state=state), hazy(clean[0][64:]))
    assert kinds(results)[0] == "reset" and logits_of(results)[:16].equal(plain[:16])
    assert accuracy(logits_of(results), clean[1][64:]) > accuracy(plain, clean[1][64:]) + 0.2


def test_a_model_without_batch_norm_learns_only_when_it_is_unsure(tiny_vit, clean):
    results, plain = run(adapt(tiny_vit), clean[0] / 2)
    assert "unsure" in results[-1].step.decision.message
    assert Evidence().after(logits_of(results)[-64:]).information > Evidence().after(plain[-64:]).information + 0.005
    results, plain = run(adapt(sharpened(tiny_vit)), clean[0])
    assert logits_of(results).equal(plain) and {result.cost.passes for result in results} == {1}


def test_what_is_learned_stays_near_the_source_on_a_long_stream(tiny_vit, clean):
    pipeline, farthest = adapt(tiny_vit), []
    source = pipeline.state.tensors["large.learner.affine"]
    for _ in range(20):
        run(pipeline, clean[0] / 2)
        farthest.append(float((pipeline.state.tensors["large.learner.affine"] - source).abs().max()))
    assert 0.01 < farthest[-1] < 1.2 * farthest[9]


def test_each_model_of_a_duo_does_what_it_would_alone(cnn, tiny_vit, clean):
    pixels = hazy(clean[0][:48])
    results, _ = run(adapt(stabletta.load_duo(tiny_vit, cnn, (0.5, 2))), pixels)
    large, small = (logits_of(run(adapt(member), pixels)[0]) for member in (tiny_vit, cnn))
    assert_close(logits_of(results), (large / 0.5 + small / 2) / 2)
    assert all(f"{role} model: " in results[-1].step.decision.message for role in ("Large", "Small"))


def test_a_view_stage_sees_the_adapted_model(cnn, clean):
    alone, chained = (logits_of(run(adapt(cnn, name), hazy(clean[0][:64]))[0]) for name in ("adapt", "adapt+plain"))
    assert_close(chained, alone, atol=1e-3, rtol=0)


def test_it_resumes_exactly_from_any_batch_and_serves_single_images(cnn, clean, tmp_path):
    whole, resumed, path = adapt(cnn), adapt(cnn), tmp_path / "state.safetensors"
    for part in hazy(clean[0][:99]).split(11):
        resumed.state.save(path)
        resumed = adapt(cnn, state=AdaptationState.load(path))
        assert logits_of(run(resumed, part)[0]).equal(logits_of(run(whole, part)[0]))
    frozen, pixels = adapt(cnn, state=whole.state, learn=False), hazy(clean[0][99:147])
    results, plain = run(frozen, pixels, 1)
    assert_close(logits_of(results), logits_of(run(frozen, pixels, 48)[0]), atol=1e-3, rtol=0)
    assert accuracy(logits_of(results), clean[1][99:147]) > accuracy(plain, clean[1][99:147]) + 0.2


def test_harm_needs_enough_images_and_spares_a_source_that_was_unsure():
    def harm(source, adapted, images=40):
        varied = [at % 10 for at in range(images)]
        return Harm().after(answers(*varied, sure=source), answers(*varied, sure=adapted)).alarm

    assert harm(0.9, 0.6).kind == "harm"
    assert not (harm(0.9, 0.6, images=20) or harm(0.5, 0.3) or harm(0.9, 0.88))


@pytest.mark.parametrize("name", ["batch-stats", "tent(guard=off)", "sar"])
def test_batch_statistics_warn_of_harm_once_and_answer_as_before(cnn, clean, name):
    pixels = clean[0][clean[1].argsort()]
    with pytest.warns(StablettaWarning, match="doing harm") as caught:
        results, plain = run(adapt(cnn, name), pixels)
    assert len(caught) == 1 and results[-1].step.alarm.kind == "harm"
    assert accuracy(logits_of(results), clean[1].sort().values) < accuracy(plain, clean[1].sort().values) - 0.2
    unwatched = adapt(cnn, name)
    alone = [run_batch([unwatched], Batch.fit(part, unwatched.framings))[0] for part in pixels.split(16)]
    assert logits_of(alone).equal(logits_of(results)) and alone[-1].cost.passes == results[-1].cost.passes
    with warnings.catch_warnings(action="error"):
        run(adapt(cnn, name), hazy(clean[0]))


@pytest.mark.real
def test_a_real_model_gains_under_noise_and_is_left_alone_in_sorted_order(resnet18, shared):
    def runs(data, **options):
        # Compiling an engine would take longer than these few plain passes.
        model = resnet18.eager_on(torch.device("cpu"))
        return stabletta.evaluate(shared / data, model, "adapt", workers=0, **options).runs

    # Beside other tests, two threads take three times as long as one, because they wait for each other.
    torch.set_num_threads(1)
    with warnings.catch_warnings(action="ignore"):
        plain, adapted = runs("photos", corruption="speckle_noise", limit=80)
        assert adapted["top1"] > plain["top1"] + 0.03 and adapted["decisions"] == {"adapted": 80}
        plain, adapted = runs("val", order="sorted", limit=64)
        assert adapted["top1"] == plain["top1"] and set(adapted["decisions"]) == {"source"}
