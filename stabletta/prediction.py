"""`predict`: from pictures to named answers, with the plain answer beside each."""

import os
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, overload

import torch
from PIL import Image
from torch import nn

from stabletta.adapt.state import AdaptationState
from stabletta.adapt.tent import Tent
from stabletta.choices import DEFAULT_MODEL
from stabletta.duo.pair import Duo, Model, members
from stabletta.errors import StablettaError, require_range, warn
from stabletta.framing import Batch, in_batches
from stabletta.images import ONE_IMAGE, ImageSource, load_image
from stabletta.methods import Method, engine_name
from stabletta.models.classifier import Classifier
from stabletta.models.labels import Labels
from stabletta.models.loading import load
from stabletta.passes import Passes
from stabletta.sequence.coherent import CoherentStream, coherent


@dataclass(frozen=True, eq=False)
class Prediction:
    log_probabilities: torch.Tensor
    """`[C]`, on the CPU."""
    labels: Labels
    method: str
    passes: float = 1
    engine: str = ""
    baseline: "Prediction | None" = None
    overruled: bool = False
    """Whether `coherent` gave another answer than this frame alone did."""

    def __repr__(self) -> str:
        own, plain = (f"{answer.label} ({answer.confidence:.1%})" for answer in (self, self.plain))
        return f"{own} by {self.method}; plain: {plain}"

    @property
    def index(self) -> int:
        return int(self.log_probabilities.argmax())

    @property
    def label(self) -> str:
        return self.labels[self.index]

    @property
    def confidence(self) -> float:
        return float(self.log_probabilities.max().exp())

    @property
    def plain(self) -> "Prediction":
        """The model's own answer, from one pass; for a duo, the large model's."""
        return self.baseline or self

    def top(self, count: int = 5) -> list[dict[str, Any]]:
        values, indices = self.log_probabilities.sort(descending=True, stable=True)
        ranked = zip(indices[:count].tolist(), values[:count].exp().tolist(), strict=True)
        return [{"index": index, "label": self.labels[index], "confidence": round(share, 6)} for index, share in ranked]

    def as_dict(self) -> dict[str, Any]:
        top = self.top()
        plain = {f"plain_{key}": value for key, value in self.plain.top(1)[0].items()}
        details = {"method": self.method, "passes": self.passes, "engine": self.engine, "overruled": self.overruled}
        return top[0] | plain | details | {"top5": top}


@dataclass
class Predictor:
    """A model and a method, ready for any number of pictures."""

    model: Model
    method: Method
    batch_size: int = 16
    partner_image: Image.Image | None = None
    lookahead: int | None = None
    tent: Tent | None = None
    """From `tent_for`."""
    learn: bool = True
    engine: str = field(init=False)

    def __post_init__(self) -> None:
        require_range("The batch size", self.batch_size, 1)
        self.engine = engine_name(self.method, self.model)

    def __call__(
        self, pictures: Iterable[Image.Image], groups: Sequence[Hashable] | None = None
    ) -> Iterator[Prediction]:
        """Streams, one batch at a time. Only `coherent` without a lookahead waits for the last picture."""
        predictions = self._each(pictures)
        if self.method.name != "coherent":
            yield from predictions
        elif self.lookahead is not None and groups is None:
            stream, waiting = CoherentStream(self.lookahead), deque[Prediction]()
            for prediction in predictions:
                waiting.append(prediction)
                yield from (_smoothed(waiting.popleft(), row) for row in stream.push(prediction.log_probabilities))
            yield from map(_smoothed, waiting, stream.flush())
        elif frames := list(predictions):
            logits = torch.stack([frame.log_probabilities for frame in frames])
            yield from map(_smoothed, frames, coherent(logits, groups=groups))

    def _each(self, pictures: Iterable[Image.Image]) -> Iterator[Prediction]:
        large, framings = members(self.model)[0], self.method.framings(self.model)
        for number, group in enumerate(in_batches(pictures, self.batch_size)):
            batch = Batch.cut(group, framings)
            if number == 0 and len(batch) == 1 and self.method.mixes_batch_mates:
                warn("A lone image has no batch-mate, so it is mixed with the reference partner.")
            passes = Passes(batch, self.partner_image)
            if self.tent is None:
                logits = self.method(self.model, passes)
            else:
                logits = (self.tent.step(passes) if self.learn else self.tent.predict(passes)).logits
            cost = round(sum(charge.passes for charge in passes.take_bill()), 2)
            for own, plain in zip(logits.log_softmax(-1).cpu(), passes.plain(large).log_softmax(-1).cpu(), strict=True):
                baseline = Prediction(plain, large.labels, "plain", 1, large.engine().name)
                yield Prediction(own, large.labels, self.method.name, cost, self.engine, baseline)


@overload
def predict(images: ImageSource, model: Any = ..., method: str | None = ..., **options: Any) -> Prediction: ...
@overload
def predict(
    images: Iterable[ImageSource], model: Any = ..., method: str | None = ..., **options: Any
) -> list[Prediction]: ...
def predict(
    images: ImageSource | Iterable[ImageSource],
    model: str | os.PathLike[str] | nn.Module | Model = DEFAULT_MODEL,
    method: str | None = None,
    *,
    batch_size: int = 16,
    partner_image: ImageSource | None = None,
    state: AdaptationState | str | os.PathLike[str] | None = None,
    lookahead: int | None = None,
    groups: Sequence[Hashable] | None = None,
    **options: Any,
) -> Prediction | list[Prediction]:
    """Classify one image (a path, a file's bytes or a PIL image), or a list of them.

    `method` is by default `stable`, for a duo `duo`, and with an adaptation `state` it is `tent` without further
    learning. `options` are the method's settings: n, k, views, vote, partner, weights, seed and early_stop.
    """
    if not isinstance(model, Classifier | Duo):
        model = _load_published(model) if isinstance(model, str) and not os.path.exists(model) else load(model)  # noqa: PTH110
    if state is not None and method not in (None, "tent"):
        raise StablettaError(f"An adaptation state goes with the method tent, not {method}.")
    if method != "coherent" and (groups is not None or lookahead is not None):
        raise StablettaError("groups and lookahead go with the method coherent.")
    chosen = Method.named(method or default_method(isinstance(model, Duo), state is not None), **options)
    partner = None if partner_image is None else load_image(partner_image)
    tent = tent_for(chosen, model, state)
    predictor = Predictor(model, chosen, batch_size, partner, lookahead, tent, learn=state is None)
    if isinstance(images, ONE_IMAGE):
        return next(predictor([load_image(images)]))
    return list(predictor(map(load_image, images), groups))


def default_method(is_duo: bool, adapted: bool, is_sequence: bool = False) -> str:
    return "tent" if adapted else "coherent" if is_sequence else "duo" if is_duo else "stable"


def tent_for(
    method: Method, model: Model, state: AdaptationState | str | os.PathLike[str] | None, **settings: Any
) -> Tent | None:
    """None for a method that needs no memory of earlier batches."""
    if method.name == "batch-stats":
        return Tent(model, steps=0, guard=False, **settings)
    if method.name != "tent":
        return None
    return Tent(model, state=AdaptationState.load(state) if isinstance(state, str | os.PathLike) else state, **settings)


@lru_cache(maxsize=2)
def _load_published(name: str) -> Classifier:
    return load(name)


def _smoothed(frame: Prediction, log_probabilities: torch.Tensor) -> Prediction:
    return replace(frame, log_probabilities=log_probabilities, overruled=int(log_probabilities.argmax()) != frame.index)
