"""The stateless `/classify` endpoint."""

from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.core.errors import StablettaError, require_choice, require_range
from stabletta.methods.table import table
from stabletta.methods.view_stage.stable import Stable
from stabletta.ui.host import Host, Subject
from stabletta.ui.refusals import in_app_terms
from stabletta.ui.work import voting


def build(page: gr.Blocks, host: Host) -> None:
    for_one_image = [name for name, kind in table().items() if kind.stage == "view" and "pair" not in kind.needs]

    def classify(image: str | None, model: str, method: str, n: int, k: int, seed: int) -> dict[str, Any]:
        """Classify one image. Returns the keys of `stabletta predict --json`."""
        try:
            if not image:
                raise StablettaError("Send an image.")
            require_choice("model", model, host.models)
            require_choice("method for one image", method, for_one_image)
            require_range("N", n, 1, voting.MOST_VIEWS)
            call = voting.Call(Path(image), Subject(model), method, {"n": n, "k": k, "seed": seed})
            return next(one for one in list(voting.classify.run(host, call)) if isinstance(one, dict))
        except StablettaError as error:
            raise _refusal(in_app_terms(str(error))) from None

    # Unseen components give the arguments their names and defaults.
    with gr.Column(visible=False):
        inputs = [_image_input(), gr.Textbox(host.models[0], label="model"), gr.Textbox(Stable.name, label="method")]
        inputs += [gr.Number(value, label=name) for name, value in (("n", 32), ("k", 10), ("seed", 0))]
        gr.Button().click(classify, inputs, gr.JSON(), api_name="classify", concurrency_limit=3)
    validate = page.validate_inputs

    def with_defaults(function: Any, given: list[Any]) -> None:
        given += [component.value for component in function.inputs[len(given) :]]
        validate(function, given)

    # Only Gradio's own clients fill in what a caller leaves out. Over plain HTTP it would be an error with no message.
    page.validate_inputs = with_defaults


def _refusal(message: str) -> gr.Error:
    # Gradio shows messages as HTML.
    return gr.Error(message.replace("<", "&lt;"), title="That did not work", print_exception=False)


def _image_input() -> gr.Image:
    """Hands the file over untouched, for the one loader to read."""
    image = gr.Image(type="filepath", image_mode=None, label="image")
    opening = image.preprocess

    def preprocess(payload: Any) -> Any:
        if payload is not None and payload.path and not (payload.url or "").startswith("data:"):
            return payload.path
        try:
            return opening(payload)
        except (OSError, ValueError) as error:
            raise _refusal("The data URL is not an image, or the image is damaged.") from error

    # Gradio would open the file itself, and answer a bad one with a traceback. A subclass would make it write a stub
    # file into this package.
    image.preprocess = preprocess
    return image
