"""Calibrations and sweeps as tables of text."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from stabletta.evaluation.summary import StudyRow
from stabletta.imaging.corruptions.catalogue import TEST
from stabletta.models.calibration import Calibration
from stabletta.reporting.tables import TextTable, engines_line, percent


def calibration_tables(calibration: Calibration) -> list[TextTable]:
    """Return the poster's Table 1 (each corruption) and Table 2 (their mean), on the held-out photos."""
    held_out, count = calibration.provenance["held_out"], calibration.provenance["photos"]["report"]
    names = list(held_out["clean"])
    rows = []
    for condition, figures in held_out.items():
        fit = calibration.fits.get(condition.split()[0])
        temperatures = [f"{fit.large:.3f}", f"{fit.small:.3f}"] if fit else ["", ""]
        rows.append([condition, *temperatures, *(percent(figures[name]["top1"]) for name in names)])
    title = f"Top-1 on {count} held-out photos · {calibration.provenance['engine']}"
    tables = [TextTable(title, ["Condition", "Best T large", "Best T small", *names], rows)]
    corrupted = [condition for condition in held_out if condition != "clean"]
    chosen = [condition for condition in corrupted if condition.split()[0] in TEST] or corrupted
    groups = {"Clean": ["clean"]} | ({f"Mean of {len(chosen)} corruptions": chosen} if chosen else {})
    for title, conditions in groups.items():
        rows = []
        for name in names:
            top1, nll, ece = (fmean(held_out[at][name][key] for at in conditions) for key in ("top1", "nll", "ece"))
            fit = calibration.fits.get(name)
            rows.append(
                [name, f"{fit.large:.3f} / {fit.small:.3f}" if fit else "", percent(top1), f"{nll:.3f}", f"{ece:.3f}"]
            )
        tables.append(
            TextTable(f"{title} · {count} held-out photos", ["Model or fit", "T", "Top-1", "NLL", "ECE"], rows)
        )
    return tables


def pairs_table(pairs: Sequence[StudyRow]) -> TextTable:
    rows = [
        [
            f"{rank}. {pair['large']}",
            pair["small"],
            *(percent(pair[key]) for key in ("large_top1", "small_top1", "top1")),
            f"{100 * pair['gain']:+.1f}",
            f"+{pair['added_cost']:.0%}",
            f"{pair['nll']:.3f}",
        ]
        for rank, pair in enumerate(pairs, 1)
    ]
    headings = ["Large", "Small", "Large alone", "Small alone", "Duo", "Gain", "Added GFLOPs", "NLL"]
    engines = " + ".join(dict.fromkeys(engine for pair in pairs for engine in pair["engines"]))
    title = f"Top-1 on {pairs[0]['images']:,} held-out photos, and the gain over the better member · {engines}"
    notes = {
        "Large alone, Small alone, Duo": "percent of right answers.",
        "Gain": "the duo's points over its better member.",
        "Added GFLOPs": "the small model's compute, as a share of the large one's.",
        "NLL": "minus the log of the right class's probability; lower is better.",
    }
    return TextTable(title, headings, rows, 2, notes)


def composition_label(entry: StudyRow) -> str:
    return {-1: "clean only", 0: "+ held-out"}.get(entry["size"], f"+ {entry['used']:,} of each")


def composition_table(entries: Sequence[StudyRow], pair: str, corruptions: int, photos: int) -> TextTable:
    rows = []
    for label in dict.fromkeys(map(composition_label, entries)):
        row = [label]
        for fit in ("fixed", "network"):
            chosen = [entry for entry in entries if composition_label(entry) == label and entry["fit"] == fit]
            top1 = [entry["top1"] for entry in chosen]
            row += [
                f"{percent(fmean(top1))} ± {percent(pstdev(top1))}",
                f"{fmean(entry['nll'] for entry in chosen):.3f}",
            ]
        rows.append(row)
    seeds = len({entry["seed"] for entry in entries})
    title = f"{pair} · mean of {corruptions} corruptions on 20% of {photos:,} photos · ± SD over {seeds} seeds"
    title += f" · {engines_line(entries)}"
    notes = {
        "Fixed": "one temperature for each model.",
        "Network": "JointTempNet, which gives each image its own.",
        "top-1": "percent of right answers.",
        "NLL": "minus the log of the right class's probability; lower is better.",
    }
    headings = ["Training set", "Fixed top-1", "Fixed NLL", "Network top-1", "Network NLL"]
    return TextTable(title, headings, rows, notes=notes)
