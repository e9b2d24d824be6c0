from collections.abc import Sequence
from dataclasses import dataclass, replace

from stabletta.imaging.framing import Framing
from stabletta.imaging.views import crops
from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier


@register
@dataclass(frozen=True)
class FourViews(Voting):
    """All at the model's own input size: larger inputs help ImageNet's models, but hurt heads fitted at one size."""

    name = "four-views"
    summary = "The usual crop, its mirror image, a close-up of the centre, and the whole picture"

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        return [replace(classifier.framing, flip=True), *crops.closer_and_wider(classifier.framing)]
