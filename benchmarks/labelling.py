"""`label` on labelled folders, whose labels are hidden from it and then serve as the truth.

python benchmarks/labelling.py WHAT FOLDER=MODEL... --keep FOLDER

A MODEL is a Hub id, or a ResNet-18 in MODEL.safetensors with its classes in MODEL.txt. --keep holds the passes. WHAT:
  none       Top-1 without labels, also on lopsided and narrow parts and with misleading names
  few        Top-1 with 100 labels that were chosen or random, beside a probe; and planted slips
  intervals  How often the interval of a check holds the truth
"""

import argparse
import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import stabletta
from stabletta.core.choices import SIGLIP
from stabletta.core.labels import Labels
from stabletta.core.processes import Processes
from stabletta.data.conditions import Data
from stabletta.data.dataset import Dataset
from stabletta.inference.driver import Driver
from stabletta.inference.store import Store
from stabletta.labelling.answers import Answers
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.folder import Folder
from stabletta.labelling.survey import Survey, survey
from stabletta.labelling.teacher import load_teacher, teacher_names

SEEDS = range(5)
RUNS, MOST_SINGLE = 100, 30


@dataclass(frozen=True)
class Task:
    pictures: Dataset
    seen: Survey
    labels: Labels
    head: torch.Tensor

    @property
    def truth(self) -> torch.Tensor:
        return torch.from_numpy(self.pictures.targets(self.labels)[self.seen.indices])

    def evidence(self) -> Evidence:
        return Evidence.of(Folder(self.pictures), self.seen, self.labels, self.head)

    def part(self, is_kept: np.ndarray) -> "Task":
        return replace(self, seen=self.seen.rows(np.flatnonzero(is_kept)))


@cache
def teacher():
    return load_teacher(*teacher_names(SIGLIP), {})


def load_task(folder: Path, model: str, keep: Path) -> Task:
    file, pictures = keep / f"{folder.parent.name}-{folder.name}.pickle", Data(folder).dataset()
    if not file.is_file():
        own = load_model(model)
        seen = survey(pictures, [own, *teacher().networks], Driver(own.device, Store()), Processes(), lambda _: None)
        keep.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps((seen, own.labels, teacher().head(own.labels, {}))))
    return Task(pictures, *pickle.loads(file.read_bytes()))


def load_model(model: str):
    if "/" in model:
        return stabletta.load(model)
    names = Path(f"{model}.txt").read_text().splitlines()
    return stabletta.load(f"{model}.safetensors", architecture="resnet18", labels=names)


def top1(answers: torch.Tensor, truth: torch.Tensor) -> float:
    return 100 * float((answers == truth).float().mean())


def labelled(evidence: Evidence, truth: torch.Tensor, rows: list[int]) -> Answers:
    return Answers.of(evidence, {row: str(int(truth[row])) for row in rows})


def chosen(evidence: Evidence, truth: torch.Tensor, rounds: int = 5) -> list[int]:
    rows: list[int] = []
    for _ in range(rounds):
        rows += labelled(evidence, truth, rows).to_learn(20)
    return rows


def variants(task: Task) -> Iterator[tuple[str, Task]]:
    truth = task.truth.numpy()
    present, places = np.unique(truth, return_inverse=True)
    classes = len(present)
    yield "whole", task
    for random in map(np.random.default_rng, SEEDS):
        order = random.permutation(classes)
        yield "lopsided", task.part(random.random(len(truth)) < np.geomspace(1, 0.05, classes)[order][places])
        yield "20 pictures", task.part(random.permutation(len(truth)) < 20)
        yield "a quarter of the classes", task.part(np.isin(places, order[: max(1, round(classes / 4))]))
        for title, count in (
            ("two names swapped", 2),
            ("half the names", max(2, classes // 2)),
            ("all names", classes),
        ):
            mixed = np.arange(len(task.labels))
            mixed[present[order[:count]]] = np.roll(present[order[:count]], 1)
            yield title, replace(task, head=task.head[mixed])
    for index in present[:MOST_SINGLE]:
        yield "one class", task.part(truth == index)


def without_labels(name: str, task: Task) -> None:
    names = functional.normalize(task.seen.outputs[1].features) @ task.head.T
    print(f"{name}: the teacher's names alone {top1(names.argmax(1), task.truth):.1f}")
    found, settled = defaultdict(list), defaultdict(list)
    for title, part in variants(task):
        evidence, truth = part.evidence(), part.truth
        answers = Answers.of(evidence, {})
        found[title].append([top1(evidence.plain_answers, truth), top1(answers.indices, truth)])
        settled[title].append(top1(labelled(evidence, truth, answers.to_learn(5)).indices, truth))
    for title, pairs in found.items():
        (plain, ours), worst = np.mean(pairs, 0), np.diff(pairs).min()
        figures = f"plain {plain:5.1f}, ours {ours:5.1f}, least gain {worst:+5.1f}"
        print(f"  {title:25} {figures}; with 5 labels {np.mean(settled[title]):5.1f}")


def with_a_few(name: str, task: Task) -> None:
    figures, slips = defaultdict(list), []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        # What is asked depends on the folder alone, so later seeds leave out a few pictures.
        part = task.part(random.random(len(task.seen.indices)) >= 0.02 * bool(seed))
        evidence, truth = part.evidence(), part.truth
        rows, drawn = chosen(evidence, truth), random.permutation(len(truth))[:100].tolist()
        figures["100 chosen"].append(top1(labelled(evidence, truth, rows).indices, truth))
        figures["100 at random"].append(top1(labelled(evidence, truth, drawn).indices, truth))
        features = functional.normalize(part.seen.outputs[2].features).numpy()
        probe = LogisticRegression(C=100, max_iter=1000).fit(features[drawn], truth[drawn].numpy())
        probed = torch.from_numpy(probe.predict(features)).index_put((torch.tensor(drawn),), truth[drawn])
        figures["a DINOv2 probe on those"].append(top1(probed, truth))
        planted, wrong = random.choice(rows, 5, replace=False).tolist(), truth.clone()
        wrong[planted] = (truth[planted] + torch.from_numpy(random.integers(1, len(task.labels), 5))) % len(task.labels)
        suspects = labelled(evidence, wrong, rows).suspects
        slips.append(f"{len(set(suspects) & set(planted))} of {len(suspects)}")
    print(name)
    for title, values in figures.items():
        print(
            f"  {title:25} mean {np.mean(values):5.1f} ({min(values):.1f} to {max(values):.1f}), first {values[0]:.1f}"
        )
    print(f"  planted among the suspects: {', '.join(slips)}")


def intervals(name: str, task: Task) -> None:
    evidence, truth = task.evidence(), task.truth
    print(name)
    for learned in ([], chosen(evidence, truth)):
        for checks in (30, 100):
            held, widths = np.zeros(2, int), []
            for run in range(RUNS):
                # Other keys give another random order.
                drawn = replace(evidence, keys=[f"{key} {run}" for key in evidence.keys])
                rows = drawn.random_order[~torch.isin(drawn.random_order, torch.tensor(learned))][:checks].tolist()
                answers = labelled(drawn, truth, learned + rows)
                pairs = (answers.accuracy, answers.indices), (answers.plain_accuracy, evidence.plain_answers)
                held += [one.low - 1e-6 <= top1(own, truth) / 100 <= one.high + 1e-6 for one, own in pairs]
                widths.append(100 * (answers.accuracy.high - answers.accuracy.low))
            figures = f"ours {held[0]} of {RUNS}, {np.mean(widths):.0f} points wide; plain {held[1]} of {RUNS}"
            print(f"  {len(learned):3} chosen, {checks:3} checks: {figures}")


if __name__ == "__main__":
    reports = {"none": without_labels, "few": with_a_few, "intervals": intervals}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=reports)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--keep", type=Path, required=True)
    arguments = parser.parse_args()
    for folder, model in (task.split("=") for task in arguments.tasks):
        reports[arguments.what](folder, load_task(Path(folder), model, arguments.keep))
