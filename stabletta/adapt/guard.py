"""Label-free signs that adaptation is doing harm. Pure functions of logits."""

from dataclasses import dataclass

import torch
from torch.nn import functional

SMALLEST_BATCH = 8
DRIFT_LIMIT = 0.1
# Set on clean images and the held-out corruptions, where batches of one class overlapped by 0.11 or more.
_ALIKE_OVERLAP = 0.12
_CONFIDENCE_RATIO = 0.6


@dataclass(frozen=True)
class Alarm:
    kind: str
    """`small-batch`, `alike-batch`, `collapse` or `non-finite`."""
    message: str


def check_size(count: int) -> Alarm | None:
    if count >= SMALLEST_BATCH:
        return None
    return Alarm(
        "small-batch", f"A batch of {count} is too small for BatchNorm statistics (they need {SMALLEST_BATCH})."
    )


def check_variety(source: torch.Tensor, control: torch.Tensor) -> Alarm | None:
    """Batch statistics remove what a batch has in common: the fog if it is varied, the class itself if it is not.

    Heavy corruption also makes the `source` predictions alike, but there the `control` on batch statistics keeps
    much of their confidence, whereas on one class it loses most of it.
    """
    count, classes = source.shape
    unit = functional.normalize(source.softmax(-1), dim=-1)
    overlap = float((unit.sum(0).square().sum() - count) / (count * (count - 1)))
    if overlap - 1 / classes < _ALIKE_OVERLAP or _confidence(control) > _CONFIDENCE_RATIO * _confidence(source):
        return None
    return Alarm("alike-batch", f"The batch's images are too alike for BatchNorm statistics ({overlap:.0%} overlap).")


def drift(adapted: torch.Tensor, control: torch.Tensor) -> float:
    """The accuracy that the adapted answers would lose if the control's probabilities were right.

    Healthy adaptation overturns close calls, which costs little here. Collapse overturns sure answers.
    """
    probabilities = control.softmax(-1)
    return float((probabilities.amax(-1) - probabilities.gather(-1, adapted.argmax(-1, keepdim=True))[:, 0]).mean())


def collapse_alarm(adapted: torch.Tensor, control: torch.Tensor) -> Alarm:
    now, before = (len(logits.argmax(-1).unique()) for logits in (adapted, control))
    return Alarm("collapse", f"Sure answers are being overturned ({now} classes predicted, {before} without learning).")


def _confidence(logits: torch.Tensor) -> float:
    return float(logits.softmax(-1).amax(-1).mean())
