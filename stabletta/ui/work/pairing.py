"""A duo's logits for one photo at every severity of one corruption."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from stabletta.data.conditions import CLEAN, Condition
from stabletta.duo.pair import members
from stabletta.duo.temperatures import Temperatures
from stabletta.models.classifier import engines_of
from stabletta.passes import Passes
from stabletta.ui.host import Host, on_gpu
from stabletta.ui.work.scene import Scene, join


@dataclass(frozen=True)
class Ladder:
    """Tensors have one row for each severity from 0 to 5."""

    photo: Path
    pair: str
    corruption: str
    names: tuple[str, ...]
    engine: str
    large: torch.Tensor
    small: torch.Tensor
    network: torch.Tensor | None
    fits: Mapping[str, Temperatures]
    default: str

    def presets(self, severity: int) -> dict[str, Temperatures]:
        found = {name: self.fits[name] for name in ("clean", "mixed", "given") if name in self.fits}
        if severity and self.corruption in self.fits:
            found["oracle"] = self.fits[self.corruption]
        if self.network is not None:
            found["network"] = Temperatures(*self.network[severity].tolist())
        return found


@on_gpu(20)
def climb(host: Host, photo: Path, pair: str, corruption: str) -> Ladder:
    duo = host.duo(pair)
    framings = [member.framing for member in members(duo)]
    conditions = [CLEAN, *(Condition(corruption, severity) for severity in range(1, 6))]
    passes = Passes(join([Scene(photo, condition).batch(framings) for condition in conditions]))
    network = duo.image_temperatures(passes)
    large, small = (passes.plain(one) if network is None else passes.with_features(one)[0] for one in members(duo))
    network = None if network is None else network.cpu()
    names, engine = duo.labels.names, engines_of(members(duo), features=network is not None)
    fits = duo.calibration.fits
    return Ladder(photo, pair, corruption, names, engine, large.cpu(), small.cpu(), network, fits, duo.fit)
