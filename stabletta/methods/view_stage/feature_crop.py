from dataclasses import dataclass

from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes


@register
@dataclass(frozen=True)
class FeatureCrop(Voting):
    name = "feature-crop"
    summary = "The head applied to the whole last feature map, its centre and its four corners, in one pass"
    needs = ("layers",)

    def experts(self, classifier: Classifier, passes: Passes) -> Outputs:
        return passes.run(classifier, "windows", lambda: classifier.windows(passes.pixels(classifier)))
