from collections.abc import Sequence
from dataclasses import dataclass, replace

from stabletta.imaging.framing import Framing
from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier


@register
@dataclass(frozen=True)
class Mirror(Voting):
    name = "mirror"
    summary = "The usual crop and its mirror image"

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        return [replace(classifier.framing, flip=True)]
