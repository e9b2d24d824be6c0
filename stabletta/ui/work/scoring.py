"""Chosen methods compared on an uploaded zip."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stabletta.api.evaluation import evaluate
from stabletta.imaging.conditions import Condition
from stabletta.inference.loop import PLAIN
from stabletta.methods.chain import Chain
from stabletta.ui.host import Host, Subject
from stabletta.ui.work.running import Updates, model_work, with_progress


@dataclass(frozen=True)
class Comparison:
    archive: Path
    subject: Subject
    methods: tuple[str, ...]
    order: str
    n: int
    mask: bool
    condition: Condition


@model_work(90, "Evaluating…")
def compare_methods(host: Host, asked: Comparison) -> Updates[str]:
    """The report's HTML. Photos are read as the other tabs read them: upright, and in sRGB."""
    how: dict[str, Any] = {"corruption": asked.condition.corruption, "severity": asked.condition.severity}
    how |= {"order": asked.order, "mask_classes": asked.mask, "exif": True, "srgb": True, "workers": 0}
    if any(Chain.parse(name).takes("partner") for name in asked.methods):
        how |= {"n": asked.n, "partner": "batch"}
    model, methods = host.model(asked.subject), asked.methods or PLAIN.name
    yield (yield from with_progress("Evaluating…", evaluate, asked.archive, model, methods, **how)).report()
