from dataclasses import dataclass

from stabletta.methods.base import ViewMethod
from stabletta.methods.table import register
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes


@register
@dataclass(frozen=True)
class Plain(ViewMethod):
    name = "plain"
    summary = "The model's own answer, from one pass. It is shown beside every other method"

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        return passes.outputs(classifier)
