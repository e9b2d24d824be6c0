"""From what a caller has asked for to the chain that runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stabletta.core.errors import StablettaError, require_range
from stabletta.inference.recipe import Recipe
from stabletta.methods.adaptation.state import AdaptationState
from stabletta.methods.base import Method
from stabletta.methods.chain import Chain, require_effective, require_taken
from stabletta.methods.spanning import Spanning, span_of
from stabletta.methods.view_stage.auto import Auto
from stabletta.video.shots import LOOKAHEAD


@dataclass(frozen=True)
class ChainChoice:
    """The arguments of `predict` that decide the chain. A `state` or a `recipe` brings its own methods and settings."""

    pair: bool
    method: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those that are None were not given."""
    state: AdaptationState | None = None
    recipe: Recipe | None = None
    partner_image: object = None

    def chain(
        self, sequence: bool = False, lookahead: int | None = None, grouped: bool = False, key_frames: bool = False
    ) -> Chain:
        """Return the chain for images that may be a `sequence`, `grouped` into bursts, or a clip's `key_frames`."""
        settings = {name: value for name, value in self.settings.items() if value is not None}
        if self.recipe is not None:
            others = {"method": self.method, "state": self.state, "lookahead": lookahead, "groups": grouped or None}
            for name, value in (others | settings | {"partner_image": self.partner_image}).items():
                if value is not None:
                    raise StablettaError(f"A recipe holds its own methods and settings, so it takes no {name}.")
            return self.recipe.chain
        earlier = self.state.settings if self.state else None
        method = self.method or (earlier or Auto).name
        if self.partner_image is not None:
            require_taken(["partner"], [method])
        written = Chain.parse(method, settings, earlier)
        require_effective(settings, [written], self.pair)
        chain = written.resolve(self.pair, sequence or grouped or lookahead is not None, key_frames)
        if grouped and not chain.needs("order"):
            raise StablettaError(f"Groups go with the method coherent, not {chain.name}.")
        if lookahead is None:
            return chain
        require_range("The lookahead", lookahead, 0)
        if not any(isinstance(one, Spanning) for one in chain.methods):
            raise StablettaError(
                f"A lookahead goes with a method that uses other images, such as coherent, not {chain.name}."
            )
        if grouped:  # Known bursts are always smoothed whole.
            return chain
        return chain.changing(lambda one: isinstance(one, Spanning), span=span_of(int(lookahead)))


def for_clips(chain: Chain) -> Chain:
    """Give a method that reads the order a window in place of the whole stream, since a clip may be endless."""

    def waits_for_the_end(method: Method) -> bool:
        return isinstance(method, Spanning) and "order" in method.needs and method.reach == "set"

    return chain.changing(waits_for_the_end, span=f"window:{LOOKAHEAD}")
