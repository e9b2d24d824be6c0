"""An earlier recipe that a search goes on from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stabletta.core.errors import StablettaError
from stabletta.core.labels import Labels
from stabletta.core.text import listing
from stabletta.inference.recipe import Recipe
from stabletta.methods.learned.refit import FEWEST_PER_CLASS
from stabletta.methods.learned.taught import Taught
from stabletta.models.last_layer import last_layer
from stabletta.models.model import Model
from stabletta.tuning.sample import ChainOutputs


@dataclass(frozen=True)
class Earlier:
    stage: Taught
    """Its bare network."""
    spared: frozenset[int]
    """The classes that it left to the plain model, and that its network may have forgotten."""
    classes: int

    @classmethod
    def of(cls, recipe: Recipe, model: Model) -> "Earlier":
        try:
            bare = recipe.bare(model)
        except StablettaError as error:
            raise StablettaError(
                f"{error} So tune cannot go on from it: give the old and the new pictures together."
            ) from error
        matrix = last_layer(bare)
        assert matrix is not None
        return cls(Taught.of(model.lead.network, bare.network, matrix), recipe.spared, len(recipe.class_names))

    @property
    def stands(self) -> bool:
        """Whether its network's answers are the ones to protect, in place of the plain model's."""
        return not self.spared

    def require_covered(self, labels: Labels, pictures: np.ndarray) -> None:
        """Refuse to forget a class. `pictures` counts each class's different ones in the new folder."""
        learned = (index for index in range(self.classes) if index not in self.spared)
        lacking = [labels[index] for index in learned if pictures[index] < FEWEST_PER_CLASS]
        if lacking and not self.stands:
            raise StablettaError(
                f"The earlier recipe learned {listing(lacking)}, which these pictures hardly show, and a new one would "
                "forget. Add some earlier pictures of them or, if they no longer occur, give --only-labelled-classes."
            )


def earlier_among(unchanged: Sequence[ChainOutputs]) -> ChainOutputs | None:
    return next((source for source in unchanged if source.chain.model_stage), None)
