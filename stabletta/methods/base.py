"""What a method is: a frozen dataclass of settings, in one of three stages. docs/extending.md has an example."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from stabletta.imaging.framing import Framing
from stabletta.methods.settings import check_settings
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

STAGES = ("model", "view", "set")


@dataclass(frozen=True)
class Method:
    name: ClassVar[str]
    summary: ClassVar[str]
    """One line, for the help, the app and the manual."""
    stage: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """Of the model: `features`, `layers`, `normalisation`, `gradients`, a `pair`, or its `plain answer` among the
    outputs' extras. Of the images: `order`."""
    colour: ClassVar[str | None] = None
    learned: ClassVar[bool] = False
    """Whether `tune` sets its settings, so that it occurs only in recipes."""

    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def setting_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def candidates(cls, budget: int) -> Sequence["Method"]:
        """The variants that `tune` tries. It drops those that take more than `budget` passes."""
        return [] if cls.learned else [cls()]

    @property
    def in_words(self) -> str:
        """What it does in a recipe."""
        return self.summary.partition(". ")[0]

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.setting_names()}

    def resolve(self, members: int, sequence: bool) -> "Method":
        """What runs on a model of so many members. Settings that play no part go back to their defaults."""
        return self

    def controls(self) -> Sequence["Method"]:
        """What an evaluation must show beside it."""
        return ()

    def record(self, members: int) -> dict[str, Any]:
        """Its keys in a run of summary.json."""
        return self.settings

    def details(self, members: int) -> dict[str, str]:
        """The words that tell it from its variants in a table, by setting."""
        usual = type(self)().settings
        return {name: f"{name}={value}" for name, value in self.settings.items() if value != usual[name]}

    @property
    def order_matters(self) -> bool:
        """Whether an image's result depends on which images come near it."""
        return False

    @property
    def joins_members(self) -> bool:
        """Whether it works on both models of a duo, or on the large one alone."""
        return True

    def partners(self, identities: Sequence[int]) -> NDArray[np.int64] | None:
        """`[views, B]`: the batch-mates that it mixes each image with. None if it meets all of them alike."""
        return None


@dataclass(frozen=True)
class ViewMethod(Method):
    """From one picture to one output, in one or more passes."""

    stage = "view"

    portable: bool = field(default=False, kw_only=True)
    """Make every view from the usual crop, and in the same way for each image, as an exported graph must."""

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        """The cuts that a batch must carry beside the usual one."""
        return ()

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        raise NotImplementedError(f"{self.name} must define outputs().")

    @property
    def joins_members(self) -> bool:
        return "pair" in self.needs


@dataclass(frozen=True)
class SetMethod(Method):
    """From the outputs of many pictures to better logits, with no forward pass."""

    stage = "set"
    uses_labels: ClassVar[bool] = False

    @property
    def reach(self) -> str:
        """What an answer depends on: its `image`, its `batch`, the `past` of the stream, or the whole `set`."""
        return "set"

    @property
    def order_matters(self) -> bool:
        return "order" in self.needs or self.reach in ("batch", "past")

    def correct(self, outputs: Outputs) -> torch.Tensor:
        """Logits `[images, C]` for the whole set; with a reach of `image` or `batch`, for one batch."""
        raise NotImplementedError(f"{self.name} must define correct() or stream().")

    def stream(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        """Logits for every image in order, in pieces of any size. Define it to hold less than the set in memory.

        With a reach of `set`, `batches` can be read any number of times.
        """
        yield self.correct(Outputs.join(batches))

    def marks(self, corrected: Outputs) -> dict[str, torch.Tensor]:
        """Extras to add to each image, such as `sure`. An answer is sure if no stage denies it."""
        return {}

    def fitted(self, outputs: Outputs, targets: torch.Tensor | None) -> "SetMethod | None":
        """What stands for it in a recipe that is tuned on these images, or None if they are too few.

        With a reach of `image`, that answers a single photo. `targets` come only if it `uses_labels`.
        """
        return self


@dataclass(frozen=True)
class PerImage(SetMethod):
    """A set stage that has nothing more to learn from other images."""

    @property
    def reach(self) -> str:
        return "image"


@dataclass(frozen=True)
class Alarm:
    kind: str
    message: str


@dataclass(frozen=True)
class Decision:
    """What a model stage chose to do with a batch: a word to count, and a sentence to show."""

    kind: str
    message: str


@dataclass(frozen=True)
class Adapted:
    """One member of a model, as it was for one batch."""

    outputs: Outputs
    classifier: Callable[[], Classifier]
    """Made only if a view stage follows."""


@dataclass(frozen=True)
class Step:
    """A batch's predictions, taken before the last update on it."""

    outputs: Outputs
    own: tuple[Adapted, ...]
    alarm: Alarm | None = None
    decision: Decision | None = None
    correction: Callable[[torch.Tensor], torch.Tensor] | None = None
    """A last change to the batch's logits. It is made after the view stage, if there is one."""

    @classmethod
    def of(cls, model: Model, members: Iterable[Adapted]) -> "Step":
        own = tuple(members)
        return cls(model.combine([member.outputs for member in own], adapted=True), own)

    @property
    def logits(self) -> torch.Tensor:
        return self.outputs.logits

    @property
    def members(self) -> tuple[torch.Tensor, ...]:
        """Each model's own logits, the large one's first."""
        return tuple(member.outputs.logits for member in self.own)


class Adapter(Protocol):
    """A model stage at work on one stream. It changes twins, never the loaded model."""

    def step(self, passes: Passes) -> Step:
        """Predict a batch and learn from it."""

    def predict(self, passes: Passes) -> Step:
        """Predict with what has been learned so far."""

    def snapshot(self) -> dict[str, torch.Tensor]:
        """All that it has learned, so that `restore` goes on exactly."""

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None: ...


@dataclass(frozen=True)
class ModelMethod(Method):
    """A batch changes the model's state."""

    stage = "model"
    learns: ClassVar[bool] = True
    """Whether it remembers earlier batches. Such a stream is stored as it goes, and cannot be shared out."""

    def start(self, model: Model) -> Adapter:
        raise NotImplementedError(f"{self.name} must define start().")

    def require_continues(self, earlier: "ModelMethod", members: int) -> None:
        """Refuse a state that was made under settings which it cannot go on from."""

    @property
    def order_matters(self) -> bool:
        return True
