"""The passes on a batch, taken from the store where it has them and added to it where it has not."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image

from stabletta.core.devices import upload
from stabletta.core.timing import Stopwatch
from stabletta.imaging.framing import Batch
from stabletta.inference.store import Store, key_of
from stabletta.models.classifier import Classifier
from stabletta.models.outputs import Outputs
from stabletta.models.passes import Compute, Passes, Rows

Save = Callable[[Callable[[], None]], None]
"""Runs a job of saving, now or in the background."""


class StoredPasses(Passes):
    """An entry is one view of one picture: the seconds that it took, the logits and the features, as float32."""

    def __init__(
        self, batch: Batch, partner: Image.Image | None, pictures: Sequence[bytes], store: Store, save: Save
    ) -> None:
        """`pictures` holds a key for each image, which stands for its content."""
        super().__init__(batch, partner)
        self.pictures, self._store, self._save = pictures, store, save

    def recall(
        self,
        classifier: Classifier,
        views: Sequence[object],
        compute: Compute,
        rows: Rows = None,
        size: tuple[int, int] | None = None,
        details: Callable[[], Sequence[object]] | None = None,
    ) -> Outputs:
        if classifier.is_changing:
            return compute(0, rows)
        rows = np.arange(len(self.batch)) if rows is None else rows
        more, model = details() if details else [None] * len(self.batch), classifier.identity(size)
        view_keys = [key_of(model, view) for view in views]
        picture_keys = [key_of(self.pictures[row], more[row]) for row in rows]
        keys = np.array([[key_of(view, picture) for picture in picture_keys] for view in view_keys], object)
        entries = np.array(self._store.get(keys.ravel().tolist()), object).reshape(keys.shape)
        # Views are asked for in order, so each picture is run from the first view that it lacks.
        first_missing = entries.astype(bool).cumprod(0).sum(0)
        parts, places = [], []
        for first in np.unique(first_missing).tolist():
            own = np.flatnonzero(first_missing == first)
            pieces = [self._read(entries[:first, own], classifier)] if first else []
            if first < len(views):
                wanted = None if len(own) == len(self.batch) else rows[own]
                pieces.append(self._computed(keys[first:, own], classifier, compute, first, wanted))
            parts.append(torch.cat(pieces))
            places.append(own)
        joined = torch.cat(parts, 1)[:, np.concatenate(places).argsort()] if len(parts) > 1 else parts[0]
        return Outputs.of(joined, len(classifier.labels))

    def _read(self, entries: np.ndarray, classifier: Classifier) -> torch.Tensor:
        values = np.frombuffer(bytearray().join(entries.ravel()), "<f4").reshape(*entries.shape, -1)
        self._earlier_seconds.append(float(values[..., 0].sum()))
        return upload(torch.from_numpy(values[..., 1:].copy()), classifier.device)

    def _computed(
        self, keys: np.ndarray, classifier: Classifier, compute: Compute, first: int, rows: Rows
    ) -> torch.Tensor:
        with Stopwatch(classifier.device) as stopwatch:
            outputs = compute(first, rows)

        def save() -> None:
            values = torch.cat([outputs.logits, outputs.features], -1).flatten(0, 1).cpu().numpy()
            timed = np.insert(values, 0, stopwatch.seconds / len(values), axis=1).astype("<f4")
            self._store.put({key: row.tobytes() for key, row in zip(keys.ravel(), timed, strict=True)})

        self._save(save)
        # A copy, so that a method which changes its outputs in place cannot change what is saved.
        return torch.cat([outputs.logits, outputs.features], -1)
