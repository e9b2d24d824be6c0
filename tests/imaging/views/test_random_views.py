import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as oracle

import stabletta
from stabletta.core.choices import PARTNERS, STANDARD_POLICIES
from stabletta.core.seeds import uniforms
from stabletta.imaging.framing import Batch
from stabletta.imaging.views.rendering import ViewRenderer
from stabletta.imaging.views.sampling import plan_views
from stabletta.methods.experts import Experts, Views
from stabletta.models.passes import Passes

SIZE = (72, 96)
PIXELS = torch.rand(4, 3, *SIZE, generator=torch.Generator().manual_seed(0))
FILLER = torch.full((3, *SIZE), 0.5)
IDENTITIES = [11, 22, 33, 44]


def rendered(policy, views, **settings):
    plan = plan_views(policy, IDENTITIES, views, SIZE, **settings)
    return plan, ViewRenderer(PIXELS, FILLER, plan)[:].unflatten(0, (len(views), -1))


def many(policy, **settings):
    return plan_views(policy, IDENTITIES, range(1000), SIZE, **settings)


def areas(plan):
    top, bottom, left, right = np.moveaxis(plan.box, -1, 0)
    return (bottom - top) * (right - left) / np.prod(SIZE)


@pytest.mark.parametrize("policy", ["stable", *STANDARD_POLICIES])
def test_the_first_8_of_32_views_are_the_8_views(policy):
    state = torch.get_rng_state()
    views = rendered(policy, range(32), partner="batch")[1]
    assert torch.equal(views[:8], rendered(policy, range(8), partner="batch")[1])
    assert torch.equal(views[20:], rendered(policy, range(20, 32), partner="batch")[1])
    assert not torch.equal(views, rendered(policy, range(32), partner="batch", seed=1)[1])
    assert 0 <= views.min() <= views.max() <= 1 and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("partner", PARTNERS)
def test_stable_views_are_mixups_or_quarter_cutmixes(partner):
    plan, views = rendered("stable", range(8), partner=partner)
    for at in np.ndindex(8, 4):
        own, other = PIXELS[at[1]], [*PIXELS, FILLER][plan.partner[at]]
        top, bottom, left, right = plan.box[at]
        expected = plan.weight[at] * own + (1 - plan.weight[at]) * other
        expected[:, top:bottom, left:right] = other[:, top:bottom, left:right]
        assert_close(views[at], expected)
    plan = many("stable", partner=partner)
    cut = areas(plan) > 0
    assert cut.mean() == pytest.approx(0.5, abs=0.03)
    assert set(areas(plan)[cut]) == {0.25} and set(plan.weight[cut]) == {1}
    assert plan.box.min() == 0 and plan.box.max((0, 1))[[1, 3]].tolist() == list(SIZE)
    low = 0.7 if partner == "reference" else 0
    assert stats.kstest(plan.weight[~cut], stats.uniform(low, 1 - low).cdf).pvalue > 0.01


def test_partners():
    assert set(many("stable").partner.flat) == {4}
    assert (many("stable", partner="neighbour").partner == np.roll(range(4), 1)).all()
    for image, partners in enumerate(many("stable", partner="batch").partner.T):
        counts = np.bincount(partners, minlength=4)
        assert counts[image] == 0 and stats.chisquare(np.delete(counts, image)).pvalue > 0.001
    assert set(plan_views("stable", [7], range(8), SIZE, partner="batch").partner.flat) == {1}


@pytest.mark.parametrize("policy", ["flip", "crop", "flip+crop"])
def test_flips_and_crops_equal_torchvisions(policy):
    plan, views = rendered(policy, range(6))
    for at in np.ndindex(6, 4):
        (mirror, _, right), (_, _, down) = plan.warp[at]
        source = oracle.hflip(PIXELS[at[1]]) if mirror < 0 else PIXELS[at[1]]
        expected = oracle.crop(oracle.pad(source, 32), 32 + round(down), 32 + round(right * mirror), *SIZE)
        assert torch.equal(views[at], expected)
    warps = many(policy).warp
    assert (warps[..., 0, 0] < 0).mean() == pytest.approx(0.5 * ("flip" in policy), abs=0.03)
    assert set(warps[..., 2].flat) == (set(range(-32, 33)) if "crop" in policy else {0})


def test_affine_views_equal_torchvisions():
    views, draws = rendered("affine", range(6))[1], 2 * uniforms(0, IDENTITIES, range(6), 8)[2:7] - 1
    for at in np.ndindex(6, 4):
        angle, shear, zoom, right, down = draws[:, at[0], at[1]].tolist()
        shift = [round(0.1 * SIZE[1] * right), round(0.1 * SIZE[0] * down)]
        expected = oracle.affine(PIXELS[at[1]], 15 * angle, shift, 1 + 0.1 * zoom, [10 * shear, 0])
        assert (views[at] == expected).float().mean() > 0.995


def test_erasing_has_torchvisions_odds_and_areas():
    erased = areas(many("erasing"))
    assert (erased > 0).mean() == pytest.approx(0.1, abs=0.015)
    assert 0.018 < erased[erased > 0].min() < 0.03 and 0.3 < erased.max() < 0.34


def test_mixup_and_cutmix_draw_as_torchvision_does():
    assert stats.kstest(many("mixup", partner="neighbour").weight.ravel(), stats.beta(0.2, 0.2).cdf).pvalue > 0.01
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        cutmix = v2.CutMix(alpha=1.0)
        theirs = [1 - cutmix.make_params([PIXELS])["lam_adjusted"] for _ in range(2000)]
    assert areas(many("cutmix", partner="neighbour")).mean() == pytest.approx(np.mean(theirs), abs=0.02)


def test_a_lone_image_keeps_the_larger_share():
    assert many("mixup").weight.min() >= 0.5 >= areas(many("cutmix")).max() - 0.02


@pytest.mark.parametrize("micro_batch", [1, 5, 500])
def test_the_micro_batch_bounds_memory_and_changes_nothing(tiny_cnn, tiny_cnn_folder, paint, micro_batch):
    pictures, sizes = [paint("red", number) for number in range(3)], []
    model = stabletta.load(tiny_cnn_folder, device="cpu", backend="eager", micro_batch=micro_batch)
    model.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    batch = Batch.cut(pictures, [model.framing])
    ours, usual = (
        Experts(one, Passes(batch), Views(partner="batch")).outputs(range(8)).logits for one in (model, tiny_cnn)
    )
    assert_close(ours, usual, atol=1e-4, rtol=0)
    assert max(sizes) == min(micro_batch, 24) and sum(sizes) == 24


@pytest.mark.parametrize("rule", ["nss", "hard"])
def test_early_stopping_gives_the_vote_of_the_views_that_it_took(tiny_cnn, class_folders, rule):
    batch = Batch.cut(map(stabletta.load_image, sorted(class_folders.rglob("*.png"))), [tiny_cnn.framing])
    experts = Experts(tiny_cnn, Passes(batch), Views())
    logits, (result, used) = experts.outputs(range(18)).logits, experts.vote_until_settled(18, rule, 3)
    for image, count in enumerate(used):
        assert_close(result.logits[image], stabletta.vote(logits[:count, image], rule, 3), atol=1e-4, rtol=0)
    assert used.min() == 4 and used.max() == 18 and used.mean() < 12
    assert (result.logits.argmax(-1) == stabletta.vote(logits, rule, 3).argmax(-1)).float().mean() > 0.97
