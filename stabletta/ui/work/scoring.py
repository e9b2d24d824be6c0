"""Evaluate an uploaded zip, within limits."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from stabletta.data.conditions import Condition, Data
from stabletta.data.stores import zip_members
from stabletta.errors import StablettaError
from stabletta.evaluation.evaluate import evaluate
from stabletta.evaluation.plan import Plan, grid
from stabletta.ui.host import Host, on_gpu

MOST_IMAGES = 500
MOST_UNPACKED_MB = 300
# A Mac adds a hidden file for each real one.
_MOST_ENTRIES = 3 * MOST_IMAGES


def check_limits(archive: Path) -> None:
    """From the zip's directory alone. Nothing is ever unpacked, and no entry can yield more than it declares."""
    members = zip_members(archive)
    if (size := sum(member.file_size for member in members) / 1e6) > MOST_UNPACKED_MB:
        raise StablettaError(f"{archive.name} unpacks to {size:,.0f} MB, and the limit here is {MOST_UNPACKED_MB} MB.")
    data = None if len(members) > _MOST_ENTRIES else Data(archive)
    if data is None or sum(len(data.dataset(one)) for one in data.conditions()) > MOST_IMAGES:
        raise StablettaError(
            f"{archive.name} holds {len(members):,} files, and the limit here is {MOST_IMAGES} images."
        )


@on_gpu(90)
def report_on(
    host: Host,
    archive: Path,
    model: str,
    methods: Sequence[str],
    order: str,
    n: int,
    mask: bool,
    condition: Condition,
    progress: Callable[..., object],
) -> str:
    """The report's HTML."""
    runs = grid(methods, ns=[n], partners=["batch"])
    corrupted = (
        {"corruptions": [condition.corruption], "severities": [condition.severity]} if condition.severity else {}
    )
    plan, done = Plan(archive, {order: runs}, [model], mask_classes=mask, **corrupted), 0.0  # type: ignore[arg-type]

    def advance(share: float, _earlier: bool) -> None:
        nonlocal done
        progress(min(1.0, done := done + share), desc="Evaluating")

    with tempfile.TemporaryDirectory() as out:
        evaluate(plan, Path(out), workers=0, progress=advance, loaded={model: host.classifier(model)})
        return Path(out, "report.html").read_text(encoding="utf-8")
