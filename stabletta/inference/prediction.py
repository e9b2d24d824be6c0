"""An answer for one picture, with the plain answer beside it."""

from dataclasses import dataclass
from typing import Any

import torch

from stabletta.core.labels import Labels


@dataclass(frozen=True, eq=False)
class Prediction:
    """The answer for one image, as `predict` returns it.

    Attributes:
        log_probabilities: `[C]`, on the CPU.
        labels: The model's classes. `labels[index]` is a name.
        method: The chain that ran, or `recipe`.
        passes: The forward passes that this image took.
        engine: What ran the model, such as `openvino-fp32`.
        overruled: Whether the other images changed the answer that this one got alone.
        sure: With a recipe, whether the confidence reaches its threshold. Otherwise None.
        chain: With a recipe, the methods that it ran. Otherwise None.

    Example:
        >>> answer = stabletta.predict("photo.jpg", model)
        >>> answer.method, answer.passes, answer.plain.passes
        ('four-views', 4, 1)
        >>> answer.top(3)[0]["label"] == answer.label
        True
    """

    log_probabilities: torch.Tensor
    labels: Labels
    method: str
    passes: float = 1
    engine: str = ""
    baseline: "Prediction | None" = None
    overruled: bool = False
    sure: bool | None = None
    chain: str | None = None

    def __repr__(self) -> str:
        own, plain = (f"{answer.label} ({answer.confidence:.1%})" for answer in (self, self.plain))
        return f"{own}{', not sure,' * (self.sure is False)} by {self.method}; plain: {plain}"

    @property
    def index(self) -> int:
        """The number of the likeliest class."""
        return int(self.log_probabilities.argmax())

    @property
    def label(self) -> str:
        """The name of the likeliest class."""
        return self.labels[self.index]

    @property
    def confidence(self) -> float:
        """The probability of the likeliest class."""
        return float(self.log_probabilities.max().exp())

    @property
    def plain(self) -> "Prediction":
        """The model's own answer, from one pass; for a duo, the large model's."""
        return self.baseline or self

    def top(self, count: int = 5) -> list[dict[str, Any]]:
        """Return the `index`, `label` and `confidence` of the likeliest classes, the likeliest first."""
        values = self.log_probabilities
        # Sorting all of 21,000 classes would take a tenth of a pass.
        leaders = (values >= values.topk(min(max(count, 1), len(values))).values[-1]).nonzero()[:, 0]
        indices = leaders[values[leaders].argsort(descending=True, stable=True)[:count]]
        ranked = zip(indices.tolist(), values[indices].exp().tolist(), strict=True)
        return [{"index": index, "label": self.labels[index], "confidence": round(share, 6)} for index, share in ranked]

    def as_dict(self) -> dict[str, Any]:
        """Return the answer with the keys that `stabletta predict --json` prints."""
        top = self.top()
        plain = {f"plain_{key}": value for key, value in self.plain.top(1)[0].items()}
        details = {"method": self.method, "passes": self.passes, "engine": self.engine, "overruled": self.overruled}
        details |= {key: value for key, value in (("sure", self.sure), ("chain", self.chain)) if value is not None}
        return top[0] | plain | details | {"top5": top}
