"""Our training against a plain PyTorch fine-tuning loop, on the same pictures.

python benchmarks/training.py FOLDER=MODEL... [--loops ours:6,upper:8,whole:8] [--device auto]

A loop is named with its epochs. Each learns from the first half of each class's files, with their true labels, and is
scored on the second half. A MODEL is a ResNet-18 in MODEL.safetensors, with its classes in MODEL.txt. The times include
all set-up but decoding.
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.nn import functional
from torchvision.transforms import v2

import stabletta
from stabletta.cli.terminal import print_tables
from stabletta.core.devices import synchronize
from stabletta.core.paths import scratch_cache
from stabletta.imaging.framing import Batch
from stabletta.models.classifier import Classifier
from stabletta.models.last_layer import logits_from, with_last_layer
from stabletta.models.network import twin
from stabletta.reporting.tables import TextTable, percent
from stabletta.tuning.training import course
from stabletta.tuning.training.heads import FREEDOMS, fit_head
from stabletta.tuning.training.layers import HEAD_START
from stabletta.tuning.training.learner import Learner
from stabletta.tuning.training.views import view_size

Predict = Callable[[torch.Tensor], torch.Tensor]
TITLES = {"ours": "Ours", "upper": "PyTorch, the same layers", "whole": "PyTorch, all layers"}


@dataclass(frozen=True)
class Half:
    crops: torch.Tensor
    targets: torch.Tensor


def halves(folder: Path, model: Classifier) -> Iterator[Half]:
    files = [sorted((folder / name).iterdir()) for name in model.labels.names]
    for parts in ([own[: len(own) // 2] for own in files], [own[len(own) // 2 :] for own in files]):
        batch = Batch.cut((stabletta.load_image(file) for own in parts for file in own), [model.framing])
        yield Half(batch.crops[model.framing], torch.tensor([at for at, own in enumerate(parts) for _ in own]))


def fitted(features: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return fit_head(features.cpu(), targets, np.ones(len(targets)), True, FREEDOMS[0])


def ours(model: Classifier, head: torch.Tensor, half: Half, epochs: int) -> Predict:
    """As `tune` trains, with the last layer that it fits afterwards."""
    lessons = course.Course(half.crops, half.targets, np.ones(len(half.targets)), True, 0, view_size(model))
    with mock.patch.object(course, "_EPOCHS", epochs):
        learner = Learner(model, HEAD_START * head, lessons.first_views(model.device))
        course.train(learner, lessons, 1e9, None, lambda share: None)
    trained = model.running(twin(learner.network).eval(), compiled=True)
    features = torch.cat([trained.outputs(half.crops / 255).features.cpu(), learner.late_features])
    last = fitted(features, torch.cat([half.targets, learner.late_targets]))
    return lambda pixels: logits_from(last, trained.outputs(pixels).features.cpu())


def plain_loop(model: Classifier, head: torch.Tensor, half: Half, epochs: int, whole: bool) -> Predict:
    """AdamW and one cycle to 2e-3, on random crops and flips, from the same last layer."""
    torch.manual_seed(0)
    network = copy.deepcopy(with_last_layer(model.network, HEAD_START * head)).train()
    for name, weight in network.model.named_parameters():
        weight.requires_grad_(whole or name.startswith(("layer3", "layer4", "fc")))
    view = v2.Compose([v2.RandomResizedCrop(model.framing.size, (0.4, 1)), v2.RandomHorizontalFlip()])
    dataset = torch.utils.data.TensorDataset(half.crops, half.targets)
    batches = torch.utils.data.DataLoader(dataset, course.BATCH, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW([weight for weight in network.parameters() if weight.requires_grad])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * len(batches))
    for _ in range(epochs):
        for crops, targets in batches:
            pixels = torch.stack([view(crop) for crop in crops]).to(model.device) / 255
            optimizer.zero_grad()
            functional.cross_entropy(network(pixels), targets.to(model.device), label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    return model.running(twin(network).eval(), compiled=False)


def race(name: str, model: Classifier, first: Half, second: Half, loops: Sequence[str]) -> TextTable:
    head, found = fitted(model.outputs(first.crops / 255).features, first.targets), {}
    for loop, epochs in (one.split(":") for one in loops):
        with scratch_cache("compiled"):
            started = time.perf_counter()
            common = model, head, first, int(epochs)
            predict = ours(*common) if loop == "ours" else plain_loop(*common, whole=loop == "whole")
            synchronize(model.device)
            seconds, answers = time.perf_counter() - started, predict(second.crops / 255).argmax(1).cpu()
        found[TITLES[loop], epochs] = seconds, float((answers == second.targets).float().mean())
    unit = next(iter(found.values()))[0]
    rows = [[*loop, percent(top1), f"{own:.0f}", f"{own / unit:.2f}"] for loop, (own, top1) in found.items()]
    return TextTable(
        f"{name} · {len(first.targets)} pictures", ["Loop", "Epochs", "Top-1", "Seconds", "Times the first"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--loops", default="ours:6,upper:8")
    parser.add_argument("--device", default="auto")
    chosen = parser.parse_args()
    for task, stem in (one.split("=") for one in chosen.tasks):
        names = Path(f"{stem}.txt").read_text().splitlines()
        loaded = stabletta.load(f"{stem}.safetensors", architecture="resnet18", labels=names, device=chosen.device)
        print_tables([race(task, loaded, *halves(Path(task), loaded), chosen.loops.split(","))])
