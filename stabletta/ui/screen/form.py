"""The parts of a tab: Gradio controls that each show one choice, and regions that the tab's drawing fills."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from stabletta.ui.screen.choices import Reader, full_name

# Gradio resets the properties that it knows, such as `value`, a frame after a tab first opens. `drawn` is not one.
_REGION = "${typeof drawn === 'string' ? drawn : ''}"
_TYPING_MILLISECONDS = 700
_LONGEST_TEXT = 5000


def html(value: str = "", js_on_load: str | None = None, **settings: Any) -> gr.HTML:
    return gr.HTML(value, apply_default_css=False, js_on_load=js_on_load, **settings)


def in_browser(event: Any, script: str, inputs: Sequence[Any] = (), outputs: Sequence[Any] = ()) -> None:
    """Add a listener that runs `script` in the browser and never reaches the server."""
    event(None, list(inputs), list(outputs), js=script, api_visibility="private", trigger_mode="multiple")


@dataclass
class Form:
    tab: str = ""
    """The name of the tab that is being laid out."""
    readers: dict[str, Reader] = field(default_factory=dict)
    controls: dict[str, tuple[Any, str]] = field(default_factory=dict)
    """Each component and the name of the choice that it shows, by element id."""

    def region(self, name: str, chart: bool = False) -> None:
        key = f"{self.tab}-{name}"
        head = '<script src="stabletta/plotly/plotly.min.js"></script>' if chart else None
        mount = f"stabletta.mount({key!r}, element, props, {json.dumps(chart)});"
        html(html_template=_REGION, js_on_load=mount, head=head, elem_id=key, elem_classes="region")

    def stored(self, name: str, default: Any = "") -> None:
        """Add a choice that has no control, for drawn buttons and file pickers to set."""
        self._read(name, lambda sent: sent if type(sent) is type(default) else default)

    def slider(
        self, name: str, label: str, low: float, high: float, default: float, step: float = 1, **settings: Any
    ) -> None:
        """Add a slider whose value is brought into range, up to `ceiling` if the drawing moves its end."""
        ceiling = settings.pop("ceiling", high)

        def read(sent: Any) -> float:
            number = default if sent is None else sent if isinstance(sent, int | float) and math.isfinite(sent) else low
            number = min(max(low, number), ceiling)
            return round(number) if step == 1 else float(number)

        self._add(name, read, gr.Slider, low, high, default, step=step, label=label, buttons=[], **settings)

    def one_of(
        self, name: str, label: str, options: Mapping[str, str], default: str | None = None, **settings: Any
    ) -> None:
        """Add a drop-down list. `options` maps values to titles, and the first is the usual default."""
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
        def read(sent: Any) -> bool:
            return default if sent is None else bool(sent)

        self._add(name, read, gr.Checkbox, default, label=label, **settings)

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
        """Add a control that makes the choices in `also` too, once it has been left alone for `wait` milliseconds."""
        key = f"{self.tab}-{name}"
        control = kind(*arguments, elem_id=key, interactive=True, **settings)
        self._read(name, read)
        self.controls[key] = control, full_name(self.tab, name)
        script = f"value => {{ stabletta.enter({key!r}, value, {json.dumps(also or {})}, {wait}); }}"
        # A text box reports input only for keys, and not for what is pasted or dictated.
        in_browser(control.change if kind is gr.Textbox else control.input, script, [control])
