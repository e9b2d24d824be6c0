"""Ways to merge the logits of N views into one prediction. Pure functions of `[N, ..., C]` logits."""

import math

import torch

from stabletta.core.choices import VOTES
from stabletta.core.errors import require_choice, require_range

# Two-sided 1%, which is strict because the test is repeated after every few views.
_SETTLED_QUANTILE = 0.995
# Sums of shared votes, such as three thirds, differ from a whole one by less.
_SAME_COUNT = 1e-3


def kept_by_nss(logits: torch.Tensor, k: int) -> torch.Tensor:
    """Return true for the K largest logits of each view, and for any that tie with the last of them."""
    require_range("K", k, 1)
    return logits >= logits.topk(min(k, logits.shape[-1]), dim=-1, sorted=False).values.amin(-1, keepdim=True)


def suppress(logits: torch.Tensor, k: int) -> torch.Tensor:
    """Non-significant suppression: keep each view's K largest logits and set the rest to its minimum."""
    return torch.where(kept_by_nss(logits, k), logits, logits.amin(-1, keepdim=True))


def vote(logits: torch.Tensor, rule: str = "nss", k: int = 10) -> torch.Tensor:
    """Merge the logits of N views of an image into one answer.

    Args:
        logits: `[N, ..., C]`, for N views and C classes.
        rule: `hard` counts each view's top class, `soft` averages probabilities, and `logit` averages logits. `nss`
            does so after each view has kept its K largest and set the rest to its smallest. Classes that tie in a
            view are treated alike: they share its vote, and `nss` keeps all of them or none.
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
    return soft if rule == "soft" else _ranked(wins(logits).sum(0), soft)


def running_vote(logits: torch.Tensor, rule: str = "nss", k: int = 10) -> torch.Tensor:
    """Return the vote after 1, 2, ... N views, as log-probabilities `[N, ..., C]`."""
    require_choice("vote", rule, VOTES)
    counts = _counts(logits)
    if rule in ("logit", "nss"):
        return ((suppress(logits, k) if rule == "nss" else logits).cumsum(0) / counts).log_softmax(-1)
    soft = logits.log_softmax(-1).logcumsumexp(0) - counts.log()
    return soft if rule == "soft" else _ranked(wins(logits).cumsum(0), soft)


def wins(logits: torch.Tensor) -> torch.Tensor:
    """Return each view's vote: 1 for its top class, or equal shares of 1 for several that tie."""
    is_top = (logits == logits.amax(-1, keepdim=True)).to(logits.dtype)
    return is_top / is_top.sum(-1, keepdim=True)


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
    """Return the log of each class's share of the votes, where the mean probability counts as one more vote at most.

    It cannot outweigh the winner's lead, so it only breaks ties, ranks the other classes, and keeps the NLL finite.
    """
    behind = votes.amax(-1, keepdim=True) - votes
    weight = behind.where(behind > _SAME_COUNT, 1).amin(-1, keepdim=True).clamp(max=1)
    counted = torch.where(votes > 0, (votes + weight * soft.exp()).log(), soft + weight.log())
    return counted - (votes.sum(-1, keepdim=True) + weight).log()


def _counts(logits: torch.Tensor) -> torch.Tensor:
    counts = torch.arange(1, len(logits) + 1, device=logits.device, dtype=logits.dtype)
    return counts.view(-1, *[1] * (logits.ndim - 1))
