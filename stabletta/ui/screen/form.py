"""The parts of a tab: Gradio controls that each show one choice, and regions that the tab's drawing fills."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from stabletta.ui.screen.choices import Reader, full_name
from stabletta.ui.static_files import PLOTLY_JS

# Gradio resets the properties that it knows, such as `value`, a frame after a tab first opens. `drawn` is not one.
_REGION = "${typeof drawn === 'string' ? drawn : ''}"
_TYPING_MILLISECONDS = 700
_LONGEST_TEXT = 5000


def html(value: str = "", js_on_load: str | None = None, **settings: Any) -> gr.HTML:
    return gr.HTML(value, apply_default_css=False, js_on_load=js_on_load, **settings)


def in_browser(event: Any, script: str, inputs: Sequence[Any] = (), outputs: Sequence[Any] = ()) -> None:
    """A listener that never reaches the server."""
    event(None, list(inputs), list(outputs), js=script, api_visibility="private", trigger_mode="multiple")


@dataclass
class Form:
    tab: str = ""
    """The one that is being laid out."""
    readers: dict[str, Reader] = field(default_factory=dict)
    controls: dict[str, tuple[Any, str]] = field(default_factory=dict)
    """By element id: the component, and the choice that it shows."""

    def region(self, name: str, chart: bool = False) -> None:
        key = f"{self.tab}-{name}"
        head = f'<script src="{PLOTLY_JS}"></script>' if chart else None
        mount = f"stabletta.mount({key!r}, element, props, {json.dumps(chart)});"
        html(html_template=_REGION, js_on_load=mount, head=head, elem_id=key, elem_classes="region")

    def stored(self, name: str, default: Any = "") -> None:
        """A choice without a control: drawn buttons and file pickers set it."""
        self._read(name, lambda sent: sent if type(sent) is type(default) else default)

    def slider(
        self, name: str, label: str, low: float, high: float, default: float, step: float = 1, **settings: Any
    ) -> None:
        """Its box is empty or out of range while a visitor types, so a value is brought into range, as the box will.

        `ceiling` replaces `high`, for a slider whose end the drawing moves.
        """
        ceiling = settings.pop("ceiling", high)

        def read(sent: Any) -> float:
            number = default if sent is None else sent if isinstance(sent, int | float) and math.isfinite(sent) else low
            number = min(max(low, number), ceiling)
            return round(number) if step == 1 else float(number)

        self._add(name, read, gr.Slider, low, high, default, step=step, label=label, buttons=[], **settings)

    def one_of(
        self, name: str, label: str, options: Mapping[str, str], default: str | None = None, **settings: Any
    ) -> None:
        """`options` gives each value's title. The default is the first."""
        default = default or next(iter(options))

        def read(sent: Any) -> str:
            return sent if isinstance(sent, str) and sent in options else default

        titled = [(title, value) for value, title in options.items()]
        self._add(name, read, gr.Dropdown, titled, value=default, label=label, filterable=False, **settings)

    def some_of(self, name: str, label: str, options: Sequence[str], default: Sequence[str], **settings: Any) -> None:
        def read(sent: Any) -> tuple[str, ...]:
            return tuple(one for one in options if one in (sent if isinstance(sent, list) else default))

        self._add(name, read, gr.CheckboxGroup, list(options), value=list(default), label=label, **settings)

    def checkbox(self, name: str, label: str, default: bool = False, **settings: Any) -> None:
        self._add(
            name, lambda sent: default if sent is None else bool(sent), gr.Checkbox, default, label=label, **settings
        )

    def text(self, name: str, label: str, **settings: Any) -> None:
        def read(sent: Any) -> str:
            return str(sent or "")[:_LONGEST_TEXT]

        self._add(name, read, gr.Textbox, label=label, max_length=_LONGEST_TEXT, wait=_TYPING_MILLISECONDS, **settings)

    def _read(self, name: str, read: Reader) -> None:
        self.readers[full_name(self.tab, name)] = read

    def _add(
        self,
        name: str,
        read: Reader,
        kind: Any,
        *arguments: Any,
        wait: int = 0,
        also: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """Using the control makes the choices `also` too. They take effect once it has been left alone for `wait`."""
        key = f"{self.tab}-{name}"
        control = kind(*arguments, elem_id=key, interactive=True, **settings)
        self._read(name, read)
        self.controls[key] = control, full_name(self.tab, name)
        script = f"value => {{ stabletta.enter({key!r}, value, {json.dumps(also or {})}, {wait}); }}"
        # A text box reports input only for keys, and not for what is pasted or dictated.
        in_browser(control.change if kind is gr.Textbox else control.input, script, [control])
