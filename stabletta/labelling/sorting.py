"""Copy or link pictures into one folder for each class. Nothing is ever moved or overwritten."""

import itertools
import re
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from stabletta.core.errors import StablettaError, warn
from stabletta.core.overwriting import require_writable
from stabletta.core.storage import replacing
from stabletta.core.text import listing
from stabletta.data.containers import checksum
from stabletta.data.dataset import Dataset
from stabletta.labelling.answers import Answers
from stabletta.labelling.result import answered_files

_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\u202a-\u202e\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MOST_BYTES = 200


def require_sortable(pictures: Path, into: Path, link: bool) -> None:
    """Refuse a place to sort into before any work."""
    if into.resolve().is_relative_to(pictures.resolve()):
        raise StablettaError(
            f"{into} lies in {pictures}, where its copies would count as new pictures. Choose another."
        )
    if link and not pictures.is_dir():
        raise StablettaError(f"Only files can be linked, and {pictures} is no folder. Leave out --link.")
    require_writable(into, into)


def sort_answers(answers: Answers, into: Path, link: bool) -> None:
    """Sort each photo by its answer. A video goes whole into the folder of each class that it shows."""
    evidence, files = answers.evidence, [file for own in answered_files(answers) for file in own]
    photos, names = [file for file in files if file.row not in evidence.scenes], answers.classes.names
    videos = {(str(scene.path), int(answers.indices[row])): None for row, scene in evidence.scenes.items()}
    pictures = evidence.folder.pictures.subset([one.photo.index for one in photos])
    classes = [*(one.answer for one in photos), *(answer for _, answer in videos)]
    sort_pictures(Dataset.join([pictures, Dataset.of_files([path for path, _ in videos])]), classes, names, into, link)


def sort_pictures(pictures: Dataset, classes: Sequence[int], names: Sequence[str], into: Path, link: bool) -> None:
    """Put each picture into its class's folder, unless it is there already. A name that is taken gets a number."""
    folders, placed, elsewhere = [into / name for name in folder_names(names)], set[Path](), []
    earlier: dict[str, list[Path]] = {}
    for file in into.glob("*/*"):
        earlier.setdefault(file.name, []).append(file)
    for name, index, content in zip(pictures.names, classes, pictures.contents(range(len(pictures))), strict=True):
        if isinstance(content, StablettaError):
            raise content
        own = PurePosixPath(name)
        stem, suffix = safe_name(own.stem), _FORBIDDEN.sub("_", own.suffix)
        for number in itertools.count(1):
            target = folders[index] / (stem + f" ({number})" * (number > 1) + suffix)
            if not (target.exists() or target.is_symlink()):
                _place(content, target, link)
                break
            if target not in placed and checksum(target) == checksum(content):
                break
        placed.add(target)
        others = (file for file in earlier.get(stem + suffix, ()) if file.parent != target.parent)
        elsewhere += [file for file in others if checksum(file) == checksum(content)]
    stale = [str(file) for file in dict.fromkeys(elsewhere) if file not in placed]
    if stale:
        warn(f"{len(stale)} pictures also lie in the folder of an earlier answer. Delete these: {listing(stale)}.")


def folder_names(names: Sequence[str]) -> list[str]:
    """Return a name for each class that is safe, and its own, on every file system."""
    taken: dict[str, str] = {}
    for name in map(safe_name, names):
        numbered = (name + f" ({number})" * (number > 1) for number in itertools.count(1))
        free = next(one for one in numbered if one.casefold() not in taken)
        taken[free.casefold()] = free
    return list(taken.values())


def safe_name(name: str) -> str:
    short = unicodedata.normalize("NFC", _FORBIDDEN.sub("_", name)).encode()[:_MOST_BYTES].decode(errors="ignore")
    # A leading dot would hide it, and Windows drops dots and spaces at the end.
    bare = short.strip(". ") or "_"
    return f"_{bare}" if _WINDOWS_DEVICE.match(bare) else bare


def _place(content: Path | bytes, target: Path, link: bool) -> None:
    if link and isinstance(content, Path):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(content.resolve())
        return
    with replacing(target) as scratch:
        if isinstance(content, Path):
            shutil.copyfile(content, scratch)
        else:
            scratch.write_bytes(content)
