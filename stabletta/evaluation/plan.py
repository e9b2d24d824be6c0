"""What an evaluation will compute. A plan holds everything that can change a result, and nothing else."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stabletta.core.choices import DEFAULT_MODEL, RESETS
from stabletta.core.errors import StablettaError, require_choice, require_range, warn
from stabletta.data.order import require_order
from stabletta.inference import pipeline
from stabletta.methods.adaptation.learning import Learning
from stabletta.methods.chain import Chain, read_chain, require_effective, require_taken, settings_of
from stabletta.methods.view_stage.duo import BothModels


@dataclass(frozen=True)
class Run:
    """One row of results, for each model, condition and seed."""

    name: str
    """The chain as it was given."""
    chain: Chain
    """What runs, apart from the seed, which each stream puts in."""
    on: str = "model"
    """What it runs on: the `model`, the `small` one, or the `duo`."""
    fit: str | None = None
    """Which temperatures; by default, the file's own choice."""
    continual: bool = False
    """Its model stage keeps what it has learned from one condition to the next."""
    own_seeds: tuple[str, ...] = ()
    """The methods that keep their own seed, whatever the stream's is."""
    implied: bool = field(default=False, compare=False)
    """Nobody asked for it, so a folder that was begun without it goes on without it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "continual", self.reset == "continual")
        seeded = [one.name for one in self.chain.methods if "seed" in one.settings]
        object.__setattr__(self, "own_seeds", tuple(name for name in seeded if name in self.own_seeds))

    @property
    def reset(self) -> str | None:
        """When it starts afresh. None if it learns nothing."""
        if not self.chain.learns:
            return None
        return (
            "episodic"
            if getattr(self.chain.model_stage, "episodic", False)
            else "continual"
            if self.continual
            else "corruption"
        )

    def seeded(self, seed: int) -> Chain:
        return self.chain.changing(lambda one: "seed" in one.settings and one.name not in self.own_seeds, seed=seed)

    @property
    def on_pair(self) -> bool:
        return self.on == "duo"

    @property
    def unadapted(self) -> "Run | None":
        """The baseline of a run on both models."""
        return Run(BothModels.name, Chain((BothModels(),)), self.on, self.fit) if self.on_pair else None

    @property
    def controls(self) -> dict[str, "Run"]:
        """The same chain with each control in the place of its method, by the control's name."""
        controls, stage = {}, self.chain.model_stage
        for control in stage.controls() if stage else ():
            chain = Chain((control, *self.chain.methods[1:]))
            controls[control.name] = replace(self, name=chain.name, chain=chain.resolve(self.on_pair))
        return controls

    @property
    def stored(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "chain": self.chain.stored,
            "on": self.on,
            "fit": self.fit,
            "continual": self.continual,
            "own_seeds": self.own_seeds,
        }

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Run":
        chain = Chain.read(stored["chain"]).resolve(stored["on"] == "duo")
        return cls(stored["name"], chain, stored["on"], stored["fit"], stored["continual"], tuple(stored["own_seeds"]))


PLAIN = Run(pipeline.PLAIN.name, pipeline.PLAIN)


@dataclass(frozen=True)
class Plan:
    """The arguments of an evaluation that can change its results. `evaluate` describes them."""

    data: Path
    runs: Mapping[str, Sequence[Run]]
    """Each order has its own runs, of which `PLAIN` is the first."""
    models: Sequence[str] = (DEFAULT_MODEL,)
    labels: Path | None = None
    small: str | None = None
    temperatures: str | tuple[float, float] | None = None
    corruptions: Sequence[str] = ()
    severities: Sequence[int] = ()
    seeds: Sequence[int] = (0,)
    batch_sizes: Sequence[int] = (16,)
    limit: int | None = None
    mix_corruptions: bool = False
    """The corruptions of a severity are shuffled into one stream."""
    mask_classes: bool = False
    upright: bool = True
    srgb: bool = True
    allow_truncated: bool = False
    save_logits: bool = False
    frost_textures: Path | None = None
    partner_image: Path | None = None
    loading: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `load` that can change logits, such as the precision."""

    def __post_init__(self) -> None:
        for name, values in {"order": self.runs, "seed": self.seeds, "batch size": self.batch_sizes}.items():
            if not values:
                raise StablettaError(f"An evaluation needs at least one {name}.")
        for size in self.batch_sizes:
            require_range("The batch size", size, 1)
        if self.mix_corruptions and any(run.fit == "oracle" for runs in self.runs.values() for run in runs):
            raise StablettaError("--fit oracle needs one corruption at a time, so it cannot go with --mix-corruptions.")
        if self.limit is not None:
            require_range("The limit", self.limit, 1)
        for order in self.runs:
            require_order(order)
        for seed in self.seeds:
            require_range("A seed", seed, 0, 2**63)

    @property
    def stored(self) -> dict[str, Any]:
        """The fields of settings.json. A new one needs its value for older folders in `migrations`."""
        stored = {
            "data": self.data,
            "runs": {order: [run.stored for run in runs] for order, runs in self.runs.items()},
            "models": self.models,
            "labels": self.labels,
            "small": self.small,
            "temperatures": self.temperatures,
            "corruptions": self.corruptions,
            "severities": self.severities,
            "seeds": list(self.seeds),
            "batch_sizes": list(self.batch_sizes),
            "limit": self.limit,
            "mix_corruptions": self.mix_corruptions,
            "mask_classes": self.mask_classes,
            "upright": self.upright,
            "srgb": self.srgb,
            "allow_truncated": self.allow_truncated,
            "save_logits": self.save_logits,
            "frost_textures": self.frost_textures,
            "partner_image": self.partner_image,
            "loading": dict(self.loading),
        }
        return json.loads(json.dumps(stored, default=lambda path: str(Path(path).resolve())))


def grid(
    chains: Sequence[str],
    *,
    duo: bool = False,
    members: bool = False,
    fits: Sequence[str | None] = (None,),
    resets: Sequence[str] = ("corruption",),
    seeded: bool = False,
    **settings: Any,
) -> list[Run]:
    """Return a run for every distinct combination, after the baselines and controls that belong beside it.

    A setting that is a list is tried with each of its values. With `members`, each model of the duo also adapts alone.
    `seeded` says that the user gave seeds. Like any setting, they reach each method that has none in its brackets.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    require_taken(settings, chains)
    require_effective(settings, [chain for text in chains for chain in _variants(text, settings)], duo)
    for reset in resets:
        require_choice("reset", reset, RESETS)
    runs, alone = [PLAIN, Run(PLAIN.name, PLAIN.chain, "small")] if duo else [PLAIN], []
    for text in chains:
        variants = [
            (chain.resolve(duo), reset == "continual")
            for reset in resets or ["corruption"]
            for chain in _variants(text, {"episodic": reset == "episodic" or None, **settings})
        ]
        if "episodic" in resets and variants[0][0].learns and not variants[0][0].takes("episodic"):
            warn(f"{text} has no episodic form, so it starts afresh for each corruption instead.")
        own_seeds = _own_seeds(text, variants[0][0], seeded)
        together = duo and variants[0][0].takes_both
        for fit in fits if together else [None]:
            on = "duo" if together else "model"
            own = [Run(text, chain, on, fit, continual, own_seeds) for chain, continual in variants]
            runs += [*filter(None, [own[0].unadapted]), *(one for run in own for one in run.controls.values()), *own]
        for (chain, continual), (at, on) in itertools.product(
            variants if duo and members else (), enumerate(("model", "small"))
        ):
            stage = chain.model_stage
            if isinstance(stage, Learning):
                single = Chain((stage.alone(at), *chain.methods[1:])).resolve(pair=False)
                run = Run(text, single, on, None, continual, own_seeds)
                alone += [*run.controls.values(), run]
    if set(resets) - {"corruption"} and not any(run.chain.learns for run in runs):
        raise StablettaError("--reset goes with a method that learns, such as tent.")
    if members and not alone:
        raise StablettaError("--members goes with a duo and a method that learns, such as tent.")
    return list(dict.fromkeys(runs + alone))


def _own_seeds(text: str, chain: Chain, seeded: bool) -> tuple[str, ...]:
    """Name the methods with a seed in brackets and, unless the user gave seeds, those whose default is not 0."""
    bracketed = [name for name, settings in read_chain(text) if "seed" in settings]
    return (*bracketed, *(one.name for one in chain.methods if not seeded and one.settings.get("seed", 0) != 0))


def _variants(text: str, settings: Mapping[str, Any]) -> Iterator[Chain]:
    taken = {name: value for name, value in settings.items() if name in settings_of([text])}
    for values in itertools.product(*(one if isinstance(one, list) else [one] for one in taken.values())):
        yield Chain.parse(text, dict(zip(taken, values, strict=True)))
