"""Chains such as `tent+scales+centre(strength=0.5)`: at most one model stage and one view stage, then set stages."""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from stabletta.core.errors import Message, StablettaError, require_choice, require_range
from stabletta.imaging.framing import Framing
from stabletta.methods import table
from stabletta.methods.base import STAGES, Method, ModelMethod, SetMethod, ViewMethod
from stabletta.methods.learned.base import Learned
from stabletta.methods.set_stage.gate import Gate
from stabletta.methods.settings import setting_names, settings_in_effect
from stabletta.methods.view_stage.auto import Auto
from stabletta.models.gate import STREAM_WINDOW
from stabletta.models.model import Model

_LACKS = {
    "features": "the features before the model's last linear layer",
    "layers": "to reach into the model's layers",
    "gradients": "gradients",
    "normalisation": "BatchNorm, LayerNorm or GroupNorm layers",
}
_WORDS = {"true": True, "on": True, "false": False, "off": False, "none": None}


@dataclass(frozen=True)
class Chain:
    """Some methods, in the order of their stages."""

    methods: tuple[Method, ...]

    def __post_init__(self) -> None:
        # The gate makes the logits anew from the members', so no other set stage may come before it.
        ordered = sorted(self.methods, key=lambda one: (STAGES.index(one.stage), not isinstance(one, Gate)))
        object.__setattr__(self, "methods", tuple(ordered))
        for stage in STAGES[:2]:
            names = [method.name for method in self.methods if method.stage == stage]
            if len(names) > 1:
                raise StablettaError(
                    f"{names[0]} and {names[1]} are both {stage}-stage methods, and a chain has at most one. "
                    f"To compare them in eval, write {names[0]},{names[1]}."
                )

    @classmethod
    def parse(cls, text: str, shared: Mapping[str, Any] | None = None, earlier: Method | None = None) -> "Chain":
        """Read a chain. Each `shared` setting goes to the methods that have it, unless their brackets say otherwise.

        A method of the same kind as `earlier` takes that one's settings as its defaults.
        """
        shared = {key: value for key, value in (shared or {}).items() if value is not None}
        require_taken(shared, [text])
        require_range("The seed", shared.get("seed", 0), 0, 2**63)
        methods = []
        for name, own in read_chain(text):
            kind = table.find(name)
            if issubclass(kind, Learned):
                raise StablettaError(f"{name} is learned from labelled images: run tune, and use its recipe.")
            defaults = earlier.settings if earlier is not None and type(earlier) is kind else {}
            taken = {key: value for key, value in shared.items() if key in setting_names(kind)}
            methods.append(table.build(name, {**defaults, **taken, **own}))
        return cls(tuple(methods))

    @property
    def name(self) -> str:
        return "+".join(method.name for method in self.methods)

    @property
    def model_stage(self) -> ModelMethod | None:
        return next((method for method in self.methods if isinstance(method, ModelMethod)), None)

    @property
    def view_stage(self) -> ViewMethod | None:
        return next((method for method in self.methods if isinstance(method, ViewMethod)), None)

    @property
    def set_stages(self) -> list[SetMethod]:
        return [method for method in self.methods if isinstance(method, SetMethod)]

    @property
    def deferred(self) -> list[SetMethod]:
        """The set stages that must wait for other batches, and all after them."""
        stages = self.set_stages
        return stages[next((at for at, one in enumerate(stages) if one.reach in ("past", "set")), len(stages)) :]

    @property
    def learns(self) -> bool:
        return self.model_stage is not None and self.model_stage.learns

    @property
    def order_matters(self) -> bool:
        return any(method.order_matters for method in self.methods)

    @property
    def takes_both(self) -> bool:
        """Whether it runs on both models of a duo, and not on the large one alone. The first stage decides."""
        first = self.methods[0]
        return "pair" in first.needs if isinstance(first, ViewMethod) else "one model" not in first.needs

    def needs(self, need: str) -> bool:
        return any(need in method.needs for method in self.methods)

    def takes(self, name: str) -> bool:
        return any(name in method.settings for method in self.methods)

    def changing(self, which: Callable[[Method], bool], **settings: Any) -> "Chain":
        """Return the chain with these settings in the methods that `which` picks.

        A setting's name alone does not say what it means: a stranger's `n` need not count views.
        """
        return Chain(tuple(replace(one, **settings) if which(one) else one for one in self.methods))

    def resolve(self, pair: bool, sequence: bool = False, key_frames: bool = False) -> "Chain":
        """Return what runs on one model or a `pair`, for images that may be a `sequence`, or a clip's `key_frames`.

        `auto` makes its choice, and settings that play no part go back to their defaults, so that chains which compute
        the same are equal.
        """
        resolved: list[Method] = []
        for method in self.methods:
            if "pair" in method.needs and not pair:
                raise StablettaError(f"{method.name} needs a second model: pass --small, or use load_duo in Python.")
            if isinstance(method, Auto):
                resolved += method.choice(pair, sequence and not self.needs("order"), key_frames)
            else:
                resolved.append(type(method)(**settings_in_effect(method, pair)))
        return Chain(tuple(resolved))

    def gated(self, model: Model, is_stream: bool = False) -> "Chain":
        """Return the chain with the gate, if the model is a duo that the gate weighs. A stream gets a window."""
        chain = self
        if model.is_gated and self.takes_both and not self.needs("members"):
            chain = Chain((*self.methods, Gate(STREAM_WINDOW if is_stream or self.order_matters else 0)))
        return chain.changing(lambda one: isinstance(one, Gate) and one.teacher is None, teacher=model.teacher)

    def subject(self, model: Model) -> Model:
        """Return the part of `model` that the chain runs on, which must offer what its methods need."""
        subject = model if self.takes_both else model.lead
        for method in self.methods:
            for need in method.needs:
                if need in _LACKS and need not in subject.abilities:
                    finding = f"{method.name} needs {_LACKS[need]}, which {subject.name} does not offer."
                    raise StablettaError(Message(finding, "method unfit"))
        return subject

    def framings(self, model: Model) -> list[Framing]:
        """Return the cuts that a batch must carry, the plain answer's first."""
        subject, view = self.subject(model), self.view_stage
        if view is None or (view.portable and self.model_stage):
            return subject.framings()
        return [subject.lead.framing] if view.portable else subject.framings(view.framings)

    @property
    def stored(self) -> list[dict[str, Any]]:
        return [table.store(method) for method in self.methods]

    @classmethod
    def read(cls, stored: Iterable[Mapping[str, Any]]) -> "Chain":
        return cls(tuple(map(table.restore, stored)))


def settings_of(chains: Iterable[str]) -> set[str]:
    """Return the names of the settings that any method of these chains has."""
    return {setting for text in chains for name, _ in read_chain(text) for setting in setting_names(table.find(name))}


def require_taken(names: Iterable[str], chains: Collection[str]) -> None:
    """Refuse a setting that no method of these chains has. A seed is the whole run's, so any chain may be given one."""
    taken = settings_of(chains) | {"seed"}
    for name in (name for name in names if name not in taken):
        require_choice("setting", name, sorted(settings_of(table.table())))
        takers = [other for other, kind in table.table().items() if name in setting_names(kind)]
        raise StablettaError(
            f"Nothing in {', '.join(chains) or 'this run'} has the setting {name}. "
            f"Leave it out, or choose a method that has it: {', '.join(takers)}."
        )


def require_effective(names: Iterable[str], chains: Collection[Chain], pair: bool) -> None:
    """Refuse a setting that its methods have but never use here, as K under the logit vote or a mode for one model."""

    def is_dropped(method: Method, name: str) -> bool:
        is_usual = method.settings[name] == type(method)().settings[name]
        return not is_usual and name not in settings_in_effect(method, pair)

    for name in names:
        takers = [method for chain in chains for method in chain.methods if name in method.settings]
        if takers and all(is_dropped(method, name) for method in takers):
            raise StablettaError(
                f"{name} plays no part in {takers[0].name} with this model and its other settings. Leave it out."
            )


def read_chain(text: str) -> list[tuple[str, dict[str, Any]]]:
    """Return each method's name, with the settings in its brackets."""
    stages = []
    for part in split(text, "+") if isinstance(text, str) else [""]:
        found = re.fullmatch(r"([^()]+?)\s*(?:\((.*)\))?", part)
        if not found:
            raise StablettaError(f"Cannot read {text!r} as a chain. Write it like scales+centre(strength=0.5).")
        pairs = [pair.partition("=") for pair in split(found[2] or "", ",") if pair]
        stages.append((found[1], {key.strip().replace("-", "_"): _value(value.strip()) for key, _, value in pairs}))
    return stages


def split(text: str, separator: str) -> list[str]:
    """Split text at each separator that is outside brackets."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter == "(") - (letter == ")")
        if letter == separator and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts]


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return _WORDS.get(text.lower(), text)
