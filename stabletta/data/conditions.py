"""A dataset under each corruption: generated from clean images, or read from an ImageNet-C tree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stabletta.corruptions.catalogue import NAMES, SEVERITIES, expand, in_words
from stabletta.data.dataset import Dataset, label, open_store, usual_table
from stabletta.errors import StablettaError, require_range

_TREE = re.compile(rf"(?:^|/)({'|'.join(NAMES)})/([1-5])/")


@dataclass(frozen=True)
class Condition:
    corruption: str = "clean"
    severity: int = 0

    def __str__(self) -> str:
        return f"{self.corruption} {self.severity}" if self.severity else "clean"

    @property
    def in_words(self) -> str:
        return in_words(str(self))


CLEAN = Condition()


def conditions(corruptions: Sequence[str], severities: Sequence[int]) -> list[Condition]:
    for severity in severities:
        require_range("The severity", severity, 0, 5)
    pairs = [(name, severity) for name in expand(corruptions) for severity in severities]
    return list(dict.fromkeys(Condition(name, at) if at and name != "clean" else CLEAN for name, at in pairs))


class Data:
    """What a DATA argument points to."""

    def __init__(self, path: Path, table: Path | None = None) -> None:
        self.path, self._table = path, table or usual_table(path)
        self._latest: tuple[Condition | None, Dataset] | None = None
        # A whole tree has millions of files, so its folders are listed only when their turn comes.
        self._folders = _tree_folders(path)
        self._store = None if self._folders else open_store(path)
        found = (_TREE.search(name) for name in (self._store.names if self._store else ()))
        self._prefixes = {Condition(at[1], int(at[2])): at.string[: at.end()] for at in found if at}

    @property
    def is_tree(self) -> bool:
        return bool(self._folders or self._prefixes)

    def conditions(self, corruptions: Sequence[str] = (), severities: Sequence[int] = ()) -> list[Condition]:
        """Without corruptions: all that a tree holds, or else clean. Without severities: all, or else 5."""
        if not self.is_tree:
            if any(severities) and not corruptions:
                raise StablettaError("A severity needs a corruption: add --corruption, such as fog or test.")
            return conditions(corruptions or ["clean"], severities or [5])
        held = self._folders.keys() | self._prefixes.keys()
        asked = conditions(corruptions or NAMES, severities or SEVERITIES)
        found = [condition for condition in asked if condition in held]
        missing = [name for name in expand(corruptions) if name not in {condition.corruption for condition in found}]
        missing += [f"severity {at}" for at in severities if at not in {condition.severity for condition in found}]
        if missing:
            raise StablettaError(f"The ImageNet-C tree {self.path} has no files for {missing[0]}.")
        return found

    def dataset(self, condition: Condition = CLEAN) -> Dataset:
        """The same clean dataset for every condition, unless this is a tree."""
        key = condition if self.is_tree else None
        if self._latest is None or self._latest[0] != key:
            if self.is_tree and condition not in self._folders.keys() | self._prefixes.keys():
                raise StablettaError(f"The ImageNet-C tree {self.path} has no files for {condition}.")
            store = self._store or open_store(self._folders[condition])
            self._latest = key, label(store, self._table, self._prefixes.get(condition, ""), self.is_tree)
        return self._latest[1]


def _tree_folders(path: Path) -> dict[Condition, Path]:
    """`path` may be a severity's folder, a corruption's, the tree's, or the one above the five archives' folders."""
    root = path.resolve()
    inside = [folder for folder in root.glob("*/") if folder.is_dir()]
    named = [root.parent, root, *inside, *(folder / name for folder in inside for name in NAMES)]
    folders = (folder / str(at) for folder in named if folder.name in NAMES for at in SEVERITIES)
    return {
        Condition(folder.parent.name, int(folder.name)): folder
        for folder in folders
        if folder.is_dir() and folder.is_relative_to(root)
    }
