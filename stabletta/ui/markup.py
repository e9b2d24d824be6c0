"""The app's HTML. Every value is escaped, so users' text stays text."""

import base64
from typing import Any

import jinja2

from stabletta.core.text import printable
from stabletta.reporting.markup import LOADER, TEMPLATES

_TEMPLATES = TEMPLATES.overlay(loader=jinja2.ChoiceLoader([jinja2.PackageLoader("stabletta.ui", "static"), LOADER]))
_TEMPLATES.filters["printable"] = printable


def part(macro: str, *arguments: Any, **named: Any) -> str:
    """Return the HTML of one macro in parts.html or label.html."""
    modules = (_TEMPLATES.get_template(name).module for name in ("parts.html", "label.html"))
    return str(next(getattr(module, macro) for module in modules if hasattr(module, macro))(*arguments, **named))


def download(title: str, name: str, content: bytes) -> str:
    """Return a link that holds the file itself, so that it always belongs to the result beside it."""
    return part("download", title, name, base64.b64encode(content).decode())
