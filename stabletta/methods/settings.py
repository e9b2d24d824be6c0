"""A method's settings are the fields of its dataclass, checked against their annotations."""

import dataclasses
import math
import types
import typing
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from stabletta.core.errors import StablettaError, require_choice, require_range


def setting(
    default: Any,
    low: float = -math.inf,
    high: float | None = None,
    *,
    choices: Collection[str] = (),
    title: str = "",
    when: Callable[[Any], bool] = lambda method: True,
    for_pairs: bool = False,
) -> Any:
    """Return a field with a range or a list of choices. `title` is its name in messages.

    The setting plays a part only `when` that is true of its method and, if it is `for_pairs`, only on a duo.
    """
    rules = {"low": low, "high": high, "choices": choices, "title": title, "when": when, "for_pairs": for_pairs}
    return dataclasses.field(default=default, metadata=rules)


def setting_names(kind: Any) -> list[str]:
    """Return the names of the settings of a method or of its class."""
    return [field.name for field in dataclasses.fields(kind)]


def settings_in_effect(method: Any, pair: bool) -> dict[str, Any]:
    """Return the settings that play a part when the method runs on one model, or on a `pair`."""
    found = {}
    for field in dataclasses.fields(method):
        rules = _rules(field)
        if rules["when"](method) and (pair or not rules["for_pairs"]):
            found[field.name] = getattr(method, field.name)
    return found


def _rules(field: dataclasses.Field[Any]) -> dict[str, Any]:
    return {**setting(None).metadata, **field.metadata, "title": field.metadata.get("title") or field.name}


def check_settings(method: Any) -> None:
    """Refuse a value that does not fit its field.

    Each value also becomes the plain Python type that its field names, so equal settings compare equal.
    """
    kinds = _types(type(method))  # type: ignore[arg-type]
    for field in dataclasses.fields(method):
        object.__setattr__(method, field.name, _checked(getattr(method, field.name), kinds[field.name], _rules(field)))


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
        value = value.lower() if isinstance(value, str) else value
        require_choice(title, value, rules["choices"])
    elif kind is bool and value not in (True, False):
        raise StablettaError(f"{title} must be true or false, not {value!r}.")
    return kind(value) if kind in (int, float, bool, str) else value


@cache
def _types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
