"""How often the logit vote and the hard vote differ, for two classes with normal logits."""

import math

from scipy.special import ndtr, owens_t

from stabletta.core import seeds


def closed_form(gap: float, deviation: float, n: int) -> float:
    """Return the paper's chance of a conflict, which holds for large N. `gap` is the difference of the two means."""
    a = abs(gap) / (deviation * math.sqrt(2))
    p, q = ndtr(a), math.sqrt(ndtr(a) * ndtr(-a))
    if q < 1e-12:
        return 0.0
    r = math.exp(-a * a / 2) / math.sqrt(2 * math.pi) / q
    if a < 1e-9:
        return math.acos(r) / math.pi
    u, v, s = -a * math.sqrt(n), (0.5 - p) * math.sqrt(n) / q, math.sqrt(1 - r * r)
    # Phi(u) + Phi(v) - 2 Phi2(u, v; r), with Phi2 written in Owen's T function, which is exact and quick.
    return max(0.0, float(2 * (owens_t(u, (v - r * u) / (u * s)) + owens_t(v, (u - r * v) / (v * s)))))


def simulated(gap: float, deviations: list[float], n: int) -> list[float]:
    """Return the share of conflicts in 10,000 votes at each deviation. A tied hard vote counts as half of one."""
    noise = seeds.generator("conflict", 0).standard_normal((10_000, n), dtype="float32")
    mean_noise = noise.mean(1)
    shares = []
    for deviation in deviations:
        threshold = -gap / (deviation * math.sqrt(2))
        wins = 2 * (noise > threshold).sum(1)
        conflict = ((wins > n) != (mean_noise > threshold)) & (wins != n)
        shares.append(float(conflict.mean() + (wins == n).mean() / 2))
    return shares
