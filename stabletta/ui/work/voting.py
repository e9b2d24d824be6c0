"""One photo's plain logits and its views' logits, computed a few at a time and never twice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stabletta.methods import Method
from stabletta.passes import Passes
from stabletta.prediction import predict
from stabletta.thumbnails import data_uri
from stabletta.ui.host import Host, on_gpu
from stabletta.ui.work.scene import Scene, open_upload
from stabletta.views.experts import Experts, Views

MOST_VIEWS = 64
_VIEWS_AT_ONCE = 8
_VIEW_SIDE = 128


@dataclass(frozen=True)
class Question:
    scene: Scene
    model: str
    partner: Path | None = None


@dataclass(frozen=True)
class Ballots:
    """All that the first tab draws from."""

    question: Question
    names: tuple[str, ...]
    engine: str
    seen: str
    """The model's input, as a data URI."""
    partner: str
    plain: torch.Tensor
    experts: torch.Tensor
    """`[views so far, C]`."""
    thumbnails: tuple[str, ...] = ()
    scales: torch.Tensor | None = None

    def covers(self, n: int) -> bool:
        return len(self.experts) >= n and self.scales is not None


@on_gpu(20)
def gather(host: Host, question: Question, n: int, known: Ballots | None) -> Iterator[Ballots]:
    """Adds to what is `known` until there are `n` views, yielding each stage."""
    classifier, scales = host.classifier(question.model), Method.named("scales")
    partner = None if question.partner is None else open_upload(question.partner, "Partner")
    passes = Passes(question.scene.batch(scales.framings(classifier)))
    pixels = passes.pixels(classifier)
    experts = Experts(classifier, pixels, passes.batch.identities, Views(), partner)
    if known is None:
        plain = passes.plain(classifier).cpu()
        names, engine = classifier.labels.names, classifier.engine().name
        pictures = data_uri(pixels[0]), data_uri(experts.filler, _VIEW_SIDE)
        yield (known := Ballots(question, names, engine, *pictures, plain[0], plain[:0]))
    for first in range(len(known.experts), n, _VIEWS_AT_ONCE):
        views = experts.render(range(first, min(first + _VIEWS_AT_ONCE, n)))[:]
        thumbnails = (*known.thumbnails, *(data_uri(view, _VIEW_SIDE) for view in views))
        yield (
            known := replace(known, experts=torch.cat([known.experts, classifier(views).cpu()]), thumbnails=thumbnails)
        )
    if known.scales is None:
        yield replace(known, scales=scales(classifier, passes)[0].cpu())


@on_gpu(20)
def classify(host: Host, photo: Path, model: str, method: str, n: int, k: int, seed: int) -> dict[str, Any]:
    prediction = predict(open_upload(photo), host.classifier(model), method, n=n, k=k, seed=seed)
    return {"file": photo.name, "frame": 0, "time": None} | prediction.as_dict()
