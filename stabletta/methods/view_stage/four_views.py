from collections.abc import Sequence
from dataclasses import dataclass, replace

from stabletta.imaging.framing import Framing
from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier

_CLOSE_UP = 0.75


@register
@dataclass(frozen=True)
class FourViews(Voting):
    """All at the model's own input size: larger inputs help ImageNet's models, but hurt heads fitted at one size."""

    name = "four-views"
    summary = "The usual crop, its mirror image, a close-up of the centre, and the whole picture"

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        usual = classifier.framing
        close_up = replace(usual, resize=round(max(usual.size) / _CLOSE_UP), border=None, recrop=True)
        whole = replace(usual, resize=usual.size, border=None)
        # A model that always sees the whole picture gets its centre instead.
        return [
            replace(usual, flip=True),
            close_up,
            replace(usual, resize=max(usual.size)) if whole == usual else whole,
        ]
