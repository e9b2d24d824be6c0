from collections.abc import Sequence
from dataclasses import dataclass, replace

from stabletta.core.choices import VOTES
from stabletta.imaging.framing import Framing
from stabletta.imaging.views import crops
from stabletta.methods.settings import setting
from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier


@register
@dataclass(frozen=True)
class ThreeViews(Voting):
    """For a clip's key frames. A view of a wide frame may miss the subject, and a soft vote gives it no veto."""

    name = "three-views"
    summary = "The usual crop, and the mirror images of a close-up and of the whole picture"

    vote: str = setting("soft", choices=VOTES)

    @classmethod
    def candidates(cls, budget: int) -> Sequence["ThreeViews"]:
        return []  # On photos, `four-views` covers the same ground.

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        return [replace(one, flip=True) for one in crops.closer_and_wider(classifier.framing)]
