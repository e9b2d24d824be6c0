"""How fast the teacher is beside a transformers loop, and how soon a label gives new answers.

python benchmarks/labelling_speed.py teacher FOLDER
python benchmarks/labelling_speed.py label
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
import transformers
from PIL import Image

from stabletta.core.choices import DINOV2, SIGLIP
from stabletta.core.labels import numbered_labels
from stabletta.core.processes import Processes
from stabletta.data.dataset import Dataset
from stabletta.inference.driver import Driver
from stabletta.labelling.answers import Answers
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.folder import Folder, open_pictures
from stabletta.labelling.survey import Survey, survey
from stabletta.labelling.teacher import load_teacher
from stabletta.models.outputs import Outputs

PICTURES, ROUNDS, CLASSES = 32, 3, 28


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@torch.no_grad()
def teacher(folder: Path) -> None:
    """From files to the embeddings of both models, in alternating rounds."""
    pictures, networks = open_pictures(folder).subset(range(PICTURES)), load_teacher(SIGLIP, DINOV2, {}).networks
    device = networks[0].device
    siglip, dino = (transformers.AutoModel.from_pretrained(name).to(device) for name in (SIGLIP, DINOV2))
    processors = [transformers.AutoImageProcessor.from_pretrained(name) for name in (SIGLIP, DINOV2)]

    def loop() -> None:
        for name in pictures.names:
            picture = Image.open(folder / name).convert("RGB")
            for model, processor in zip((siglip.vision_model, dino), processors, strict=True):
                model(**processor(picture, return_tensors="pt").to(device)).pooler_output.cpu()

    def ours() -> None:
        survey(pictures, networks, Driver(device), Processes(), lambda share: None)

    engines = " and ".join(network.engine().name for network in networks)
    theirs, own = np.median([(seconds(loop), seconds(ours)) for _ in range(ROUNDS)], 0)
    print(f"transformers, fp32: {PICTURES / theirs:.1f} pictures a second")
    print(f"ours, {engines}: {PICTURES / own:.1f} a second, {theirs / own:.2f} times as fast")


def made_up(count: int) -> tuple[Evidence, torch.Tensor]:
    """Clustered outputs of the sizes that ResNet-18, SigLIP and DINOv2 give."""
    random = torch.Generator().manual_seed(0)
    truth = torch.randint(CLASSES, [count], generator=random)
    centres = [torch.randn(CLASSES, width, generator=random) for width in (512, 768, 384)]
    own, named, alike = (one[truth] + 4 * torch.randn(count, one.shape[1], generator=random) for one in centres)
    outputs = [Outputs(own @ centres[0].T / 200, own), Outputs(own[:, :0], named), Outputs(own[:, :0], alike)]
    seen = Survey(np.arange(count), [row.to_bytes(8) for row in range(count)], outputs, {})
    pictures = Dataset.of_files([f"{row}.jpg" for row in range(count)])
    return Evidence.of(Folder(pictures), seen, numbered_labels(CLASSES), centres[1] / 2), truth


def label() -> None:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for count in (2_000, 25_000, 100_000):
        started = time.perf_counter()
        evidence, truth = made_up(count)
        line = f"{count:,} pictures: {time.perf_counter() - started:.1f} s once"
        for labels in ({row: f"class {truth[row]}" for row in range(most)} for most in (100, 1000)):

            def answer(evidence: Evidence = evidence, labels: dict[int, str] = labels) -> object:
                answers = Answers.of(evidence, labels)
                return answers.indices, answers.confidences, answers.suspects, answers.accuracy, answers.to_learn(10)

            line += f"; label {len(labels):,} takes {1000 * median(seconds(answer) for _ in range(5)):.0f} ms"
        print(f"{line}; peak +{(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:,.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["teacher", "label"])
    parser.add_argument("folder", type=Path, nargs="?")
    arguments = parser.parse_args()
    teacher(arguments.folder) if arguments.what == "teacher" else label()
