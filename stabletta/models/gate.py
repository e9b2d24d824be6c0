"""The gate: the weights of a duo's two models, found from their answers alone.

`members` is always `[pictures, 2, classes]`, the logits of the first model and of the second.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from stabletta.models.temperatures import HIGHEST, Temperatures

MOST_PICTURES = 2048
"""More pictures than this would cost time and hardly move the weights."""
STREAM_WINDOW = 256
_FEWEST_PICTURES = 8
# Under corruption, one of two trained models is often far better, and only a steep slope keeps up with it. On a set
# of few classes the weaker one is the more varied, so there the slope is the gentle one of the gate's authors.
_SLOPES = {"teacher": 1, "peers": 2, "peers on few classes": 0.25}
# Fewer pictures mostly show which model is the surer by habit, so the steep slope is reached only with this many.
_FULL_SLOPE_PICTURES = 64
# A set is of few classes if the two models would agree by chance this many times as often as on a broad one.
_NARROW = 4
_LEAST_AGREEMENT_OF_A_TEACHER = 0.15
# With two or three classes, two models also agree by following the same side issue, such as brightness.
_LEAST_AGREEMENT_TIMES_CLASSES = 0.6
# In standard deviations of the trained model's score for a class.
_MISLEADING_LEAD = 0.3
# A class that a model rules out is at minus infinity, which has no mean.
_LOWEST_LOG = -1e4


@dataclass(frozen=True)
class Weighing:
    """What the gate has found for some pictures."""

    share: float = 0.5
    """The first model's weight, from 0 to 1."""
    obstacle: str = ""
    """Why the weights cannot be trusted, as the end of a sentence. It is empty if they can."""
    agreement: float | None = None
    """Cohen's kappa of the two models' centred answers: 0 by chance, and 1 at most."""
    teacher: int | None = None
    """Which member knows the classes by their names alone, if just one does."""
    misleading: tuple[int, ...] = ()
    """The classes whose names mislead the teacher. Where it answers one of them, the other model decides."""

    @property
    def in_words(self) -> str:
        if not self.obstacle:
            return f"The gate gives the large model {self.share:.0%} of the weight."
        instead = "both count the same" if self.teacher is None else "the one that was trained on the classes answers"
        return (
            f"The gate does not weigh the two models, since {self.obstacle}. "
            f"Unless the pair has fixed temperatures, {instead}."
        )

    @property
    def temperatures(self) -> Temperatures:
        """The two temperatures that give these weights."""
        return Temperatures(*(0.5 / max(share, 0.5 / HIGHEST) for share in (self.share, 1 - self.share)))

    def logits(self, members: torch.Tensor) -> torch.Tensor:
        """Return the weighted mean of the members' log-probabilities."""
        first, second = _log_probabilities(members).unbind(1)
        share = torch.full((len(members), 1), self.share, device=members.device)
        if self.teacher is not None:
            misleading = torch.tensor(self.misleading, dtype=torch.int64, device=members.device)
            share[torch.isin(members[:, self.teacher].argmax(-1), misleading)] = float(self.teacher == 1)
        return share * first + (1 - share) * second


def weigh(members: torch.Tensor, teacher: int | None = None) -> Weighing:
    """Give more weight to the model whose answers are both surer and more varied.

    That rewards a model which scatters over a set of few classes, so the two must also agree more than chance.
    """
    if len(members) < _FEWEST_PICTURES:
        # A teacher that gives the plain answer is not set aside without evidence against it.
        if teacher == 0:
            return Weighing(teacher=teacher)
        return Weighing(obstacle=f"it takes at least {_FEWEST_PICTURES} pictures to compare them", teacher=teacher)
    logs = _log_probabilities(members.cpu())
    lead = (variety(logs[:, 0]).logit(1e-6) - variety(logs[:, 1]).logit(1e-6)).item()
    classes = logs.shape[-1]
    is_narrow = _chance(logs.argmax(-1), classes) * min(len(logs), classes, STREAM_WINDOW) > _NARROW
    kind = "teacher" if teacher is not None else "peers on few classes" if is_narrow else "peers"
    slope = _SLOPES[kind] * (min(1, len(logs) / _FULL_SLOPE_PICTURES) if kind == "peers" else 1)
    share = 1 / (1 + math.exp(-lead * slope))
    kappa, error = _agreement(logs)
    least = max(_LEAST_AGREEMENT_OF_A_TEACHER * (teacher is not None), _LEAST_AGREEMENT_TIMES_CLASSES / classes)
    obstacle = "" if kappa - error > least else "they agree hardly more than chance on these pictures"
    misleading = () if teacher is None else _misleading(logs[:, teacher].argmax(-1), logs[:, 1 - teacher])
    return Weighing(share, obstacle, kappa, teacher, misleading)


@dataclass(frozen=True, eq=False)
class Window:
    """The members' logits for the latest pictures of a stream."""

    teacher: int | None = None
    size: int = STREAM_WINDOW
    members: torch.Tensor | None = None

    def after(self, batch: torch.Tensor) -> "Window":
        """Return the window that ends with this batch."""
        seen = batch.cpu() if self.members is None else torch.cat([self.members, batch.cpu()])
        return replace(self, members=seen[-self.size :].clone())

    @cached_property
    def weighing(self) -> Weighing:
        return weigh(torch.empty(0) if self.members is None else self.members, self.teacher)


def _log_probabilities(members: torch.Tensor) -> torch.Tensor:
    return members.log_softmax(-1).clamp(min=_LOWEST_LOG)


def variety(log_probabilities: torch.Tensor) -> torch.Tensor:
    """Return the nuclear norm of the probabilities, as a share of what sure and evenly spread answers would have."""
    pictures, classes = log_probabilities.shape
    rows = log_probabilities.double().exp()
    # The smaller Gram matrix has the squared singular values, and is several times quicker than an SVD.
    squares = torch.linalg.eigvalsh(rows @ rows.T if pictures < classes else rows.T @ rows)
    return squares.clamp(min=0).sqrt().sum() / math.sqrt(pictures * min(pictures, classes))


def _agreement(logs: torch.Tensor) -> tuple[float, float]:
    """Return kappa and its standard error under chance. Centring takes out a model's liking for some classes."""
    answers = (logs - logs.mean(0)).argmax(-1)
    chance = min(_chance(answers, logs.shape[-1]), 1 - 1e-6)
    same = float((answers[:, 0] == answers[:, 1]).float().mean())
    return (same - chance) / (1 - chance), math.sqrt(chance / (1 - chance) / len(logs))


def _chance(answers: torch.Tensor, classes: int) -> float:
    """Return how often the two columns of answers would agree if their rows were shuffled."""
    first, second = (torch.bincount(own, minlength=classes) / len(answers) for own in answers.T)
    return float(first @ second)


def _misleading(named: torch.Tensor, trained: torch.Tensor) -> tuple[int, ...]:
    """Find the teacher's answers whose pictures, taken together, look like another class to the trained model."""
    scores = (trained - trained.mean(0)) / trained.std(0).clamp(min=1e-6)
    classes, groups, sizes = named.unique(return_inverse=True, return_counts=True)
    means = scores.new_zeros(len(classes), scores.shape[1]).index_add_(0, groups, scores) / sizes[:, None]
    leads = means.amax(1) - means[torch.arange(len(classes)), classes]
    return tuple(classes[leads > _MISLEADING_LEAD].tolist())
