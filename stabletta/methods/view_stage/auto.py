from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stabletta.methods.base import Method, ViewMethod
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.table import register
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.four_views import FourViews
from stabletta.methods.view_stage.stable import Stable

_STABLE_SETTINGS = (*Stable.setting_names(), "views", "partner_image")


@register
@dataclass(frozen=True)
class Auto(ViewMethod):
    name = "auto"
    summary = "The default: four-views for unrelated photos, duo for a pair of models, coherent for a sequence"
    colour = FourViews.colour

    def resolve(self, members: int, sequence: bool) -> Method:
        return Coherent() if sequence else BothModels() if members > 1 else FourViews()


def paper_method(members: int) -> str:
    return BothModels.name if members > 1 else Stable.name


def default_method(members: int, sequence: bool, settings: Mapping[str, Any]) -> str:
    """Whoever gives one of StableTTA's settings means the paper's method."""
    if not sequence and any(settings.get(name) is not None for name in _STABLE_SETTINGS):
        return paper_method(members)
    return Auto.name
