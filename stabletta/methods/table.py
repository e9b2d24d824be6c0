"""The one table of methods: those in the stage folders, those of installed packages, and those registered in Python."""

import pkgutil
import re
import threading
from collections.abc import Mapping
from importlib import import_module, metadata
from typing import Any, TypeVar

from stabletta.core.errors import StablettaError, first_line, require_choice, warn
from stabletta.methods.base import STAGES, Method
from stabletta.methods.learned.base import Learned
from stabletta.methods.settings import setting_names

ENTRY_POINTS = "stabletta.methods"

Kind = TypeVar("Kind", bound=type[Method])

_TABLE: dict[str, type[Method]] = {}
_LOCK = threading.RLock()
_searched = False


def register(kind: Kind) -> Kind:
    """Make a method usable by its name in every chain. Use it as a class decorator, above `dataclass`.

    Args:
        kind: A subclass of `ViewMethod`, `SetMethod` or `ModelMethod`, with a `name` and a `summary`.

    Returns:
        The same class.

    Raises:
        StablettaError: The class is no such method, has settings but is no dataclass, or has another method's name.

    Example:
        >>> @stabletta.register
        ... class Cooler(stabletta.SetMethod):
        ...     name = "cooler"
        ...     summary = "Halves the logits"
        ...     reach = "image"
        ...
        ...     def correct(self, outputs):
        ...         return outputs.logits / 2
        >>> answer = stabletta.predict("photo.jpg", model, "cooler")
        >>> answer.confidence < answer.plain.confidence
        True
    """
    if not isinstance(kind, type) or getattr(kind, "stage", None) not in STAGES:
        raise StablettaError(f"{kind!r} is not a subclass of ModelMethod, ViewMethod or SetMethod.")
    if not re.fullmatch(r"[A-Za-z][\w-]*", getattr(kind, "name", ""), re.ASCII) or not hasattr(kind, "summary"):
        raise StablettaError(f"{kind.__name__} needs a summary, and a name of letters, digits and hyphens.")
    loose = set(vars(kind).get("__annotations__", ())) - set(vars(kind).get("__dataclass_fields__", ()))
    if loose:
        raise StablettaError(f"{kind.__name__} has the setting {min(loose)}, so it needs @dataclass(frozen=True).")
    # Our own come first, so that no other method can take their names.
    known = (_TABLE if kind.__module__.startswith(f"{__package__}.") else table(learned=True)).get(kind.name, kind)
    # A notebook defines the same class again and again.
    if (known.__module__, known.__qualname__) != (kind.__module__, kind.__qualname__):
        raise StablettaError(f"There already is a method called {kind.name}, in {known.__module__}.")
    _TABLE[kind.name] = kind
    return kind


def table(learned: bool = False) -> dict[str, type[Method]]:
    """Return the methods by name, in stage order. With `learned`, include those that occur only in recipes."""
    global _searched
    with _LOCK:
        if not _searched:
            _searched = True
            _search()
        listed = (entry for entry in _TABLE.items() if learned or not issubclass(entry[1], Learned))
        return dict(sorted(listed, key=lambda entry: (STAGES.index(entry[1].stage), entry[0])))


def find(name: str) -> type[Method]:
    known = table(learned=True)
    if name not in known:
        require_choice("method", name, table())
    return known[name]


def build(name: str, settings: Mapping[str, Any]) -> Method:
    kind = find(name)
    names = setting_names(kind)
    for key in settings:
        if key not in names:
            known = f"Its settings are: {', '.join(names)}." if names else "It has none."
            raise StablettaError(f"{name} has no setting {key!r}. {known}")
    return kind(**settings)


def store(method: Method) -> dict[str, Any]:
    """Return a method with every setting, so that a later default changes nothing. A new setting takes its default."""
    return {"method": method.name, "settings": method.settings}


def restore(stored: Mapping[str, Any]) -> Method:
    return build(stored["method"], stored["settings"])


def _search() -> None:
    for name in (*(f"{stage}_stage" for stage in STAGES), "learned"):
        folder = import_module(f"{__package__}.{name}")
        for module in pkgutil.iter_modules(folder.__path__):
            import_module(f"{folder.__name__}.{module.name}")
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            # It names a class, or a module that registers its own.
            found = entry.load()
            if isinstance(found, type):
                register(found)
        except Exception as error:  # Someone else's code must not stop the other methods.
            warn(f"The method {entry.name} ({entry.value}) cannot be loaded: {first_line(error)}")
