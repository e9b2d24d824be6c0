"""Read the tensors out of a checkpoint file. Nothing in it is ever executed."""

import json
import re
import threading
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from stabletta.core.errors import StablettaError
from stabletta.models.other_formats import refuse_by_objects

MODEL_SUFFIXES = (".safetensors", ".pth", ".pt", ".tar", ".ckpt", ".bin", ".onnx")
FOLDER_WEIGHTS = ("model.safetensors", "pytorch_model.bin")

# DataParallel, torch.compile, FSDP and activation checkpointing each put a name of their own into the keys.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
CLASS_NAME_KEYS = ("class_to_idx", "idx_to_class", "class_names", "classes")
_DICTIONARY = re.compile("(dict|cfgnode|munch)$", re.IGNORECASE)
_DEEPEST = 4
# Files from before PyTorch 1.6 cannot be asked what they hold.
_OBJECTS_OF_OLD_FILES = [
    *("argparse.Namespace", "collections.defaultdict", "builtins.dict", "numpy.dtype", "numpy.ndarray"),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
]
# PyTorch's list of allowed objects is process-wide.
_READING = threading.Lock()

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Checkpoint:
    tensors: Tensors
    """Each tensor under its whole path in the file, such as `state_dict.backbone.fc.weight`."""
    architecture: str | None = None
    class_names: Any = None


def read_config(folder: Path) -> dict[str, Any]:
    """Return a model folder's `config.json`, or an empty dictionary if it has none."""
    file = folder / "config.json"
    return json.loads(file.read_bytes()) if file.is_file() else {}


def read_content(path: Path) -> Any:
    """Return what a file of weights holds, in its own layout."""
    return safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)


def without_stand_ins(content: dict[Any, Any]) -> tuple[dict[Any, Any], list[str]]:
    """Take out, in place, each entry that holds an object which was not read. Return the rest, and those keys."""
    dropped = []
    for key, value in list(content.items()):
        if isinstance(value, dict):
            dropped += [f"{key}.{inner}" for inner in without_stand_ins(value)[1]]
        elif _holds_a_stand_in(value):
            dropped.append(str(key))
            del content[key]
    return content, dropped


def _holds_a_stand_in(value: object) -> bool:
    if isinstance(value, _Ignored | type):
        return True
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple | set) else ()
    return any(map(_holds_a_stand_in, parts))


def read_checkpoint(path: Path) -> Checkpoint:
    content = read_content(path)
    tensors: Tensors = {}
    for names, tensor in _tensors_in(content):
        tensors.setdefault(".".join(name for name in ".".join(names).split(".") if name not in _WRAPPERS), tensor)
    if not any(key.endswith("weight") for key in tensors):
        raise _not_a_state_dict(path)
    architecture = content.get("arch")
    saved = (content.get(key) for key in CLASS_NAME_KEYS)
    class_names = next((names for names in saved if isinstance(names, list | tuple | dict) and names), None)
    return Checkpoint(tensors, architecture if isinstance(architecture, str) else None, class_names)


def _unpickled(path: Path) -> object:
    """Read a file of `torch.save`. Each object saved beside the weights, such as settings, becomes a stand-in."""
    foreign = _OBJECTS_OF_OLD_FILES
    with _READING, warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        try:
            if zipfile.is_zipfile(path):
                foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
                refuse_by_objects(path, foreign)
            stand_ins: list[Any] = [(_stand_in(name), name) for name in foreign]
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(file, map_location="cpu", weights_only=True)
        except StablettaError:
            raise
        except Exception as error:  # A damaged pickle can fail in any way.
            if "not in the zipfile format" in str(error) and _has_old_format(path):
                raise StablettaError(
                    f"{path} has the format from before PyTorch 1.6, which this PyTorch cannot read safely. "
                    "With torch 2.14 or older, load it and save it again."
                ) from error
            if re.search("(?i:torchscript)|GLOBAL|unrecognized function", str(error)):
                raise _not_a_state_dict(path) from error
            raise StablettaError(
                f"Cannot read {path} as tensors alone: it is damaged, or torch.save did not write it with its defaults."
            ) from error


def _has_old_format(path: Path) -> bool:
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _stand_in(name: str) -> type:
    return _PlainDict if _DICTIONARY.search(name) else _PlainList if name == "collections.deque" else _Ignored


class _Ignored(list[object]):
    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, _state: object) -> None:
        pass


class _PlainDict:
    """A stand-in that is an OrderedDict, since PyTorch puts items into its own kinds of dictionary only."""

    def __new__(cls, *_arguments: object) -> Any:
        return OrderedDict()


class _PlainList:
    """A stand-in that is a list, since PyTorch 2.16 appends items to real lists only."""

    def __new__(cls, *_arguments: object) -> Any:
        return []


def _tensors_in(content: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    if isinstance(content, torch.Tensor):
        yield path, content.detach()
    elif isinstance(content, dict) and len(path) < _DEEPEST:
        for key, value in content.items():
            yield from _tensors_in(value, (*path, str(key)))


def _not_a_state_dict(path: Path) -> StablettaError:
    return StablettaError(
        f"{path} holds no state dict, and a whole pickled or TorchScript model is not loaded, as that runs code. "
        'Save its weights with torch.save(model.state_dict(), "weights.pth").'
    )
