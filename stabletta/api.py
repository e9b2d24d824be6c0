"""`evaluate`: score methods on labelled images, for Python, the command line and the app."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

from torch import nn

from stabletta.core.choices import DEFAULT_MODEL
from stabletta.core.errors import StablettaError, warn
from stabletta.core.storage import write_bytes
from stabletta.evaluation.evaluate import Progress, Summary, carry_out
from stabletta.evaluation.gallery import Gallery
from stabletta.evaluation.plan import Plan, Run, grid
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import require_taken, split
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.duo import load_model
from stabletta.models.model import Model
from stabletta.reporting.conclusions import conclusions
from stabletta.reporting.corruption_tables import corruption_tables
from stabletta.reporting.table_files import write_tables
from stabletta.reporting.tables import TextTable

PathLike = str | os.PathLike[str]
Headline = Callable[[Summary], Sequence[TextTable]]

# The arguments of `load` that leave results alone, so that a folder may be resumed under others.
_MACHINE = ("device", "backend", "micro_batch")


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    """As in summary.json. Under torchrun, it is empty in all processes but the first."""
    galleries: Sequence[Gallery] = ()
    headline: Sequence[TextTable] = ()

    def __repr__(self) -> str:
        return f"Evaluation({', '.join('{method} {top1:.1%}'.format(**run) for run in self.runs)})"

    @property
    def runs(self) -> list[dict[str, Any]]:
        return self.summary.get("runs", [])

    @property
    def conclusion(self) -> str:
        """Which method to use, with its gain and cost, in the words that open the report."""
        return "\n\n".join(map(str, conclusions(self.summary.get("conclusions", []))))

    def report(self) -> str:
        """A self-contained HTML page."""
        from stabletta.reporting.report import render_report

        return render_report(self.summary, self.headline, self.galleries)


def evaluate(
    data: PathLike,
    model: PathLike | nn.Module | Model | Sequence[str] | None = None,
    methods: str | Sequence[str] | None = None,
    *,
    out: PathLike | None = None,
    recipe: Recipe | PathLike | None = None,
    labels: PathLike | None = None,
    order: str | Sequence[str] = "shuffled",
    corruption: str | Sequence[str] = (),
    severity: int | Sequence[int] = (),
    seed: int | Sequence[int] | None = None,
    batch_size: int | Sequence[int] = 16,
    limit: int | None = None,
    reset: str | Sequence[str] = "corruption",
    mix_corruptions: bool = False,
    small: str | None = None,
    temperatures: str | tuple[float, float] | None = None,
    fit: str | Sequence[str] = (),
    members: bool = False,
    mask_classes: bool = False,
    as_stored: bool = False,
    allow_truncated: bool = False,
    save_logits: bool = False,
    frost_textures: PathLike | None = None,
    partner_image: PathLike | None = None,
    loading: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress = lambda share, earlier: None,
    **settings: Any,
) -> Evaluation:
    """Score chains on labelled images, beside `plain`, as `stabletta eval` does. The arguments are its flags.

    `model` is a name, several, a module or a loaded model, and `loading` holds arguments of `load` for the first three.
    `settings` go to the methods that have them, and a list is tried with each of its values. With `out`, the results
    and the report are written there, and the same call resumes. A `recipe` brings its own model. Photos are read as
    `predict` reads them, unless `as_stored` ignores their orientation and colour profile, as published scores do.
    """
    loading, loaded = {"precision": "auto", **(loading or {})}, {}
    if recipe is not None:
        if mask_classes or temperatures or fit:
            raise StablettaError("A recipe is finished, so it takes no --mask-classes, --temperatures or --fit.")
        recipe = recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
        model, small = _model_of(recipe, model, small, loading), None
        loading = {"precision": loading["precision"]}
    elif model is None:
        model = DEFAULT_MODEL
    if isinstance(model, nn.Module):
        model, loading = load_model(model, small, temperatures, **loading), {}
    elif small and not isinstance(model, str | os.PathLike | Sequence):
        raise StablettaError("To pair a loaded model, pass the result of load_duo in place of `small`.")
    if not isinstance(model, str | os.PathLike | Sequence):
        names = [member.name for member in model.members]
        loaded, model, small = {names[0]: model}, names[0], next(iter(names[1:]), None)

    chains = [chain for text in _several(methods or ()) for chain in split(text, ",")]
    if not chains and recipe is None:
        chains = [BothModels.name if small else Stable.name, Auto.name]
    if partner_image is not None:
        require_taken(["partner"], chains)
    how: dict[str, Any] = {"fits": _several(fit) or [None], "resets": _several(reset), "seeded": seed is not None}
    chosen = grid(chains, duo=small is not None, members=members, **how, **settings)
    if recipe is not None:
        on, stages = "duo" if len(recipe.members) > 1 else "model", tuple(one.name for one in recipe.chain.methods)
        own = Run("recipe", recipe.chain, on, own_seeds=stages)
        chosen = list(dict.fromkeys([*chosen, *filter(None, [own.unadapted]), own]))
    elif not methods:
        chosen = [replace(run, implied=run.name == Auto.name) for run in chosen]
    plan = Plan(
        Path(data),
        dict.fromkeys(_several(order), chosen),
        [os.fspath(name) for name in _several(model)],
        labels=_path(labels),
        small=small,
        temperatures=temperatures,
        corruptions=_several(corruption),
        severities=_several(severity),
        seeds=[0] if seed is None else _several(seed),
        batch_sizes=_several(batch_size),
        limit=_whole(limit),
        mix_corruptions=mix_corruptions,
        mask_classes=mask_classes,
        upright=not as_stored,
        srgb=not as_stored,
        allow_truncated=allow_truncated,
        save_logits=save_logits,
        frost_textures=_path(frost_textures),
        partner_image=_path(partner_image),
        loading={name: value for name, value in loading.items() if name not in _MACHINE},
    )
    machine = {name: loading[name] for name in _MACHINE if name in loading}
    return run_plan(plan, _path(out), workers=workers, progress=progress, loaded=loaded, **machine)


def run_plan(plan: Plan, out: Path | None, headline: Headline = lambda summary: (), **how: Any) -> Evaluation:
    """`headline` makes tables to open the report with, and `how` goes to `carry_out`."""
    with tempfile.TemporaryDirectory() as scratch:
        summary, galleries = carry_out(plan, out or Path(scratch), **how)
    evaluation = Evaluation(summary, galleries, headline(summary) if summary else ())
    if summary and out is not None:
        write_tables(out / "tables", corruption_tables(summary["runs"]))
        if find_spec("plotly") is None:
            warn("plotly is not installed, so there is no report.html.")
        else:
            write_bytes(out / "report.html", evaluation.report().encode(errors="replace"))
    return evaluation


def _model_of(recipe: Recipe, model: Any, small: str | None, loading: Mapping[str, Any]) -> Model:
    given, *more = [model] if isinstance(model, nn.Module) else _several(model) or [None]
    if more:
        raise StablettaError("A recipe belongs to one model. --model may only say where its weights now are.")
    if given is None or isinstance(given, str | os.PathLike | nn.Module):
        return recipe.model(given, small, **{name: value for name, value in loading.items() if value != "auto"})
    recipe.require_fits(given)
    return given


def _several(value: Any) -> list[Any]:
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    return list(dict.fromkeys(map(_whole, [value] if is_one else value)))


def _whole(value: Any) -> Any:
    """NumPy's integers cannot be written as JSON."""
    return int(value) if isinstance(value, Integral) else value


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)
