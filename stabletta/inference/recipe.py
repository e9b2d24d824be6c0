"""A recipe: a chain with all that it learned, and the model that it belongs to."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.packing import unpack
from stabletta.core.storage import read_json, write_json
from stabletta.methods.chain import Chain
from stabletta.methods.learned.base import Linear
from stabletta.methods.learned.fixed import Fixed
from stabletta.methods.learned.restraint import Restraint
from stabletta.methods.wording import as_step
from stabletta.models.classifier import Classifier
from stabletta.models.duo import load_duo
from stabletta.models.hub import cached_revisions
from stabletta.models.last_layer import last_layer, with_last_layer
from stabletta.models.loading import load
from stabletta.models.model import Model, ModelSource
from stabletta.models.preprocessing import as_fields, from_fields

FORMAT = 3
"""Earlier formats read the same. Format 2 lacks the stage `taught`, new classes and the bare network. Format 1 also
lacks the stages `look-alikes` and `restraint`, and the revision of a Hub model."""
BESIDE = "./"
"""A model whose name begins so is looked for beside the recipe."""
_PREPROCESSING_ARGUMENTS = {"preprocessing", "size", "mean", "std", "bgr", "framing"}


@dataclass(frozen=True)
class Member:
    """One of a recipe's models."""

    name: str
    fingerprint: str
    preprocessing: Mapping[str, Any]
    arguments: Mapping[str, Any] | None
    """The arguments of `load`. They are None for a Python module, which only its owner can make again."""
    revision: str | None = None
    """The commit of a model from the Hub, whose latest weights may be others by now."""

    @classmethod
    def of(cls, classifier: Classifier) -> "Member":
        is_local = classifier.arguments is not None and Path(classifier.name).expanduser().exists()
        name = str(Path(classifier.name).expanduser().absolute()) if is_local else classifier.name
        return cls(
            name, classifier.fingerprint, preprocessing_of(classifier), classifier.arguments, classifier.revision
        )

    def stored(self, folder: Path) -> dict[str, Any]:
        """Return its fields. A file's place is also given from the recipe's folder, so that both can move together."""
        near = os.path.relpath(self.name, folder) if Path(self.name).anchor == folder.anchor else None
        near = self.name if self.name.startswith(BESIDE) else near
        stored = {"name": self.name, "relative": near, "revision": self.revision, "fingerprint": self.fingerprint}
        return stored | {"preprocessing": self.preprocessing, "arguments": self.arguments}

    @classmethod
    def read(cls, stored: Mapping[str, Any], folder: Path) -> "Member":
        name = stored["name"]
        if stored["relative"] and not Path(name).exists():
            places = folder / stored["relative"], folder / Path(name).name
            name = next((os.path.normpath(place) for place in places if place.exists()), name)
        return cls(name, stored["fingerprint"], stored["preprocessing"], stored["arguments"], stored.get("revision"))

    def load(self, model: str | os.PathLike[str] | nn.Module | None, given: Mapping[str, Any]) -> Classifier:
        if model is None and self.arguments is None:
            raise StablettaError(f"This recipe was tuned on a Python module ({self.name}), so pass that model with it.")
        is_local = Path(self.name).is_absolute() or self.name.startswith(BESIDE) or Path(self.name).exists()
        if model is None and is_local and not Path(self.name).exists():
            raise StablettaError(f"The recipe's model is not at {self.name}. Say where it is with --model.")
        chosen = {name: value for name, value in given.items() if value is not None and value != "auto"}
        arguments, pins = {**(self.arguments or {}), **chosen}, not _PREPROCESSING_ARGUMENTS.isdisjoint(chosen)
        if model is None and not is_local:
            # A recipe of format 1 names no commit, but the one that it was tuned on may still be in the cache.
            for revision in [self.revision] if self.revision else cached_revisions(self.name):
                with suppress(StablettaError):
                    found = load(self.name, revision=revision, **arguments)
                    if found.fingerprint == self.fingerprint:
                        return self.pinned(found, not pins)
        return self.pinned(load(self.name if model is None else model, **arguments), not pins)

    def pinned(self, classifier: Classifier, may_change: bool) -> Classifier:
        """Return the classifier with a preprocessing that no search changes. If it `may_change`, it is the recipe's."""
        if may_change and preprocessing_of(classifier) != self.preprocessing:
            classifier = classifier.preprocessed_by(
                from_fields(self.preprocessing), {"preprocessing": self.preprocessing}
            )
        return classifier.assuming(frozenset()) if classifier.assumed else classifier


@dataclass(frozen=True)
class Recipe:
    """What `tune` has found: a chain with all that it learned, and the model that it belongs to.

    Give it to `predict`, `evaluate` or `export`, or `save` it and give them the file.

    Attributes:
        chain: The methods, with their settings and learned values.
        members: The one model or the two that it was tuned for, with their weights' fingerprints.
        class_names: The model's classes, followed by any that only the labels had.
        temperatures: Those of a duo, and otherwise None.
        measured: What `tune` found on images that played no part in its choice, such as `top1` and `plain_top1`.
            Those two are None if no random sample had labels.
        new_classes: Those of `class_names` that the model itself lacks.

    Example:
        >>> recipe = stabletta.Recipe.load("recipe.json")
        >>> stabletta.predict("photo.jpg", recipe=recipe).sure in (True, False)
        True
        >>> recipe.save("copy.json")
        >>> stabletta.Recipe.load("copy.json").steps == recipe.steps
        True
    """

    chain: Chain
    members: tuple[Member, ...]
    class_names: tuple[str, ...]
    temperatures: tuple[float, float] | None = None
    measured: Mapping[str, Any] = field(default_factory=dict)
    new_classes: tuple[str, ...] = ()
    folds: Chain | None = None
    """The stages of the bare network. Unless they have a model stage of their own, they follow the chain's."""
    loaded: Model | None = field(default=None, compare=False)
    """Its own model, once it has been in hand, so that each call does not load it again."""

    @classmethod
    def of(cls, chain: Chain, model: Model, measured: Mapping[str, Any], folds: Chain | None = None) -> "Recipe":
        model = chain.subject(model)
        pair = model.details.get("temperatures")
        temperatures = (pair["large"], pair["small"]) if pair else None
        members, names = tuple(map(Member.of, model.members)), model.labels.names
        return cls(chain, members, names, temperatures, measured, _new_classes(model), folds, _pinned(members, model))

    def __repr__(self) -> str:
        return f"Recipe({self.chain.name} on {' + '.join(member.name for member in self.members)})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, loaded=None))

    @property
    def steps(self) -> list[str]:
        """What each stage does, in plain words."""
        return [f"{method.name}: {as_step(method)}." for method in self.chain.methods]

    def model(self, name: ModelSource | None = None, small: str | None = None, **arguments: Any) -> Model:
        """Return the recipe's model, or the same weights from the places given. `arguments` go to `load`."""
        if not (name is None or isinstance(name, str | os.PathLike | nn.Module)):
            return self._fitting(name)
        is_own = name is None and small is None and not arguments
        if is_own and self.loaded is not None:
            return self.loaded
        if small is not None and len(self.members) == 1:
            raise StablettaError("This recipe has one model, so it takes no --small.")
        first, *others = (one.load(given, arguments) for one, given in zip(self.members, (name, small), strict=False))
        model = self._fitting(load_duo(first, others[0], self.temperatures) if others else first)
        if is_own:
            object.__setattr__(self, "loaded", model)
        return model

    @property
    def bare_chain(self) -> Chain:
        """All that one network can hold: the weights that were learned, and the linear stages."""
        folds = self.folds or Chain(tuple(stage for stage in self.chain.methods if isinstance(stage, Linear)))
        return Chain((*filter(None, [folds.model_stage or self.chain.model_stage]), *folds.set_stages))

    @property
    def spared(self) -> frozenset[int]:
        """The classes that its pictures hardly showed, whose answers it leaves as they were."""
        leads = (unpack(stage.leads) for stage in self.chain.methods if isinstance(stage, Restraint))
        return frozenset(index for own in leads for index in own.isinf().nonzero()[:, 0].tolist())

    def bare(self, model: Model) -> Classifier:
        """Return the recipe's model with `bare_chain` folded into its weights."""
        if len(self.members) > 1:
            raise StablettaError("This recipe runs two models, so it cannot become the weights of one.")
        chain, classifier = self.bare_chain, model.lead
        if isinstance(chain.model_stage, Fixed):
            classifier = chain.model_stage.applied(classifier)
        matrix = last_layer(classifier)
        if matrix is None:
            cause = "is a graph" if "layers" not in model.abilities else "has no linear last layer for these classes"
            raise StablettaError(f"{model.name} {cause}, so this recipe cannot be folded into its weights.")
        for stage in chain.set_stages:
            assert isinstance(stage, Linear)
            matrix = stage.folded(matrix)
        return classifier.running(with_last_layer(classifier.network, matrix), compiled=True)

    def _fitting(self, model: Model) -> Model:
        model = _pinned(self.members, model)
        if self.new_classes:
            model = model.lead.grown(self.new_classes[len(_new_classes(model)) :])
        self.require_fits(model)
        return model

    def require_fits(self, model: Model) -> None:
        """Refuse a model whose weights, classes, preprocessing or temperatures are not those it was tuned with."""
        if len(model.members) < len(self.members):
            raise StablettaError(f"This recipe is for a duo, with {self.members[1].name} as its small model.")
        for ours, theirs in zip(self.members, model.members, strict=False):
            own_classes = len(theirs.labels) - theirs.network.added == len(self.class_names) - len(self.new_classes)
            if ours.fingerprint != theirs.fingerprint or not own_classes:
                raise StablettaError(f"This recipe was tuned for other weights or classes than {theirs.name} has now.")
            if ours.preprocessing != preprocessing_of(theirs):
                raise StablettaError(
                    f"This recipe was tuned with another preprocessing: {json.dumps(ours.preprocessing)}."
                )
            if theirs.labels.names[: len(self.class_names)] != self.class_names:
                raise StablettaError(
                    f"This recipe has other class names, such as {self.class_names[0]!r}, than the model."
                )
        if self.temperatures and tuple(model.details["temperatures"].values()) != self.temperatures:
            raise StablettaError("This recipe was tuned with the temperatures {} and {}.".format(*self.temperatures))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. The file appears only when it is whole."""
        folder = Path(path).absolute().parent
        content = {"format": FORMAT, "steps": self.steps, "measured": self.measured}
        content |= {"models": [member.stored(folder) for member in self.members], "temperatures": self.temperatures}
        content |= {"class_names": self.class_names, "new_classes": self.new_classes}
        content |= {"chain": self.chain.stored, "folds": self.folds and self.folds.stored}
        write_json(Path(path), content | {"checksum": _checksum(content)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recipe":
        """Read a recipe of any release. A file that is damaged or is none raises a `StablettaError`."""
        content = read_json(Path(path), "a recipe", FORMAT)
        try:
            if len(content["chain"]) != len(content["steps"]) or not (content["chain"] and content["models"]):
                raise StablettaError(f"{path} is not a whole recipe: a stage or a model is missing.")
            if content["checksum"] != _checksum(content):
                raise StablettaError(f"{path} is damaged: its learned values do not match its checksum.")
            members = tuple(Member.read(member, Path(path).absolute().parent) for member in content["models"])
            temperatures = content["temperatures"] and tuple(content["temperatures"])
            chain, folds = Chain.read(content["chain"]), Chain.read(content["folds"]) if content.get("folds") else None
            names, new = tuple(content["class_names"]), tuple(content.get("new_classes", ()))
            return cls(chain, members, names, temperatures, content["measured"], new, folds)
        except (KeyError, TypeError, AttributeError) as error:
            raise StablettaError(f"{path} is not a whole recipe: {first_line(error)} is wrong or missing.") from error


def preprocessing_of(classifier: Classifier) -> dict[str, Any]:
    """Return a classifier's preprocessing as JSON values, under the names of `Preprocessing`'s fields."""
    network = classifier.network
    mean, std = ([round(value, 6) for value in values.flatten().tolist()] for values in (network.mean, network.std))
    return as_fields(classifier.preprocessing) | {"mean": mean, "std": std}


def _pinned(members: Sequence[Member], model: Model) -> Model:
    """Give each classifier whose preprocessing is only assumed that of the recipe's member."""
    pinned = [ours.pinned(theirs, bool(theirs.assumed)) for ours, theirs in zip(members, model.members, strict=False)]
    return model.with_members([*pinned, *model.members[len(pinned) :]])


def _new_classes(model: Model) -> tuple[str, ...]:
    return model.labels.names[len(model.labels) - model.lead.network.added :]


def _checksum(content: Mapping[str, Any]) -> str:
    """Hash the packed values alone. The numbers, such as the threshold, are there to be read and changed."""
    chain = [*content["chain"], *(content.get("folds") or ())]
    texts = [value for stage in chain for _, value in sorted(stage["settings"].items()) if isinstance(value, str)]
    return hashlib.sha256(" ".join(text for text in texts if " " in text).encode()).hexdigest()[:16]
