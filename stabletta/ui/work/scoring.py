"""Chosen methods compared on an uploaded zip."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabletta.api import evaluate
from stabletta.core.paths import scratch_cache
from stabletta.evaluation.evaluate import Progress
from stabletta.imaging.conditions import Condition
from stabletta.inference.pipeline import PLAIN
from stabletta.methods.chain import Chain
from stabletta.methods.random_views import RandomViews
from stabletta.methods.view_stage.stable import Stable
from stabletta.ui.host import Host, Subject
from stabletta.ui.work.running import Updates, model_work, with_progress


@dataclass(frozen=True)
class Comparison:
    """The methods that a visitor wants compared on a zip."""

    archive: Path
    subject: Subject
    methods: tuple[str, ...]
    order: str
    n: int
    mask: bool
    condition: Condition


@model_work(90, "Evaluating…")
def compare_methods(host: Host, asked: Comparison) -> Updates[str]:
    """Yield the report's HTML."""
    how: dict[str, Any] = {"corruption": asked.condition.corruption, "severity": asked.condition.severity}
    how |= {"order": asked.order, "mask_classes": asked.mask, "workers": 0}
    views = [Chain.parse(name).view_stage for name in asked.methods]
    if any(isinstance(view, RandomViews) for view in views):
        how["n"] = asked.n
    if any(isinstance(view, Stable) for view in views):
        how["partner"] = "batch"
    model, methods = host.model(asked.subject), asked.methods or PLAIN.name

    def compare(progress: Progress) -> str:
        # Nothing that comes of a visitor's pictures is kept.
        with scratch_cache("store"):
            return evaluate(asked.archive, model, methods, progress=progress, **how).report()

    yield (yield from with_progress("Evaluating…", compare))
