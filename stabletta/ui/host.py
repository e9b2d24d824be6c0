"""What the host of the app offers, and the loaded models, which all visitors share read-only."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from stabletta.core.choices import DINOV2, PRECISIONS, RESNET18, RESNET50, SIGLIP, VIT
from stabletta.core.devices import choose_device
from stabletta.core.errors import StablettaError, require_choice, warn
from stabletta.core.labels import Labels
from stabletta.data.conditions import Data
from stabletta.inference.preprocessing.finding import Finding
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.settling import settle
from stabletta.inference.recipe import Recipe
from stabletta.labelling.folder import Folder
from stabletta.labelling.given import Given
from stabletta.labelling.label import Request, known_labels
from stabletta.labelling.label_table import read_entries, table_for
from stabletta.labelling.teacher import AUTO, Teacher, load_teacher, teacher_names
from stabletta.models.checkpoints import MODEL_SUFFIXES
from stabletta.models.classifier import Classifier
from stabletta.models.duo import Duo, load_duo
from stabletta.models.image_text import ImageTextClassifier
from stabletta.models.loading import is_image_text, load
from stabletta.models.model import Model

ZERO_GPU = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
USUAL_NAMES = ("cat", "dog", "flower", "coffee", "wine", "mountain", "rocket", "building")
"""The classes of an image-text model, until the host or the visitor gives others."""

_TITLES = {RESNET50: "ResNet-50", RESNET18: "ResNet-18", VIT: "ViT-B/16", SIGLIP: "SigLIP", DINOV2: "DINOv2"}
_LOADED: dict[tuple[str, str], Any] = {}
_LOCKS: dict[tuple[str, str], threading.Lock] = {}


class HostError(StablettaError):
    """A fault in the host's own files. Its message may name their paths, so it goes to the log and not to a visitor."""


@dataclass(frozen=True)
class Subject:
    """The model or pair that a visitor has chosen to run."""

    name: str
    """A model's name or a pair's title."""
    categories: tuple[str, ...] = ()
    """The classes that the visitor gave to an image-text model."""
    finding: Finding | None = None
    """What the visitor's own pictures have shown of the preprocessing. No other visitor's answers depend on it."""


@dataclass(frozen=True)
class LocalFolder:
    """The folder that `label --open` was given."""

    path: Path
    contents: Folder
    table: Path
    """Where its labels are saved."""
    given: Given
    descriptions: Mapping[str, str]
    allow_truncated: bool

    @classmethod
    def opened(cls, request: Request) -> "LocalFolder":
        contents, table = request.open(), table_for(request.folder)
        read_entries(table)  # A damaged table is told in the terminal.
        given = Given.read(request.labels, contents.names)
        return cls(request.folder, contents, table, given, request.descriptions, request.allow_truncated)


@dataclass(frozen=True)
class Host:
    places: tuple[str, ...] = (RESNET50, RESNET18, VIT, SIGLIP)
    """The id or path of each model, the default one first. Visitors know them only by the names in `models`."""
    stream: Path | None = None
    """A labelled folder for the Adapt tab."""
    loading: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that `load` gets for every model."""
    recipe: Recipe | None = None
    """The recipe that the app opens on. Its models come first in `places`."""
    teacher_names: tuple[str | None, str | None] = (None, None)
    """The Label tab's image-text model and feature model."""
    folder: LocalFolder | None = None

    @classmethod
    def configured(
        cls,
        models: Sequence[str] = (),
        stream: Path | None = None,
        loading: Mapping[str, Any] | None = None,
        recipe: Path | None = None,
        teacher: str | None = None,
        features: str | None = None,
        folder: LocalFolder | None = None,
    ) -> "Host":
        """Check the settings and return the host. A Space has no command line, so variables can stand in for them."""
        models = models or [name.strip() for name in os.environ.get("STABLETTA_MODELS", "").split(",") if name.strip()]
        stream, recipe = stream or _path_in("STABLETTA_STREAM"), recipe or _path_in("STABLETTA_RECIPE")
        if stream is not None:
            Data(stream).dataset()
        tuned = Recipe.load(recipe) if recipe else None
        if tuned is not None:
            models = [*models, *(member.name for member in tuned.members[len(models) :])]
        teacher, features = (
            teacher or os.environ.get("STABLETTA_TEACHER"),
            features or os.environ.get("STABLETTA_FEATURES"),
        )
        teachers = teacher_names(teacher or SIGLIP, features or AUTO)
        host = cls(tuple(dict.fromkeys(models)) or cls.places, stream, loading or {}, tuned, teachers, folder)
        require_choice("precision", host.loading.get("precision", "auto"), PRECISIONS)
        choose_device(host.loading.get("device", "auto"))
        # `spaces` slows every torch call of the thread that imported it, to imitate a GPU.
        if ZERO_GPU:
            with ThreadPoolExecutor(1) as thread:
                thread.submit(host._load_all).result()
        # A mistake in the flags is told to whoever can mend it, and not to the first visitor.
        if models or host.loading.keys() & {"architecture", "labels"}:
            host.classifier(Subject(host.models[0]))
        return host

    @cached_property
    def models(self) -> tuple[str, ...]:
        """The names that visitors see: a published model's id or a local one's file name, numbered if two share it."""
        names = [Path(os.path.abspath(place)).name if is_local(place) else place for place in self.places]  # noqa: PTH100
        turns = (names[: at + 1].count(name) for at, name in enumerate(names))
        return tuple(name + f" ({turn})" * (turn > 1) for name, turn in zip(names, turns, strict=True))

    def place(self, name: str) -> str:
        require_choice("model", name, self.models)
        return self.places[self.models.index(name)]

    @property
    def pairs(self) -> dict[str, tuple[str, str]]:
        """The names in each duo, by its title. A host's own models are paired in the order given, large first."""
        known = [pair for pair in ((VIT, RESNET50), (RESNET50, RESNET18)) if set(pair) <= set(self.models)]
        pairs = (self.recipe is None and known) or list(pairwise(self.models))
        return {" + ".join(map(self.title, pair)): pair for pair in pairs}

    @property
    def lightest(self) -> str:
        """The default model of the tabs that run many images. A host's own model is the default everywhere."""
        is_usual = self.models[0] in _TITLES and self.recipe is None
        return RESNET18 if is_usual and RESNET18 in self.models else self.models[0]

    @property
    def recipes_subject(self) -> Subject:
        return Subject(next((title for title, pair in self.pairs.items() if pair == self._tuned), self.models[0]))

    @property
    def usual_names(self) -> Sequence[str]:
        return self.recipe.class_names if self.recipe else self.loading.get("labels") or USUAL_NAMES

    def title(self, name: str) -> str:
        return _TITLES.get(name) or name.rpartition("/")[2]

    def member_names(self, name: str) -> tuple[str, ...]:
        """Return the two names behind a pair's title, or a single model's own name."""
        names = self.pairs.get(name, (name,))
        require_choice("model", names[0], self.models)
        return names

    def is_published(self, name: str) -> bool:
        """Tell whether anybody can download this model's weights anyway. A model on the Hub may be private."""
        return self.place(name) in _TITLES

    def takes_names(self, name: str) -> bool:
        """Tell whether a visitor may name the classes. In a duo, an ordinary model's classes hold for both."""
        return all(_is_image_text(self.place(member)) for member in self.member_names(name))

    def model(self, subject: Subject) -> Model:
        return self.duo(subject) if subject.name in self.pairs else self.classifier(subject)

    def classifier(self, subject: Subject) -> Classifier:
        place = self.place(subject.name)
        if subject.name in self._tuned:
            model = self._recipes_model()
            loaded = model.lead if subject.name == self._tuned[0] else model.small
        else:
            loaded = self._named(place, [subject.name], partial(self._load, place))
        if subject.finding:
            return subject.finding.applied(loaded)
        is_named_anew = subject.categories and isinstance(loaded, ImageTextClassifier)
        return _with_labels(loaded, subject.categories) if is_named_anew else loaded

    def duo(self, subject: Subject) -> Duo:
        members = self.member_names(subject.name)
        if members == self._tuned and not subject.categories:
            return self._recipes_model()
        ordinary = (name for name in members if not _is_image_text(self.place(name)))
        categories = next((self.classifier(Subject(name)).labels.names for name in ordinary), subject.categories)
        large, small = (self.classifier(Subject(name, categories)) for name in members)
        return load_duo(large, small)

    def teacher(self) -> Teacher:
        return self._once(repr(self.teacher_names), lambda how: load_teacher(*self.teacher_names, how))

    @property
    def _tuned(self) -> tuple[str, ...]:
        return self.models[: len(self.recipe.members)] if self.recipe else ()

    def _load(self, place: str, how: dict[str, Any]) -> Classifier:
        return settle(load(place, default_labels=self.usual_names, **how), self._pictures).told()

    def _pictures(self, labels: Labels) -> Pictures:
        """Return the host's own pictures, which alone may decide a preprocessing for all visitors."""
        if self.folder:
            saved = read_entries(self.folder.table)
            return known_labels(self.folder.contents.pictures, self.folder.given, saved, labels)
        return Pictures.of_data(Data(self.stream), labels) if self.stream else Pictures()

    def _recipes_model(self) -> Any:
        recipe = self.recipe
        assert recipe is not None
        # Where the recipe's own place is gone, its message says what to do.
        places = zip(self.places, recipe.members, strict=False)
        moved = [None if place == own.name else place for place, own in places]
        key = repr((moved, recipe.members, recipe.temperatures))
        return self._named(key, self._tuned, lambda how: recipe.model(*moved, **how))

    def _load_all(self) -> None:
        """Load every model and pair, so that each worker that ZeroGPU forks has them and no visitor pays for it."""
        for name in (*self.models, *self.pairs):
            try:
                self.model(Subject(name, tuple(self.usual_names)[:2] if self.takes_names(name) else ()))
            except StablettaError as error:
                warn(f"{name} cannot be offered. {error}")
        try:
            self.teacher()
        except StablettaError as error:
            warn(f"The teacher cannot be offered. {error}")

    def _named(self, place: str, names: Sequence[str], loader: Callable[[dict[str, Any]], Any]) -> Any:
        """Load a model, and give its members the `names` that visitors know, since reports and messages repeat them."""

        def load_and_name(how: dict[str, Any]) -> Any:
            model = loader(how)
            lead = model.lead.named(names[0])
            return replace(model, large=lead, small=model.small.named(names[1])) if model.is_pair else lead

        return self._once(repr((place, names)), load_and_name)

    def _once(self, what: str, loader: Callable[[dict[str, Any]], Any]) -> Any:
        key = what, repr(self.loading)
        if key in _LOADED:  # Without the lock, which a forked worker could find held for ever.
            return _LOADED[key]
        with _LOCKS.setdefault(key, threading.Lock()):
            if key not in _LOADED:
                # On ZeroGPU the server has no GPU. A worker copies the weights to its own, too briefly to tune.
                engine = {"device": "cpu", "backend": "eager", "precision": "auto"} if ZERO_GPU else {}
                try:
                    _LOADED[key] = loader({**self.loading, **engine})
                except StablettaError as error:
                    raise HostError(str(error)) from error
            return _LOADED[key]


def is_local(place: str) -> bool:
    """Tell a file or folder of the host's, even a missing one, from a published model's id."""
    path = Path(place).expanduser()
    is_a_file_name = path.suffix.lower() in MODEL_SUFFIXES and len(path.parts) < 3
    return path.exists() or path.is_absolute() or place.startswith(".") or is_a_file_name


def _path_in(variable: str) -> Path | None:
    return Path(os.environ[variable]) if os.environ.get(variable) else None


@lru_cache(maxsize=16)
def _with_labels(classifier: ImageTextClassifier, names: tuple[str, ...]) -> Classifier:
    return classifier.with_labels(names)


@cache
def _is_image_text(place: str) -> bool:
    try:
        return place == SIGLIP if place in _TITLES else is_image_text(place)
    except StablettaError:  # A model that cannot be had is reported when it is run.
        return False
