"""Chosen methods compared on an uploaded zip."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabletta.api import Evaluation, evaluate
from stabletta.core.paths import cached_in
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.inference.driver import Advance
from stabletta.inference.pipeline import PLAIN
from stabletta.inference.preprocessing import finding
from stabletta.methods.chain import Chain
from stabletta.methods.random_views import RandomViews
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.model import Model
from stabletta.reporting.report import render_report
from stabletta.ui.host import Subject
from stabletta.ui.wording import in_app_terms
from stabletta.ui.work.computation import LONG, Turn, Updates
from stabletta.ui.work.reporting import with_progress
from stabletta.ui.work.running import model_work

_EVALUATING = "Evaluating…"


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
    """The corruption to apply. Without one, a zip that is laid out by corruption runs all its folders."""


@model_work(LONG, _EVALUATING)
def compare_methods(model: Model, asked: Comparison, turn: Turn) -> Updates[str]:
    """Yield the report's HTML. Each turn resumes the result folder of the last."""
    how: dict[str, Any] = {"order": asked.order, "mask_classes": asked.mask, "workers": 0, "out": turn.folder / "out"}
    if asked.condition != CLEAN:
        how |= {"corruption": asked.condition.corruption, "severity": asked.condition.severity}
    views = [Chain.parse(name).view_stage for name in asked.methods]
    if any(isinstance(view, RandomViews) for view in views):
        how["n"] = asked.n
    if any(isinstance(view, Stable) for view in views):
        how["partner"] = "batch"

    def compare(advance: Advance) -> Evaluation:
        with cached_in(turn.folder, "store", finding.FOLDER):
            methods = asked.methods or PLAIN.name
            return evaluate(asked.archive, model, methods, progress=lambda share, _: advance(share), **how)

    found = yield from with_progress(_EVALUATING, compare, turn)
    yield render_report(found.summary, found.headline, found.galleries, in_app_terms)
