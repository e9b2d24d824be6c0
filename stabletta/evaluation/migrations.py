"""A result folder's settings from earlier releases, in today's format. The files themselves stay as they are."""

from collections.abc import Mapping
from typing import Any

# What a folder meant before each field existed.
_LATER_FIELDS = {"srgb": False, "allow_truncated": False, "mix_corruptions": False}


def migrated(settings: Mapping[str, Any]) -> dict[str, Any]:
    current = {**_LATER_FIELDS, **settings}
    if settings["format"] == 1:
        current["runs"] = {
            order: [_run_of_format_1(run, settings["span"]) for run in runs] for order, runs in settings["runs"].items()
        }
    # It once held for all runs.
    whole = {"continual": current.pop("continual", False)}
    return current | {"runs": {order: [whole | run for run in runs] for order, runs in current["runs"].items()}}


def _run_of_format_1(run: Mapping[str, Any], span: str) -> dict[str, Any]:
    """It had one method for each run, and one set of fields for all methods."""
    old, name = run["method"], run["method"]["name"]
    settings = {key: old[key] for key in ("n", "k", "vote", "early_stop") if old[key]}
    if views := old["views"]:
        settings |= {"partner": views["partner"], "weights": views["weights"]}
        settings |= {"views": views["policy"]} if name == "tta" else {}
    if run["tent"]:
        settings = run["tent"] if name == "tent" else {"mode": run["tent"]["mode"]}
    if name == "coherent":
        settings = {"span": span}
    return {"name": name, "chain": [{"method": name, "settings": settings}], "on": run["on"], "fit": run["fit"]}
