"""The files that the page loads, under addresses that tell nothing of where they are on the host."""

from pathlib import Path
from urllib.parse import quote

import plotly
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from stabletta.core.paths import EXAMPLES

PLOTLY_JS = "stabletta/plotly/plotly.min.js"


def example_address(photo: Path) -> str:
    return f"stabletta/examples/{quote(photo.name)}"


def routes() -> list[Mount]:
    folders = {"examples": EXAMPLES, "plotly": Path(plotly.__file__).parent / "package_data"}
    return [Mount(f"/stabletta/{name}", StaticFiles(directory=folder)) for name, folder in folders.items()]
