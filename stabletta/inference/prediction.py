"""`predict`: from pictures to named answers, with the plain answer beside each."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import nn

from stabletta.core.choices import DEFAULT_MODEL
from stabletta.core.errors import StablettaError, require_range, warn
from stabletta.core.labels import Labels
from stabletta.imaging.framing import Batch, in_batches
from stabletta.imaging.images import ONE_IMAGE, ImageSource, load_image
from stabletta.inference.pipeline import PLAIN, Pipeline, carried, finish, run_batch
from stabletta.inference.recipe import Recipe
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.chain import Chain, require_effective, require_taken
from stabletta.methods.spanning import Spanning, span_of
from stabletta.methods.view_stage.auto import Auto
from stabletta.models.model import Model, as_model
from stabletta.models.outputs import Outputs

_ENGINE_BYTES = 96

Marked = tuple[Image.Image, Mapping[str, float]]
"""A picture, with numbers that travel in its outputs' extras: its `group`, or what `Seen` holds of a frame."""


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
    """Whether the other images changed the answer that this one got alone."""
    sure: bool | None = None
    """With a recipe: whether the confidence reaches its threshold."""
    chain: str | None = None
    """With a recipe: the methods that it ran."""

    def __repr__(self) -> str:
        own, plain = (f"{answer.label} ({answer.confidence:.1%})" for answer in (self, self.plain))
        return f"{own}{', not sure,' * (self.sure is False)} by {self.method}; plain: {plain}"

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
        values = self.log_probabilities
        # Sorting all of 21,000 classes would take a tenth of a pass.
        leaders = (values >= values.topk(min(max(count, 1), len(values))).values[-1]).nonzero()[:, 0]
        indices = leaders[values[leaders].argsort(descending=True, stable=True)[:count]]
        ranked = zip(indices.tolist(), values[indices].exp().tolist(), strict=True)
        return [{"index": index, "label": self.labels[index], "confidence": round(share, 6)} for index, share in ranked]

    def as_dict(self) -> dict[str, Any]:
        top = self.top()
        plain = {f"plain_{key}": value for key, value in self.plain.top(1)[0].items()}
        details = {"method": self.method, "passes": self.passes, "engine": self.engine, "overruled": self.overruled}
        details |= {key: value for key, value in (("sure", self.sure), ("chain", self.chain)) if value is not None}
        return top[0] | plain | details | {"top5": top}


@dataclass(frozen=True)
class Predictor:
    """A pipeline, ready for any number of pictures."""

    pipeline: Pipeline
    batch_size: int = 16
    partner_image: Image.Image | None = None
    is_recipe: bool = False

    def __post_init__(self) -> None:
        require_range("The batch size", self.batch_size, 1)

    def __call__(
        self, pictures: Iterable[Image.Image], groups: Sequence[Hashable] | None = None
    ) -> Iterator[Prediction]:
        """Streams, one batch at a time, unless a set stage waits for the last picture."""
        return self.stream(((picture, {}) for picture in pictures) if groups is None else _grouped(pictures, groups))

    def stream(self, pictures: Iterable[Marked]) -> Iterator[Prediction]:
        return (answer for batch in self.finish(self.outputs(pictures)) for answer in self.answers(batch))

    def outputs(self, pictures: Iterable[Marked]) -> Iterator[Outputs]:
        """Each batch, before the deferred set stages. All else that its answers need travels in the extras."""
        # The plain pass comes first, so that a model stage can read it at no cost.
        pipelines, view = [Pipeline(self.pipeline.model, PLAIN), self.pipeline], self.pipeline.chain.view_stage
        marks: dict[str, list[float]] = defaultdict(list)

        def unmarked() -> Iterator[Image.Image]:
            for picture, own in pictures:
                for name, value in own.items():
                    marks[name].append(value)
                yield picture

        for number, group in enumerate(in_batches(unmarked(), int(self.batch_size))):
            batch = Batch.cut(group, self.pipeline.framings)
            if not number and len(batch) == 1 and view is not None and view.order_matters:
                warn("A lone image has no batch-mate, so it is mixed with the reference partner.")
            plain, own = run_batch(pipelines, batch, self.partner_image)
            extras = {name: torch.from_numpy(np.array(marks.pop(name))) for name in list(marks)}
            extras |= {"plain": plain.outputs.logits, "alone": own.outputs.logits.argmax(-1)}
            extras["passes"] = torch.full([len(batch)], float(own.cost.passes))
            for name, cost in (("engine", own.cost), ("plain_engine", plain.cost)):
                letters = list(cost.engine.encode().ljust(_ENGINE_BYTES))
                extras[name] = torch.tensor(letters, dtype=torch.uint8).repeat(len(batch), 1)
            yield carried(self.pipeline.chain, own.outputs.with_extras(**extras))

    def finish(self, outputs: Iterable[Outputs]) -> Iterator[Outputs]:
        return finish(self.pipeline.chain, outputs)

    def answers(self, finished: Outputs) -> Iterator[Prediction]:
        labels, name, extras = self.pipeline.model.labels, self.pipeline.chain.name, finished.extras
        method, chain = ("recipe", name) if self.is_recipe else (name, None)
        sure = extras["sure"].tolist() if "sure" in extras else [None] * len(finished)
        own, plain = finished.logits.log_softmax(-1), extras["plain"].log_softmax(-1)
        overruled = (own.argmax(-1) != extras["alone"]).tolist()
        engine, plain_engine = (bytes(extras[key][0].tolist()).decode().rstrip() for key in ("engine", "plain_engine"))
        for row, passes in enumerate(extras["passes"].tolist()):
            baseline = Prediction(plain[row], labels, PLAIN.name, 1, plain_engine)
            yield Prediction(
                own[row], labels, method, _tidy(passes), engine, baseline, overruled[row], sure[row], chain
            )


def _grouped(pictures: Iterable[Image.Image], groups: Sequence[Hashable]) -> Iterator[Marked]:
    numbers: dict[Hashable, int] = {}
    count = 0
    for count, picture in enumerate(pictures, 1):
        if count <= len(groups):
            yield picture, {"group": numbers.setdefault(groups[count - 1], len(numbers))}
    if count != len(groups):
        raise StablettaError(f"There are {count} frames but {len(groups)} group names.")


def choose_chain(
    method: str | None,
    pair: bool,
    settings: Mapping[str, Any],
    *,
    sequence: bool = False,
    state: AdaptationState | None = None,
    lookahead: int | None = None,
    grouped: bool = False,
    recipe: Recipe | None = None,
) -> Chain:
    """The chain that a caller's arguments mean. A `state` or a `recipe` brings its own methods and settings."""
    if recipe is not None:
        others = {"method": method, "state": state, "lookahead": lookahead, "groups": grouped or None, **settings}
        if given := [name for name, value in others.items() if value is not None]:
            raise StablettaError(f"A recipe holds its own methods and settings, so it takes no {given[0]}.")
        return recipe.chain
    earlier = state.settings if state else None
    method = method or (earlier or Auto).name
    if settings.get("partner_image") is not None:
        require_taken(["partner"], [method])
    shared = {name: value for name, value in settings.items() if name != "partner_image" and value is not None}
    sequence = sequence or grouped or lookahead is not None
    written = Chain.parse(method, shared, earlier)
    require_effective(shared, [written], pair)
    chain = written.resolve(pair, sequence)
    if grouped and not chain.needs("order"):
        raise StablettaError(f"Groups go with the method coherent, not {chain.name}.")
    if lookahead is None:
        return chain
    require_range("The lookahead", lookahead, 0)
    if not any(isinstance(one, Spanning) for one in chain.methods):
        raise StablettaError(
            f"A lookahead goes with a method that uses other images, such as coherent, not {chain.name}."
        )
    # Known bursts are always smoothed whole.
    return chain if grouped else chain.changing(lambda one: isinstance(one, Spanning), span=span_of(int(lookahead)))


@overload
def predict(images: ImageSource, model: Any = ..., method: str | None = ..., **options: Any) -> Prediction: ...
@overload
def predict(
    images: Iterable[ImageSource], model: Any = ..., method: str | None = ..., **options: Any
) -> list[Prediction]: ...
def predict(
    images: ImageSource | Iterable[ImageSource],
    model: str | os.PathLike[str] | nn.Module | Model | None = None,
    method: str | None = None,
    *,
    batch_size: int = 16,
    partner_image: ImageSource | None = None,
    state: AdaptationState | str | os.PathLike[str] | None = None,
    lookahead: int | None = None,
    groups: Sequence[Hashable] | None = None,
    allow_truncated: bool = False,
    recipe: Recipe | str | os.PathLike[str] | None = None,
    **options: Any,
) -> Prediction | list[Prediction]:
    """Classify one image (a path, a file's bytes or a PIL image), or a list of them.

    `method` is a chain such as `scales+centre`. By default it is `auto`, or with an adaptation `state`, that state's
    method without further learning. `options` are the methods' settings, and one that none of them has is an error.
    A `recipe` from `tune` takes the place of all these, and of the default model.
    """
    recipe = Recipe.load(recipe) if isinstance(recipe, str | os.PathLike) else recipe
    loaded = _model_for(model, recipe)
    stored = AdaptationState.load(state) if isinstance(state, str | os.PathLike) else state
    settings = options | {"partner_image": partner_image}
    chain = choose_chain(
        method,
        loaded.is_pair,
        settings,
        state=stored,
        lookahead=lookahead,
        grouped=groups is not None,
        recipe=recipe,
    )
    partner = None if partner_image is None else load_image(partner_image)
    predictor = Predictor(Pipeline(loaded, chain, stored, learn=state is None), batch_size, partner, recipe is not None)
    read = partial(load_image, allow_truncated=allow_truncated)
    if isinstance(images, ONE_IMAGE):
        return next(predictor([read(images)]))
    return list(predictor(map(read, images), groups))


def _model_for(model: str | os.PathLike[str] | nn.Module | Model | None, recipe: Recipe | None) -> Model:
    if recipe is None:
        return as_model(DEFAULT_MODEL if model is None else model)
    if model is None or isinstance(model, str | os.PathLike | nn.Module):
        return recipe.model(model)
    recipe.require_fits(model)
    return model


def _tidy(passes: float) -> float:
    return int(passes) if passes == int(passes) else round(passes, 2)
