"""Run both analyses of spread on a dataset, for every policy of the paper."""

from collections.abc import Callable, Iterator
from pathlib import Path

from stabletta.analysis.spread import measure_spread
from stabletta.choices import STANDARD_POLICIES
from stabletta.data.conditions import CLEAN, Data
from stabletta.data.loader import Loader
from stabletta.duo.pair import members
from stabletta.errors import StablettaError, warn
from stabletta.evaluation.folder import FORMAT, ResultFolder
from stabletta.evaluation.plan import Plan
from stabletta.evaluation.report import write_study
from stabletta.evaluation.streams import streams_by_dataset
from stabletta.evaluation.subject import Subject
from stabletta.evaluation.tables import TextTable, engines_line
from stabletta.framing import Batch
from stabletta.methods import Method
from stabletta.storage import read_json


def study(
    plan: Plan, out: Path, advance: Callable[[float], None], workers: int | None, device: str, backend: str = "auto"
) -> dict[str, TextTable]:
    """One pass serves both analyses, so the second to be asked for is read from `out`."""
    folder, data = ResultFolder(out, plan.settings), Data(plan.data, plan.labels)
    subject = Subject.load(plan.models[0], plan, data.dataset(CLEAN), {"device": device, "backend": backend})
    (stream,) = next(streams_by_dataset(plan, data, subject, 0))
    folder.claim("spread", subject.stamp | {"files and labels": stream.dataset.digest}, "weights or data")
    classifier = members(subject.model)[0]
    requests = [request for chunk in stream.chunks for request in stream.requests(chunk)]

    def batches() -> Iterator[Batch]:
        read = 0
        for delivery in Loader(stream.dataset, [classifier.framing]).deliver(requests, classifier.device, workers):
            for failure in delivery.failures:
                warn(f"Left out {failure['file']}: {failure['cause']}")
            read += len(delivery.indices)
            yield from [delivery.batch] if delivery.batch else []
            advance(1 / len(requests))
        if not read:
            raise StablettaError("No image could be read.")

    if (out / "spread.json").is_file():
        rows = read_json(out / "spread.json", "a study", FORMAT)["rows"]
    else:
        methods = {policy: Method.named("tta", views=policy) for policy in STANDARD_POLICIES}
        found = measure_spread(classifier, methods | {"stable": Method.named("stable", partner="batch")}, batches())
        rows = [{"policy": policy, "engine": classifier.engine().name, **figures} for policy, figures in found.items()]
    title = f"{classifier.name} · 32 views of {len(stream.indices):,} images · order {stream.order}"
    title += f" · {engines_line(rows)}"
    normality = [
        [row["policy"], f"{row['normality']['tests']:,}", f"{row['normality']['rejected']:.1%}"] for row in rows
    ]
    keys = ("input_distance", "logit_distance", "correlation")
    holder = [[row["policy"], *(f"{row['holder'][key]:.3f}" for key in keys)] for row in rows]
    tables = {
        "normality": TextTable(f"Normality · {title}", ["Policy", "Jarque-Bera tests", "Not normal at 5%"], normality),
        "holder": TextTable(
            f"Distances · {title}", ["Policy", "Input distance", "Logit distance", "Correlation"], holder
        ),
    }
    write_study(out, "spread", rows, list(tables.values()))
    return tables
