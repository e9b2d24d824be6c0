"""Predictions as side-by-side columns of their top classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from stabletta.figures.style import COLOURS


@dataclass(frozen=True)
class Answer:
    title: str
    colour: str
    note: str = ""
    top: Sequence[tuple[int, str, float]] = ()
    """Index, name and probability; empty while it is being computed."""

    @classmethod
    def of(cls, title: str, method: str, logits: torch.Tensor | None, names: Sequence[str], note: str = "") -> "Answer":
        if logits is None:
            return cls(title, COLOURS[method], note)
        shares, indices = logits.softmax(-1).sort(descending=True, stable=True)
        ranked = zip(indices[:5].tolist(), shares[:5].tolist(), strict=True)
        return cls(title, COLOURS[method], note, [(index, names[index], share) for index, share in ranked])

    @property
    def winner(self) -> int | None:
        return self.top[0][0] if self.top else None


VOTE_TITLES = {"hard": "Hard vote", "soft": "Soft vote", "logit": "Logit average", "nss": "NSS"}
VOTE_NOTES = {
    "hard": "top classes; soft breaks ties",
    "soft": "mean probability",
    "logit": "mean logit",
    "nss": "mean of top-K logits",
}


def verdict(answers: Sequence[Answer]) -> tuple[str, str]:
    """A sentence on who agrees, and its tone."""
    camps: dict[int, list[Answer]] = {}
    for answer in answers:
        if answer.winner is not None:
            camps.setdefault(answer.winner, []).append(answer)
    if len(camps) == 1:
        return f"All agree: {next(iter(camps.values()))[0].top[0][1]}.", "calm"
    sides = (f"{camp[0].top[0][1]} ({', '.join(answer.title for answer in camp)})" for camp in camps.values())
    return f"They disagree: {' against '.join(sides)}.", "alert"
