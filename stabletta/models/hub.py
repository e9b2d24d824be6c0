"""Fetch a model's configuration and one set of its weights from the Hugging Face Hub, and nothing else."""

import glob
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from stabletta.core.errors import StablettaError, first_line, warn
from stabletta.models.checkpoints import MODEL_SUFFIXES, read_config
from stabletta.models.other_formats import OTHER_SUFFIXES, refuse_by_name

DownloadProgress = Callable[[int, int], None]
"""A function that is told how many bytes have arrived, and how many there are in all."""

_SECONDS_TO_ASK = 3
# Patterns that begin with a star would also match the checkpoints in subfolders.
_SETTINGS = [
    *("config.json", "preprocessor_config.json", "processor_config.json", "special_tokens_map.json"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("vocab.json", "vocab.txt", "merges.txt", "metadata_properties.json"),
]
_WEIGHTS = [
    ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"],
]


def fetch(
    name: str, progress: DownloadProgress | None = None, *, weights: bool = True, revision: str | None = None
) -> Path:
    """Return the folder or file of `owner/repository[/path]`, at a commit or else the latest.

    A complete copy in the cache serves unless the Hub answers that it has a later one, so no network is needed.
    """
    repository, inner = _split(name)
    cached = _cached(repository, inner, weights, revision)
    if cached and (revision or not weights or _latest_revision(repository, inner) in (None, revision_of(cached))):
        return cached
    try:
        found = _download(repository, inner, weights, progress, revision)
        has_config = (found / "config.json").is_file()
        is_there = (
            found.is_file() or (has_config and _has_weights(found)) if weights else has_config or _is_a_file(inner)
        )
        models = [] if is_there else _models_in(repository)
    except Exception as error:  # The Hub, HTTP and the disk each have their own exceptions.
        if cached:
            warn(f"A later {name} could not be downloaded ({type(error).__name__}), so the cached one is used.")
            return cached
        raise _not_fetched(name, error) from error
    models = [model for model in models if model != name.rstrip("/")]
    if models:
        refuse_by_name(models[0])
        raise StablettaError(f"There is no model at {name}. Name one of those in it: {', '.join(models[:5])}.")
    return found


def _not_fetched(name: str, error: Exception) -> StablettaError:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return StablettaError(
            f"{name} is a gated model. Accept its terms on its page on the Hub, and then log in with `hf auth login`, "
            "or set HF_TOKEN."
        )
    return StablettaError(
        f"Cannot get the model {name!r}: check the name (like timm/resnet50.a1_in1k) and the network, log in with "
        f"`hf auth login` if it is private, or give a local folder. ({type(error).__name__}: {first_line(error)})"
    )


def is_downloaded(name: str) -> bool:
    """Tell whether a model is a local one, or is in the cache."""
    return Path(name).expanduser().exists() or _cached(*_split(name), weights=True, revision=None) is not None


def revision_of(path: Path) -> str | None:
    """Return the commit of a path in the Hub's cache, which is `models--OWNER--NAME/snapshots/COMMIT/...`."""
    snapshots = (one for one in (path, *path.parents) if one.parent.name == "snapshots")
    return next((one.name for one in snapshots if one.parent.parent.name.startswith("models--")), None)


def cached_revisions(name: str) -> list[str]:
    """Return the commits of a model that are in the cache."""
    cached = _cached(*_split(name), weights=False, revision=None)
    snapshots = next((one for one in cached.parents if one.name == "snapshots"), None) if cached else None
    return sorted(one.name for one in snapshots.iterdir()) if snapshots else []


def _split(name: str) -> tuple[str, PurePosixPath]:
    parts = name.rstrip("/").split("/")
    return "/".join(parts[:2]), PurePosixPath(*parts[2:])


def _main_file(inner: PurePosixPath) -> str:
    return str(inner if _is_a_file(inner) else inner / "config.json")


def _latest_revision(repository: str, inner: PurePosixPath) -> str | None:
    """Ask the Hub once and briefly. Return None if it cannot be reached, or if HF_HUB_OFFLINE is set."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # The Hub and HTTP each have their own exceptions.
        return get_hf_file_metadata(hf_hub_url(repository, _main_file(inner)), timeout=_SECONDS_TO_ASK).commit_hash
    return None


def _cached(repository: str, inner: PurePosixPath, weights: bool, revision: str | None) -> Path | None:
    """Return a complete copy in the cache. It avoids `snapshot_download`, whose import takes a quarter second."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError, ValueError):
        file = try_to_load_from_cache(repository, _main_file(inner), revision=revision)
        if isinstance(file, str):
            if _is_a_file(inner):
                return None if weights and _lacking_weights(Path(file)) else Path(file)
            return Path(file).parent if not weights or _is_complete(Path(file).parent) else None
    return None


def _download(
    repository: str, inner: PurePosixPath, weights: bool, progress: DownloadProgress | None, revision: str | None
) -> Path:
    from huggingface_hub import snapshot_download

    folder = inner.parent if _is_a_file(inner) else inner

    def download(files: list[str]) -> Path:
        patterns = [str(PurePosixPath(glob.escape(str(folder)), file)) for file in (*_SETTINGS, *files)]
        patterns += ["config.json", "preprocessor_config.json"] if folder.name == "onnx" else []
        bar = progress and _reporter(progress)
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, tqdm_class=bar), inner)

    if not weights:
        return download([])
    if _is_a_file(inner):
        found = download([glob.escape(name) for name in (inner.name, f"{inner.stem}.preprocessing.json")])
        lacking = _lacking_weights(found)
        return download(list(map(glob.escape, lacking))) if lacking else found
    for files in _WEIGHTS:
        found = download(files)
        if not (found / "config.json").is_file() or _has_weights(found):
            break
    return found


def _lacking_weights(file: Path) -> list[str]:
    """Return the files, not yet downloaded, in which an ONNX graph keeps its weights. It may give them any names."""
    if file.suffix.lower() != ".onnx" or not file.is_file():
        return []
    from stabletta.models.onnx_graphs import weight_files

    return [name for name in weight_files(file) if not (file.parent / name).is_file()]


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
    config = read_config(folder)
    has_tokenizer = "text_config" not in config or (folder / "tokenizer_config.json").is_file()
    has_preprocessing = "architecture" in config or any(folder.glob("*processor_config.json"))
    return has_tokenizer and has_preprocessing and _has_weights(folder)


def _models_in(repository: str) -> list[str]:
    from huggingface_hub import list_repo_files

    files = [PurePosixPath(repository, file) for file in list_repo_files(repository)]
    weights = [file for file in files if file.suffix in MODEL_SUFFIXES]
    configured = {file.parent for file in files if file.name == "config.json"}
    folders = sorted({file.parent for file in weights if file.suffix != ".onnx"} & configured)
    return [str(path) for path in folders or weights or [file for file in files if file.suffix in OTHER_SUFFIXES]]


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
