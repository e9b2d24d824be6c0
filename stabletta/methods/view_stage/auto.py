from dataclasses import dataclass

from stabletta.methods.base import Method, ViewMethod
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.table import register
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.four_views import FourViews
from stabletta.methods.view_stage.three_views import ThreeViews


@register
@dataclass(frozen=True)
class Auto(ViewMethod):
    name = "auto"
    summary = "The default: four-views for photos, duo for a pair, coherent for bursts, three-views+coherent for video"

    def choice(self, pair: bool, sequence: bool, key_frames: bool) -> list[Method]:
        """Return the methods that run in its place. `key_frames` leave passes to spare, which a duo needs itself."""
        if not sequence:
            return [BothModels() if pair else FourViews()]
        return [ThreeViews(), Coherent()] if key_frames and not pair else [Coherent()]
