"""A method's settings are the fields of its dataclass, checked against their annotations."""

import dataclasses
import math
import types
import typing
from collections.abc import Collection
from functools import cache
from typing import Any

from stabletta.core.errors import StablettaError, require_choice, require_range


def setting(
    default: Any, low: float = -math.inf, high: float | None = None, *, choices: Collection[str] = (), title: str = ""
) -> Any:
    """A field with a range or a list of choices. `title` is its name in messages."""
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "choices": choices, "title": title})


def check_settings(method: Any) -> None:
    """Each value also becomes the plain Python type that its field names, so equal settings compare equal."""
    kinds = _types(type(method))  # type: ignore[arg-type]
    for field in dataclasses.fields(method):
        rules = {**setting(None).metadata, **field.metadata}
        rules["title"] = rules["title"] or field.name
        object.__setattr__(method, field.name, _checked(getattr(method, field.name), kinds[field.name], rules))


def _checked(value: Any, kind: Any, rules: dict[str, Any]) -> Any:
    title, parts = rules["title"], typing.get_args(kind)
    if isinstance(kind, types.UnionType) or typing.get_origin(kind) is typing.Union:
        return None if value is None and type(None) in parts else _checked(value, parts[0], rules)
    if typing.get_origin(kind) is tuple:
        if not isinstance(value, Collection) or (parts[-1] is not ... and len(value) != len(parts)):
            raise StablettaError(
                f"{title} must be {'several' if parts[-1] is ... else len(parts)} values, not {value!r}."
            )
        return tuple(_checked(one, parts[0], rules) for one in value)
    if kind in (int, float):
        require_range(title, value, rules["low"], rules["high"], whole=kind is int)
    elif rules["choices"]:
        require_choice(title, value := value.lower() if isinstance(value, str) else value, rules["choices"])
    elif kind is bool and value not in (True, False):
        raise StablettaError(f"{title} must be true or false, not {value!r}.")
    return kind(value) if kind in (int, float, bool, str) else value


@cache
def _types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
