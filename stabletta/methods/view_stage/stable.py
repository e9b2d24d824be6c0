from dataclasses import dataclass

from stabletta.core.choices import VOTES
from stabletta.methods.random_views import RandomViews
from stabletta.methods.settings import setting
from stabletta.methods.table import register


@register
@dataclass(frozen=True)
class Stable(RandomViews):
    name = "stable"
    summary = "StableTTA: N mixups and CutMixes with a partner, of which only each one's K largest logits count"
    colour = "#7c5ce6"

    vote: str = setting("nss", choices=VOTES)

    @property
    def policy(self) -> str:
        return "stable"

    @property
    def in_words(self) -> str:
        if self.vote == "nss":
            return super().in_words
        return f"StableTTA's views: {self.n} mixups and CutMixes with a partner ({self.vote} vote)"
