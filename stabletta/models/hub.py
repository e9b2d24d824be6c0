"""Fetch a model's configuration and safetensors weights from the Hugging Face Hub."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm

from stabletta.errors import StablettaError

DownloadProgress = Callable[[int, int], None]
"""Told the bytes that have arrived and the bytes in all."""

_FILES = ["*.json", "*.safetensors"]


def fetch(repository: str, progress: DownloadProgress | None = None) -> Path:
    """The model's folder. A complete copy in the cache is used as it is, so a later start needs no network."""
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(repository, allow_patterns=_FILES, local_files_only=True))
        if _is_complete(folder):
            return folder
    try:
        return Path(snapshot_download(repository, allow_patterns=_FILES, tqdm_class=progress and _reporter(progress)))
    except Exception as error:  # The Hub, HTTP and the disk each have their own exceptions.
        raise StablettaError(
            f"Cannot get the model {repository!r}: check the name (like timm/resnet50.a1_in1k) and the network, "
            f"log in with `hf auth login` if it is private, or give a local folder. ({type(error).__name__})"
        ) from error


def _is_complete(folder: Path) -> bool:
    config = folder / "config.json"
    if not (config.is_file() and (folder / "model.safetensors").is_file()):
        return False
    return (folder / "preprocessor_config.json").is_file() or b'"pretrained_cfg"' in config.read_bytes()


def _reporter(progress: DownloadProgress) -> type[tqdm]:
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
