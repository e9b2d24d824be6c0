from dataclasses import dataclass

from stabletta.methods.table import register
from stabletta.methods.view_stage.plain import Plain


@register
@dataclass(frozen=True)
class BothModels(Plain):
    """One plain pass of each member. The duo itself joins them."""

    name = "duo"
    summary = "The mean of a large and a small model's logits, each divided by its temperature"
    needs = ("pair",)
