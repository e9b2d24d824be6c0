"""A download keeps its splits side by side, and a score that mixes in training images means nothing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from stabletta.core.errors import Message, StablettaError, warn
from stabletta.core.text import listing

SPLIT_HEADINGS = ("split", "subset", "set", "partition")

_KINDS = dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val")
_KINDS |= {"test": "test", "testing": "test", "train": "train", "training": "train", "trainval": "train"}
_SPLIT_FOLDER = re.compile(rf"(?:.*[\W_])?({'|'.join(_KINDS)})[\W_]?(?:set|split|data|images|imgs)?[\W_]?\d*")
_HUB_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}")


class SeveralSplits(StablettaError):
    """The data holds several splits, and the user has to pick one."""


def split_kind(name: str) -> str | None:
    """Return `val`, `test` or `train` for a name like `Validation`, `seg_test` or `train2017`."""
    found = _SPLIT_FOLDER.fullmatch(name.lower())
    return _KINDS[found[1]] if found else None


def require_one_split(root: Path, names: Iterable[str]) -> None:
    """Refuse two kinds of split side by side. A lone folder called `train` may hold trains."""
    beside: dict[PurePosixPath, set[str]] = defaultdict(set)
    for path in map(PurePosixPath, {name.rpartition("/")[0] for name in names}):
        for folder in (path, *path.parents):
            if split_kind(folder.name):
                beside[folder.parent].add(folder.name)
    mixed = [parent for parent, found in beside.items() if len(set(map(split_kind, found))) > 1]
    if mixed:
        splits = sorted(str(parent / name) for parent in mixed for name in beside[parent])
        raise SeveralSplits(_naming(root, splits))


def require_one_split_in_column(file: object, values: Iterable[object]) -> None:
    splits = sorted({str(value) for value in values if value})
    if len(set(map(split_kind, splits)) - {None}) > 1:
        raise SeveralSplits(
            f"{file} holds several splits: {listing(splits)}. "
            "They are never scored together: save the rows of one to a file of their own."
        )


def one_split(root: Path, shards: Sequence[Path]) -> list[Path]:
    """Return the shards of the validation split, or else of the test split. Any other choice is the user's."""
    splits = shards_by_split(root, shards)
    if len(splits) == 1:
        return list(shards)
    if len({PurePosixPath(name).parent for name in splits}) == 1:
        kinds = ([name for name in splits if split_kind(name) == kind] for kind in ("val", "test"))
        best = next(filter(None, kinds), [])
        if len(best) == 1:
            warn(f"{_naming(root, sorted(splits))} Only {best[0]} is read now.")
            return splits[best[0]]
    raise SeveralSplits(_naming(root, sorted(splits)))


def shards_by_split(root: Path, shards: Sequence[Path]) -> dict[str, list[Path]]:
    """Group shards under a split's name: its folder below `root`, and what its files' names have in common."""
    paths = {shard: PurePosixPath(shard.relative_to(root).as_posix()) for shard in shards}
    named = {shard: _split_of(path) for shard, path in paths.items()}
    # Folders that differ only in their numbers are parts of one set.
    if not any(named.values()) and len({re.sub(r"\d+", "", str(path.parent)) for path in paths.values()}) == 1:
        return {"": list(shards)}
    splits = defaultdict(list)
    for shard, path in paths.items():
        stem = path.name.partition(".")[0].rstrip("0123456789-_") if any(named.values()) else ""
        splits[named[shard] or str(path.parent / stem)].append(shard)
    return dict(splits)


def _split_of(shard: PurePosixPath) -> str | None:
    hub = _HUB_SHARD.match(shard.name)
    if hub:
        return str(shard.parent / hub[1])
    words = [word for word in re.split(r"[^a-z]+", shard.name.lower()) if word in _KINDS]
    if words:
        return str(shard.parent / words[-1])
    return next((str(folder) for folder in shard.parents if split_kind(folder.name)), None)


def _naming(root: Path, splits: Sequence[str]) -> str:
    example = min(splits, key=lambda name: {"val": 0, "test": 1}.get(split_kind(name) or "", 2))
    finding = f"{root} holds several splits: {listing(splits, 20)}."
    return Message(finding, "several splits", f" To pick one, give its path, like {root / example}.")
