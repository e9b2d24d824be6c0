from dataclasses import dataclass

from stabletta.methods.table import register
from stabletta.methods.voting import Voting
from stabletta.models.classifier import Classifier
from stabletta.models.feature_crop import WINDOWS
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes, Rows


@register
@dataclass(frozen=True)
class FeatureCrop(Voting):
    name = "feature-crop"
    summary = "The head applied to the whole last feature map, its centre and its four corners, in one pass"
    needs = ("layers",)

    def experts(self, classifier: Classifier, passes: Passes) -> Outputs:
        def compute(first: int, rows: Rows) -> Outputs:
            pixels = passes.pixels(classifier)
            return classifier.windows(pixels if rows is None else pixels[rows])[first:]

        views = [(passes.view(classifier.framing), "window", number) for number in range(WINDOWS)]
        return passes.run(classifier, "windows", lambda: passes.recall(classifier, views, compute))
