"""Fit the stage `restraint`, so that no class pays for the others' gain, whether it has labels or not."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import stdtrit
from torch.nn import functional

from stabletta.core.packing import pack, pack_directions, unpack
from stabletta.methods.learned.refit import FEWEST_PER_CLASS
from stabletta.methods.learned.restraint import Restraint, keeps
from stabletta.tuning.folds import Split

# The least cosines of `Restraint`. Each lies above a share of the labelled pictures' cosines to the nearest picture of
# another class, and above a share of those to their own class. The first share alone fails when the labelled classes
# are unlike each other and have look-alikes without labels, as lemons have limes.
_CLOSE, _NEAR = (0.99, 0.75), (0.9, 0.25)
_FEWEST_TO_COMPARE, _MOST_EXAMPLES = 90, 2000
_OUT_OF_REACH = 2.0
# A class is outnumbered if it has fewer different pictures than this, and under this share of the mean class's.
_ENOUGH_PICTURES, _OUTNUMBERED = 10, 0.25
# The share of the allowed loss that the leads aim at. The rest is for chance, which the choice among chains exploits.
# A class of a few pictures may break that share of one picture, or nearly every answer would be kept.
_AIM = 0.3
# Fixes make up for losses, less so many standard errors.
_DOUBT = 1.5
# A class's spread of leads is blended with that of all classes, which counts as so many images.
_BORROWED = 4


@dataclass(frozen=True)
class Proposals:
    """A chain's answer for each image."""

    answers: np.ndarray
    leads: np.ndarray
    """How far the best other class is ahead of the plain answer, in logits. It is negative where they agree."""

    @classmethod
    def of(cls, logits: torch.Tensor, plain: np.ndarray) -> "Proposals":
        columns = torch.from_numpy(plain)[:, None]
        # A class that the model rules out is infinitely far behind, which no mean or spread could hold.
        leads = (logits.scatter(1, columns, -torch.inf).amax(1) - logits.gather(1, columns)[:, 0]).clamp(-1e4, 1e4)
        return cls(logits.argmax(1).numpy(), leads.numpy())

    def where(self, rows: np.ndarray, other: "Proposals") -> "Proposals":
        """Return these proposals in the `rows`, and the other's elsewhere."""
        return Proposals(np.where(rows, self.answers, other.answers), np.where(rows, self.leads, other.leads))


class Resemblance:
    """How close each image is to the labelled ones in other folds, and how close is close enough."""

    def __init__(self, features: torch.Tensor, targets: np.ndarray, split: Split, is_known: np.ndarray) -> None:
        """Only images of the classes that are known, a mask over all classes, serve as examples."""
        pictures = split.representatives[is_known[targets[split.representatives]]]
        self._features, self._targets, self._split = features, targets, split
        self._rows = np.sort(pictures)[:_MOST_EXAMPLES]
        self.close = self.near = _OUT_OF_REACH
        self.is_usable = bool(features.shape[1]) and len(self._rows) >= _FEWEST_TO_COMPARE
        if not self.is_usable:
            return
        unit = functional.normalize(features)
        self._cosines = (unit @ functional.normalize(unpack(self.examples()[0])).T).numpy()
        among = self._cosines[self._rows]
        np.fill_diagonal(among, -1)
        is_same = targets[self._rows, None] == targets[self._rows]
        to_others, to_own = np.where(is_same, -1, among).max(1), np.where(is_same, among, -1).max(1)
        self.close, self.near = (
            round(float(max(np.quantile(to_others, others), np.quantile(to_own, own))), 4)
            for others, own in (_CLOSE, _NEAR)
        )
        self._cosines[split.parts[:, None] == split.parts[self._rows]] = -1

    def examples(self, without: int | None = None) -> tuple[str, str]:
        """Return the packed examples and their classes, perhaps `without` those of one part of the sample."""
        rows = self._rows[self._split.parts[self._rows] != without]
        return pack_directions(self._features[rows]), pack(torch.from_numpy(self._targets[rows]), "int32")

    def is_close(self, answers: np.ndarray) -> np.ndarray:
        if not self.is_usable:
            return np.zeros(len(answers), bool)
        return ((self._cosines >= self.close) & (answers[:, None] == self._targets[self._rows])).any(1)


@dataclass(frozen=True)
class Protection:
    """What each class must be protected from, and how much recall it may lose."""

    targets: np.ndarray
    plain: np.ndarray
    """The plain answers."""
    split: Split
    unlabelled: np.ndarray
    """Marks the model's classes that may occur although the labels hardly show them, or not at all."""
    outnumbered: np.ndarray
    """Marks the classes whose few labels could not show what they lose to the much commoner ones."""
    max_loss: float
    """The most recall that a class with labels may lose."""
    earlier: str = ""
    """As in `Restraint`. `plain` then holds that network's answers."""

    @classmethod
    def of(
        cls, targets: np.ndarray, plain: np.ndarray, split: Split, classes: int, max_loss: float, only_labelled: bool
    ) -> "Protection":
        """Work out which classes need care. With `only_labelled`, one without any label is known not to occur."""
        pictures = split.pictures(targets, classes)
        unlabelled = (pictures < FEWEST_PER_CLASS) & ((pictures > 0) | (not only_labelled))
        few = min(_ENOUGH_PICTURES, _OUTNUMBERED * pictures[pictures > 0].mean()) if max_loss < 1 else 0
        return cls(targets, plain, split, unlabelled, (pictures > 0) & (pictures < few), max_loss)

    @property
    def is_spared(self) -> np.ndarray:
        """Marks the classes whose plain answers stand against any lead."""
        return self.unlabelled | self.outnumbered

    def leads(self, proposals: Proposals, rows: np.ndarray) -> np.ndarray:
        """Return the least leads, one for each class, with which no class loses too much on these rows."""
        leads = np.where(self.is_spared, np.inf, 0).astype(np.float32)
        at_stake = rows & (self.plain == self.targets) & (leads[self.targets] == 0)
        if self.max_loss >= 1 or not at_stake.any():
            return leads
        weights = self.split.weights * rows
        stakes = _Stakes(self.targets[at_stake], proposals.leads[at_stake], weights[at_stake])
        allowed = self.max_loss * np.bincount(self.targets, weights, len(leads))
        allowances = np.maximum(_AIM * allowed, np.minimum(allowed, _AIM))
        is_fixed = (self.plain != self.targets) & (proposals.answers == self.targets)
        before = None
        # One class's lead also keeps wrong answers, which takes fixes from another class. Leads only ever rise.
        while before is None or (leads != before).any():
            before = leads.copy()
            fixed = np.bincount(self.targets, weights * is_fixed * (proposals.leads >= leads[self.plain]), len(leads))
            may_break = allowances + np.maximum(fixed - _DOUBT * np.sqrt(fixed), 0)
            leads[stakes.classes] = np.maximum(leads[stakes.classes], stakes.leads_that_break(may_break))
        return leads

    def answers(self, proposals: Proposals, leads: np.ndarray, resemblance: Resemblance) -> np.ndarray:
        """Return what `Restraint` with these leads makes of the proposals."""
        parts = proposals.leads, leads[self.plain], resemblance.is_close(proposals.answers)
        return np.where(keeps(*map(torch.from_numpy, parts)).numpy(), self.plain, proposals.answers)

    def stage(self, leads: np.ndarray, resemblance: Resemblance, without: int | None = None) -> Restraint:
        is_wary = bool(np.isinf(leads[self.unlabelled]).any())
        stage = Restraint(pack(torch.from_numpy(leads)), is_wary, earlier=self.earlier)
        if not (np.isinf(leads).any() and resemblance.is_usable):
            return stage
        examples, classes = resemblance.examples(without)
        return replace(stage, examples=examples, classes=classes, close=resemblance.close, near=resemblance.near)


class _Stakes:
    """The images that plain gets right, class by class, with the lead that a chain's best other class has on each."""

    def __init__(self, targets: np.ndarray, leads: np.ndarray, weights: np.ndarray) -> None:
        self.classes, self._places = np.unique(targets, return_inverse=True)
        self._leads = leads
        self._counts = np.bincount(self._places, weights)
        self._means = np.bincount(self._places, weights * leads) / self._counts
        squares = np.bincount(self._places, weights * (leads - self._means[self._places]) ** 2)
        freedom = np.maximum(self._counts - 1, 0)
        pooled = squares.sum() / max(freedom.sum(), 1)
        self._freedom = freedom + _BORROWED
        self._spreads = np.sqrt((squares + _BORROWED * pooled) / self._freedom)
        order = np.lexsort([-leads, self._places])
        self._broken = np.empty(len(leads))
        """For each image, the weight of its class's images whose lead is as large or larger."""
        self._broken[order] = np.cumsum(weights[order]) - (np.cumsum(self._counts) - self._counts)[self._places[order]]

    def leads_that_break(self, most: np.ndarray) -> np.ndarray:
        """Return a lead for each of `classes` that breaks at most so many answers, which are given for all classes.

        It holds for these images, and by Student's prediction bound for new ones. A few images of a rare class can all
        come through by luck, and only their spread shows that the next will not.
        """
        most = most[self.classes]
        shares = np.clip(most / self._counts, 1e-9, 1 - 1e-9)
        leads = self._means + stdtrit(self._freedom, 1 - shares) * self._spreads * np.sqrt(1 + 1 / self._counts)
        too_many = self._broken > most[self._places]
        np.maximum.at(leads, self._places[too_many], self._leads[too_many] + 1e-3)
        return leads.round(4)
