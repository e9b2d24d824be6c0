"""Run both analyses of spread on a dataset, for every policy of the paper."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stabletta.core.choices import STANDARD_POLICIES
from stabletta.core.storage import read_json
from stabletta.data.conditions import Data
from stabletta.evaluation.folder import ResultFolder
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.streams import loader_for, streams_by_dataset
from stabletta.evaluation.subject import EvaluatedModel
from stabletta.evaluation.summary import FORMAT as SUMMARY_FORMAT
from stabletta.imaging.conditions import CLEAN
from stabletta.inference.driver import Driver
from stabletta.methods.view_stage.stable import Stable
from stabletta.methods.view_stage.tta import Tta
from stabletta.studies.spread import measure_spread


def study(
    plan: Plan, out: Path, advance: Callable[[float], None], workers: int | None, machine: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], str]:
    """Return the figures and their conditions. One pass serves both analyses, so the second is read from `out`."""
    folder, data = ResultFolder(out, plan), Data(plan.data, plan.labels)
    subject = EvaluatedModel.load(plan.models[0], plan, data.dataset(CLEAN), machine, folder.claimed("spread"))
    subject.settled.told()
    (stream,) = next(streams_by_dataset(plan, data, subject, 0))
    folder.claim("spread", subject.stamp | {"files and labels": stream.dataset.digest}, "weights or data")
    classifier = subject.model.lead
    requests = [request for chunk in stream.chunks for request in stream.requests(chunk)]

    loader = loader_for(plan, stream.dataset, [classifier.framing])
    batches = (
        passes.batch for _, passes in Driver(classifier.device, None, workers).readable(loader, requests, advance)
    )
    if (out / "spread.json").is_file():
        rows = read_json(out / "spread.json", "a study", SUMMARY_FORMAT)["rows"]
    else:
        methods = {policy: Tta(views=policy) for policy in STANDARD_POLICIES}
        found = measure_spread(classifier, {**methods, Stable.name: Stable(partner="batch")}, batches)
        rows = [{"policy": policy, "engine": classifier.engine().name, **figures} for policy, figures in found.items()]
    return rows, f"{classifier.name} · 32 views of {len(stream.indices):,} images · order {stream.order}"
