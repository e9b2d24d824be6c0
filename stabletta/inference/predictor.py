"""`predict`: from pictures to named answers."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
import torch
from PIL import Image

from stabletta.core.errors import StablettaError, require_range, warn
from stabletta.imaging.framing import Batch, in_batches
from stabletta.imaging.images import ONE_IMAGE, ImageSource, load_image
from stabletta.imaging.preparation import read_for
from stabletta.inference.choice import ChainChoice
from stabletta.inference.driver import Driver
from stabletta.inference.pipeline import PLAIN, Pipeline
from stabletta.inference.prediction import Prediction
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.settling import settle
from stabletta.inference.recipe import Recipe
from stabletta.inference.replay import Replay
from stabletta.inference.set_stages import carried, finish
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.models.model import ModelSource, as_model
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Passes
from stabletta.video.clips import FrameAnswer, Marked, Shots, classify_frames
from stabletta.video.reading import Frame

_HELD_OF_A_STREAM = 32


@dataclass(frozen=True)
class Classified:
    """A batch before the deferred set stages. Its plain logits, and its answers so far, travel in the extras."""

    outputs: Outputs
    passes: float
    engine: str
    plain_engine: str


class Predictor:
    """A pipeline with the plain model beside it, ready for any number of pictures."""

    def __init__(
        self,
        pipeline: Pipeline,
        batch_size: int = 16,
        driver: Driver | None = None,
        replay: Replay | None = None,
        is_recipe: bool = False,
    ) -> None:
        require_range("The batch size", batch_size, 1)
        self.pipeline, self._batch_size, self._is_recipe = pipeline, int(batch_size), is_recipe
        self._driver = driver or Driver(pipeline.model.device)
        self._replay = replay or Replay(None)
        self._plain, self._has_begun = Pipeline(pipeline.model, PLAIN), False

    def classify(self, passes: Passes, marks: Mapping[str, Sequence[float]]) -> Classified:
        """Run one batch. `marks` hold numbers for each image that a set stage reads, such as its `group`."""
        view = self.pipeline.chain.view_stage
        if not self._has_begun and len(passes.batch) == 1 and view is not None and view.order_matters:
            warn("A lone image has no batch-mate, so it is mixed with the reference partner.")
        self._has_begun = True
        # The plain pass comes first, so that a model stage can read it at no cost.
        plain, own = self._plain(passes), self._replay.run(self.pipeline, passes)
        marks = {**marks, "passes": [own.cost.passes] * len(passes.batch)}
        extras = {name: torch.from_numpy(np.array(values)) for name, values in marks.items()}
        outputs = own.outputs.with_extras(plain=plain.outputs.logits, alone=own.outputs.logits.argmax(-1), **extras)
        outputs = carried(self.pipeline.chain, outputs).map(torch.Tensor.cpu)
        return Classified(outputs, own.cost.passes, own.cost.engine, plain.cost.engine)

    def answers(self, batches: Iterable[Classified]) -> Iterator[Prediction]:
        """Run the deferred set stages, and yield each answer as soon as they allow."""
        labels, name = self.pipeline.model.labels, self.pipeline.chain.name
        method, chain = ("recipe", name) if self._is_recipe else (name, None)
        costs: deque[tuple[float, str, str]] = deque()

        def outputs() -> Iterator[Outputs]:
            for batch in batches:
                costs.append((_tidy(batch.passes), batch.engine, batch.plain_engine))
                yield batch.outputs

        for finished in finish(self.pipeline.chain, outputs()):
            (passes, engine, plain_engine), extras = costs.popleft(), finished.extras
            own, plain = finished.logits.log_softmax(-1), extras["plain"].log_softmax(-1)
            sure = extras["sure"].tolist() if "sure" in extras else [None] * len(finished)
            for row, overruled in enumerate((own.argmax(-1) != extras["alone"]).tolist()):
                baseline = Prediction(plain[row], labels, PLAIN.name, 1, plain_engine)
                yield Prediction(own[row], labels, method, passes, engine, baseline, overruled, sure[row], chain)

    def pictures(self, pictures: Iterable[Marked]) -> Iterator[Prediction]:
        """Answer for pictures that are in memory, each with its marks. One batch of them is read at a time."""
        marks: dict[str, list[float]] = defaultdict(list)

        def unmarked() -> Iterator[Image.Image]:
            for picture, own in pictures:
                for name, value in own.items():
                    marks[name].append(value)
                yield picture

        def batches() -> Iterator[Classified]:
            for group in in_batches(unmarked(), self._batch_size):
                yield self.classify(self._driver.passes(Batch.cut(group, self.pipeline.framings)), marks)
                marks.clear()

        return self.answers(batches())

    def frames(
        self, frames: Iterable[Frame], every_frame: bool = False, shots: Shots | None = None
    ) -> Iterator[FrameAnswer[Prediction]]:
        """Answer for each frame of a clip. Only a chain that pools frames skips any, and not with `every_frame`."""
        return classify_frames(self.pictures, frames, every_frame or not self.pipeline.chain.needs("order"), shots)


@overload
def predict(images: ImageSource, model: Any = ..., method: str | None = ..., **options: Any) -> Prediction: ...
@overload
def predict(
    images: Iterable[ImageSource], model: Any = ..., method: str | None = ..., **options: Any
) -> list[Prediction]: ...
def predict(
    images: ImageSource | Iterable[ImageSource],
    model: ModelSource | None = None,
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
    """Classify one image or several, with the plain answer beside each. It keeps no pass in the store.

    Args:
        images: A path, a file's bytes or a PIL image, or a list of them.
        model: A name or a file for `load`, a module, or a loaded model. By default it is the recipe's, or ResNet-50.
        method: A chain such as `scales+centre`. By default it is `auto`, or the method of the `state`.
        batch_size: How many images are batch-mates.
        partner_image: The photo that StableTTA's views are mixed with, in place of the bundled one.
        state: What a model stage has learned, or its file. The model answers with it, and learns no more.
        lookahead: How many later images a set stage waits for. It also says that the images are a sequence.
        groups: The name of each image's burst, when bursts are known.
        allow_truncated: Classify what there is of a file that is cut short.
        recipe: A recipe from `tune`, or its file, in place of a method and its settings.
        **options: Settings, such as `n=8`. Each goes to the methods of the chain that have it.

    Returns:
        One `Prediction` for one image, or a list for a list.

    Raises:
        StablettaError: An image cannot be read, the model lacks what a method needs, or no method takes a setting.

    Example:
        >>> answer = stabletta.predict("photo.jpg", model)
        >>> 0 < answer.confidence <= 1
        True
        >>> answers = stabletta.predict(["1.jpg", "2.jpg", "3.jpg"], model, "stable+coherent", n=8)
        >>> [one.passes for one in answers]
        [8, 8, 8]
    """
    recipe = Recipe.load(recipe) if isinstance(recipe, str | os.PathLike) else recipe
    state = AdaptationState.load(state) if isinstance(state, str | os.PathLike) else state
    loaded = as_model(model) if recipe is None else recipe.model(model)
    choice = ChainChoice(loaded.is_pair, method, options, state, recipe, partner_image)
    chain = choice.chain(lookahead=lookahead, grouped=groups is not None)
    if any(member.assumed for member in loaded.members):
        images, sample = _with_sample(images)
        loaded = settle(loaded, lambda _: Pictures.of_sources(sample)).told()
    driver = Driver(loaded.device, partner=None if partner_image is None else load_image(partner_image))
    pipeline = Pipeline(loaded, chain, state, learn=state is None)
    predictor = Predictor(pipeline, batch_size, driver, is_recipe=recipe is not None)
    read = partial(read_for, pipeline.framings, allow_truncated=allow_truncated)
    if isinstance(images, ONE_IMAGE):
        return next(predictor.pictures(_marked(read([images]), None)))
    return list(predictor.pictures(_marked(read(images), groups)))


def _with_sample(
    images: ImageSource | Iterable[ImageSource],
) -> tuple[ImageSource | Iterable[ImageSource], Sequence[ImageSource]]:
    """Return the images, and those that can be looked at ahead. Of a stream, only the first few are held."""
    if isinstance(images, ONE_IMAGE):
        return images, [images]
    if isinstance(images, list | tuple):
        return images, images
    rest = iter(images)
    first = list(itertools.islice(rest, _HELD_OF_A_STREAM))
    return itertools.chain(first, rest), first


def _marked(pictures: Iterable[Image.Image], groups: Sequence[Hashable] | None) -> Iterator[Marked]:
    numbers: dict[Hashable, int] = {}
    count = 0
    for count, picture in enumerate(pictures, 1):
        if groups is None:
            yield picture, {}
        elif count <= len(groups):
            yield picture, {"group": numbers.setdefault(groups[count - 1], len(numbers))}
    if groups is not None and count != len(groups):
        raise StablettaError(f"There are {count} frames but {len(groups)} group names.")


def _tidy(passes: float) -> float:
    return int(passes) if passes == int(passes) else round(passes, 2)
