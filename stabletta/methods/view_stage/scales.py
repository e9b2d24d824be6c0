from collections.abc import Sequence
from dataclasses import dataclass

from stabletta.imaging.framing import Framing
from stabletta.imaging.views import crops
from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier


@register
@dataclass(frozen=True)
class Scales(Voting):
    name = "scales"
    summary = "The usual crop and three larger inputs; for a model with a fixed input, other crops and flips"

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        return crops.scales(classifier.framing, classifier.resizable)
