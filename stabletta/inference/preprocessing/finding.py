"""What a search has found, how that is told, and the file that remembers it."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.core.paths import cache_folder
from stabletta.core.storage import read_json, write_json
from stabletta.core.text import counted
from stabletta.inference.preprocessing.conventions import as_arguments, as_flags, in_words
from stabletta.inference.preprocessing.evidence import FEWEST_PICTURES
from stabletta.inference.preprocessing.pictures import MOST_PICTURES, Pictures
from stabletta.models.classifier import Classifier
from stabletta.models.network import Preprocessing
from stabletta.models.preprocessing import as_fields, from_fields

FORMAT = 1
FOLDER = "preprocessing"
"""Where findings are remembered, in the cache."""


@dataclass(frozen=True)
class Finding:
    """The preprocessing that a model is taken to have, and the evidence for it."""

    preprocessing: Preprocessing
    offered: int = 0
    offered_labels: int = 0
    """How many pictures and labels the search could have looked at."""
    looked_at: int = 0
    """How many of the user's pictures it rests on. It is 0 if they could not tell."""
    accuracies: tuple[float, float] | None = None
    """The share of those that are right with the preprocessing as loaded, and with this one."""
    suspect: Preprocessing | None = None
    """Another that did better, on pictures too alike to be trusted."""

    def is_outdone_by(self, pictures: Pictures) -> bool:
        """Tell whether these pictures are so much more evidence that they are worth another search."""
        counts = (pictures.count, self.offered), (pictures.labelled, self.offered_labels)
        is_more = any(min(new, MOST_PICTURES) >= max(FEWEST_PICTURES, 2 * old) for new, old in counts)
        return is_more or (self.suspect is not None and FEWEST_PICTURES <= pictures.count != self.offered)

    def after(self, earlier: "Finding | None") -> "Finding":
        """Return it with the larger counts of the two, so that two folders do not take turns to outdo each other."""
        if earlier is None or self.suspect:
            return self
        offered, labels = max(self.offered, earlier.offered), max(self.offered_labels, earlier.offered_labels)
        return replace(self, offered=offered, offered_labels=labels)

    def applied(self, classifier: Classifier) -> Classifier:
        return classifier.preprocessed_by(self.preprocessing, as_arguments(self.preprocessing))

    def is_news(self, classifier: Classifier) -> bool:
        """Tell whether it is worth repeating: the default that pictures have borne out is not."""
        return self.preprocessing != classifier.as_loaded or not self.looked_at or self.suspect is not None

    def line(self, classifier: Classifier) -> str:
        """Say what was chosen and on what evidence, and which flags pin it."""
        words, pictures = in_words(self.preprocessing), counted(self.looked_at, "picture")
        unstated = "its preprocessing" if "values" in classifier.assumed else "all of its preprocessing"
        needs = "pictures with labels" if len(classifier.labels) == 2 else "pictures"
        if self.preprocessing == classifier.as_loaded:
            told = f"No other that is usual does clearly better on {pictures}, so it gets {words}."
            if not self.looked_at:
                told = f"It takes {FEWEST_PICTURES} {needs} or more to tell, so this is assumed: {words}."
        elif self.accuracies:
            scores = f"{self.accuracies[1]:.1%} of {pictures} are right, against {self.accuracies[0]:.1%}"
            told = f"It was found to take {words}: {scores} with {in_words(classifier.as_loaded)}."
        elif self.looked_at:
            told = f"Going by {pictures}, it takes {words}."
        else:
            told = f"Going by the model alone, it takes {words}. {FEWEST_PICTURES} {needs} or more would check that."
        if self.suspect:
            told += (
                f" It may take {in_words(self.suspect)} ({as_flags(self.suspect)}), but these pictures are too alike "
                "to tell. Labels, or more classes, would decide."
            )
        flags = as_flags(self.preprocessing)
        return f"{classifier.name} does not state {unstated}. {told} To pin the choice, give {flags}."

    @property
    def stored(self) -> dict[str, Any]:
        counts = {"offered": self.offered, "offered_labels": self.offered_labels, "looked_at": self.looked_at}
        accuracies = self.accuracies and list(self.accuracies)
        return {
            "preprocessing": as_fields(self.preprocessing),
            **counts,
            "accuracies": accuracies,
            "suspect": self.suspect and as_fields(self.suspect),
        }

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Finding":
        offered, offered_labels, looked_at = (stored[key] for key in ("offered", "offered_labels", "looked_at"))
        accuracies = stored["accuracies"] and (stored["accuracies"][0], stored["accuracies"][1])
        return cls(
            from_fields(stored["preprocessing"]),
            offered,
            offered_labels,
            looked_at,
            accuracies,
            stored["suspect"] and from_fields(stored["suspect"]),
        )


def recall(classifier: Classifier) -> Finding | None:
    """Return what was found for this model, unless there is nothing or the file is damaged."""
    with suppress(StablettaError, KeyError):
        content = read_json(_file(classifier), "a finding", FORMAT)
        if content["checksum"] == _checksum(content["finding"]):
            return Finding.read(content["finding"])
    return None


def remember(classifier: Classifier, finding: Finding) -> None:
    """Keep a finding. Where the cache cannot be written, the next command searches again."""
    with suppress(StablettaError):
        write_json(
            _file(classifier), {"format": FORMAT, "finding": finding.stored, "checksum": _checksum(finding.stored)}
        )


def forget_all() -> None:
    for file in cache_folder(FOLDER).glob("*.json"):
        file.unlink(missing_ok=True)


def _file(classifier: Classifier) -> Path:
    model = classifier.fingerprint, as_fields(classifier.as_loaded), sorted(classifier.assumed)
    return cache_folder(FOLDER) / f"{_checksum(model)}.json"


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
