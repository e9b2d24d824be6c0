"""Fit a pair's temperatures on 80% of the photos, and score them on the other 20%."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from stabletta.core.choices import FITS
from stabletta.core.errors import require_choice, warn
from stabletta.evaluation.metrics import Scores, score
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.models.calibration import Calibration, ModelStamp
from stabletta.models.joint_temp_net import JointTempNet
from stabletta.models.temperatures import Temperatures, duo_logits, fit_temperatures
from stabletta.tuning.temperatures.split import Part, PhotoOutputs
from stabletta.tuning.temperatures.training import train_network

Figures = dict[str, float]


@dataclass(frozen=True)
class Fitting:
    """Which temperatures to fit, and under which conditions."""

    fits: Sequence[str]
    training: Sequence[Condition]
    """What `mixed` and `network` see beside the clean images."""
    reported: Sequence[Condition]
    """The conditions that are scored on held-out photos, beside the clean images. `oracle` fits each of them."""
    hidden: int = 256
    seed: int = 0

    def __post_init__(self) -> None:
        for fit in self.fits:
            require_choice("fit", fit, FITS)

    @property
    def conditions(self) -> list[Condition]:
        pooled = self.training if {"mixed", "network"} & set(self.fits) else ()
        return list(dict.fromkeys([CLEAN, *pooled, *self.reported]))


def calibrate(
    photos: PhotoOutputs, stamps: Sequence[ModelStamp], fitting: Fitting, provenance: Mapping[str, Any]
) -> Calibration:
    """Fit and score the temperatures.

    The default is the fit with the lowest mean held-out NLL; never an oracle, which must know the corruption.
    """

    def parts(conditions: Sequence[Condition], side: str) -> list[Part]:
        return [photos.part(condition, side, fitting.seed) for condition in dict.fromkeys(conditions)]

    pooled = [CLEAN, *fitting.training]
    clean = photos.part(CLEAN, "fit", fitting.seed)
    fits, network = {"clean": fit_parts([clean])}, None
    if duo_figures(clean, fits["clean"])["top1"] == 1:
        warn("The duo is right on every clean fitting photo, so the clean fit is far too confident. Give more photos.")
    if {"mixed", "network"} & set(fitting.fits):
        fits["mixed"] = fit_parts(parts(pooled, "fit"))
    candidates: dict[str, Temperatures | JointTempNet] = dict(fits)
    if "network" in fitting.fits:
        network = train_network(
            parts(pooled, "train"), parts(pooled, "stop"), fits["mixed"], fitting.hidden, fitting.seed
        )
        candidates["network"] = network
    if "oracle" in fitting.fits:
        fits |= {condition.corruption: fit_parts(parts([condition], "fit")) for condition in fitting.reported}

    held_out = {}
    for condition in dict.fromkeys([CLEAN, *fitting.reported]):
        part = photos.part(condition, "report", fitting.seed)
        oracle = {"oracle": fits[condition.corruption]} if "oracle" in fitting.fits else {}
        held_out[str(condition)] = {"large": member_figures(part, 0), "small": member_figures(part, 1)}
        held_out[str(condition)] |= {name: duo_figures(part, fit) for name, fit in (candidates | oracle).items()}
    eligible = [name for name in candidates if name in fitting.fits] or ["clean"]
    default = min(eligible, key=lambda name: fmean(figures[name]["nll"] for figures in held_out.values()))
    record = {
        **provenance,
        "seed": fitting.seed,
        "engine": photos.engine,
        "photos": {side: len(photos.part(CLEAN, side, fitting.seed).rows) for side in ("fit", "report")},
        "fitted_on": [str(condition) for condition in (pooled if "mixed" in fits else [CLEAN])],
        "held_out": held_out,
    }
    return Calibration(stamps[0], stamps[1], fits, default, network, record)


def fit_parts(parts: Sequence[Part]) -> Temperatures:
    return fit_temperatures(lambda: (piece.labelled_logits() for part in parts for piece in part.pieces()))


def member_figures(part: Part, model: int) -> Figures:
    return _figures(part, lambda piece: piece.labelled_logits()[model])


def duo_figures(part: Part, fit: Temperatures | JointTempNet) -> Figures:
    def logits(piece: Part) -> torch.Tensor:
        large, small, _ = piece.labelled_logits()
        return duo_logits(large, small, fit if isinstance(fit, Temperatures) else fit(*piece.features()))

    return _figures(part, logits)


def _figures(part: Part, logits: Callable[[Part], torch.Tensor]) -> Figures:
    scored = [score(logits(piece), torch.from_numpy(piece.targets[piece.rows])) for piece in part.pieces()]
    metrics = Scores.of(torch.cat(scored)).metrics()
    return {name: round(metrics[name], 4) for name in ("top1", "nll", "ece")}
