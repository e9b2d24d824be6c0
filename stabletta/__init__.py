"""Make a pretrained image classifier better at test time, and see why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stabletta.adapt.state import AdaptationState
    from stabletta.adapt.tent import Tent
    from stabletta.corruptions import corrupt
    from stabletta.duo.pair import load_duo
    from stabletta.errors import StablettaError, StablettaWarning
    from stabletta.images import load_image
    from stabletta.models.loading import load
    from stabletta.models.network import Preprocessing
    from stabletta.prediction import Prediction, predict
    from stabletta.sequence.coherent import CoherentStream, coherent
    from stabletta.votes import vote

__version__ = "0.1.0"
__all__ = [
    "AdaptationState",
    "CoherentStream",
    "Prediction",
    "Preprocessing",
    "StablettaError",
    "StablettaWarning",
    "Tent",
    "coherent",
    "corrupt",
    "load",
    "load_duo",
    "load_image",
    "predict",
    "vote",
]

# Imported on first use, since torch takes seconds and `stabletta --help` needs none of it.
_HOMES = {
    "AdaptationState": "adapt.state",
    "CoherentStream": "sequence.coherent",
    "Prediction": "prediction",
    "Preprocessing": "models.network",
    "StablettaError": "errors",
    "StablettaWarning": "errors",
    "Tent": "adapt.tent",
    "coherent": "sequence.coherent",
    "corrupt": "corruptions",
    "load": "models.loading",
    "load_duo": "duo.pair",
    "load_image": "images",
    "predict": "prediction",
    "vote": "votes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stabletta' has no attribute {name!r}")
    return getattr(import_module(f"stabletta.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
