"""Predictions as side-by-side columns of their top classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from stabletta.figures.style import COLOURS


@dataclass(frozen=True)
class Answer:
    title: str
    colour: str
    note: str = ""
    top: Sequence[tuple[int, str, float]] = ()
    """Index, name and probability; empty while it is being computed."""
    ballots: int | None = None
    """If set, the shares are of this many votes, and are shown as counts."""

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
_VOTE_NOTES = {
    "hard": "one vote per view",
    "soft": "mean probability",
    "logit": "mean logit",
    "nss": "mean of top-K logits",
}


def vote_answer(rule: str, result: torch.Tensor | None, experts: torch.Tensor, names: Sequence[str]) -> Answer:
    """For a vote's `result` over the `[N, C]` experts."""
    answer = Answer.of(VOTE_TITLES[rule], rule, result, names, _VOTE_NOTES[rule])
    if rule != "hard":
        return answer
    # The hard vote's probabilities include its tie-breaker, which would show as votes that nobody cast.
    cast = experts.argmax(-1).tolist()
    return replace(
        answer, top=[(at, name, cast.count(at) / len(cast)) for at, name, _ in answer.top], ballots=len(cast)
    )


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
