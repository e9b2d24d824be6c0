"""The photo and the corruption, which all tabs share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.corruptions.catalogue import NAMES, in_words
from stabletta.data.conditions import CLEAN, conditions
from stabletta.errors import StablettaError
from stabletta.framing import IMAGENET_C_FRAMING
from stabletta.markup import part
from stabletta.paths import EXAMPLES, example_photos
from stabletta.thumbnails import data_uri
from stabletta.ui import controls
from stabletta.ui.controls import REDRAW
from stabletta.ui.visit import Visit
from stabletta.ui.work.scene import Scene

OPENING_PHOTO = EXAMPLES / "cat.jpg"
NO_PHOTO = part("notice", "Drop in a photo, or pick an example.", "calm")


class Sidebar:
    def __init__(self, page: gr.Blocks, visit: gr.State) -> None:
        self.visit = visit
        with gr.Column(elem_id="sidebar", min_width=0):
            with gr.Column(elem_id="photo-picker", min_width=0):
                self._photo = controls.image_input(
                    value=str(OPENING_PHOTO),
                    label="Your photo",
                    height=230,
                    elem_id="photo",
                    sources=["upload", "clipboard", "webcam"],
                )
                problem, style = controls.html(elem_id="photo-problem"), controls.html(elem_classes="unseen")
                examples = gr.Gallery(
                    [str(path) for path in example_photos()],
                    columns=7,
                    allow_preview=False,
                    show_label=False,
                    container=False,
                    interactive=False,
                    object_fit="cover",
                    buttons=[],
                    elem_id="examples",
                )
            with gr.Group(elem_id="corruption-picker"):
                named = [("None", "clean"), *((in_words(name).capitalize(), name) for name in NAMES)]
                self._corruption = gr.Dropdown(
                    named, value="clean", label="Corruption", filterable=False, elem_id="corruption"
                )
                self._severity = controls.slider(0, 5, 3, "Severity", elem_id="severity")
                comparison = controls.html(elem_id="comparison")
        examples.select(_pick_example, None, self._photo, **REDRAW)
        triggers = [page.load, self._photo.change, self._corruption.change, self._severity.change]
        self._inputs, self._outputs = (
            [visit, self._photo, self._corruption, self._severity],
            [visit, comparison, problem, style],
        )
        self._changed = gr.on(triggers, _set_scene, self._inputs, self._outputs, **REDRAW)

    def serves(self, tab: gr.Tab) -> Callable[..., list[Any]]:
        """Returns a way to listen for `tab` being opened and for a new photo or corruption."""

        def open_tab(visit: Visit, *scene: Any) -> Any:
            visit.tab = tab.id
            return _set_scene(visit, *scene)

        opened = tab.select(open_tab, self._inputs, self._outputs, **REDRAW)

        def listen(function: Callable[..., Any], *arguments: Any, **settings: Any) -> list[Any]:
            return [event.then(function, *arguments, **settings) for event in (opened, self._changed)]

        return listen


def _pick_example(event: gr.SelectData) -> str:
    return str(example_photos()[event.index])


@controls.telling_mistakes
def _set_scene(visit: Visit, photo: str | None, corruption: str, severity: int) -> tuple[Visit, str, str, str]:
    (condition,) = conditions([corruption], [severity])
    path = Path(photo) if photo else None
    try:
        scenes = [Scene(path, one) for one in dict.fromkeys([CLEAN, condition])] if path else []
        crops = [data_uri(scene.batch([IMAGENET_C_FRAMING]).crops[IMAGENET_C_FRAMING][0]) for scene in scenes]
    except StablettaError as error:
        visit.photo, visit.condition = None, condition
        return visit, "", part("notice", str(error), "problem"), part("scene_style", None, corruption != "clean")
    visit.photo, visit.condition = path, condition
    comparison = part("comparison", *crops, condition.in_words) if len(crops) == 2 else ""
    return visit, comparison, "", part("scene_style", crops[0] if crops else None, corruption != "clean")
