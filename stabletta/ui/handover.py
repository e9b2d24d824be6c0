"""The downloads of an improved model, which are made when they are asked for, under a secret address."""

import io
import ipaddress
import secrets
import tempfile
import threading
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stabletta.core.errors import StablettaError
from stabletta.core.paths import scratch_cache
from stabletta.exporting.export import export
from stabletta.inference.recipe import Recipe
from stabletta.models.classifier import Classifier
from stabletta.ui.collection import attachment
from stabletta.ui.wording import in_app_terms

RECIPE = "recipe.json"
EXPORTS = {
    "ONNX": ("onnx.zip", "model.onnx", False),
    "ONNX, whole photo": ("onnx-whole-photo.zip", "model.onnx", True),
    "Weights, .pth": ("weights-pth.zip", "better.pth", False),
    "Weights, .safetensors": ("weights-safetensors.zip", "better.safetensors", False),
}
"""Each title's download, the main file inside it, and whether that takes a whole photo."""
_OPEN: "WeakValueDictionary[str, Handover]" = WeakValueDictionary()
# These requests skip the queue, and tracing is not safe in two threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(eq=False)
class Handover:
    """Its address lasts as long as the visitor's work holds it."""

    recipe: Recipe
    model: Classifier
    is_published: bool
    """If not, its weights are the host's secret, and go only to a browser on the host's own machine."""
    token: str = field(default_factory=secrets.token_urlsafe)

    def __post_init__(self) -> None:
        _OPEN[self.token] = self

    @property
    def address(self) -> str:
        return f"improved/{self.token}"

    def content(self, name: str, folder: Path) -> bytes:
        if name == RECIPE:
            self.recipe.save(folder / name)
            return (folder / name).read_bytes()
        main, whole_photo = next(one[1:] for one in EXPORTS.values() if one[0] == name)
        with scratch_cache("compiled"):
            told = export(self.recipe, folder / main, self.model, whole_photo=whole_photo)
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("README.txt", "\n".join([*told[1:], ""]))
            for file in sorted(folder.iterdir()):
                archive.write(file, file.name)
        return content.getvalue()


def routes() -> list[Route]:
    return [Route("/improved/{token}/{name}", _download)]


def _download(request: Request) -> Response:
    handover, name = _OPEN.get(request.path_params["token"]), request.path_params["name"]
    if handover is None or name not in (RECIPE, *(one[0] for one in EXPORTS.values())):
        return Response("This download has expired. Reload the page.", 404, media_type="text/plain")
    if not (name == RECIPE or handover.is_published or _is_from_this_machine(request)):
        return Response("The weights of this model stay with its host.", 403, media_type="text/plain")
    with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="stabletta-") as folder:
        try:
            content = handover.content(name, Path(folder))
        except StablettaError as error:
            return Response(in_app_terms(error.message), 422, media_type="text/plain")
    return attachment(name, content)


def _is_from_this_machine(request: Request) -> bool:
    """A reverse proxy is on this machine too, but Gradio needs it to send these headers or the public host."""
    is_relayed = any(name.startswith(("x-forwarded", "forwarded")) for name in request.headers)
    is_near = request.client is not None and not is_relayed and ipaddress.ip_address(request.client.host).is_loopback
    return is_near and request.url.hostname in ("localhost", "127.0.0.1", "::1")
