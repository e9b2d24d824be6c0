"""What all tabs share: how events are queued, how mistakes are shown, and a few controls."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr

from stabletta.errors import StablettaError
from stabletta.markup import part
from stabletta.ui.host import Host

_PRIVATE = {"api_visibility": "private", "api_name": "page", "show_progress": "hidden"}
# Redraws skip the queue, so that no visitor's model work can hold them up.
REDRAW = _PRIVATE | {"queue": False, "trigger_mode": "always_last"}
MODEL_WORK = _PRIVATE | {"concurrency_id": "model", "concurrency_limit": 3, "trigger_mode": "always_last"}
# Work that takes many seconds has its own lane, so that a photo never waits behind it.
LONG_WORK = _PRIVATE | {"concurrency_id": "long", "concurrency_limit": 2}
# Gradio looks for this among the defaults of a handler, and puts a live one in its place.
PROGRESS = gr.Progress()


def image_input(**settings: Any) -> gr.Image:
    """Hands the file over untouched, for the one loader to read."""
    image = gr.Image(type="filepath", image_mode=None, buttons=[], **settings)
    opening = image.preprocess

    def preprocess(payload: Any) -> Any:
        is_file = payload is not None and payload.path and not (payload.url or "").startswith("data:")
        return payload.path if is_file else opening(payload)

    # Gradio would open the file itself, and answer a bad one with a traceback. A subclass would make it write a stub
    # file into this package.
    image.preprocess = preprocess
    return image


def heading(title: str, note: str = "") -> gr.HTML:
    return html(part("heading", title, note))


def html(value: str = "", **settings: Any) -> gr.HTML:
    return gr.HTML(value, apply_default_css=False, js_on_load=None, **settings)


def slider(
    low: float, high: float, value: float, label: str, step: float = 1, ceiling: float | None = None, **settings: Any
) -> gr.Slider:
    """Its box is empty or out of range while a visitor types, so values are brought into range and not refused.

    `ceiling` replaces `high` on the server, for a slider whose end the page moves.
    """
    control = gr.Slider(low, high, value, step=step, label=label, buttons=[], **settings)

    def preprocess(typed: object) -> float:
        number = min(max(low, typed), ceiling or high) if isinstance(typed, int | float) else value
        return round(number) if step == 1 else number

    control.preprocess = preprocess
    return control


def download(host: Host, name: str, progress: gr.Progress) -> None:
    host.download(
        name, lambda done, total: progress(done / total, desc=f"Downloading the model ({total / 1e6:.0f} MB)")
    )


def telling_mistakes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's mistake becomes a message on the page, or an API error, and no traceback."""

    @functools.wraps(function)
    def plain(*arguments: Any, **named: Any) -> Any:
        with _told():
            return function(*arguments, **named)

    @functools.wraps(function)
    def streaming(*arguments: Any, **named: Any) -> Iterator[Any]:
        with _told():
            yield from function(*arguments, **named)
        # Gradio ends by sending the last values again, which may be stale by then, or None if there were none.
        yield gr.skip()

    return streaming if inspect.isgeneratorfunction(function) else plain


@contextmanager
def _told() -> Iterator[None]:
    try:
        yield
    except StablettaError as error:
        # Gradio shows messages as HTML.
        raise gr.Error(str(error).replace("<", "&lt;"), title="That did not work", print_exception=False) from None
