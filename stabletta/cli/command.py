"""What every command passes through: the model flags, the check of its outputs, and help that lists the methods."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from stabletta.cli.method_flags import MethodFlags
from stabletta.cli.model_flags import ModelFlags
from stabletta.core.overwriting import require_safe, require_writable


@dataclass(frozen=True)
class Writes:
    """Marks an option as an output, in its annotation. Every other argument that names a file is an input."""

    kind: str | None = None
    """A key of `overwriting.RECOGNISERS`. None for a folder."""
    beside: Callable[[Path], Mapping[Path, str]] = field(default=lambda path: {})
    """Names the other files that the option stands for, with their kinds."""
    updates: str | None = None
    """The one input that it may replace."""


def study_folder(name: str) -> Writes:
    return Writes(beside=lambda out: {out / f"{name}.json": "a study", out / f"{name}.html": "a report"})


def checked(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command as Typer takes it: with its groups of flags spelled out, and its outputs checked first."""
    hints = typing.get_type_hints(command, include_extras=True)
    marks = {name: one for name, hint in hints.items() for one in typing.get_args(hint) if isinstance(one, Writes)}
    settings = MethodFlags.parameters() if "settings" in hints else []
    flags = list(inspect.signature(ModelFlags).parameters.values()) if "flags" in hints else []

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        outputs: list[tuple[Path, str]] = []
        for name, mark in marks.items():
            path = arguments[name]
            if path is not None:
                outputs += [*([(path, mark.kind)] if mark.kind else []), *mark.beside(path).items()]
                if mark.kind is None:
                    require_writable(path, path)
        skipped = {*marks, *(mark.updates for mark in marks.values())}
        require_safe(outputs, _paths([value for name, value in arguments.items() if name not in skipped]))
        if settings:
            arguments["settings"] = MethodFlags({one.name: arguments.pop(one.name) for one in settings})
        if flags:
            arguments["flags"] = ModelFlags(**{one.name: arguments.pop(one.name) for one in flags})
        command(**arguments)

    own = [one for one in inspect.signature(command).parameters.values() if one.name not in ("settings", "flags")]
    parameters = own + [one.replace(kind=one.KEYWORD_ONLY) for one in (*settings, *flags)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def _paths(values: Sequence[Any]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _paths(value)
        elif isinstance(value, Path) or (isinstance(value, str) and "." in value and len(value) < 255):
            yield Path(value)


class ListingMethods(TyperCommand):
    """The table of methods needs torch, so it is read only when this help is shown."""

    def format_epilog(self, context: Any, formatter: Any) -> None:
        from stabletta.methods.base import STAGES
        from stabletta.methods.table import table

        for stage in STAGES:
            with formatter.section(f"Methods of the {stage} stage"):
                formatter.write_dl([(name, f"{one.summary}.") for name, one in table().items() if one.stage == stage])
