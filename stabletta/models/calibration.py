"""Temperature files: what was fitted, for which models, on which data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.paths import ASSETS
from stabletta.core.storage import read_json, write_json
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.models.classifier import Classifier
from stabletta.models.joint_temp_net import JointTempNet
from stabletta.models.network import fingerprint
from stabletta.models.temperatures import Temperatures

FORMAT = 1


@dataclass(frozen=True)
class ModelStamp:
    """The name and fingerprint of the model that something was fitted for."""

    name: str
    fingerprint: str | None = None

    @classmethod
    def of(cls, classifier: Classifier) -> "ModelStamp":
        return cls(classifier.name, classifier.fingerprint)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "ModelStamp":
        return cls(stored["name"], stored.get("fingerprint"))

    @property
    def stored(self) -> dict[str, Any]:
        return {"name": self.name, "fingerprint": self.fingerprint}

    def matches(self, classifier: Classifier) -> bool:
        """Tell whether it has the same weights, under any name. Only figures from a paper come with a name alone."""
        if self.fingerprint is None:
            return self.name.lower() == classifier.name.lower()
        return self.fingerprint == classifier.fingerprint


@dataclass(frozen=True)
class Calibration:
    large: ModelStamp
    small: ModelStamp
    fits: Mapping[str, Temperatures]
    """The temperatures, under `clean`, `mixed`, or a corruption's name for its oracle."""
    default: str
    network: JointTempNet | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @property
    def choices(self) -> list[str]:
        pooled = [name for name in self.fits if name in ("clean", "mixed", "given")]
        return pooled + ["oracle"] * (len(pooled) < len(self.fits)) + ["network"] * (self.network is not None)

    def save(self, path: Path) -> None:
        """Write the JSON file, and the network's weights in a safetensors file beside it."""
        content: dict[str, Any] = {"format": FORMAT, "large": self.large.stored, "small": self.small.stored}
        content |= {"default": self.default, "fits": {name: fit.stored for name, fit in self.fits.items()}}
        if self.network is not None:
            # Named by content, so that an interrupted save cannot pair the old JSON with new weights.
            weights = path.with_name(f"{path.stem}.{fingerprint(self.network)[:8]}.safetensors")
            write_tensors(weights, self.network.state_dict(), {"format": FORMAT})
            content["network"] = {"file": weights.name, "start": self.network.start.stored}
        write_json(path, content | {"provenance": self.provenance})

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        content = read_json(path, "a temperature file", FORMAT)
        try:
            network, described = None, content.get("network")
            if described:
                weights, _ = read_tensors(path.with_name(described["file"]), "JointTempNet's weights", FORMAT)
                network = JointTempNet.from_weights(weights, Temperatures.read(described["start"]))
            fits = {name: Temperatures.read(fit) for name, fit in content["fits"].items()}
            large, small = ModelStamp.read(content["large"]), ModelStamp.read(content["small"])
            return cls(large, small, fits, content["default"], network, content.get("provenance", {}))
        except (KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise StablettaError(f"{path} is not a whole temperature file: {first_line(error)}") from error


def shipped_calibration(large: Classifier, small: Classifier) -> Calibration | None:
    shipped = (Calibration.load(path) for path in sorted((ASSETS / "temperatures").glob("*.json")))
    return next((found for found in shipped if found.large.matches(large) and found.small.matches(small)), None)
