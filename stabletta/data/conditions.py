"""A dataset under each corruption: generated from clean images, or read from an ImageNet-C tree."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from stabletta.core.errors import Message, StablettaError, warn
from stabletta.core.text import listing
from stabletta.data.dataset import Dataset, read_dataset
from stabletta.data.locations import Location, locate, usual_table
from stabletta.data.mixture import Mixture
from stabletta.data.splits import require_one_split
from stabletta.imaging.conditions import CLEAN, Condition, conditions
from stabletta.imaging.corruptions.catalogue import NAMES, SEVERITIES, expand

_TREE = re.compile(rf"(?:^|/)({'|'.join(NAMES)})/([1-5])/")


class Data:
    """What a DATA argument points to."""

    def __init__(self, path: Path, table: Path | None = None) -> None:
        self.path = path
        self.unlabelled: dict[str, None] = {}
        """The images that the datasets so far have left out for having no label."""
        self._latest: tuple[Condition | None, Dataset] | None = None
        # A whole tree has millions of files, so its folders are listed only when their turn comes.
        self._folders = _tree_folders(path)
        self._location = None if self._folders else locate(path, table is not None)
        self._table = self._location.table(table) if self._location else table or usual_table(path)
        self._below = self._location.below if self._location else ""
        names = self._location.container.names if self._location else ()
        found = (_TREE.search(name) for name in names if name.startswith(self._below))
        self._prefixes = {Condition(at[1], int(at[2])): at.string[: at.end()] for at in found if at}

    @property
    def is_tree(self) -> bool:
        return bool(self._folders or self._prefixes)

    def conditions(self, corruptions: Sequence[str] = (), severities: Sequence[int] = ()) -> list[Condition]:
        """Return the conditions to run. By default a tree runs all that it holds, and other data runs clean or at 5."""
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

    def class_names(self) -> list[str]:
        """Return the classes as the data writes them; in a tree, those of its first condition."""
        return self.dataset(self.conditions()[0]).class_names

    def dataset(self, condition: Condition = CLEAN) -> Dataset:
        """Return the images that have a label. They are the same for every condition, unless this is a tree."""
        key = condition if self.is_tree else None
        if self._latest is None or self._latest[0] != key:
            if self.is_tree and condition not in self._folders.keys() | self._prefixes.keys():
                raise StablettaError(f"The ImageNet-C tree {self.path} has no files for {condition}.")
            location = self._location or locate(self._folders[condition], self._table is not None)
            self._latest = key, self._labelled(location, self._prefixes.get(condition, self._below))
        return self._latest[1]

    @cached_property
    def everything(self) -> Dataset:
        """All the images, with or without a label. It is not for a tree."""
        assert self._location is not None
        return read_dataset(self._location.container, self._table, self._below)

    @property
    def has_table(self) -> bool:
        return self._table is not None

    def _labelled(self, location: Location, below: str) -> Dataset:
        container = location.container
        whole = read_dataset(container, self._table, below, cropped=True) if self.is_tree else self.everything
        dataset = whole.subset([index for index, text in enumerate(whole.classes) if text])
        if not dataset.names and container.kind == "parquet":
            raise StablettaError(
                f"{self.path} has no label column, or its labels are hidden, as a test split's are. Use the validation "
                "split, or give --labels FILE."
            )
        if not dataset.names:
            found = f", such as {location.root / container.tables[0]}" if len(container.tables) == 1 else ""
            finding = "The images have no labels. Put them in one folder per class or beside a labels.csv"
            raise StablettaError(Message(finding, "no labels", f", or on the command line give --labels FILE{found}."))
        # Parquet's names hold the paths that its images once had.
        if container.kind != "parquet":
            require_one_split(location.root / below, dataset.names)
        left_out = [name for name, text in zip(whole.names, whole.classes, strict=True) if not text]
        if left_out:
            warn(f"{len(left_out)} images have no label in {whole.layout} and are left out: {listing(left_out)}.")
        self.unlabelled |= dict.fromkeys(left_out)
        return dataset

    def mixture(self, conditions: Sequence[Condition]) -> Mixture:
        return Mixture.of([self.dataset(condition) for condition in conditions], conditions)


def _tree_folders(path: Path) -> dict[Condition, Path]:
    """Find an ImageNet-C tree's folders, from that of a severity, a corruption, the tree or its five archives."""
    root = path.resolve()
    inside = [folder for folder in root.glob("*/") if folder.is_dir()]
    named = [root.parent, root, *inside, *(folder / name for folder in inside for name in NAMES)]
    folders = (folder / str(at) for folder in named if folder.name in NAMES for at in SEVERITIES)
    return {
        Condition(folder.parent.name, int(folder.name)): folder
        for folder in folders
        if folder.is_dir() and folder.is_relative_to(root)
    }
