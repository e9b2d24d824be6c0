"""A recipe's bare network in a file like the model's own, so that the user's loading code works unchanged."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import Any

import safetensors
import torch

from stabletta.core.errors import Message, StablettaError
from stabletta.core.tensor_files import packed
from stabletta.core.text import counted, listing
from stabletta.inference.recipe import Recipe
from stabletta.methods.learned.base import Linear
from stabletta.methods.learned.calibrated import Calibrated
from stabletta.methods.learned.familiar import Familiar
from stabletta.methods.learned.fixed import Fixed
from stabletta.methods.view_stage.plain import Plain
from stabletta.models.checkpoints import CLASS_NAME_KEYS, FOLDER_WEIGHTS, read_content, without_stand_ins
from stabletta.models.classifier import Classifier
from stabletta.models.conventions import Converted
from stabletta.models.loading import locate_model
from stabletta.models.model import Model
from stabletta.models.sources import TORCHVISION

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt")
# With more of its classes forgotten, a network could do worse than the plain model on all of them together.
_MOST_AT_RISK = 0.2


@dataclass(frozen=True, eq=False)
class _Place:
    """Where a file keeps one tensor."""

    holder: dict[Any, Any]
    key: Any
    path: str


def weight_file(recipe: Recipe, model: Model, suffix: str) -> tuple[bytes, list[str]]:
    """Return the file's bytes, and sentences on how it differs from the model's own."""
    at_risk = _classes_at_risk(recipe)
    if len(at_risk) > _MOST_AT_RISK * len(recipe.class_names):
        finding = (
            f"Bare weights would forget the {len(at_risk):,} classes that your pictures hardly show, such as "
            f"{at_risk[0]}. ONNX spares them."
        )
        next_step = " If they never occur, tune again with --only-labelled-classes."
        raise StablettaError(Message(finding, "absent classes", next_step))
    bare, source = recipe.bare(model), _own_file(model.lead)
    before, after = _state(model.lead), _state(bare)
    content, dropped = without_stand_ins(read_content(source) if source else dict(before))
    places, notes = list(_places(content)), []
    changed = [name for name, tensor in after.items() if name not in before or not _equal(tensor, before[name])]
    for name, own in [(name, _find(name, before.get(name), places, model.name)) for name in changed]:
        for place in own:
            place.holder[place.key] = after[name].to(place.holder[place.key].dtype).contiguous().clone()
    if recipe.new_classes:
        _add_class_names(content, recipe)
        notes.append(
            f"The last layer has grown by {listing(recipe.new_classes)}, so build the model for "
            f"{len(recipe.class_names):,} classes."
        )
    if suffix == ".safetensors":
        # That format is flat, so it gets the dictionary that holds the model.
        last = max(name for name in before if name.endswith("weight"))
        holder = _find(last, after[last], places, model.name)[0].holder
        tensors = {key: value for key, value in holder.items() if isinstance(value, torch.Tensor)}
        return packed(tensors, _metadata(source) | {"producer": "stabletta"}), notes
    if dropped:
        notes.append(
            f"Your file also held objects that cannot be read without running code. Left out: {listing(dropped)}."
        )
    with tempfile.TemporaryDirectory() as folder:
        # PyTorch names the archive's folder after the file, which is how an earlier export is recognised.
        torch.save(content, file := Path(folder, "stabletta.pth"))
        return file.read_bytes(), notes


def about_bare(recipe: Recipe) -> Iterator[str]:
    """Say what the weights leave out of the recipe, and what they score without it."""
    chain, found = recipe.chain, recipe.measured
    left_out = [stage.name for stage in chain.methods if not isinstance(stage, Fixed | Plain | Linear | Familiar)]
    yield f"A bare network makes one pass, and leaves out {listing([*left_out, 'the flag sure'], 10)}. ONNX holds all."
    agreement = found.get("agreement", {})
    if found.get("bare_top1") is not None:
        scores = f"{found['top1']:.1%} for the whole recipe and {found['plain_top1']:.1%} for plain"
        own = f"{found['bare_top1']:.1%} on {found['bare_images']:,} held-out images"
        yield f"The network scores {own}, against {scores}."
    elif agreement:
        scores = f"{agreement['bare_top1']:.0%} of held-out pictures, and the whole recipe on {agreement['top1']:.0%}"
        yield f"Its accuracy is unmeasured. It agrees with the teacher on {scores}."
    else:
        yield "This recipe is too old to know what the bare network scores. Measure it with eval, or tune again."
    at_risk = _classes_at_risk(recipe)
    if at_risk:
        yield (
            f"It does not spare the {counted(len(at_risk), 'class', 'es')} that your pictures hardly show, and may "
            f"seldom answer them: {listing(at_risk, 5)}."
        )


def _classes_at_risk(recipe: Recipe) -> list[str]:
    """Return the classes that only `restraint` keeps the bare network from forgetting."""
    if all(isinstance(stage, Calibrated) for stage in recipe.bare_chain.methods):
        return []
    return [recipe.class_names[index] for index in sorted(recipe.spared)]


def _own_file(classifier: Classifier) -> Path | None:
    """Return the file that the weights came from. A module has none, and torchvision's have its module's keys."""
    name, arguments = classifier.name, classifier.arguments
    if arguments is None or (name.startswith(TORCHVISION) and not Path(name).exists()):
        return None
    path = locate_model(name, arguments.get("architecture"), classifier.revision)
    return path if path.is_file() else next((path / one for one in FOLDER_WEIGHTS if (path / one).is_file()), None)


def _state(classifier: Classifier) -> dict[str, torch.Tensor]:
    module = classifier.network.model
    own = module.module if isinstance(module, Converted) else module
    return {name: tensor.cpu() for name, tensor in own.state_dict().items()}


def _places(content: Mapping[Any, Any], path: str = "") -> Iterator[_Place]:
    for key, value in content.items():
        if isinstance(value, torch.Tensor) and isinstance(content, dict):
            yield _Place(content, key, f"{path}.{key}")
        elif isinstance(value, dict):
            yield from _places(value, f"{path}.{key}")


def _find(name: str, tensor: torch.Tensor | None, places: list[_Place], model: str) -> list[_Place]:
    """Find a tensor by its values, since loading may have renamed it. Between equal ones, the name's end decides."""
    found = [place for place in places if tensor is not None and _equal(place.holder[place.key], tensor)]
    if not found:
        raise StablettaError(f"The file of {model} has no place for the changed {name}. Export to .onnx instead.")
    likeness = [len(commonprefix([place.path[::-1], f".{name}"[::-1]])) for place in found]  # noqa: RUF071
    return [place for place, own in zip(found, likeness, strict=True) if own == max(likeness)]


def _equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and torch.equal(one.float(), other.float())


def _add_class_names(content: dict[Any, Any], recipe: Recipe) -> None:
    """Extend the list or the map of class names that a checkpoint may hold, in its own form."""
    new = list(enumerate(recipe.new_classes, len(recipe.class_names) - len(recipe.new_classes)))
    for key in CLASS_NAME_KEYS:
        names = content.get(key)
        if isinstance(names, list | tuple) and names:
            content[key] = type(names)([*names, *recipe.new_classes])
        elif isinstance(names, dict) and names:
            first, value = next(iter(names.items()))
            names.update(
                {name: at for at, name in new}
                if isinstance(value, int)
                else {type(first)(at): name for at, name in new}
            )


def _metadata(source: Path | None) -> dict[str, str]:
    if source is None or source.suffix.lower() != ".safetensors":
        return {"format": "pt"}
    with safetensors.safe_open(source, "pt") as file:
        return dict(file.metadata() or {})
