"""Temperature files: what was fitted, for which models, on which data."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from stabletta.duo.network import JointTempNet
from stabletta.duo.temperatures import Temperatures
from stabletta.errors import StablettaError, first_line
from stabletta.models.classifier import Classifier
from stabletta.models.network import fingerprint
from stabletta.paths import ASSETS
from stabletta.storage import read_json, write_json
from stabletta.tensor_files import read_tensors, write_tensors

FORMAT = 1


@dataclass(frozen=True)
class ModelStamp:
    """Which model something was fitted for."""

    name: str
    fingerprint: str | None = None

    @classmethod
    def of(cls, classifier: Classifier) -> "ModelStamp":
        return cls(classifier.name, classifier.fingerprint)

    def matches(self, classifier: Classifier) -> bool:
        """The same weights under any name. A published name is enough, but a local folder's weights can change."""
        published = bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.name)) and not Path(self.name).exists()
        return self.fingerprint == classifier.fingerprint or (
            published and self.name.lower() == classifier.name.lower()
        )


@dataclass(frozen=True)
class Calibration:
    large: ModelStamp
    small: ModelStamp
    fits: Mapping[str, Temperatures]
    """`clean`, `mixed`, or a corruption's name for its oracle."""
    default: str
    network: JointTempNet | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @property
    def choices(self) -> list[str]:
        pooled = [name for name in self.fits if name in ("clean", "mixed", "given")]
        return pooled + ["oracle"] * (len(pooled) < len(self.fits)) + ["network"] * (self.network is not None)

    def save(self, path: Path) -> None:
        """JSON, and the network's weights in a safetensors file beside it."""
        content: dict[str, Any] = {"format": FORMAT, "large": asdict(self.large), "small": asdict(self.small)}
        content |= {"default": self.default, "fits": {name: asdict(fit) for name, fit in self.fits.items()}}
        if self.network is not None:
            # Named by content, so that an interrupted save cannot pair the old JSON with new weights.
            weights = path.with_name(f"{path.stem}.{fingerprint(self.network)[:8]}.safetensors")
            write_tensors(weights, self.network.state_dict(), {"format": FORMAT})
            content["network"] = {"file": weights.name, "start": asdict(self.network.start)}
        write_json(path, content | {"provenance": self.provenance})

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        content = read_json(path, "a temperature file", FORMAT)
        try:
            network = None
            if described := content.get("network"):
                weights, _ = read_tensors(path.with_name(described["file"]), "JointTempNet's weights", FORMAT)
                network = JointTempNet.from_weights(weights, Temperatures(**described["start"]))
            fits = {name: Temperatures(**fit) for name, fit in content["fits"].items()}
            large, small = ModelStamp(**content["large"]), ModelStamp(**content["small"])
            return cls(large, small, fits, content["default"], network, content.get("provenance", {}))
        except (KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise StablettaError(f"{path} is not a whole temperature file: {first_line(error)}") from error


def shipped_calibration(large: Classifier, small: Classifier) -> Calibration | None:
    shipped = (Calibration.load(path) for path in sorted((ASSETS / "temperatures").glob("*.json")))
    return next((found for found in shipped if found.large.matches(large) and found.small.matches(small)), None)
