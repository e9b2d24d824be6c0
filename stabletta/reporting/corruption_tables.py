"""Top-1 of methods by corruptions, as papers print it, with the spread over seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from stabletta.evaluation.entries import masked_note, parts_of, protocol_of, run_label, variant_of
from stabletta.evaluation.summary import RunEntry
from stabletta.imaging.corruptions.catalogue import TEST, in_words
from stabletta.reporting.tables import METHOD_NOTE, TextTable, percent

_SHORT = {
    "gaussian_noise": "Gauss.",
    "shot_noise": "Shot",
    "impulse_noise": "Impul.",
    "defocus_blur": "Defoc.",
    "glass_blur": "Glass",
    "motion_blur": "Motion",
    "zoom_blur": "Zoom",
    "brightness": "Brit.",
    "contrast": "Contr.",
    "elastic_transform": "Elastic",
    "pixelate": "Pixel",
    "jpeg_compression": "JPEG",
    "speckle_noise": "Speckle",
    "gaussian_blur": "G. blur",
}


@dataclass(frozen=True)
class Cell:
    """One method's top-1 under one corruption, for each seed."""

    by_seed: Sequence[float]

    @property
    def mean(self) -> float:
        return fmean(self.by_seed)

    @property
    def deviation(self) -> float | None:
        return stdev(self.by_seed) if len(self.by_seed) > 1 else None

    def __str__(self) -> str:
        return percent(self.mean) + ("" if self.deviation is None else f" ± {percent(self.deviation)}")


@dataclass(frozen=True)
class CorruptionTable:
    """The top-1 of each method under each corruption, for one model, order, batch size and severity."""

    title: str
    conditions: Mapping[str, Any]
    """What the title says, for programs."""
    columns: Sequence[str]
    """Corruptions in the order in which they ran, and then `mean` if there are several."""
    rows: Sequence[tuple[str, Sequence[Cell]]]

    @property
    def headings(self) -> list[str]:
        return ["Method", *(_SHORT.get(name, name.capitalize()) for name in self.columns)]

    @property
    def text(self) -> TextTable:
        notes = {"Method": METHOD_NOTE, "Figures": "percent of right answers."}
        if self.conditions["seeds"] > 1:
            notes["±"] = "the sample standard deviation over the seeds, after their mean."
        corruptions = [in_words(name) for name in self.columns if name not in ("clean", "mean")]
        if corruptions:
            notes["Corruptions"] = f"{', '.join(corruptions)}."
        if "mean" in self.columns:
            notes["Mean"] = f"of the {len(_averaged(self.columns[:-1]))} corruptions{_mean_scope(self.columns[:-1])}."
        return TextTable(self.title, self.headings, [[name, *map(str, cells)] for name, cells in self.rows], 1, notes)


def corruption_tables(runs: Sequence[RunEntry]) -> list[CorruptionTable]:
    protocols: dict[Any, list[RunEntry]] = defaultdict(list)
    for run in runs:
        protocols[protocol_of(run)].append(run)
    tables = []
    for alike in protocols.values():
        for severity in dict.fromkeys(run["severity"] for run in alike if run["severity"]) or [0]:
            tables.append(_table([run for run in alike if run["severity"] in (0, severity)], severity))
    return tables


def _table(runs: Sequence[RunEntry], severity: int) -> CorruptionTable:
    top1: dict[Any, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    labels, parts = {}, [part for run in runs for part in parts_of(run)]
    for part in parts:
        top1[variant_of(part)][part["corruption"]][part["seed"]] = part["top1"]
        labels[variant_of(part)] = run_label(part)
    names = list(dict.fromkeys(part["corruption"] for part in parts))
    seeds = list(dict.fromkeys(part["seed"] for part in parts))
    averaged, rows = _averaged(names), []
    for variant, found in top1.items():
        cells = [Cell([found[name][seed] for seed in seeds]) for name in names]
        if len(averaged) > 1:
            cells.append(Cell([fmean(found[name][seed] for name in averaged) for seed in seeds]))
        rows.append((labels[variant], cells))
    first, mixed, generated = runs[0], "by_corruption" in runs[0], any(run["generated"] for run in runs)
    fewest, most = (pick(part["images"] for part in parts) for pick in (min, max))
    words = [
        f"Top-1 of {first['subject']}",
        severity and f"severity {severity}" + " (generated)" * generated,
        mixed and "corruptions mixed in one stream",
        f"order {first['order']}",
        f"batches of {first['batch_size']}",
        f"{fewest:,} to " * (fewest < most) + f"{most:,} images" + " each" * (len(names) > 1),
        f"mean ± SD of {len(seeds)} seeds" if len(seeds) > 1 else f"seed {seeds[0]}",
        len(averaged) > 1 and _mean_scope(names) and "Mean leaves out the held-out corruptions",
    ]
    conditions = {"model": first["subject"], "order": first["order"], "batch_size": first["batch_size"]}
    conditions |= {"severity": severity, "generated": generated, "mixed": mixed, "images": most, "seeds": len(seeds)}
    title = " · ".join(word for word in words if isinstance(word, str) and word) + masked_note(first)
    return CorruptionTable(title, conditions, names + ["mean"] * (len(averaged) > 1), rows)


def _averaged(names: Sequence[str]) -> list[str]:
    """Pick the corruptions to average. Published means are over the test ones, so others count only if alone."""
    return [name for name in names if name in TEST] or [name for name in names if name != "clean"]


def _mean_scope(names: Sequence[str]) -> str:
    return " that are not held out" * bool(set(names) - {"clean", *_averaged(names)})
