"""A model's classes: their names, and the other ways in which people write them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any

from stabletta.core.errors import StablettaError

WNID = re.compile(r"n\d{8}")
_NUMBERED = re.compile(r"(\d{1,9})[.:)]? (.+)")
# Checkpoints spell a few of ImageNet's names differently.
_SHARE_THAT_MEANS_IMAGENET = 0.95


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    synonyms: tuple[tuple[str, ...], ...] = ()
    """Each class's wnid and other names."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> str:
        return self.names[index]

    def subset(self, indices: Sequence[int]) -> "Labels":
        return Labels(tuple(self.names[index] for index in indices))

    def grown(self, names: Sequence[str]) -> "Labels":
        """Return these classes, followed by new ones."""
        return Labels((*self.names, *names), self.synonyms and (*self.synonyms, *((name,) for name in names)))

    def spellings(self, index: int) -> set[str]:
        """Return a class's name and its code, such as its wnid, in lower case."""
        return {self.names[index].casefold(), self._describe(index).casefold()}

    def find(self, text: str) -> int:
        """Return the index that a wnid, a number or a class name stands for."""
        index = self.lookup(text)
        if index is not None:
            return index
        if _whole_number(text) is not None and len(self._by_number) < len(self):
            raise StablettaError(f"The class number {text} is outside the model's range, 0 to {len(self) - 1}.")
        like = " or ".join(repr(self[index]) for index in self.resembling(text) or [0])
        raise StablettaError(f"The model has no class {text!r}. Use a wnid, an index or a name like {like}.")

    def lookup(self, text: str) -> int | None:
        """Do as `find` does, but return None for a class that the model lacks."""
        matches = self.matches(text)
        if len(matches) == 1:
            return matches[0]
        if matches:
            options = " or ".join(f"{index} ({self._describe(index)})" for index in matches)
            raise StablettaError(f"The class {text!r} is ambiguous: it could be {options}. Use the number.")
        number = _whole_number(text)
        if number in self._by_number:
            return self._by_number[number]
        # Where numbers are the classes' names, reading some as indices would mix the two up.
        is_an_index = number is not None and len(self._by_number) < len(self) and number < len(self)
        return number if is_an_index else None

    def matches(self, text: str) -> list[int]:
        """Return the classes that have this name or synonym. It may follow the class's number, as in `0 cat`."""
        key = normalised(text)
        found, numbered = self._by_name.get(key) or self._by_synonym.get(key, []), _NUMBERED.fullmatch(key)
        if found or not numbered:
            return found
        return [index for index in self._by_name.get(numbered[2], []) if int(numbered[1]) in (index, index + 1)]

    def resembling(self, text: str) -> list[int]:
        """Return up to three classes whose names end in this word, as `Persian cat` for `cats`, or are spelt alike."""
        key = normalised(text)
        kinds = [name for name in self._by_name if name.rpartition(" ")[2] in (key, key.removesuffix("s"))]
        return [self._by_name[name][0] for name in kinds[:3] or get_close_matches(key, self._by_name, cutoff=0.8)]

    def _describe(self, index: int) -> str:
        return self.synonyms[index][0] if self.synonyms else self.names[index]

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return _index([(name,) for name in self.names])

    @cached_property
    def _by_number(self) -> dict[int, int]:
        return {int(name): index for index, name in enumerate(self.names) if name.isdecimal()}

    @cached_property
    def _by_synonym(self) -> dict[str, list[int]]:
        return _index(self.synonyms)


@cache
def imagenet_labels(subset: str = "imagenet-1k") -> Labels:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    wnids = info.label_names()
    return described_labels(wnids, [info.label_name_to_description(wnid) for wnid in wnids])


def described_labels(codes: Sequence[str], descriptions: Sequence[str]) -> Labels:
    """Make labels of classes that have a code, and a description that lists their names."""
    lemmas = [[lemma.strip() for lemma in description.split(",")] for description in descriptions]
    synonyms = [(code, text, *names) for code, text, names in zip(codes, descriptions, lemmas, strict=True)]
    return Labels(tuple(names[0] for names in lemmas), tuple(synonyms))


def named_labels(names: Sequence[str]) -> Labels:
    """Make labels of a model's own class names. ImageNet's are recognised, so that they gain their wnids."""
    coded = [re.fullmatch(rf"({WNID.pattern})\s+(.+)", str(name)) for name in names]
    if coded and all(coded):  # The lines of Kaggle's LOC_synset_mapping.txt.
        return described_labels([line[1] for line in coded if line], [line[2] for line in coded if line])
    return imagenet_labels() if are_imagenets(names) else Labels(tuple(str(name) for name in names))


def are_imagenets(names: Sequence[str]) -> bool:
    """Tell whether these are ImageNet's 1,000 classes, in its order."""
    if len(names) != 1000:
        return False
    known = imagenet_labels()._by_synonym
    hits = sum(index in known.get(normalised(name), []) for index, name in enumerate(names))
    return hits >= _SHARE_THAT_MEANS_IMAGENET * len(names)


def names_in_order(names: Sequence[Any] | Mapping[Any, Any], count: int = 0) -> list[str]:
    """List the names of a list, or of a map between indices and names, which may skip some of `count`."""
    if not isinstance(names, Mapping):
        return [str(name) for name in names]
    by_name = all(isinstance(value, int) for value in names.values())
    known = {int(index): str(name) for index, name in (map(reversed, names.items()) if by_name else names.items())}
    if any(not 0 <= index < max(count, 2 * len(known)) for index in known):
        raise StablettaError(f"The class names are numbered {min(known)} to {max(known)}, not from 0 in order.")
    return [known.get(index, f"class {index}") for index in range(max(count, max(known, default=-1) + 1))]


def numbered_labels(count: int) -> Labels:
    return Labels(tuple(f"class {index}" for index in range(count)))


def _index(spellings: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for index, names in enumerate(spellings):
        for key in {normalised(name) for name in names}:
            found[key].append(index)
    return dict(found)


def _whole_number(text: str) -> int | None:
    """Read a whole number, also as spreadsheets (7.0 or 7,0) and NumPy (7.000e+00) write it."""
    if not re.fullmatch(r"\d{1,9}([.,]\d+)?([eE]\+?\d\d?)?", text.strip()):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def normalised(name: str) -> str:
    """Return what all spellings of a class name have in common."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().replace("’", "'")
    # A leading minus stays, so that the label -1 is not taken for a class named 1.
    return re.sub(r"(?:[\s_]|(?<=\w)-)+", " ", text).strip()


def numbered_classes(names: Sequence[str]) -> dict[int, str]:
    """Return what the numbers of a data set with this list of classes stand for. They need not be model indices."""
    labels = named_labels(names)
    # ImageNet's full list repeats some names, and CLIP's version rewords many, so it is turned into wnids.
    if len(names) == 1000 and not labels.synonyms:
        pairs = zip(names, imagenet_labels().synonyms, strict=True)
        if sum(name.casefold() in map(str.casefold, known) for name, known in pairs) > len(names) / 2:
            labels = imagenet_labels()
    return dict(enumerate([synonyms[0] for synonyms in labels.synonyms] or names))
