"""The cards that show a prediction's top classes, and the sentence that says whether they agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from stabletta.methods.view_stage.plain import Plain
from stabletta.methods.votes import wins
from stabletta.reporting.figures.style import colour_of

# Sums in another order differ by this much, which must not pick a winner.
_TIE = 1e-5
_SHOWN = 5
_TIE_BROKEN = "tie broken by the soft vote"
VOTE_TITLES = {"hard": "Hard vote", "soft": "Soft vote", "logit": "Logit average", "nss": "NSS"}
_NOTES = {"hard": "one vote per view", "soft": "mean probability", "logit": "mean logit", "nss": "mean of top-K logits"}


@dataclass(frozen=True)
class Ranking:
    top: Sequence[tuple[int, str, float]] = ()
    """The index, name and probability of each leading class. It is empty until the answer is computed."""
    tied: int = 1
    """The number of classes that share the first place."""

    @classmethod
    def of(cls, logits: torch.Tensor | None, names: Sequence[str]) -> "Ranking":
        if logits is None:
            return cls()
        logits = logits.float().cpu()
        is_first = logits >= logits.max() - _TIE
        shares, indices = logits.where(~is_first, logits.max()).softmax(-1).sort(descending=True, stable=True)
        ranked = zip(indices[:_SHOWN].tolist(), shares[:_SHOWN].tolist(), strict=True)
        return cls([(index, names[index], share) for index, share in ranked], min(_SHOWN, int(is_first.sum())))

    @property
    def winners(self) -> tuple[int, ...]:
        return tuple(index for index, _, _ in self.top[: self.tied])

    @property
    def in_words(self) -> str:
        names = [name for _, name, _ in self.top[: self.tied]]
        return names[0] if len(names) == 1 else f"a tie of {joined(names)}"


@dataclass(frozen=True)
class Answer:
    title: str
    colour: str
    ranking: Ranking
    note: str = ""
    votes: int | None = None
    """If set, the shares are of this many votes, and are shown as counts."""
    sure: bool | None = None
    waiting: str = ""
    """What the card says while its ranking is being computed."""


def plain_answer(logits: torch.Tensor, names: Sequence[str]) -> Answer:
    return Answer("Plain", colour_of(Plain.name), Ranking.of(logits, names), "the model alone, 1 pass")


def vote_answer(rule: str, result: torch.Tensor | None, experts: torch.Tensor, names: Sequence[str]) -> Answer:
    """Return the card for the `result` of a vote among the `[N, C]` experts."""
    answer = Answer(VOTE_TITLES[rule], colour_of(rule), Ranking.of(result, names), _NOTES[rule])
    if rule != "hard" or result is None:
        return answer
    # The hard vote's probabilities include its tie-breaker, which would show as votes that nobody cast.
    each = wins(experts)
    cast = each.mean(0)
    ranking = replace(answer.ranking, top=[(at, name, float(cast[at])) for at, name, _ in answer.ranking.top])
    is_broken = int((cast >= cast.max() - _TIE).sum()) > ranking.tied == 1
    note = "a tie shares the vote" if each.amax(-1).min() < 1 else answer.note
    note = _TIE_BROKEN if is_broken else note
    return replace(answer, ranking=ranking, votes=len(experts), note=note)


def verdict(answers: Sequence[Answer], who: str) -> tuple[str, str]:
    """Return a sentence that says which of the answers agree, and the tone of its notice. `who` names them all."""
    sides: dict[tuple[int, ...], list[Answer]] = {}
    for answer in answers:
        sides.setdefault(answer.ranking.winners, []).append(answer)
    if len(sides) > 1:
        told = (f"{side[0].ranking.in_words} ({', '.join(one.title for one in side)})" for side in sides.values())
        return f"{who} disagree: {' against '.join(told)}.", "alert"
    ranking = answers[0].ranking
    if ranking.tied > 1:
        return f"{who} have no winner: each ends in {ranking.in_words}.", "alert"
    narrowly = ", though the hard vote only by its tie-breaker" * any(one.note == _TIE_BROKEN for one in answers)
    return f"{who} agree: {ranking.in_words}{narrowly}.", "calm"


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
