"""The stateless `/classify` endpoint."""

from pathlib import Path
from typing import Any

import gradio as gr

from stabletta.errors import StablettaError, require_choice, require_range
from stabletta.ui import controls
from stabletta.ui.host import Host
from stabletta.ui.work import voting

_METHODS = ("plain", "stable", "tta", "scales", "feature-crop")


def build(host: Host) -> None:
    @controls.telling_mistakes
    def classify(image: str | None, model: str, method: str, n: int, k: int, seed: int) -> dict[str, Any]:
        """Classify one image. Returns the keys of `stabletta predict --json`."""
        if not image:
            raise StablettaError("Send an image.")
        require_choice("method for one image", method, _METHODS)
        require_range("N", n, 1, voting.MOST_VIEWS)
        host.download(model, lambda *_: None)
        return voting.classify(host, Path(image), model, method, n, k, seed)

    # Unseen components give the arguments their names and defaults.
    with gr.Column(visible=False):
        inputs = [
            controls.image_input(label="image"),
            gr.Textbox(host.models[0], label="model"),
            gr.Textbox("stable", label="method"),
        ]
        inputs += [gr.Number(value, label=name) for name, value in (("n", 32), ("k", 10), ("seed", 0))]
        gr.Button().click(classify, inputs, gr.JSON(), api_name="classify", concurrency_id="model", concurrency_limit=3)
