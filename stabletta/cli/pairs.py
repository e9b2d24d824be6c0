"""What `calibrate` and `sweep composition` both begin with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stabletta.cli.terminal import progress_bar
from stabletta.data.conditions import Data
from stabletta.imaging.conditions import Condition
from stabletta.models.classifier import Classifier
from stabletta.models.duo import load_model
from stabletta.tuning.temperatures.split import Photos


def run_pair(
    names: Sequence[str],
    loading: Mapping[str, Any],
    clean: Data,
    imagenet_c: Path | None,
    conditions: Sequence[Condition],
    limit: int | None,
    **extraction: Any,
) -> tuple[list[Classifier], Photos]:
    """The data is opened first, so that a mistake in it does not wait for a download."""
    tree = Data(imagenet_c) if imagenet_c else None
    count = 0 if clean.is_tree else len(clean.dataset().names[:limit])
    options = {**loading, "default_labels": clean.class_names()}
    pair = list(load_model(names[0], names[1], (1.0, 1.0), **options).members)
    with progress_bar("Running both models", count * len(conditions)) as bar:
        return pair, Photos.extract(pair, clean, conditions, bar.update, tree=tree, limit=limit, **extraction)
