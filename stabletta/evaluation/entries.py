"""How a run of summary.json is named, in the summary itself and in every table and figure."""

import re
from collections.abc import Sequence
from typing import Any

from stabletta.data.mixture import MIXED
from stabletta.evaluation.summary import ConclusionEntry, RunEntry


def bare_name(chain: str) -> str:
    """Return a chain without the settings in its brackets."""
    return re.sub(r"\s+|\((?:[^()]|\([^()]*\))*\)", "", chain)


def run_label(run: RunEntry, leave_out: Sequence[str] = ()) -> str:
    """Name the method with the settings that tell it from its neighbours."""
    details = (text for key, text in run["details"].items() if key.rpartition(".")[2] not in leave_out)
    return ", ".join([bare_name(run["method"]), *details])


def protocol_of(run: RunEntry) -> tuple[Any, ...]:
    """Return what runs must share to be compared, apart from their condition and seed."""
    return run["subject"], run["order"], run["batch_size"]


def variant_of(run: RunEntry) -> tuple[Any, ...]:
    """Return what runs share if they differ only in their condition and seed. Only those may be averaged."""
    return *protocol_of(run), run["model"], run["method"], run_label(run)


def parts_of(run: RunEntry) -> list[RunEntry]:
    """Return the run under each of its conditions: several if it mixes corruptions."""
    return [{**run, **part} for part in run.get("by_corruption", [run])]


def condition_label(run: RunEntry) -> str:
    if not run["severity"]:
        return "clean"
    name = "mixed corruptions" if run["corruption"] == MIXED else run["corruption"]
    return f"{name} {run['severity']}" + (" (generated)" if run["generated"] else "")


def conditions_line(run: RunEntry) -> str:
    """Return the conditions that every figure is printed with."""
    return (
        f"{run['model']} · {condition_label(run)} · order {run['order']} · batches of {run['batch_size']} · "
        f"seed {run['seed']} · {run['images']:,} images{masked_note(run)}"
    )


def masked_note(run: RunEntry | ConclusionEntry) -> str:
    return " · masked to {kept:,} of {classes:,} classes".format(**run["masked"]) if run["masked"] else ""
