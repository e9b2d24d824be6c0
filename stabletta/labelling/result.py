"""What `label` returns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from stabletta.core.errors import require_range
from stabletta.core.records import Record
from stabletta.labelling.answers import Answers
from stabletta.labelling.estimate import Accuracy, checks_to_halve
from stabletta.labelling.evidence import Photo
from stabletta.labelling.given import Given, Merged
from stabletta.labelling.verdict import verdict

SUMMARY_FORMAT = 1


@dataclass(frozen=True)
class Labelling:
    """A folder's answers, as `label` returns them.

    Example:
        >>> result = stabletta.label("photos", model, teacher=None, ask=4)
        >>> len(result.to_learn), result.accuracy
        (4, None)
        >>> better = result.with_labels({file: file.split("/")[0] for file in result.to_learn})
        >>> sum(bool(row["your_label"]) for row in better.rows)
        4
    """

    answers: Answers
    _to_learn: Sequence[int] = ()
    _to_check: Sequence[int] = ()

    @classmethod
    def asking(cls, answers: Answers, ask: int = 0, check: int = 0) -> "Labelling":
        """Return the answers with so many pictures to learn from, and so many others to check."""
        require_counts(ask, check)
        to_check = answers.to_check(int(check))
        return cls(answers, answers.to_learn(int(ask), but=to_check), to_check)

    def __repr__(self) -> str:
        return f"Labelling({self.verdict[0]})"

    @property
    def rows(self) -> list[Record]:
        """One dictionary for each picture, with the columns of `--out`. Those that are asked for come first."""
        return list(self.records())

    @property
    def to_learn(self) -> list[str]:
        """The files whose labels would improve the other answers most."""
        return [self.answers.evidence.pictures.names[row] for row in self._to_learn]

    @property
    def to_check(self) -> list[str]:
        """The files that were drawn at random, whose labels measure the accuracy."""
        return [self.answers.evidence.pictures.names[row] for row in self._to_check]

    @property
    def accuracy(self) -> Accuracy | None:
        """The `estimate`, `low` and `high` share of right answers, or None without a random sample."""
        return self.answers.accuracy

    @property
    def plain_accuracy(self) -> Accuracy | None:
        """The same for the plain model."""
        return self.answers.plain_accuracy

    @property
    def verdict(self) -> list[str]:
        """What is known about the answers, in sentences."""
        return verdict(self.answers)

    @property
    def summary(self) -> dict[str, Any]:
        """What `--summary` writes."""
        answers, evidence, ours, plain = self.answers, self.answers.evidence, self.accuracy, self.plain_accuracy
        weighing, counts = evidence.weighing, answers.indices.bincount().tolist()
        unlabelled = int(answers.is_free.sum())
        return {
            "format": SUMMARY_FORMAT,
            "images": len(evidence),
            "labels": int(answers.is_labelled.sum()),
            "accuracy": ours and asdict(ours),
            "plain_accuracy": plain and asdict(plain),
            "checks_to_halve": ours and min(unlabelled, checks_to_halve(ours.images, len(evidence))),
            "answers_from": answers.opinion,
            "teacher": weighing and {"weight": 1 - weighing.share, "kappa": weighing.agreement},
            "classes": {answers.classes.as_label(index): count for index, count in enumerate(counts) if count},
            "new_classes": answers.classes.added,
            "suspects": [evidence.pictures.names[row] for row in answers.suspects],
            "unreadable": [{"file": file, "cause": cause} for file, cause in evidence.unreadable.items()],
            "verdict": self.verdict,
        }

    def with_labels(self, labels: Mapping[str, str | int], ask: int = 0, check: int = 0) -> "Labelling":
        """Return the answers with more labels, by file, and with other pictures to ask for. It runs no model."""
        answers, evidence = self.answers, self.answers.evidence
        merged = Merged.of(evidence, Given({**answers.by_file, **Given.read(labels, evidence.folder.names).labels}), {})
        return Labelling.asking(Answers.of(evidence, merged.labels, answers.confirmed, merged.photos), ask, check)

    def records(self) -> Iterator[Record]:
        """Yield the `rows` one at a time."""
        answers, evidence, names = self.answers, self.answers.evidence, self.answers.classes.names
        asked = dict.fromkeys(self._to_learn, "learn") | dict.fromkeys(self._to_check, "check")
        suspects, files = dict.fromkeys(answers.suspects), answered_files(answers)
        confidences = torch.round(answers.confidences.double(), decimals=4).tolist()
        # The other photos of a burst stay behind, so that the first rows are just the questions.
        firsts = [files[row].pop(0) for row in dict.fromkeys([*asked, *suspects])]
        for file in itertools.chain(firsts, *files):
            name, scene = file.photo.name, evidence.scenes.get(file.row)
            is_first = file.photo.index == evidence.indices[file.row]
            record = {
                "file": name,
                "label": names[file.answer],
                "confidence": 1.0 if answers.photo_targets.get(name, -1) >= 0 else confidences[file.row],
                "plain_label": names[file.photo.plain_answer],
                "your_label": answers.by_file.get(name, ""),
                "ask": asked.get(file.row, "") * is_first,
                "suspect": file.row in suspects and name in answers.by_file,
            }
            if evidence.folder.shots:
                record |= {"shot": file.row, "start": scene and scene.start, "end": scene and scene.end}
            yield record


@dataclass(frozen=True)
class AnsweredFile:
    """A photo or a video's shot, with the `row` of the evidence that answers for it."""

    row: int
    photo: Photo
    answer: int


def answered_files(answers: Answers) -> list[list[AnsweredFile]]:
    """Return the files that each row answers for. In a burst, a photo's own label comes before the burst's answer."""
    evidence, plain = answers.evidence, answers.evidence.plain_answers.tolist()
    own = {name: target for name, target in answers.photo_targets.items() if target >= 0}
    files = []
    for row, answer in enumerate(answers.indices.tolist()):
        alone = Photo(evidence.indices[row], evidence.pictures.names[row], evidence.keys[row], plain[row])
        photos = evidence.bursts.get(row, [alone])
        files.append([AnsweredFile(row, one, own.get(one.name, answer)) for one in photos])
    return files


def require_counts(ask: int, check: int) -> None:
    require_range("The number to ask", ask, 0)
    require_range("The number to check", check, 0)
