"""The base of the learned stages that change the model's weights."""

from dataclasses import dataclass

from stabletta.methods.base import Adapter, ModelMethod
from stabletta.methods.learned.base import Learned
from stabletta.methods.model_stage.batch_stats import Unchanging
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model


@dataclass(frozen=True)
class Fixed(Learned, ModelMethod):
    """A model stage that has finished learning, so it needs no batch and runs on the fast engines."""

    learns = False

    def applied(self, source: Classifier) -> Classifier:
        """Return the classifier with the learned values in it."""
        raise NotImplementedError

    def start(self, model: Model) -> Adapter:
        return Unchanging(self.applied(model.lead), on_batch=(False,))

    @property
    def order_matters(self) -> bool:
        return False
