"""What a method is: a frozen dataclass of settings, in one of three stages. docs/extending.md has an example."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import torch

from stabletta.imaging.framing import Framing
from stabletta.methods.settings import check_settings, setting_names
from stabletta.models.classifier import Classifier
from stabletta.models.model import Model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes

STAGES = ("model", "view", "set")


@dataclass(frozen=True)
class Method:
    """What the three stages have in common. The fields of a subclass are its settings."""

    name: ClassVar[str]
    summary: ClassVar[str]
    """One line, for the help, the app and the manual."""
    stage: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """What the model must offer: `features`, `layers`, `normalisation`, `gradients`, a `pair`, `one model` of a pair,
    or its `plain answer` or its `members`' logits among the outputs' extras. `order` says that neighbouring images must
    belong together."""

    def __post_init__(self) -> None:
        check_settings(self)

    @classmethod
    def candidates(cls, budget: int) -> Sequence["Method"]:
        """Return the variants that `tune` tries. It drops those that take more than `budget` passes."""
        return [cls()]

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each setting, by its name."""
        return {name: getattr(self, name) for name in setting_names(type(self))}

    @property
    def order_matters(self) -> bool:
        """Whether an image's result depends on which images come near it."""
        return False


@dataclass(frozen=True)
class ViewMethod(Method):
    """The base of a method that turns one picture into one output, in one or more forward passes.

    Subclass it as a frozen dataclass, give it a `name` and a `summary`, and define `outputs`.

    Args:
        portable: Make every view from the usual crop, and in the same way for each image, as an exported graph must.

    Raises:
        StablettaError: A setting does not fit the type of its field.

    Example:
        >>> from dataclasses import dataclass
        >>> @stabletta.register
        ... @dataclass(frozen=True)
        ... class UpsideDown(stabletta.ViewMethod):
        ...     name = "upside-down"
        ...     summary = "Looks at the picture upside down"
        ...
        ...     def outputs(self, classifier, passes):
        ...         return passes.changed(classifier, lambda pixels: pixels.flip(-2))
        >>> stabletta.predict("photo.jpg", model, "upside-down").passes
        1
    """

    stage = "view"
    portable: bool = field(default=False, kw_only=True)

    def framings(self, classifier: Classifier) -> Sequence[Framing]:
        """Return the cuts of the whole picture that a batch must carry beside the usual one."""
        return ()

    def outputs(self, classifier: Classifier, passes: Passes) -> Outputs:
        """Return the outputs for the batch. Run the classifier through `passes`, which counts and shares the work."""
        raise NotImplementedError(f"{self.name} must define outputs().")


@dataclass(frozen=True)
class SetMethod(Method):
    """The base of a method that turns the outputs of many pictures into better logits, with no forward pass.

    Subclass it as a frozen dataclass, give it a `name` and a `summary`, and define `correct` or `stream`. It is given
    the features only if `needs` names them.

    Raises:
        StablettaError: A setting does not fit the type of its field.

    Example:
        >>> from dataclasses import dataclass
        >>> @stabletta.register
        ... @dataclass(frozen=True)
        ... class LessMedian(stabletta.SetMethod):
        ...     name = "less-median"
        ...     summary = "Subtracts each class's median logit"
        ...
        ...     def correct(self, outputs):
        ...         return outputs.logits - outputs.logits.median(0).values
        >>> len(stabletta.predict(["1.jpg", "2.jpg", "3.jpg"], model, "mirror+less-median"))
        3
    """

    stage = "set"

    @property
    def reach(self) -> str:
        """What an answer depends on: its `image`, its `batch`, the `past` of the stream, or the whole `set`."""
        return "set"

    @property
    def order_matters(self) -> bool:
        return "order" in self.needs or self.reach in ("batch", "past")

    def correct(self, outputs: Outputs) -> torch.Tensor:
        """Return logits `[images, C]` for the whole set or, with a reach of `image` or `batch`, for one batch."""
        raise NotImplementedError(f"{self.name} must define correct() or stream().")

    def stream(self, batches: Iterable[Outputs]) -> Iterator[torch.Tensor]:
        """Yield logits for every image in order, in pieces of any size. Define it to hold less than the set in memory.

        With a reach of `set`, `batches` can be read any number of times.
        """
        yield self.correct(Outputs.join(batches))


@dataclass(frozen=True)
class Alarm:
    """A sign of harm that a model stage saw on a batch: a word to count, and a sentence to show."""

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
    """Makes the member as it was then. It is called only if a view stage follows."""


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
        """Return all that it has learned, so that `restore` goes on exactly."""

    def restore(self, snapshot: Mapping[str, torch.Tensor]) -> None: ...


@dataclass(frozen=True)
class ModelMethod(Method):
    """The base of a method in which a batch changes the model's state.

    Subclass it as a frozen dataclass, give it a `name` and a `summary`, and define `start`. The loaded model must never
    change, so work on a copy of its layers.

    Raises:
        StablettaError: A setting does not fit the type of its field.

    Example:
        >>> from dataclasses import dataclass
        >>> @stabletta.register
        ... @dataclass(frozen=True)
        ... class GentleTent(stabletta.ModelMethod):
        ...     name = "gentle-tent"
        ...     summary = "TENT at a tenth of its rate"
        ...
        ...     def start(self, model):
        ...         return stabletta.Tent(model, rate_scale=0.1).settings.start(model)
        >>> stabletta.predict(["1.jpg", "2.jpg"] * 4, model, "gentle-tent")[0].method
        'gentle-tent'
    """

    stage = "model"
    learns: ClassVar[bool] = True
    """Whether it remembers earlier batches. Such a stream is stored as it goes, and cannot be shared out."""

    def start(self, model: Model) -> Adapter:
        """Return an adapter that has seen nothing yet, for one stream."""
        raise NotImplementedError(f"{self.name} must define start().")

    def controls(self) -> Sequence[Method]:
        """Return the methods that an evaluation must show beside this one."""
        return ()

    @property
    def order_matters(self) -> bool:
        return True
