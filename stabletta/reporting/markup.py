"""HTML from templates. Every value is escaped, so users' text stays text."""

from typing import Any

import jinja2

LOADER = jinja2.PackageLoader("stabletta.reporting")
TEMPLATES = jinja2.Environment(
    loader=LOADER,
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)
