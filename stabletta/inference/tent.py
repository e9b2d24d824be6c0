"""`Tent`: TENT on a stream that the caller feeds, a batch at a time."""

from collections.abc import Iterable
from typing import Any, cast

import torch

from stabletta.imaging.framing import Batch
from stabletta.imaging.images import ONE_IMAGE, ImageSource, load_image
from stabletta.methods import table
from stabletta.methods.adaptation.session import Session
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Step
from stabletta.methods.model_stage.tent import TentMethod
from stabletta.models.model import Model
from stabletta.models.passes import Passes

Images = Iterable[ImageSource] | torch.Tensor


class Tent:
    """Adapts private copies of a model's normalisation layers; the model itself never changes."""

    def __init__(self, model: Model, *, state: AdaptationState | None = None, **settings: Any) -> None:
        """`settings` are those of the method `tent`. With a `state`, they default to those it was made with."""
        earlier = state.settings.settings if state and isinstance(state.settings, TentMethod) else {}
        self.model, self.settings = model, cast(TentMethod, table.build(TentMethod.name, earlier | settings))
        self._session = cast(Session, state.resume(model, self.settings)) if state else self.settings.start(model)
        self.alarms = self._session.guard.alarms

    def reset(self) -> None:
        self._session.reset()

    @property
    def state(self) -> AdaptationState:
        return AdaptationState.of(self.model, self.settings, self._session)

    def step(self, images: Images) -> Step:
        """Predict a batch and learn from it. A tensor is `[B, 3, H, W]`, cropped already and in 0..1."""
        return self._session.step(self._passes(images))

    def predict(self, images: Images) -> Step:
        """Predict without learning, on the statistics of the stream so far. One image is enough."""
        return self._session.predict(self._passes(images))

    def _passes(self, images: Images) -> Passes:
        framings = [member.framing for member in self.model.members]
        if isinstance(images, torch.Tensor):
            return Passes(Batch.fit(images, framings))
        return Passes(Batch.cut(map(load_image, [images] if isinstance(images, ONE_IMAGE) else images), framings))
