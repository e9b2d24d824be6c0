from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch

from stabletta.core.choices import POLICIES
from stabletta.imaging.framing import Framing
from stabletta.imaging.views.crops import ten_crop
from stabletta.methods.random_views import RandomViews
from stabletta.methods.settings import setting
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes


@register
@dataclass(frozen=True)
class Tta(RandomViews):
    name = "tta"
    summary = "A vote over N views from one of the standard policies, such as flips and crops"

    views: str = setting("flip+crop", choices=POLICIES, title="view policy")

    @classmethod
    def candidates(cls, budget: int) -> Sequence[Self]:
        random = [replace(one, views=views) for one in super().candidates(budget) for views in ("flip+crop", "affine")]
        return [*random, cls(views="ten-crop")]

    @property
    def policy(self) -> str:
        return self.views

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        return ten_crop(classifier.framing) if self.views == "ten-crop" else ()

    def experts(self, classifier: Classifier, passes: Passes) -> Outputs:
        framings = self.framings(classifier)
        if framings:
            return Outputs.join((passes.outputs(classifier, framing) for framing in framings), torch.stack)
        return super().experts(classifier, passes)
