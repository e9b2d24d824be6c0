from dataclasses import dataclass

from stabletta.core.choices import VOTES
from stabletta.methods.random_views import RandomViews
from stabletta.methods.settings import setting
from stabletta.methods.table import register


@register
@dataclass(frozen=True)
class Stable(RandomViews):
    name = "stable"
    summary = "StableTTA: N mixups and CutMixes with a partner, and a vote that by default suppresses small logits"

    vote: str = setting("nss", choices=VOTES)

    @property
    def policy(self) -> str:
        return "stable"
