"""Ways to merge the logits of N views into one prediction. Pure functions of `[N, ..., C]` logits."""

import math

import torch

from stabletta.core.choices import VOTES
from stabletta.core.errors import require_choice, require_range

# Two-sided 1%, which is strict because the test is repeated after every few views.
_SETTLED_QUANTILE = 0.995


def kept_by_nss(logits: torch.Tensor, k: int) -> torch.Tensor:
    """Return true for the K largest logits of each view."""
    require_range("K", k, 1)
    top = logits.topk(min(k, logits.shape[-1]), dim=-1, sorted=False).indices
    return torch.zeros_like(logits, dtype=torch.bool).scatter_(-1, top, 1)


def suppress(logits: torch.Tensor, k: int) -> torch.Tensor:
    """Non-significant suppression: keep each view's K largest logits and set the rest to its minimum."""
    return torch.where(kept_by_nss(logits, k), logits, logits.amin(-1, keepdim=True))


def vote(logits: torch.Tensor, rule: str = "nss", k: int = 10) -> torch.Tensor:
    """Merge the logits of N views of an image into one answer.

    Args:
        logits: `[N, ..., C]`, for N views and C classes.
        rule: `hard` counts each view's top class, `soft` averages probabilities, and `logit` averages logits. `nss`
            does so after each view has kept its K largest and set the rest to its smallest.
        k: The K of `nss`.

    Returns:
        Log-probabilities `[..., C]`.

    Raises:
        StablettaError: The rule is unknown, or K is under 1.

    Example:
        >>> views = torch.tensor([[9.0, 0.0], [0.0, 1.0], [0.0, 1.0]])
        >>> int(stabletta.vote(views, "hard").argmax()), int(stabletta.vote(views, "logit").argmax())
        (1, 0)
    """
    require_choice("vote", rule, VOTES)
    if rule in ("logit", "nss"):
        return (suppress(logits, k) if rule == "nss" else logits).mean(0).log_softmax(-1)
    soft = logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))
    return soft if rule == "soft" else _ranked(wins(logits).sum(0), soft) - math.log(len(logits) + 1)


def running_vote(logits: torch.Tensor, rule: str = "nss", k: int = 10) -> torch.Tensor:
    """Return the vote after 1, 2, ... N views, as log-probabilities `[N, ..., C]`."""
    require_choice("vote", rule, VOTES)
    counts = _counts(logits)
    if rule in ("logit", "nss"):
        return ((suppress(logits, k) if rule == "nss" else logits).cumsum(0) / counts).log_softmax(-1)
    soft = logits.log_softmax(-1).logcumsumexp(0) - counts.log()
    return soft if rule == "soft" else _ranked(wins(logits).cumsum(0), soft) - (counts + 1).log()


def wins(logits: torch.Tensor) -> torch.Tensor:
    """Return 1 for each view's top class, and 0 for the others."""
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0)


def is_settled(logits: torch.Tensor, rule: str, k: int, total: int) -> torch.Tensor:
    """Tell for each image of `[n, B, C]` whether the rest of `total` views is unlikely to change the winner.

    It is a t-test of the leader's margin over the runner-up, with the correction for sampling n of `total`.
    """
    from scipy.special import stdtrit  # Slow to import.

    seen = len(logits)
    scores = {"nss": suppress(logits, k), "logit": logits}.get(rule, logits.softmax(-1))
    pair = scores.gather(-1, vote(logits, rule, k).topk(2).indices.expand(seen, -1, -1))
    margins = pair[..., 0] - pair[..., 1]
    doubt = float(stdtrit(seen - 1, _SETTLED_QUANTILE)) * (1 / seen - 1 / total) ** 0.5
    return margins.mean(0) >= doubt * margins.std(0)


def _ranked(votes: torch.Tensor, soft: torch.Tensor) -> torch.Tensor:
    """Return the log of the votes, where the mean probability counts as one more vote.

    It cannot outweigh a whole one, so it only breaks ties, ranks the classes without votes, and keeps the NLL finite.
    """
    return torch.where(votes > 0, (votes.clamp(min=1) + soft.exp()).log(), soft)


def _counts(logits: torch.Tensor) -> torch.Tensor:
    counts = torch.arange(1, len(logits) + 1, device=logits.device, dtype=logits.dtype)
    return counts.view(-1, *[1] * (logits.ndim - 1))
