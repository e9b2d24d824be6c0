"""The parts of `tune` that keep it honest, on made-up outputs."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge

from stabletta import StablettaError
from stabletta.inference.pipeline import PLAIN
from stabletta.methods.chain import Chain
from stabletta.methods.learned.look_alikes import LookAlikes
from stabletta.methods.learned.refit import Refit
from stabletta.models.outputs import Outputs
from stabletta.tuning.confidence import fit_familiar, fit_temperature, sure_threshold
from stabletta.tuning.copies import near_duplicates
from stabletta.tuning.folds import FOLDS, Split
from stabletta.tuning.protection import Protection
from stabletta.tuning.sample import ChainOutputs, choose_images
from stabletta.tuning.selection import Selection


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def selection_of(sources, targets, groups=None, split=None, max_loss=0.05):
    split = split or Split.of(np.arange(len(targets)) if groups is None else groups, targets.numpy(), 0)
    logits = sources[0].outputs.logits
    protection = Protection.of(targets.numpy(), logits.argmax(1).numpy(), split, logits.shape[1], max_loss, False)
    selection = Selection(protection, 4, per_image=False)
    selection.add(sources, lambda _: None)
    return selection


def without_sketches(thumbnails, *more):
    return near_duplicates(thumbnails, torch.zeros(len(thumbnails), 128, 128, dtype=torch.uint8), *more)


def test_an_images_answer_does_not_depend_on_its_own_label():
    targets = torch.arange(120) % 4
    outputs = Outputs(normal(120, 4) + torch.eye(4)[targets], normal(120, 30, seed=1) + 1.5 * torch.eye(30)[targets])
    split, answers = Split.of(np.arange(120), targets.numpy(), 0), []
    for labels in (targets, torch.where(torch.from_numpy(split.parts == 2), 3 - targets, targets)):
        answers.append(selection_of([ChainOutputs(PLAIN, outputs, 1)], labels, split=split).held_out_answers())
    assert (answers[0] == answers[1])[split.parts == 2].all() and (answers[0] != answers[1]).any()


def test_the_best_of_many_useless_chains_is_lucky_but_the_reported_score_is_not():
    best, reported = [], []
    for seed in range(24):
        targets = torch.arange(100) % 2
        noise = [Outputs(normal(100, 2, seed=100 * seed + at), torch.zeros(100, 0)) for at in range(12)]
        selection = selection_of(
            [ChainOutputs(Chain.parse(f"stable(seed={at})"), one, 1) for at, one in enumerate(noise)],
            targets,
            max_loss=1,
        )
        best.append((selection.best(selection.restrained()).answers == targets.numpy()).mean())
        reported.append((selection.held_out_answers() == targets.numpy()).mean())
    assert np.mean(best) > 0.57 and np.mean(reported) == pytest.approx(0.5, abs=0.03)


def test_copies_cannot_teach_each_other_their_labels():
    pictures, features = normal(60, 3, 16, 16).repeat(3, 1, 1, 1), normal(60, 200, seed=1).repeat(3, 1)
    targets = torch.randint(3, (60,), generator=torch.Generator().manual_seed(0)).repeat(3)
    source = ChainOutputs(
        PLAIN, Outputs(normal(60, 3, seed=2).repeat(3, 1), features + 0.1 * normal(180, 200, seed=3)), 1
    )
    for thumbnails, seen in (
        (0.8 * pictures + 0.05 * normal(180, 3, 16, 16, seed=4), features[:, :0]),
        (normal(180, 3, 16, 16), source.outputs.features),
    ):
        assert (without_sketches(thumbnails, seen) == np.arange(180) % 60).all()
    honest, leaky = (
        selection_of([source], targets, groups, max_loss=1).held_out_answers() for groups in (np.arange(180) % 60, None)
    )
    assert (honest == targets.numpy()).mean() < 0.5 and (leaky == targets.numpy()).mean() > 0.85


def test_folds_are_balanced_and_keep_groups_and_named_bursts_whole():
    groups = without_sketches(normal(200, 3, 16, 16), torch.zeros(200, 0), [f"burst{at // 4}" for at in range(200)])
    split = Split.of(groups, targets := np.arange(200) // 40, 3)
    assert all(
        len({*zip(split.folds[groups == one], split.in_trial[groups == one], strict=True)}) == 1 for one in groups
    )
    assert [np.bincount(targets[split.folds == fold]).tolist() for fold in range(FOLDS)] == [[8] * 5] * FOLDS
    assert split.in_trial.sum() == 40
    with pytest.raises(StablettaError, match="at least 20 different images"):
        Split.of(np.arange(200) % 19, targets, 0)


def test_refit_finds_the_optimum_of_its_stated_loss():
    targets = torch.arange(60) % 3
    outputs = Outputs(normal(60, 5) + torch.eye(5)[targets], 7 + 3 * normal(60, 4, seed=1) + 3 * torch.eye(4)[targets])
    centred = (outputs.features - outputs.features.mean(0)).double().numpy()
    centred /= np.sqrt((centred**2).sum(1).mean())

    def logits(values):
        change = centred @ values[5:].reshape(3, 4).T + values[2:5] + values[1]
        return (1 - values[0]) * outputs.logits.numpy() + np.pad(change, [(0, 0), (0, 2)])

    def loss(values):
        prior = values[0] ** 2 + values[1] ** 2 / 4 + (values[2:5] ** 2).sum() + 0.5 * (values[5:] ** 2).sum()
        return prior / 2 - log_softmax(logits(values), 1)[range(60), targets].sum()

    expected = logits(optimize.minimize(loss, np.zeros(17)).x)
    assert Refit(0.5).fitted(outputs, targets).correct(outputs).numpy() == pytest.approx(expected, abs=0.03)
    assert Refit().fitted(outputs[:8], targets[:8]) is None


def test_the_temperature_undoes_overconfidence_and_stays_finite_without_mistakes():
    logits = 2 * normal(4000, 5)
    targets = torch.multinomial(logits.softmax(1), 1, generator=torch.Generator().manual_seed(1))[:, 0]
    assert fit_temperature(3 * logits, targets)[0] == pytest.approx(3, rel=0.06)
    flawless = torch.eye(2)[torch.arange(98) % 2]
    assert float((flawless / fit_temperature(flawless, flawless.argmax(1))[0]).softmax(1).max()) == pytest.approx(
        0.99, abs=1e-3
    )


def true_errors_when_sure(images):
    """Of 200 samples, those that promise 5%. The confidence is the true chance of being right."""
    truth, random, errors = stats.beta(5, 0.6), np.random.default_rng(0), []
    population = truth.rvs(100_000, random_state=random)
    for _ in range(200):
        confidence = truth.rvs(images, random_state=random)
        threshold = sure_threshold(confidence, random.random(images) < confidence, np.zeros(images, int), 0.05)
        errors += [] if threshold is None else [1 - population[population >= threshold].mean()]
    return np.array(errors)


def test_the_promise_about_sure_answers_holds_on_new_images():
    errors = true_errors_when_sure(400)
    assert len(errors) > 50 and np.mean(errors > 0.05) < 0.1 and np.mean(errors) > 0.01


def test_a_hundred_images_make_a_promise_at_times_and_a_false_one_in_under_a_tenth_of_samples():
    errors = true_errors_when_sure(100)
    assert len(errors) > 30 and (errors > 0.05).sum() < 20


def test_a_promise_takes_as_many_flawless_answers_as_the_binomial_says():
    assert 0.95**44 > 0.1 > 0.95**45
    found = [
        sure_threshold(np.ones(count), np.ones(count, bool), np.zeros(count, int), 0.05) for count in (44, 45, 100)
    ]
    assert found == [None, 1, 1]


def test_features_off_the_familiar_directions_are_unfamiliar():
    directions = normal(8, 64, seed=1)
    known, new = (normal(300, 8, seed=seed) @ directions + 0.5 * normal(300, 64, seed=seed + 9) for seed in (2, 3))
    stage, held_out = fit_familiar(known, Split.of(np.arange(300), np.zeros(300, int), 0))
    assert held_out.float().mean() == pytest.approx(0.98, abs=0.005)
    assert (stage.familiarity(new) >= stage.least).float().mean() > 0.95
    assert (stage.familiarity(normal(300, 64, seed=4)) < stage.least).all()


def test_look_alikes_is_kernel_ridge_regression_on_the_models_errors():
    targets = torch.arange(90) % 3
    known, new = (
        Outputs(normal(90, 3, seed=at), 5 + normal(90, 20, seed=at + 1) + torch.eye(20)[targets]) for at in (0, 2)
    )
    mean = known.features.mean(0)
    directions = [torch.nn.functional.normalize(one.features - mean).numpy() for one in (known, new)]
    # Between unit vectors, exp(-distance squared) is exp(2 (cosine - 1)).
    regression = KernelRidge(alpha=0.05, kernel="rbf", gamma=1)
    regression.fit(directions[0], (torch.eye(3)[targets] - 0.3 * known.logits.softmax(1)).numpy())
    expected = regression.predict(directions[1]) + 0.3 * new.logits.softmax(1).numpy()
    assert LookAlikes().fitted(known, targets).correct(new).numpy() / 10 == pytest.approx(expected, abs=0.02)


def test_a_limit_keeps_enough_of_every_class():
    targets = np.repeat([0, 1, 2], [20_000, 100, 2])
    counts = np.bincount(targets[choose_images(targets, 2000, 0)])
    assert counts.sum() == 2000 and 50 <= counts[1] < 65 and counts[2] == 2
    targets = np.arange(5000) % 100
    assert (np.bincount(targets[choose_images(targets, 400, 0)]) == 4).all()
