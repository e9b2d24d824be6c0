"""Write reference.md from the table of methods and the commands: `python docs/write_reference.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from stabletta.cli import app
from stabletta.cli.model_flags import ModelFlags
from stabletta.methods.table import table

PAGE = Path(__file__).with_name("reference.md")


def methods() -> Iterator[str]:
    yield "## Methods\n"
    yield "[Methods](methods.md) says which to use. Settings go in brackets, as in `centre(strength=0.5)`.\n"
    yield "| Method | Stage | What it does | Needs | Settings |\n|---|---|---|---|---|"
    for name, kind in table().items():
        settings = ", ".join(f"`{key}={value}`" for key, value in kind().settings.items() if key != "portable")
        yield f"| `{name}` | {kind.stage} | {kind.summary} | {', '.join(kind.needs)} | {settings} |"


def flags(parameters: list[Any]) -> Iterator[str]:
    yield "| Flag | Default | Meaning |\n|---|---|---|"
    for one in parameters:
        name = one.opts[0] if one.opts[0].startswith("-") else one.name.upper()
        default = (
            "required" if one.required else "" if one.default is None or one.default is False else f"`{one.default}`"
        )
        yield f"| `{name}` | {default} | {one.help.replace('the methods below', 'the methods')} |"


def commands(group: Any, path: str = "stabletta") -> Iterator[str]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
            continue
        shared = ModelFlags.__annotations__.keys() if any(one.name == "architecture" for one in command.params) else ()
        yield f"\n## `{path} {name}`\n"
        yield " ".join(command.help.split()) + " It also takes the [model flags](#model-flags)." * bool(shared) + "\n"
        yield from flags([one for one in command.params if one.name not in shared])


def reference() -> str:
    root: Any = typer.main.get_command(app)
    shared = [one for one in root.commands["predict"].params if one.name in ModelFlags.__annotations__]
    head = "# Reference\n\n"
    head += "This page lists every method, command and flag. `stabletta --help` shows the commands in a terminal, and "
    head += "`python docs/write_reference.py` writes this page from the code.\n"
    return "\n".join([head, *methods(), "\n## Model flags\n", *flags(shared), *commands(root)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
