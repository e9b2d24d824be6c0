"""A result folder's settings from earlier releases, in today's format. The files themselves stay as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from stabletta.evaluation.plan import Plan, Run
from stabletta.methods.set_stage.coherent import Coherent
from stabletta.methods.spanning import Spanning

# What a folder meant before each field existed.
_LATER_FIELDS = {"srgb": False, "allow_truncated": False, "mix_corruptions": False}


def migrated(settings: Mapping[str, Any]) -> dict[str, Any]:
    current = {**_LATER_FIELDS, **settings}
    if settings["format"] == 1:
        current["runs"] = {
            order: [_run_of_format_1(run, settings["span"]) for run in runs] for order, runs in settings["runs"].items()
        }
    if settings["format"] < 3:
        size = current.pop("batch_size")
        current["batch_sizes"] = size if isinstance(size, list) else [size]
        # Format 1 has one `continual` for all runs.
        whole = {"continual": current.pop("continual", False), "own_seeds": []}
        current["runs"] = {order: [whole | run for run in runs] for order, runs in current["runs"].items()}
    return current


def as_begun(plan: Plan, stored: Mapping[str, Any], runs: Mapping[str, Sequence[Run]]) -> tuple[Plan, list[str]]:
    """Return what the command behind `plan` meant to a folder of format 1 or 2, and how that differs, in words.

    `runs` are the folder's own, as they were computed.
    """
    begun = {run for listed in runs.values() for run in listed}
    differences = []

    def meant(run: Run) -> Run:
        # In these formats, coherent kept within a batch unless it was told otherwise.
        in_batches = run.chain.changing(lambda one: one == Coherent(), span="batch")
        for earlier in (computed_as(run), computed_as(replace(run, chain=in_batches))):
            if earlier in begun:
                if earlier.chain != run.chain or (run.own_seeds and run.name != "recipe"):
                    differences.append(f"{run.name} has the span and the seed that its rows state")
                return earlier
        return run

    plan = replace(plan, runs={order: [meant(run) for run in listed] for order, listed in plan.runs.items()})
    if plan.upright and not (stored["upright"] and stored["srgb"]):
        plan = replace(plan, upright=stored["upright"], srgb=stored["srgb"])
        differences.append("colour profiles are ignored" if plan.upright else "photos are read as stored, not upright")
    return plan, list(dict.fromkeys(differences))


def computed_as(run: Run) -> Run:
    """Return a run as formats 1 and 2 computed it: with the stream's seed, and only `coherent` looking ahead."""

    def never_looked_ahead(method: object) -> bool:
        return isinstance(method, Spanning) and method.span.startswith("window") and "order" not in method.needs

    return replace(run, chain=run.chain.changing(never_looked_ahead, span="causal"), own_seeds=())


def waiting_logits(chunk: Mapping[str, torch.Tensor], run: int) -> torch.Tensor:
    """Return a run's logits before the set stages that wait. Formats 1 and 2 keep those under the final ones' name."""
    return chunk[f"waiting.{run}" if f"waiting.{run}" in chunk else f"logits.{run}"]


def _run_of_format_1(run: Mapping[str, Any], span: str) -> dict[str, Any]:
    """Convert a run of format 1, which had one method for each run and one set of fields for all methods."""
    old, name = run["method"], run["method"]["name"]
    settings = {key: old[key] for key in ("n", "k", "vote", "early_stop") if old[key]}
    views = old["views"]
    if views:
        settings |= {"partner": views["partner"], "weights": views["weights"]}
        settings |= {"views": views["policy"]} if name == "tta" else {}
    if run["tent"]:
        settings = run["tent"] if name == "tent" else {"mode": run["tent"]["mode"]}
    if name == "coherent":
        settings = {"span": span}
    return {"name": name, "chain": [{"method": name, "settings": settings}], "on": run["on"], "fit": run["fit"]}
