"""Make a pretrained image classifier better at test time, and see why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stabletta.api import Evaluation, evaluate
    from stabletta.core.errors import StablettaError, StablettaWarning
    from stabletta.imaging.corruptions import corrupt
    from stabletta.imaging.images import load_image
    from stabletta.inference.prediction import Prediction
    from stabletta.inference.predictor import predict
    from stabletta.inference.recipe import Recipe
    from stabletta.inference.tent import Tent
    from stabletta.methods.adaptation.state import AdaptationState
    from stabletta.methods.base import ModelMethod, SetMethod, ViewMethod
    from stabletta.methods.table import register
    from stabletta.methods.votes import vote
    from stabletta.models.duo import load_duo
    from stabletta.models.loading import load
    from stabletta.models.network import Preprocessing
    from stabletta.models.outputs import Outputs
    from stabletta.tuning.export import export
    from stabletta.tuning.tune import tune
    from stabletta.video.markov import CoherentStream, coherent

__version__ = "0.1.0"
__all__ = [
    "AdaptationState",
    "CoherentStream",
    "Evaluation",
    "ModelMethod",
    "Outputs",
    "Prediction",
    "Preprocessing",
    "Recipe",
    "SetMethod",
    "StablettaError",
    "StablettaWarning",
    "Tent",
    "ViewMethod",
    "coherent",
    "corrupt",
    "evaluate",
    "export",
    "load",
    "load_duo",
    "load_image",
    "predict",
    "register",
    "tune",
    "vote",
]

# Imported on first use, since torch takes seconds and `stabletta --help` needs none of it.
_HOMES = {
    "AdaptationState": "methods.adaptation.state",
    "CoherentStream": "video.markov",
    "Evaluation": "api",
    "ModelMethod": "methods.base",
    "Outputs": "models.outputs",
    "Prediction": "inference.prediction",
    "Preprocessing": "models.network",
    "Recipe": "inference.recipe",
    "SetMethod": "methods.base",
    "StablettaError": "core.errors",
    "StablettaWarning": "core.errors",
    "Tent": "inference.tent",
    "ViewMethod": "methods.base",
    "coherent": "video.markov",
    "corrupt": "imaging.corruptions",
    "evaluate": "api",
    "export": "tuning.export",
    "load": "models.loading",
    "load_duo": "models.duo",
    "load_image": "imaging.images",
    "predict": "inference.predictor",
    "register": "methods.table",
    "tune": "tuning.tune",
    "vote": "methods.votes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stabletta' has no attribute {name!r}")
    return getattr(import_module(f"stabletta.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
