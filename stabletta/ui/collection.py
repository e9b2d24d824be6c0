"""The pictures that one visitor is labelling, and the secret address under which their browser gets them."""

import io
import secrets
import tempfile
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from stabletta.core.errors import StablettaError
from stabletta.core.records import Record, write_records
from stabletta.data.dataset import Dataset
from stabletta.imaging.images import load_image
from stabletta.labelling import label_table
from stabletta.labelling.folder import Folder
from stabletta.labelling.label_table import Entry
from stabletta.labelling.result import Labelling

ANSWER_FILES = ("answers.xlsx", "answers.csv")
_SIDES = {"small": 280, "large": 1100}
_OPEN: "WeakValueDictionary[str, Collection]" = WeakValueDictionary()
# These requests skip the queue, and a grid makes dozens at once.
_AT_ONCE = threading.Semaphore(2)


@dataclass(eq=False)
class Collection:
    """Its address lasts as long as the visitor's work holds it."""

    folder: Folder
    earlier: Mapping[str, Entry] = field(default_factory=dict)
    """The labels of a table that came with the upload."""
    token: str = field(default_factory=secrets.token_urlsafe)
    drawn: tuple[Labelling, Mapping[str, Entry]] | None = None
    """The answers and the labels that the visitor's screen last showed, which is what a download holds."""

    def __post_init__(self) -> None:
        _OPEN[self.token] = self

    @property
    def pictures(self) -> Dataset:
        return self.folder.pictures

    @property
    def address(self) -> str:
        return f"collection/{self.token}"


def routes() -> list[Route]:
    return [Route("/collection/{token}/{index:int}/{size}", _picture), Route("/collection/{token}/{name}", _download)]


def _picture(request: Request) -> Response:
    collection, index = _OPEN.get(request.path_params["token"]), request.path_params["index"]
    side = _SIDES.get(request.path_params["size"])
    if collection is None or side is None or index >= len(collection.pictures):
        return Response(status_code=404)
    with _AT_ONCE:
        try:
            (content,) = collection.pictures.contents([index])
            if isinstance(content, StablettaError):
                raise content
            picture = load_image(content, allow_truncated=True, least_side=side)
        except StablettaError:
            return Response(status_code=404)
        picture.thumbnail((side, side))
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=88)
    return Response(file.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=1800"})


def _download(request: Request) -> Response:
    collection, name = _OPEN.get(request.path_params["token"]), request.path_params["name"]
    if collection is None or collection.drawn is None or name not in (*ANSWER_FILES, label_table.NAME):
        return Response("This download has expired. Reload the page.", 404)
    result, entries = collection.drawn
    records: Iterable[Record] = result.records() if name in ANSWER_FILES else label_table.as_records(entries)
    with _AT_ONCE, tempfile.TemporaryDirectory(prefix="stabletta-") as folder:
        write_records(Path(folder, name), records)
        return attachment(name, Path(folder, name).read_bytes())


def attachment(name: str, content: bytes) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
    return Response(content, media_type="application/octet-stream", headers=headers)
