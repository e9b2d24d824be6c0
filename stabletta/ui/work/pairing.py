"""A duo's logits for one photo at every severity of one corruption, and the gate's weights for a set of photos."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from stabletta.core.errors import StablettaError
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.corruptions.catalogue import SEVERITIES
from stabletta.imaging.framing import Batch
from stabletta.imaging.preparation import prepare
from stabletta.inference.pipeline import PLAIN, Pipeline, run_batch
from stabletta.models.duo import Duo
from stabletta.models.gate import Window
from stabletta.models.passes import join_engines
from stabletta.models.temperatures import Temperatures
from stabletta.ui.host import Subject
from stabletta.ui.work.computation import LONG, SHORT, Turn, Updates
from stabletta.ui.work.running import model_work
from stabletta.ui.work.scene import Scene, open_upload


@dataclass(frozen=True)
class Pairing:
    photo: Path
    subject: Subject
    corruption: str


@dataclass(frozen=True)
class SeverityLogits:
    """What the Duo tab draws from. Each tensor has one row for each severity from 0 to 5."""

    corruption: str
    names: tuple[str, ...]
    engine: str
    large: torch.Tensor
    small: torch.Tensor
    network: torch.Tensor | None
    fits: Mapping[str, Temperatures]
    default: str
    fixed: Temperatures
    """What holds where the gate cannot judge."""

    def presets(self, severity: int) -> dict[str, Temperatures]:
        found = {name: self.fits[name] for name in ("clean", "mixed", "given") if name in self.fits}
        if severity and self.corruption in self.fits:
            found["oracle"] = self.fits[self.corruption]
        if self.network is not None:
            found["network"] = Temperatures(*self.network[severity].tolist())
        return found


@model_work(SHORT, "Running both models…")
def run_severities(duo: Duo, pairing: Pairing, _: Turn) -> Updates[SeverityLogits]:
    picture = open_upload(pairing.photo)
    members = [Pipeline(duo.large, PLAIN), Pipeline(duo.small, PLAIN)]
    conditions = [CLEAN, *(Condition(pairing.corruption, severity) for severity in SEVERITIES)]
    results = run_batch(members, Batch.join([prepare([picture], duo.framings(), one) for one in conditions]))
    own = [result.outputs for result in results]
    large, small = (outputs.logits.cpu() for outputs in own)
    temperatures = duo.image_temperatures(own)
    network = None if temperatures is None else temperatures.cpu()
    names, engine = duo.labels.names, join_engines(result.cost.engine for result in results)
    fits = duo.calibration.fits
    yield SeverityLogits(pairing.corruption, names, engine, large, small, network, fits, duo.fit, duo.temperatures)


@dataclass(frozen=True)
class Gating:
    """A set of photos to weigh a pair on."""

    photos: tuple[Path, ...]
    subject: Subject
    condition: Condition


@dataclass(frozen=True)
class Gated:
    """The members' logits for the photos that have had their turn."""

    window: Window
    amount: int = 0
    unreadable: tuple[str, ...] = ()


@model_work(LONG, "Weighing the two models…")
def run_gate(duo: Duo, gating: Gating, turn: Turn) -> Updates[Gated]:
    """Yield a window that holds more and more of the photos."""
    known = turn.known or Gated(Window(duo.teacher, len(gating.photos)))
    pipelines = [Pipeline(member, PLAIN) for member in duo.members]
    for photo in turn.steps(gating.photos[known.amount :]):
        try:
            results = run_batch(pipelines, Scene(photo, gating.condition).batch(duo.framings()))
            known = replace(known, window=known.window.after(torch.stack([one.outputs.logits for one in results], 1)))
        except StablettaError as error:
            known = replace(known, unreadable=(*known.unreadable, error.message))
        known = replace(known, amount=known.amount + 1)
        yield known
