"""The teacher's part, what labels change, and which are asked for."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import NearestNeighbors
from torch.nn.functional import normalize, one_hot
from torch.testing import assert_close

from stabletta import StablettaError
from stabletta.core.labels import Labels, imagenet_labels
from stabletta.data.dataset import NO_LABEL
from stabletta.labelling import correction, likeness
from stabletta.labelling.answers import Answers
from stabletta.labelling.classes import UNTOLD, read_labels
from stabletta.labelling.result import Labelling
from stabletta.labelling.verdict import verdict
from tests.labelling.made_up import labelled, made_up, top1

EVEN = torch.arange(480) % 8
LOPSIDED = torch.arange(8).repeat_interleave(torch.tensor([200, 120, 70, 40, 25, 15, 10, 10]))


@pytest.mark.parametrize("truth", [EVEN, LOPSIDED], ids=["even", "lopsided"])
def test_a_teacher_that_knows_the_names_lifts_a_weak_model(truth):
    evidence = made_up(truth)
    answers = Answers.of(evidence, {})
    assert top1(evidence.plain_answers, truth) < 0.6 and top1(answers.indices, truth) > 0.95
    assert answers.accuracy is None and "The accuracy is unknown" in verdict(answers)[-1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("names", [(1, 0, 2, 3, 4, 5, 6, 7), (1, 2, 3, 0, 4, 5, 6, 7), (1, 2, 3, 4, 5, 6, 7, 0)])
def test_names_that_mislead_the_teacher_cost_nothing(names, seed):
    evidence = made_up(EVEN, skill=3, names=names, seed=seed)
    assert top1(Answers.of(evidence, {}).indices, EVEN) >= top1(evidence.plain_answers, EVEN)


@pytest.mark.parametrize(("skill", "names", "side"), [(0, None, "teacher"), (4, (1, 2, 3, 4, 5, 6, 7, 0), "plain")])
def test_where_the_two_agree_by_chance_the_model_is_kept_until_five_labels_settle_it(skill, names, side):
    truth = torch.zeros(200, dtype=torch.int64)
    evidence = made_up(truth, skill, names)
    first = Answers.of(evidence, {})
    assert first.indices.equal(evidence.plain_answers) and "5 labels" in " ".join(verdict(first))
    asked = first.to_learn(5)
    assert (evidence.opinions["teacher"].argmax(1) != evidence.plain_answers)[asked].all()
    settled = labelled(evidence, truth, asked)
    assert (settled.opinion == "plain") == (side == "plain") and top1(settled.indices, truth) > 0.9


def test_corrections_alone_do_not_hand_the_folder_to_a_teacher_that_guesses():
    evidence = made_up(EVEN, skill=3, names=(8, 9, 10, 11, 8, 9, 10, 11))
    answers = labelled(evidence, EVEN, (evidence.plain_answers != EVEN).nonzero()[:20, 0].tolist())
    assert answers.opinion != "teacher" and top1(answers.indices, EVEN) > top1(evidence.plain_answers, EVEN)


def test_the_scores_are_those_of_kernel_ridge_regression_and_never_see_their_own_label(monkeypatch):
    monkeypatch.setattr(correction, "_BROAD", correction._BROAD[:1])
    evidence, rows = made_up(EVEN, noise=3), list(range(24))
    features, prior = evidence.features.double(), evidence.opinions[evidence.first_opinion].double()

    def oracle(fitted):
        # For unit vectors, exp(-|x - y|^2) is exp(2 (cosine - 1)).
        ridge = KernelRidge(alpha=0.05, kernel="rbf", gamma=1).fit(features[fitted], (one_hot(EVEN) - prior)[fitted])
        return (prior + torch.from_numpy(ridge.predict(features))).float()

    scores = labelled(evidence, EVEN, rows).scores
    assert_close(scores[24:], oracle(rows)[24:], atol=1e-3, rtol=0)
    for row in (0, 7, 23):
        assert_close(scores[row], oracle([other for other in rows if other != row])[row], atol=1e-3, rtol=0)


def test_chosen_labels_beat_random_ones():
    gains = []
    for seed in range(3):
        evidence, rows = made_up(LOPSIDED, noise=2.6, seed=seed), []
        for _ in range(3):
            rows += labelled(evidence, LOPSIDED, rows).to_learn(20)
        drawn = np.random.default_rng(seed).permutation(len(LOPSIDED))[:60].tolist()
        assert len(set(rows)) == 60
        gains.append(np.subtract(*(top1(labelled(evidence, LOPSIDED, one).indices, LOPSIDED) for one in (rows, drawn))))
    assert min(gains) > 0


def test_classes_without_labels_keep_their_answers():
    evidence, others = made_up(EVEN, noise=2.2), EVEN >= 2
    before, after = Answers.of(evidence, {}), labelled(evidence, EVEN, (~others).nonzero()[:60, 0].tolist())
    assert top1(after.indices[others], EVEN[others]) > top1(before.indices[others], EVEN[others]) - 0.03


def test_a_new_class_and_no_class_are_learned_from_a_few_labels():
    truth = torch.arange(500) % 10
    answers = labelled(made_up(truth, noise=1), truth, range(80))
    assert answers.classes.new == ("kiwi", "no class") and top1(answers.indices[truth >= 8], truth[truth >= 8]) > 0.9
    assert "add 1 class to the model's: kiwi." in " ".join(verdict(answers))


def test_examples_of_a_new_class_alone_or_corrections_alone_leave_the_other_answers():
    truth = torch.tensor([0, 1, 8]).repeat(150)
    evidence, known = made_up(truth, classes=2), truth < 2
    before = Answers.of(evidence, {}).indices
    after = labelled(evidence, truth, (~known).nonzero()[:15, 0].tolist()).indices
    assert top1(after[known], truth[known]) >= top1(before[known], truth[known]) - 0.02
    assert (after[~known] == 2).float().mean() > 0.7
    truth = torch.arange(400) % 2
    evidence = made_up(truth, names=(8, 9), classes=2)
    errors = ((evidence.plain_answers == 0) & (truth == 1)).nonzero()[:15, 0].tolist()
    assert top1(labelled(evidence, truth, errors).indices, truth) > top1(Answers.of(evidence, {}).indices, truth)


def test_slips_are_suspect_until_they_are_confirmed_and_the_label_stands():
    evidence, slips = made_up(EVEN), [3, 20, 41, 66, 90]
    wrong = EVEN.index_put((torch.tensor(slips),), (EVEN[slips] + 3) % 8)
    answers = labelled(evidence, wrong, range(100))
    assert set(slips) <= set(answers.suspects) and len(answers.suspects) <= 10
    assert answers.indices[:100].equal(wrong[:100])
    texts = {row: answers.classes.names[wrong[row]] for row in range(100)}
    assert set(answers.suspects) - set(Answers.of(evidence, texts, confirmed=[20]).suspects) == {20}


def test_labels_beyond_those_that_are_fitted_still_hold_and_rare_classes_keep_theirs(monkeypatch):
    monkeypatch.setattr(correction, "_MOST_FITTED", 40)
    order = torch.arange(len(LOPSIDED))
    assert LOPSIDED[correction._evenly_by_class(order, LOPSIDED)].bincount().tolist() == [5] * 8
    answers = labelled(made_up(LOPSIDED), LOPSIDED, order.tolist())
    assert answers.indices.equal(LOPSIDED) and answers.to_learn(5) == answers.to_check(5) == []


@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_a_tiny_folder_is_answered_and_asked_for(count):
    evidence = made_up(EVEN[:count])
    result = Labelling.asking(labelled(evidence, EVEN, [0]), ask=20, check=1)
    assert len({*result.to_learn, *result.to_check}) == count - 1 == len(result.to_learn + result.to_check)
    assert all(0 <= row["confidence"] <= 1 for row in result.rows) and result.summary["images"] == count


def test_what_a_label_means():
    texts = ["Red_Apple", "1", "Kiwi ", "kiwi", "None", "no class", "??", "17"]
    classes, targets = read_labels(Labels(("red apple", "pear")), dict(enumerate(texts)), 9)
    assert [classes.as_label(int(one)) for one in targets[:8]] == [
        *("red apple", "pear", "Kiwi", "Kiwi", "no class", "no class", "?", "17")
    ]
    assert targets[[6, 8]].tolist() == [UNTOLD, NO_LABEL]
    with pytest.raises(StablettaError, match="ambiguous"):
        read_labels(imagenet_labels(), {0: "crane"}, 1)
    classes, _ = read_labels(imagenet_labels(), {}, 1)
    assert [imagenet_labels().find(classes.as_label(index)) for index in range(1000)] == list(range(1000))


def test_neighbours_are_exact_in_a_small_set_and_nearly_so_by_cells(monkeypatch):
    random = torch.Generator().manual_seed(0)
    features = normalize(
        torch.randn(30, 16, generator=random).repeat(30, 1) + torch.randn(900, 16, generator=random) / 3
    )
    exact = torch.from_numpy(NearestNeighbors(n_neighbors=5).fit(features).kneighbors()[1])
    assert likeness.nearest_neighbours(features).sort().values.equal(exact.sort().values)
    monkeypatch.setattr(likeness, "_SAMPLE", 400)
    monkeypatch.setattr(likeness, "_CELL", 100)
    assert (likeness.nearest_neighbours(features)[:, :, None] == exact[:, None]).any(-1).float().mean() > 0.95


def test_similar_pictures_stand_together():
    order = likeness.similar_together(made_up(EVEN, noise=0.5).features)
    assert sorted(order.tolist()) == list(range(480)) and len(EVEN[order].unique_consecutive()) == 8
