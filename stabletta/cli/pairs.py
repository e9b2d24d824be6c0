"""What `calibrate` and `sweep composition` both begin with."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from stabletta.cli.terminal import progress_bar
from stabletta.data.conditions import Data
from stabletta.imaging.conditions import Condition
from stabletta.inference.driver import Driver
from stabletta.inference.preprocessing.pictures import Pictures
from stabletta.inference.preprocessing.settling import settle
from stabletta.inference.store import Store
from stabletta.models.classifier import Classifier
from stabletta.models.duo import load_model
from stabletta.tuning.temperatures.split import PhotoOutputs


def run_pair(
    names: Sequence[str],
    loading: Mapping[str, Any],
    clean: Data,
    imagenet_c: Path | None,
    conditions: Sequence[Condition],
    workers: int | None,
    **extraction: Any,
) -> tuple[list[Classifier], PhotoOutputs]:
    """Run both models on the photos. The data is opened first, so that a mistake in it does not wait for a download."""
    tree = Data(imagenet_c) if imagenet_c else None
    options = {**loading, "default_labels": clean.class_names()}
    duo = load_model(names[0], names[1], (1.0, 1.0), **options)
    duo = settle(duo, partial(Pictures.of_data, clean)).told()
    pair, driver = list(duo.members), Driver(duo.device, Store(), workers)
    with progress_bar("Running both models", 1) as bar:
        return pair, PhotoOutputs.extract(pair, clean, conditions, driver, bar.update, tree=tree, **extraction)
