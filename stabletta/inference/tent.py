"""`Tent` runs TENT on a stream that the caller feeds, a batch at a time."""

from collections.abc import Iterable
from typing import Any, cast

import torch

from stabletta.core.errors import StablettaError
from stabletta.imaging.framing import Batch
from stabletta.imaging.images import ONE_IMAGE, ImageSource
from stabletta.imaging.preparation import read_for
from stabletta.methods import table
from stabletta.methods.adaptation.session import Session
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Step
from stabletta.methods.model_stage.tent import TentMethod
from stabletta.models.model import Model
from stabletta.models.passes import Passes

Images = Iterable[ImageSource] | torch.Tensor


class Tent:
    """Adapt a model to a stream that you feed a batch at a time. It learns on a copy, so the model never changes.

    Args:
        model: A classifier from `load`, or a duo from `load_duo`.
        state: An earlier state to go on from. The settings then default to those that it was made with.
        **settings: The settings of the method `tent`: `optimizer`, `rate`, `rate_scale`, `steps`, `episodic`, `eta` and
            `guard`, and for a duo `mode`, `small_rate` and `frozen_statistics`. docs/adaptation.md explains them.

    Attributes:
        settings: The method `tent` with these settings.
        alarms: How often the guard has raised each kind of alarm.

    Raises:
        StablettaError: A setting is unknown or out of range, the model has no normalisation layers to adapt, or the
            state was made for other weights or by another method.

    Example:
        >>> tent = stabletta.Tent(model, rate=1e-3)
        >>> for batch in pixels.split(8):
        ...     logits = tent.step(batch).logits
        >>> stabletta.Tent(model, state=tent.state).settings.rate
        0.001
    """

    def __init__(self, model: Model, *, state: AdaptationState | None = None, **settings: Any) -> None:
        earlier = state.settings.settings if state and isinstance(state.settings, TentMethod) else {}
        self.model, self.settings = model, cast(TentMethod, table.build(TentMethod.name, earlier | settings))
        self._session = cast(Session, state.resume(model, self.settings)) if state else self.settings.start(model)
        self.alarms = self._session.guard.alarms

    def reset(self) -> None:
        """Forget what has been learned, and go back to the model as it was loaded."""
        self._session.reset()

    @property
    def state(self) -> AdaptationState:
        """This is a copy of all that has been learned so far, which later steps leave alone."""
        return AdaptationState.of(self.model, self.settings, self._session)

    def step(self, images: Images) -> Step:
        """Predict a batch, and then learn from it.

        Args:
            images: Paths or PIL images, or a tensor `[B, 3, H, W]` that is cropped already and in 0..1. A BatchNorm
                model needs at least 8, or the guard answers with the source statistics and learns nothing.

        Returns:
            A step with the `logits` `[B, C]` from before the last update, and the guard's `alarm` or None.

        Raises:
            StablettaError: An image cannot be read, or the tensor does not have four dimensions.

        Example:
            >>> stabletta.Tent(model).step(pixels).logits.shape
            torch.Size([16, 6])
        """
        return self._session.step(self._passes(images))

    def predict(self, images: Images) -> Step:
        """Predict without learning, on the statistics of the stream so far.

        Args:
            images: One image or several, in any form that `step` takes.

        Returns:
            A step with the `logits` `[B, C]`.

        Raises:
            StablettaError: An image cannot be read, or the tensor does not have four dimensions.

        Example:
            >>> tent = stabletta.Tent(model)
            >>> step = tent.step(pixels)
            >>> tent.predict("photo.jpg").logits.shape
            torch.Size([1, 6])
        """
        return self._session.predict(self._passes(images))

    def _passes(self, images: Images) -> Passes:
        framings = self.model.framings()
        if isinstance(images, torch.Tensor):
            if images.ndim != 4:
                raise StablettaError(f"A tensor of images must be [B, 3, H, W], not {list(images.shape)}.")
            return Passes(Batch.fit(images, framings))
        return Passes(Batch.cut(read_for(framings, [images] if isinstance(images, ONE_IMAGE) else images), framings))
