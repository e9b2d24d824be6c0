"""The choices that several tabs have: a photo, other files, a corruption and a model."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import gradio as gr

from stabletta.core.errors import StablettaError
from stabletta.core.paths import example_photos
from stabletta.core.text import counted, listing
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.corruptions.catalogue import NAMES, in_words
from stabletta.ui.host import Host, Subject
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices
from stabletta.ui.screen.drawing import Drawing
from stabletta.ui.screen.form import Form, titled
from stabletta.ui.screen.jobs import Jobs, Pending
from stabletta.ui.uploads import MOST_UPLOAD_MB
from stabletta.ui.web_server import address
from stabletta.ui.work import scene
from stabletta.video.reading import VIDEO_SUFFIXES

EXAMPLES = {path.stem: path for path in example_photos()}
ADDRESSES = {name: address(path) for name, path in EXAMPLES.items()}
OPENING_PHOTO = "cat"
_CORRUPTIONS = {CLEAN.corruption: "None"} | {
    name: in_words(name).capitalize().replace("Jpeg", "JPEG") for name in NAMES
}
# Each new one costs a pass of the text model.
_MOST_CATEGORIES = 50
_ACCEPTED = {"photo": ["image/*", ".heic", ".heif", ".tif", ".tiff"], "video": ["video/*", *sorted(VIDEO_SUFFIXES)]}


@dataclass(frozen=True)
class Picker:
    """A place to drop files. New ones replace the old."""

    name: str
    prompt: str
    kinds: tuple[Literal["photo", "video", "zip"], ...]
    """A file that is pasted, or dropped elsewhere on the page, goes to the picker that takes its kind."""
    most: int = 1
    megabytes: int = MOST_UPLOAD_MB

    @property
    def accept(self) -> str:
        return ",".join(one for kind in self.kinds for one in _ACCEPTED.get(kind, [f".{kind}"]))

    def build(self, form: Form, default: str = "") -> None:
        form.stored(self.name, default, kinds=(dict,))
        form.region(self.name)

    def draw(self, choices: Choices, picture: str = "", hint: str = "") -> str:
        upload = choices.upload(self.name)
        names = upload.names if upload else ()
        return part("picker", self, counted(len(names), "file") if len(names) > 1 else "".join(names), picture, hint)


PHOTO = Picker("photo", "Drop, paste or choose a photo", ("photo",))


def columns() -> tuple[gr.Column, gr.Column]:
    """Lay out a narrow column for the choices and a wide one for the results."""
    with gr.Row(elem_classes="layout"):
        return gr.Column(elem_classes="side", min_width=0), gr.Column(elem_classes="results", min_width=0)


def build_photo(form: Form) -> None:
    PHOTO.build(form, OPENING_PHOTO)
    form.region("examples")


def photo(choices: Choices) -> Path:
    return next(iter(choices.files("photo")), None) or EXAMPLES.get(str(choices["photo"]), EXAMPLES[OPENING_PHOTO])


def draw_photo(choices: Choices, jobs: Jobs) -> Drawing:
    picture = ""
    with suppress(Pending, StablettaError):  # The reason is told beside the photo's answer.
        path = photo(choices)
        picture = ADDRESSES[path.stem] if path in EXAMPLES.values() else jobs.result(scene.preview, path).value
    yield "photo", PHOTO.draw(choices, picture)
    yield "examples", part("examples", ADDRESSES, choices["photo"])


def build_settings(form: Form, host: Host, options: dict[str, str], default: str, label: str = "Model") -> None:
    """Lay out the controls for the model, the corruption and a visitor's own categories."""
    with gr.Column(elem_classes="settings", min_width=0):
        form.one_of("model", label, options, default)
        form.one_of("corruption", "Corruption", _CORRUPTIONS)
        form.slider("severity", "Severity", 1, 5, 3, visible=False)
        build_categories(form, host)


def build_categories(form: Form, host: Host) -> None:
    usual, about = listing(list(host.usual_names), 8), "With commas or new lines between."
    form.text("names", "Your own categories", info=about, placeholder=usual, lines=2, visible=False)


def model_options(host: Host) -> dict[str, str]:
    return {name: host.title(name) + " (any categories)" * host.takes_names(name) for name in host.models}


def draw_settings(host: Host, choices: Choices) -> Drawing:
    yield from draw_corruption(choices)
    yield "names", {"visible": host.takes_names(choices["model"])}


def draw_corruption(choices: Choices, is_used: bool = True, instead_of_none: str = "None") -> Drawing:
    """Show the corruption's controls where they have a say. A tab that corrupts even without one says so there."""
    yield "corruption", {"visible": is_used, "choices": titled(_CORRUPTIONS | {CLEAN.corruption: instead_of_none})}
    yield "severity", {"visible": is_used and choices["corruption"] != CLEAN.corruption}


def condition(choices: Choices) -> Condition:
    return CLEAN if choices["corruption"] == CLEAN.corruption else Condition(choices["corruption"], choices["severity"])


def subject(host: Host, choices: Choices) -> Subject:
    name = choices["model"]
    if not host.takes_names(name):
        return Subject(name)
    typed = (" ".join(one.split()) for one in re.split(r"[,;\n，、]", choices["names"]))  # noqa: RUF001
    names = tuple({one.casefold(): one for one in typed if one}.values())
    if len(names) == 1:
        raise StablettaError("Add a second category, so that there is something to tell apart.")
    if len(names) > _MOST_CATEGORIES:
        raise StablettaError(f"That is {len(names)} categories, and the limit here is {_MOST_CATEGORIES}. Remove some.")
    return Subject(name, names)


def draw_comparison(choices: Choices, jobs: Jobs) -> Drawing:
    chosen, pictures = condition(choices), ["", ""]
    if chosen != CLEAN:
        with suppress(Pending, StablettaError):
            pictures = jobs.result(scene.comparison, scene.Scene(photo(choices), chosen)).value
        yield "comparison", part("comparison", *pictures, chosen.in_words)
