from dataclasses import dataclass

from stabletta.methods.base import Method, ViewMethod
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.table import register
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.four_views import FourViews


@register
@dataclass(frozen=True)
class Auto(ViewMethod):
    name = "auto"
    summary = "The default: four-views for unrelated photos, duo for a pair of models, coherent for a sequence"

    def choice(self, pair: bool, sequence: bool) -> Method:
        """Return the method that runs in its place."""
        return Coherent() if sequence else BothModels() if pair else FourViews()
