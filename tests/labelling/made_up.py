"""Folders that exist only as outputs, in which each model's skill can be set."""

import numpy as np
import torch

from stabletta.core.labels import Labels
from stabletta.data.dataset import Dataset
from stabletta.labelling.answers import Answers
from stabletta.labelling.evidence import Evidence
from stabletta.labelling.folder import Folder
from stabletta.labelling.survey import Survey
from stabletta.models.outputs import Outputs

NAMES = ("apple", "banana", "cherry", "date", "elder", "fig", "grape", "hazel")


def made_up(truth, skill=1.5, names=None, noise=1.3, seed=0, classes=8):
    """`names` says which class the teacher takes each name for. Classes from `classes` on are unknown to both."""
    random = torch.Generator().manual_seed(seed)
    centres = torch.randn(12, 32, generator=random)
    seen, alike = (centres[truth] + noise * torch.randn(len(truth), 32, generator=random) for _ in range(2))
    logits = 2 * (skill * torch.eye(12)[truth, :classes] + torch.randn(len(truth), classes, generator=random))
    outputs = [Outputs(logits, logits[:, :0]), Outputs(logits[:, :0], seen), Outputs(logits[:, :0], alike)]
    survey = Survey(np.arange(len(truth)), [row.to_bytes(8) for row in range(len(truth))], outputs, {})
    pictures = Dataset.of_files([f"{row}.jpg" for row in range(len(truth))])
    return Evidence.of(Folder(pictures), survey, Labels(NAMES[:classes]), 3 * centres[list(names or range(classes))])


def labelled(evidence, truth, rows):
    return Answers.of(evidence, {row: (*NAMES, "kiwi", "none")[truth[row]] for row in rows})


def top1(answers, truth):
    return float((answers == truth).float().mean())
