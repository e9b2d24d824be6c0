"""The parts of a tab: Gradio controls that each show one choice, and regions that the tab's drawing fills."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from stabletta.ui.screen.choices import Reader, full_name
from stabletta.ui.web_server import PLOTLY, address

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
    components: dict[str, Any] = field(default_factory=dict)
    """All that a drawing can change, by element id."""
    controls: dict[str, list[str]] = field(default_factory=dict)
    """The names of the choices that each tab's controls show."""

    def region(self, name: str) -> None:
        key = f"{self.tab}-{name}"
        self.components[key] = html(elem_id=key, elem_classes="region")

    def chart(self, name: str) -> None:
        """Add a region for a `Chart`. Its value is the JSON of the HTML above the figure, and of the figure."""
        key, script = f"{self.tab}-{name}", f'<script src="{address(PLOTLY)}"></script>'
        settings = {"html_template": "${value && JSON.parse(value).html}", "head": script, "elem_classes": "region"}
        self.components[key] = html(js_on_load="stabletta.chart(element, props, watch);", elem_id=key, **settings)

    def feed(self, name: str, function: str) -> None:
        """Add a region that is not shown. Its value is JSON, which this function in the browser is given."""
        key, call = f"{self.tab}-{name}", f"{function}(props.value ? JSON.parse(props.value) : undefined)"
        script = f"const pass = () => {call}; watch('value', pass); pass();"
        self.components[key] = html(js_on_load=script, html_template="<i></i>", elem_id=key, elem_classes="feed")

    def stored(self, name: str, default: Any = "", kinds: tuple[type, ...] = ()) -> None:
        """Add a choice that has no control. It is of the default's type, or of one of the other `kinds`."""
        self._read(name, lambda sent: sent if type(sent) in (type(default), *kinds) else default)

    def button(self, name: str, title: str, **settings: Any) -> None:
        """Add a button. The drawing learns of a press from `Choices.next_press`."""
        key = f"{self.tab}-{name}"
        self.stored("pressed", [])
        self.components[key] = gr.Button(title, elem_id=key, size="md", scale=0, min_width=0, **settings)
        in_browser(self.components[key].click, f"() => {{ stabletta.press({self.tab!r}, {name!r}); }}")

    def slider(
        self,
        name: str,
        label: str,
        low: float,
        high: float,
        default: float,
        step: float = 1,
        limits: tuple[float, float] | None = None,
        **settings: Any,
    ) -> None:
        """Add a slider whose value is brought into range, or within `limits` if its box takes more."""
        least, most = limits or (low, high)

        def read(sent: Any) -> float:
            number = sent if isinstance(sent, int | float) and math.isfinite(sent) else default
            number = min(max(least, number), most)
            return round(number) if step == 1 else float(number)

        self._add(name, read, gr.Slider, low, high, default, step=step, label=label, buttons=[], **settings)

    def one_of(
        self, name: str, label: str, options: Mapping[str, str], default: str | None = None, **settings: Any
    ) -> None:
        """Add a drop-down list. `options` maps values to titles, and the first is the usual default.

        Without any, the drawing gives the options and checks the value.
        """
        default = default or next(iter(options), "")

        def read(sent: Any) -> str:
            return sent if isinstance(sent, str) and (sent in options or not options) else default

        fixed: dict[str, Any] = {"value": default or None, "label": label, "filterable": False}
        self._add(name, read, gr.Dropdown, titled(options), **fixed, **settings)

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

        self._add(name, read, gr.Textbox, label=label, max_length=_LONGEST_TEXT, **settings)

    def _read(self, name: str, read: Reader) -> None:
        self.readers[full_name(self.tab, name)] = read

    def _add(
        self,
        name: str,
        read: Reader,
        kind: Any,
        *arguments: Any,
        also: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """Add a control. When the visitor changes it, the choices in `also` are made too."""
        key = f"{self.tab}-{name}"
        control = self.components[key] = kind(*arguments, elem_id=key, interactive=True, **settings)
        self._read(name, read)
        self.controls.setdefault(self.tab, []).append(name)
        others = {full_name(self.tab, other): value for other, value in (also or {}).items()}
        described = json.dumps({"id": key, "choice": full_name(self.tab, name), "also": others})
        # `input` would miss what is pasted.
        in_browser(control.change, f"value => {{ stabletta.enter({described}, value); }}", [control])


def titled(options: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return options as a drop-down list's `choices`."""
    return [(title, value) for value, title in options.items()]
