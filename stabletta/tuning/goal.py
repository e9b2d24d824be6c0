"""What a search is asked for."""

from dataclasses import dataclass

from stabletta.core.choices import MAX_VIEWS
from stabletta.core.errors import require_range
from stabletta.tuning.folds import FEWEST_IMAGES

MOST_IMAGES = 20_000
USUAL_CLASS_LOSS = 0.05
# Without a limit, a sample has this many images, or more if that leaves the classes too few each.
USUAL_LIMIT, USUAL_PER_CLASS = 2000, 5


@dataclass(frozen=True)
class Goal:
    """`tune` describes each field."""

    budget: int = 4
    max_error: float = 0.05
    max_class_loss: float | None = None
    only_labelled_classes: bool = False
    per_image: bool = False
    limit: int | None = None
    seed: int = 0
    minutes: float = 9

    def __post_init__(self) -> None:
        require_range("The budget", self.budget, 1, MAX_VIEWS)
        require_range("The largest error", self.max_error, 0, 1, whole=False)
        require_range("The largest loss of a class", self.max_class_loss or 0, 0, 1, whole=False)
        if self.limit is not None:
            require_range("The limit", self.limit, FEWEST_IMAGES, MOST_IMAGES)
        require_range("The seed", self.seed, 0, 2**63)
        require_range("The minutes", self.minutes, 0, 10_000, whole=False)
        # NumPy's numbers cannot be written as JSON.
        for name, kind in (("budget", int), ("max_error", float), ("limit", int), ("seed", int), ("minutes", float)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, kind(getattr(self, name)))

    def limit_for(self, classes: int) -> int:
        return self.limit or min(max(USUAL_LIMIT, USUAL_PER_CLASS * classes), MOST_IMAGES)
