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
from stabletta.core.paths import PathLike
from stabletta.core.storage import write_bytes
from stabletta.evaluation.evaluate import Progress, carry_out
from stabletta.evaluation.gallery import Gallery
from stabletta.evaluation.plan import Plan, Run, grid
from stabletta.evaluation.summary import RunEntry, Summary
from stabletta.inference.recipe import Recipe
from stabletta.methods.chain import require_taken, split
from stabletta.methods.view_stage.auto import Auto
from stabletta.methods.view_stage.duo import BothModels
from stabletta.methods.view_stage.stable import Stable
from stabletta.models.duo import Duo, load_model
from stabletta.models.model import Model
from stabletta.reporting.conclusions import conclusions
from stabletta.reporting.corruption_tables import corruption_tables
from stabletta.reporting.table_files import write_tables
from stabletta.reporting.tables import TextTable

Headline = Callable[[Summary], Sequence[TextTable]]

# The arguments of `load` that leave results alone, so that a folder may be resumed under others.
_MACHINE = ("device", "backend", "micro_batch")


@dataclass(frozen=True)
class Evaluation:
    """The results of `evaluate`.

    Attributes:
        summary: What summary.json holds. Under torchrun, it is empty in all processes but the first.
        galleries: Thumbnails of the images that the best method fixed and broke, for the report.
        headline: Tables that open the report.

    Example:
        >>> result = stabletta.evaluate("labelled", model, "mirror")
        >>> [(run["method"], run["passes"]) for run in result.runs]
        [('plain', 1.0), ('mirror', 2.0)]
        >>> "plain" in result.conclusion and "</html>" in result.report()
        True
    """

    summary: Summary
    galleries: Sequence[Gallery] = ()
    headline: Sequence[TextTable] = ()

    def __repr__(self) -> str:
        return f"Evaluation({', '.join('{method} {top1:.1%}'.format(**run) for run in self.runs)})"

    @property
    def runs(self) -> list[RunEntry]:
        """One dictionary for each method on each stream, with its `top1`, `nll`, `ece` and so on."""
        return self.summary.get("runs", [])

    @property
    def conclusion(self) -> str:
        """Which method to use, with its gain and cost, in the words that open the report."""
        return "\n\n".join(map(str, conclusions(self.summary.get("conclusions", []))))

    def report(self) -> str:
        """Return the report as a self-contained HTML page."""
        from stabletta.reporting.report import render_report

        return render_report(self.summary, self.headline, self.galleries)


def evaluate(
    data: PathLike,
    model: PathLike | nn.Module | Model | Sequence[str] | None = None,
    methods: str | Sequence[str] | None = None,
    *,
    out: PathLike | None = None,
    recipe: Recipe | PathLike | Sequence[Recipe | PathLike] | None = None,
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
    """Score chains on labelled images, beside the plain model, as `stabletta eval` does.

    Most arguments take several values, and every combination runs. The passes are kept in the store.

    Args:
        data: Class folders, a folder with a label table, a zip, tar or parquet shards, or an ImageNet-C tree.
        model: A name, several names, a module or a loaded model. By default it is the recipe's, or ResNet-50.
        methods: Chains such as `scales+centre`. By default they are `stable` (or `duo`) and `auto`.
        out: A folder for the results and the report. The same call resumes it.
        recipe: A recipe from `tune`, or its file, to run beside the methods. Several are compared.
        labels: A table of files and their labels, if the data does not hold them.
        order: `shuffled`, `sorted`, `bursts:L`, `dirichlet:A` or `groups`.
        corruption: Names, or the groups `test`, `held-out`, `all` and `clean`.
        severity: From 1 to 5. By default it is 5, or all that a tree has.
        seed: Each seed draws its own order, views and corruptions.
        batch_size: How many images are batch-mates.
        limit: Take a seeded sample of at most this many images.
        reset: When a method that learns starts afresh: `corruption`, `continual` or `episodic`.
        mix_corruptions: Shuffle every image under every corruption into one stream.
        small: The small model of a duo. `model` is then the large one.
        temperatures: A duo's temperature file, or its two temperatures.
        fit: Which of that file's temperatures to use, or `gate`, which needs none.
        members: Also let each model of the duo adapt alone.
        mask_classes: Predict only the classes that are in the data.
        as_stored: Ignore EXIF orientations and colour profiles, as published scores do.
        allow_truncated: Score what there is of a file that is cut short.
        save_logits: Keep every run's logits in `out`.
        frost_textures: A folder of frost photos, in place of generated textures.
        partner_image: The photo that StableTTA's views are mixed with, in place of the bundled one.
        loading: Arguments of `load`, for a model that is not loaded yet.
        workers: How many processes decode images.
        progress: Is called with each share of the work that is done, and whether it was done before.
        **settings: Settings, such as `n=[8, 32]`. Each goes to the methods that have it.

    Returns:
        The runs, the conclusion and the report.

    Raises:
        StablettaError: The data or its labels cannot be read, no method takes a setting, or `out` holds the results
            of other settings.

    Example:
        >>> result = stabletta.evaluate("labelled", model, ["auto", "stable"], n=[2, 4], out="results")
        >>> [run["method"] for run in result.runs]
        ['plain', 'auto', 'stable', 'stable']
    """
    loading, loaded = {"precision": "auto", **(loading or {})}, {}
    recipes = _recipes(recipe)
    if recipes:
        if mask_classes or temperatures or fit:
            raise StablettaError("A recipe is finished, so it takes no --mask-classes, --temperatures or --fit.")
        model, small = _model_of(recipes, model, small, loading), None
        loading = {"precision": loading["precision"]}
    elif model is None:
        model = DEFAULT_MODEL
    if isinstance(model, nn.Module):
        model, loading = load_model(model, small, temperatures, **loading), {}
    elif small and not isinstance(model, str | os.PathLike | Sequence):
        raise StablettaError("To pair a loaded model, pass the result of load_duo in place of `small`.")
    if not isinstance(model, str | os.PathLike | Sequence):
        small = model.small.name if isinstance(model, Duo) else None
        loaded, model = {model.lead.name: model}, model.lead.name

    chains = [chain for text in _several(methods or ()) for chain in split(text, ",")]
    if not chains and not recipes:
        chains = [BothModels.name if small else Stable.name, Auto.name]
    if partner_image is not None:
        require_taken(["partner"], chains)
    how: dict[str, Any] = {"fits": _several(fit) or [None], "resets": _several(reset), "seeded": seed is not None}
    chosen = grid(chains, duo=small is not None, members=members, **how, **settings)
    for name, tuned in recipes.items():
        on, stages = "duo" if tuned.temperatures else "model", tuple(one.name for one in tuned.chain.methods)
        own = Run(name, tuned.chain, on, own_seeds=stages)
        chosen = list(dict.fromkeys([*chosen, *filter(None, [own.unadapted]), own]))
    if not (methods or recipes):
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
    """Carry out a plan and write its report. `headline` makes tables to open it, and `how` is for `carry_out`."""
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


def _recipes(given: Recipe | PathLike | Sequence[Recipe | PathLike] | None) -> dict[str, Recipe]:
    """Return each recipe under the name of its run: `recipe` or, if there are several, its file's."""
    sources = [] if given is None else [given] if isinstance(given, Recipe | str | os.PathLike) else list(given)
    names = [f"recipe {at}" if isinstance(one, Recipe) else Path(one).name for at, one in enumerate(sources, 1)]
    if len(set(names)) < len(names):
        names = [f"{name} #{at}" for at, name in enumerate(names, 1)]
    loaded = (one if isinstance(one, Recipe) else Recipe.load(one) for one in sources)
    return dict(zip(["recipe"] if len(sources) == 1 else names, loaded, strict=True))


def _model_of(recipes: Mapping[str, Recipe], model: Any, small: str | None, loading: Mapping[str, Any]) -> Model:
    """Return the one model that serves all the recipes, with every class that any of them has added."""
    given, *more = [model] if isinstance(model, nn.Module) else _several(model) or [None]
    if more:
        raise StablettaError("A recipe belongs to one model. --model may only say where its weights now are.")
    widest = max(recipes.values(), key=lambda one: (len(one.members), len(one.class_names)))
    shared = widest.model(given, small, **{name: value for name, value in loading.items() if value != "auto"})
    for name, recipe in recipes.items():
        try:
            recipe.require_fits(shared)
        except StablettaError as error:
            raise StablettaError(f"{name} cannot run beside the others, so evaluate it alone. {error}") from error
    return shared


def _several(value: Any) -> list[Any]:
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    return list(dict.fromkeys(map(_whole, [value] if is_one else value)))


def _whole(value: Any) -> Any:
    """Turn one of NumPy's integers, which cannot be written as JSON, into Python's."""
    return int(value) if isinstance(value, Integral) else value


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)
