"""Find the picture that a table's cell names, however a person or a labelling tool has written it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import unquote

from stabletta.core.text import printable
from stabletta.imaging.images import IMAGE_SUFFIXES

# Label Studio serves local files under the first address, and uploads under the second, with a random prefix.
_LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=([^&]*).*")
_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?([0-9a-f]{8}-([^/]+))")
_WEB_ADDRESS = re.compile(r"https?://([^?#]*).*")
_ROBOFLOW_COPY = re.compile(r"(.+)_([a-z]+)\.rf\.[0-9a-z]+\.\w+", re.IGNORECASE)


class FileNames:
    """Finds an image by its path, by a longer or shorter one, without its suffix, or by a tool's name for it."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        # A workbook and a CSV file each spell out what they cannot hold of a name.
        self._exact = {
            form: name for name in names for form in (printable(name), name.encode(errors="replace").decode())
        }
        self._exact |= {name: name for name in names}
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._tails: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._whole[_fold(name)].append(name)
            for tail in _tails(_fold(name)):
                self._tails[tail].append(name)
                self._tails[tail.rpartition(".")[0]].append(name)

    def has(self, cell: str) -> bool:
        """Tell whether this is one of the names, as our own tables write it."""
        return cell in self._exact

    def find(self, cell: str) -> list[str]:
        """Return every image that the cell could mean."""
        if self.has(cell):
            return [self._exact[cell]]
        path = _path_in(cell)
        upload, copy = _UPLOAD.fullmatch(path), _ROBOFLOW_COPY.fullmatch(path)
        if upload:
            return self._by_path(upload[1]) or self._as_uploaded.get(_fold(upload[2]), [])
        return self._by_path(path) or (self._by_path(f"{copy[1]}.{copy[2]}") if copy else [])

    def _by_path(self, path: str) -> list[str]:
        key = _fold(path)
        longer = (self._whole[tail] for tail in _tails(key) if tail in self._whole)
        return self._whole.get(key) or self._tails.get(key) or next(longer, [])

    @cached_property
    def _as_uploaded(self) -> dict[str, list[str]]:
        """The images by the names that Django, on which Label Studio is built, gives to uploads."""
        found = defaultdict(list)
        for name in self._names:
            own = _fold(name).rpartition("/")[2]
            for form in {own, re.sub(r"[^-\w.]", "", own.strip().replace(" ", "_"))}:
                found[form].append(name)
        return found


def has_image_suffix(cell: str) -> bool:
    return f".{_path_in(cell).rpartition('.')[2].lower()}" in IMAGE_SUFFIXES


def _path_in(cell: str) -> str:
    """Return the path in a web address, and any other text as it is."""
    address = _LOCAL_FILE.fullmatch(cell) or _WEB_ADDRESS.fullmatch(cell)
    return unquote(address[1]) if address else unquote(cell) if _UPLOAD.fullmatch(cell) else cell


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
