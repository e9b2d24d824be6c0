"""The stateless `/classify` endpoint."""

import base64
from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.core.errors import StablettaError, require_choice, require_range
from stabletta.methods.table import table
from stabletta.ui.host import Host, Subject
from stabletta.ui.uploads import MOST_UPLOAD_MB, renewed
from stabletta.ui.wording import in_app_terms
from stabletta.ui.work import voting
from stabletta.ui.work.computation import SHORT, Turn

ARGUMENTS = 6


def build(host: Host) -> None:
    for_one_image = [name for name, kind in table().items() if kind.stage == "view" and "pair" not in kind.needs]

    def classify(
        image: Any, model: Any = None, method: Any = None, n: Any = None, k: Any = None, seed: Any = None
    ) -> dict[str, Any]:
        """Classify one image. Returns the object that `stabletta predict --json` gives for it."""
        try:
            photo, name = _sent_image(image)
            model = model or host.models[0]
            require_choice("model", model, host.models)
            if method:
                require_choice("method for one image", method, for_one_image)
            if n is not None:
                require_range("N", n, 1, voting.MOST_VIEWS)
            recipe = host.recipe if model == host.models[0] and not method else None
            subject = host.recipes_subject if recipe else Subject(model)
            call = voting.Call(photo, name, subject, method or None, {"n": n, "k": k, "seed": seed}, recipe)
            return next(one for one in list(voting.classify.updates(host, call, Turn())) if isinstance(one, dict))
        except StablettaError as error:
            # Gradio shows messages as HTML.
            message = in_app_terms(error.message).replace("<", "&lt;")
            raise gr.Error(message, title="That did not work", print_exception=False) from None

    # Unseen components give the arguments their names and types.
    with gr.Column(visible=False):
        inputs = [gr.Image(label="image"), gr.Textbox(host.models[0], label="model"), gr.Textbox(label="method")]
        inputs += [gr.Number(None, label=name) for name in ("n", "k", "seed")]
        line = {"concurrency_id": SHORT.name, "concurrency_limit": SHORT.at_once}
        # Gradio's preprocessing would decode the image and save it again, which changes the answer.
        gr.Button().click(classify, inputs, gr.JSON(), api_name="classify", preprocess=False, **line)


def _sent_image(image: Any) -> tuple[Path | bytes, str]:
    """Return an uploaded file or a data URL's bytes, with a name for it.

    Gradio checks a path only if it comes with Gradio's own marker, and a caller may leave that out.
    """
    path, url = (str(image.get(key) or "") if isinstance(image, dict) else "" for key in ("path", "url"))
    if url.startswith("data:"):
        if len(url) * 3 / 4 > MOST_UPLOAD_MB * 10**6:
            raise StablettaError(f"The image is over the limit of {MOST_UPLOAD_MB} MB.")
        try:
            return base64.b64decode(url.partition(",")[2]), "the data URL"
        except ValueError as error:
            raise StablettaError("The data URL is not Base64.") from error
    if not renewed(path):
        raise StablettaError("Send an image: upload it, or give it as a data URL.")
    return Path(path), Path(path).name
