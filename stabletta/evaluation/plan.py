"""What an evaluation will compute. A plan holds everything that can change a result, and nothing else."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from stabletta.adapt.settings import TentSettings
from stabletta.choices import DEFAULT_MODEL
from stabletta.data.order import require_order
from stabletta.errors import StablettaError, require_range
from stabletta.methods import Method

_ON_THE_DUO = ("duo", "coherent", "batch-stats", "tent")


@dataclass(frozen=True)
class Run:
    """One row of results, for each model, condition and seed."""

    method: Method
    """With seed 0; each stream puts in its own."""
    on: str = "model"
    """`model`, `small` or `duo`."""
    fit: str | None = None
    """Which temperatures; by default, the file's own choice."""
    tent: TentSettings | None = None

    @property
    def learns(self) -> bool:
        return self.tent is not None and self.tent.steps > 0


PLAIN = Run(Method("plain"))


@dataclass(frozen=True)
class Plan:
    data: Path
    runs: Mapping[str, Sequence[Run]]
    """For each order, its runs, `PLAIN` first."""
    models: Sequence[str] = (DEFAULT_MODEL,)
    labels: Path | None = None
    small: str | None = None
    temperatures: str | tuple[float, float] | None = None
    corruptions: Sequence[str] = ()
    severities: Sequence[int] = ()
    seeds: Sequence[int] = (0,)
    batch_size: int = 16
    limit: int | None = None
    continual: bool = False
    """TENT keeps its state from one condition to the next."""
    span: str = "batch"
    """What `coherent` smooths over: `batch`, `stream`, `causal` or `window:L`."""
    mask_classes: bool = False
    upright: bool = False
    save_logits: bool = False
    frost_textures: Path | None = None
    partner_image: Path | None = None
    loading: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `load` that can change logits, such as the precision."""

    def __post_init__(self) -> None:
        require_range("The batch size", self.batch_size, 1)
        if self.limit is not None:
            require_range("The limit", self.limit, 1)
        for order in self.runs:
            require_order(order)
        for seed in self.seeds:
            require_range("A seed", seed, 0, 2**63)
        kind, _, length = self.span.partition(":")
        if self.span not in ("batch", "stream", "causal") and not (kind == "window" and length.isdecimal()):
            raise StablettaError(f"Unknown span {self.span!r}. Choose from: batch, stream, causal, window:L.")

    @property
    def settings(self) -> dict[str, Any]:
        """As JSON values."""
        return _plain_values(asdict(self))


def grid(
    methods: Sequence[str],
    *,
    ns: Sequence[int] = (32,),
    ks: Sequence[int] = (10,),
    views: Sequence[str | None] = (None,),
    votes: Sequence[str | None] = (None,),
    partners: Sequence[str | None] = (None,),
    weights: Sequence[tuple[float, float] | None] = (None,),
    early_stop: bool = False,
    duo: bool = False,
    members: bool = False,
    fits: Sequence[str | None] = (None,),
    tents: Sequence[TentSettings] = (TentSettings(),),
) -> list[Run]:
    """Every distinct combination, after the baselines and controls that belong beside it."""
    runs = [PLAIN, Run(Method("plain"), "small")] if duo else [PLAIN]
    for name, view, partner, weight, rule, n, k in itertools.product(methods, views, partners, weights, votes, ns, ks):
        method = Method.named(
            name, n=n, k=k, views=view, vote=rule, partner=partner, weights=weight, early_stop=early_stop
        )
        if name == "duo" and not duo:
            raise StablettaError("The duo method needs a second model: add --small MODEL.")
        on = "duo" if duo and name in _ON_THE_DUO else "model"
        for fit in fits if on == "duo" else [None]:
            if on == "duo":
                runs.append(Run(Method("duo"), on, fit))
            if name in ("batch-stats", "tent"):
                runs += [Run(Method("batch-stats"), on, fit, tent.control()) for tent in tents]
            if name != "batch-stats":
                runs += [Run(method, on, fit, tent) for tent in (tents if name == "tent" else [None])]
    for tent in tents if duo and members and "tent" in methods else ():
        alone = replace(tent, mode="joint", small_rate=None, frozen_statistics="source")
        for on, settings in (("model", alone), ("small", replace(alone, rate=tent.small_rate))):
            runs += [Run(Method("batch-stats"), on, None, settings.control()), Run(Method("tent"), on, None, settings)]
    return list(dict.fromkeys(runs))


def _plain_values(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value.resolve())
    if isinstance(value, Mapping):
        return {key: _plain_values(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain_values(item) for item in value]
    return value
