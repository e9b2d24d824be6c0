"""An image-text model's text tower: from class names to the weights of a linear head."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from tqdm import tqdm

from stabletta.core.errors import StablettaError, warn
from stabletta.core.paths import cache_folder
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.models.network import fingerprint
from stabletta.models.prompts import prompts

_FORMAT = 1
_NAMES_IN_A_PASS = 8
_NAMES_KEPT = 4096


class TextTower:
    """It stays on the CPU, since it runs only once for each name."""

    def __init__(self, model: Any, folder: Path) -> None:
        """`model` is a transformers model without its image tower."""
        self._model, self._folder = model, folder
        self._fingerprint = fingerprint(model)
        self._known: OrderedDict[str, torch.Tensor] = OrderedDict()
        self._lock = threading.Lock()
        self.scale = float(model.logit_scale.exp())
        self.bias = float(getattr(model, "logit_bias", 0))

    def fingerprint(self, names: Sequence[str]) -> str:
        """From the sentences and not their embeddings, whose last digits differ between machines."""
        return hashlib.sha256(json.dumps([self._fingerprint, *map(prompts, names)]).encode()).hexdigest()[:32]

    def embed(self, names: Sequence[str]) -> torch.Tensor:
        """Unit vectors `[names, D]`, each the mean direction of its name's prompts."""
        with self._lock:
            new = [name for name in dict.fromkeys(names) if name not in self._known]
            starts = range(0, len(new), _NAMES_IN_A_PASS)
            for start in tqdm(starts, "Embedding class names", leave=False, delay=2, disable=None):
                some = new[start : start + _NAMES_IN_A_PASS]
                self._known.update(zip(some, self._run(some), strict=True))
            embeddings = torch.stack([self._known[name] for name in names])
            while len(self._known) > _NAMES_KEPT:
                self._known.popitem(last=False)
        return embeddings

    def embed_once(self, names: Sequence[str]) -> torch.Tensor:
        """As `embed`, and kept on disk for later runs."""
        path = cache_folder("names") / f"{self.fingerprint(names)}.safetensors"
        with suppress(StablettaError):
            return read_tensors(path, "embedded class names", _FORMAT)[0]["embeddings"]
        embeddings = self.embed(names)
        try:
            write_tensors(path, {"embeddings": embeddings}, {"format": _FORMAT})
        except StablettaError as error:
            warn(f"The embedded class names are not cached. {error}")
        return embeddings

    @torch.no_grad()
    def _run(self, names: Sequence[str]) -> torch.Tensor:
        config = self._model.config
        # SigLIP reads the last position, and was trained with every text padded to the full length.
        tokens = self._tokenizer(
            [prompt for name in names for prompt in prompts(name)],
            padding="max_length" if config.model_type == "siglip" else "longest",
            max_length=config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        )
        each = functional.normalize(self._model.get_text_features(**tokens).pooler_output)
        return functional.normalize(each.unflatten(0, (len(names), -1)).mean(1))

    @cached_property
    def _tokenizer(self) -> Any:
        import transformers

        if not (self._folder / "tokenizer_config.json").is_file():
            raise StablettaError(f"{self._folder} has no tokenizer. Save the model's processor beside it.")
        return transformers.AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
