"""Fetch a model's configuration and one set of its weights from the Hugging Face Hub, and nothing else."""

import glob
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from stabletta.core.errors import StablettaError
from stabletta.models.checkpoints import MODEL_SUFFIXES

DownloadProgress = Callable[[int, int], None]
"""Told the bytes that have arrived and the bytes in all."""

# Patterns that begin with a star would also match the checkpoints in subfolders.
_SETTINGS = [
    *("config.json", "preprocessor_config.json", "processor_config.json", "special_tokens_map.json"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("vocab.json", "vocab.txt", "merges.txt"),
]
_WEIGHTS = [
    ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"],
]


def fetch(name: str, progress: DownloadProgress | None = None, *, weights: bool = True) -> Path:
    """The folder or file of `owner/repository[/path]`. A complete copy in the cache needs no network."""
    parts = name.rstrip("/").split("/")
    repository, inner = "/".join(parts[:2]), PurePosixPath(*parts[2:])
    if found := _cached(repository, inner, weights):
        return found
    try:
        found = _download(repository, inner, weights, progress)
        models = [] if found.is_file() or (found / "config.json").is_file() else _models_in(repository)
    except Exception as error:  # The Hub, HTTP and the disk each have their own exceptions.
        raise StablettaError(
            f"Cannot get the model {name!r}: check the name (like timm/resnet50.a1_in1k) and the network, "
            f"log in with `hf auth login` if it is private, or give a local folder. ({type(error).__name__})"
        ) from error
    if models:
        raise StablettaError(f"There is no model at {name}. Name one of those in it: {', '.join(models[:5])}.")
    return found


def _cached(repository: str, inner: PurePosixPath, weights: bool) -> Path | None:
    """Without `snapshot_download`, whose import alone takes a quarter of a second."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError, ValueError):
        file = try_to_load_from_cache(repository, str(inner if _is_a_file(inner) else inner / "config.json"))
        if isinstance(file, str):
            if _is_a_file(inner):
                return Path(file)
            return Path(file).parent if not weights or _is_complete(Path(file).parent) else None
    return None


def _download(repository: str, inner: PurePosixPath, weights: bool, progress: DownloadProgress | None) -> Path:
    from huggingface_hub import snapshot_download

    folder, choices = inner, _WEIGHTS
    if _is_a_file(inner):
        # An ONNX graph may keep its weights in a file beside it.
        folder, choices = inner.parent, [[glob.escape(inner.name), f"{glob.escape(inner.name)}?data"]]
    for files in choices if weights else [[]]:
        patterns = [str(PurePosixPath(glob.escape(str(folder)), file)) for file in (*_SETTINGS, *files)]
        patterns += ["config.json", "preprocessor_config.json"] if folder.name == "onnx" else []
        root = snapshot_download(repository, allow_patterns=patterns, tqdm_class=progress and _reporter(progress))
        found = Path(root, inner)
        if not (found / "config.json").is_file() or _has_weights(found):
            break
    return found


def _is_a_file(inner: PurePosixPath) -> bool:
    return inner.suffix.lower() in MODEL_SUFFIXES


def _has_weights(folder: Path) -> bool:
    for single, index, _ in _WEIGHTS:
        if (folder / single).is_file():
            return True
        if (folder / index).is_file():
            shards = json.loads((folder / index).read_bytes())["weight_map"].values()
            return all((folder / shard).is_file() for shard in set(shards))
    return False


def _is_complete(folder: Path) -> bool:
    if not ((folder / "config.json").is_file() and _has_weights(folder)):
        return False
    config = json.loads((folder / "config.json").read_bytes())
    if "text_config" in config and not (folder / "tokenizer_config.json").is_file():
        return False
    return "architecture" in config or any(folder.glob("*processor_config.json"))


def _models_in(repository: str) -> list[str]:
    from huggingface_hub import list_repo_files

    files = [PurePosixPath(repository, file) for file in list_repo_files(repository)]
    folders = [file.parent for file in files if file.name == "config.json"]
    return [str(path) for path in folders or [file for file in files if file.suffix in MODEL_SUFFIXES]]


def _reporter(progress: DownloadProgress) -> Any:
    from huggingface_hub.utils import tqdm

    class Reporter(tqdm):
        """Counts for itself, because a bar that is switched off does not."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._counts_bytes, self._arrived = kwargs.get("unit") == "B", 0

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            self._arrived += int(n or 0)
            if self._counts_bytes and self.total:
                progress(self._arrived, int(self.total))

    return Reporter
