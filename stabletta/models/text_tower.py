"""Embed class names, as people write them on folders, with the text tower of an image-text model."""

import hashlib
import json
import os
import re
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from tqdm import tqdm

from stabletta.core.errors import Message, StablettaError, warn
from stabletta.core.labels import WNID, Labels, described_labels, imagenet_labels, named_labels
from stabletta.core.paths import cache_folder
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.models.network import fingerprint

Advance = Callable[[float], None]

_FORMAT = 1
_NAMES_IN_A_PASS = 8
_NAMES_KEPT = 4096
TEMPLATES = ("a photo of a {}.", "an image of the {}.", "art of the {}.", "{}")
_IN_USE = threading.Lock()
if hasattr(os, "register_at_fork"):  # A worker that is forked while a text tower is in use could never use one.
    os.register_at_fork(before=_IN_USE.acquire, after_in_parent=_IN_USE.release, after_in_child=_IN_USE.release)


class TextTower:
    """Turns class names into the weights of a linear head. It stays on the CPU, as it runs once for each name."""

    def __init__(self, model: Any, folder: Path) -> None:
        """`model` is a transformers model without its image tower."""
        self._model, self._folder = model, folder
        self._fingerprint = fingerprint(model)
        self._known: OrderedDict[tuple[str, ...], torch.Tensor] = OrderedDict()
        self.scale = float(model.logit_scale.exp())
        self.bias = float(getattr(model, "logit_bias", 0))

    def fingerprint(self, names: Sequence[str], templates: Sequence[str] = ()) -> str:
        """Hash the names' sentences. The last digits of their embeddings differ between machines."""
        described = json.dumps([self._fingerprint, *(prompts(name, templates) for name in names)])
        return hashlib.sha256(described.encode()).hexdigest()[:32]

    def embed(
        self, names: Sequence[str], templates: Sequence[str] = (), advance: Advance = lambda share: None
    ) -> torch.Tensor:
        """Return unit vectors `[names, D]`, each the mean direction of its name's prompts."""
        pieces, starts = [], range(0, len(names), _NAMES_IN_A_PASS)
        for start in tqdm(starts, "Embedding class names", leave=False, delay=2, disable=None):
            some = [tuple(prompts(name, templates)) for name in names[start : start + _NAMES_IN_A_PASS]]
            with _IN_USE:
                new = [sentences for sentences in dict.fromkeys(some) if sentences not in self._known]
                self._known.update(zip(new, self._run(new) if new else (), strict=True))
                pieces += [self._known[sentences] for sentences in some]
                while len(self._known) > _NAMES_KEPT:
                    self._known.popitem(last=False)
            advance(1 / len(starts))
        return torch.stack(pieces)

    def embed_once(
        self, names: Sequence[str], templates: Sequence[str] = (), advance: Advance = lambda share: None
    ) -> torch.Tensor:
        """Do as `embed` does, and keep the result on disk for later runs."""
        path = cache_folder("names") / f"{self.fingerprint(names, templates)}.safetensors"
        with suppress(StablettaError):
            return read_tensors(path, "embedded class names", _FORMAT)[0]["embeddings"]
        embeddings = self.embed(names, templates, advance)
        try:
            write_tensors(path, {"embeddings": embeddings}, {"format": _FORMAT})
        except StablettaError as error:
            warn(f"The embedded class names are not cached. {error}")
        return embeddings

    @torch.no_grad()
    def _run(self, names: Sequence[Sequence[str]]) -> torch.Tensor:
        config = self._model.config
        # SigLIP reads the last position, and was trained with every text padded to the full length.
        tokens = self._tokenizer(
            [sentence for sentences in names for sentence in sentences],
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


def categories(names: Sequence[str]) -> Labels:
    """Check the names. They stay as written, except ImageNet's wnids and numbers, which no text tower can read."""
    names = [str(name) for name in names]
    if len(names) < 2 or not all(name.strip() for name in names):
        raise StablettaError("An image-text model needs two or more class names to tell apart, none of them empty.")
    if set(names) == {str(number) for number in range(1000)}:
        return imagenet_labels()
    if all(WNID.fullmatch(name) for name in names):
        return described_labels(names, _described(names))
    labels = named_labels(names)
    (repeated, count), *_ = Counter(map(in_words, labels.names)).most_common()
    if count > 1 and not labels.synonyms:
        raise StablettaError(f"{count} class names read as {repeated!r}, so the model cannot tell them apart.")
    return labels


def prompts(name: str, templates: Sequence[str] = ()) -> list[str]:
    """Put a name into each template, or into the usual ones."""
    return [template.format(in_words(name)) for template in templates or TEMPLATES]


def in_words(name: str) -> str:
    """Turn names like `001.Black_footed_Albatross`, `n02085620-Chihuahua` and `GoldenDelicious` into plain words."""
    text = re.sub(rf"^(?:{WNID.pattern}[-_ ]+|\d+\. ?|\d+_+|0\d+[- ]+)(?=[^\W\d_]{{2}})", "", name.strip())
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text)
    return re.sub(r"(?:[\s_]|(?<=\w\w)-(?=[^\W\d]))+", " ", text).strip().lower()


def _described(wnids: Sequence[str]) -> list[str]:
    from timm.data import ImageNetInfo

    wordnet = ImageNetInfo()
    try:
        return [wordnet.label_name_to_description(wnid) for wnid in wnids]
    except KeyError as error:
        next_step = " Give the names in words with --class-names."
        raise StablettaError(Message(f"ImageNet has no class {error}.", "coded names", next_step)) from error
