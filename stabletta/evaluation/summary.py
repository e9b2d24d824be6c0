"""The types of summary.json. They are dictionaries, so `Evaluation.runs` and the file hold the very same values."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

FORMAT = 2
"""The studies' figures carry this number too. Runs and rows are the same in format 1."""

Interval = list[float] | None
"""The two ends of an interval. There is none for a single photo or batch."""
StudyRow = Mapping[str, Any]
"""One row of a study's JSON file. Each study has keys of its own."""
Metric = Literal["top1", "top5", "nll", "ece", "brier", "aurc"]


class Metrics(TypedDict):
    top1: float
    top5: float
    nll: float
    ece: float
    brier: float
    aurc: float


class Bin(TypedDict):
    """Some answers of similar confidence."""

    images: int
    confidence: float
    accuracy: float


class Gain(TypedDict):
    """A change in top-1, with its 95% interval."""

    difference: float
    interval: Interval


class Versus(Gain):
    """A run against a baseline on the same images."""

    resampled: Literal["images", "batches"]
    fixed: int
    broken: int


class Leakage(TypedDict):
    """How often a batch-mate that an image met had its label."""

    same_label: float
    chance: float
    above_chance: bool


class Masked(TypedDict):
    kept: int
    classes: int


class Scored(Metrics):
    """The figures for the images under one condition. A run with a control also has a key such as `vs_duo`."""

    corruption: str
    severity: int
    images: int
    vs_plain: Versus | None


class RunEntry(Scored):
    """One method on one stream. docs/evaluation.md explains the keys. Its methods' settings are keys too."""

    model: str
    subject: str
    method: str
    chain: str
    on: str
    order: str
    seed: int
    batch_size: int
    reset: str | None
    masked: Masked | None
    generated: bool
    adapts: bool
    details: dict[str, str]
    passes: float
    seconds: float
    images_per_second: float
    engine: str
    parameters: int
    gflops: float
    leakage: Leakage | None
    reliability: list[Bin]
    predictions: str
    unreadable: int
    by_corruption: NotRequired[list[Scored]]
    alarms: NotRequired[dict[str, int]]
    decisions: NotRequired[dict[str, int]]
    state: NotRequired[str]
    sure_share: NotRequired[float]
    sure_error: NotRequired[float | None]
    vs_batch_stats: NotRequired[Versus | None]
    vs_duo: NotRequired[Versus | None]
    n: NotRequired[int]
    k: NotRequired[int]
    vote: NotRequired[str]
    views: NotRequired[str]
    span: NotRequired[str]


class Recommended(Gain):
    """A method that a conclusion names, over all conditions and seeds."""

    method: str
    label: str
    top1: float
    interval_among_tried: Interval
    passes: float
    time: float
    needs_order: bool
    loses_on: list[str]


class ConclusionEntry(TypedDict):
    """Which method to use, for one model, order and batch size."""

    model: str
    order: str
    batch_size: int
    masked: Masked | None
    conditions: list[str]
    seeds: int
    photos: int
    plain_top1: float
    tried: int
    convincing: bool
    best: Recommended | None
    cheaper: Recommended | None
    worse: list[str]


class Summary(TypedDict, total=False):
    """It is empty in all processes of torchrun but the first."""

    format: int
    conclusions: list[ConclusionEntry]
    runs: list[RunEntry]
    means: list[dict[str, Any]]
    over_seeds: list[dict[str, Any]]
    layout: str
    classes: int
    device: str
    unlabelled: list[str]
    unreadable: list[dict[str, str]]
    skipped: list[dict[str, str]]
    warnings: list[str]
    processes: int
    settings: dict[str, Any]
    versions: dict[str, str]
