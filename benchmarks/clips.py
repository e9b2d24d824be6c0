"""`coherent` on video-like clips and on bursts with an odd image, beside a moving average and StableTTA.

python benchmarks/clips.py DATA --logits FILE
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import stabletta
from stabletta.cli.terminal import print_tables
from stabletta.core import seeds
from stabletta.core.choices import RESNET18
from stabletta.core.tensor_files import read_tensors, write_tensors
from stabletta.data.conditions import Data
from stabletta.evaluation.metrics import Scores, score
from stabletta.imaging.corruptions.catalogue import TEST
from stabletta.reporting.tables import TextTable, percent
from stabletta.ui.work.example_clips import make_clip

SHOTS, SHOT_FRAMES, BURST = 5, 20, 5


def moving_average(logits: torch.Tensor, before: int, after: int) -> torch.Tensor:
    shares = logits.softmax(-1)
    return torch.stack([shares[max(0, at - before) : at + after + 1].mean(0) for at in range(len(shares))]).log()


SMOOTHERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "plain": lambda logits: logits,
    "moving average of 9, causal": partial(moving_average, before=8, after=0),
    "moving average of 9, centred": partial(moving_average, before=4, after=4),
    "coherent, causal": partial(stabletta.coherent, lookahead=0),
    "coherent, lookahead 4": partial(stabletta.coherent, lookahead=4),
    "coherent, whole sequence": stabletta.coherent,
}


def compute(data: Path, model: str, precision: str, clips: int, n: int) -> dict[str, torch.Tensor]:
    classifier, dataset = stabletta.load(model, precision=precision), Data(data).dataset()
    targets = dataset.targets(classifier.labels)

    def logits(pictures: object, method: str, **options: object) -> torch.Tensor:
        return torch.stack(
            [one.log_probabilities for one in stabletta.predict(pictures, classifier, method, **options)]
        )

    plain, stable, truth = [], [], []
    for clip in range(clips):
        random = seeds.generator("clip", clip)
        chosen = [
            random.choice(np.flatnonzero(targets == one)) for one in random.permutation(np.unique(targets))[:SHOTS]
        ]
        frames = list(
            make_clip(
                list(map(stabletta.load_image, dataset.contents(chosen))),
                SHOT_FRAMES,
                random.permutation(TEST).tolist(),
                clip,
            )
        )
        plain.append(logits(frames, "plain"))
        stable.append(logits(frames, "stable", partner="batch", n=n))
        truth.append(torch.from_numpy(targets[chosen]).repeat_interleave(SHOT_FRAMES))
    photos = logits(map(stabletta.load_image, dataset.contents(range(len(dataset)))), "plain")
    tensors = {"plain": torch.stack(plain), "stable": torch.stack(stable), "truth": torch.stack(truth)}
    return tensors | {"photos": photos, "targets": torch.from_numpy(targets)}


def clip_table(stored: dict[str, torch.Tensor]) -> TextTable:
    results = {name: torch.stack([smooth(clip) for clip in stored["plain"]]) for name, smooth in SMOOTHERS.items()}
    rows = []
    for name, logits in (results | {"stable, partner batch": stored["stable"]}).items():
        metrics = Scores.of(score(logits.flatten(0, 1), stored["truth"].flatten())).metrics()
        shots = logits.argmax(-1).unflatten(1, (SHOTS, SHOT_FRAMES))
        flicker = (shots[..., 1:] != shots[..., :-1]).float().mean()
        # Frames after a cut that still get the old shot's usual answer, where the new shot's is another.
        usual = shots.mode(-1).values
        delay = (shots[:, 1:] == usual[:, :-1, None]).cumprod(-1).sum(-1)[usual[:, 1:] != usual[:, :-1]].float().mean()
        rows.append([name, percent(metrics["top1"]), f"{metrics['ece']:.3f}", percent(float(flicker)), f"{delay:.2f}"])
    title = f"{len(stored['plain'])} clips of {SHOTS} shots of {SHOT_FRAMES} frames"
    return TextTable(title, ["Method", "Top-1", "ECE", "Changes per 100 frames in a shot", "Delay at a cut"], rows)


def odd_image_table(stored: dict[str, torch.Tensor]) -> TextTable:
    """Every fourth burst has its middle image replaced by one of another class."""
    logits, targets, random = stored["photos"], stored["targets"].numpy(), seeds.generator("odd")
    classes = [np.flatnonzero(targets == one) for one in np.unique(targets)]
    counts = dict.fromkeys(SMOOTHERS, 0)
    total = 0
    for _ in range(10):
        usable = [random.permutation(same)[: len(same) // BURST * BURST].reshape(-1, BURST) for same in classes]
        bursts = random.permutation(np.concatenate(usable))
        for burst in bursts[::4]:
            burst[BURST // 2] = random.choice(np.flatnonzero(targets != targets[burst[0]]))
        order, odd = bursts.flatten(), np.arange(BURST // 2, bursts.size, 4 * BURST)
        odd = odd[logits[order[odd]].argmax(-1).numpy() == targets[order[odd]]]
        total += len(odd)
        for name, smooth in SMOOTHERS.items():
            counts[name] += int((smooth(logits[order])[odd].argmax(-1).numpy() != targets[order[odd]]).sum())
    rows = [[name, percent(count / total)] for name, count in counts.items()]
    return TextTable(f"{total} odd images in bursts of {BURST} that plain gets right", ["Method", "Overruled"], rows)


def speed_table(stored: dict[str, torch.Tensor], seconds_per_pass: float) -> TextTable:
    rows = []
    for frames in (10_000, 100_000):
        logits = stored["plain"].flatten(0, 1)[torch.arange(frames) % stored["truth"].numel()]
        for name in [name for name in SMOOTHERS if name.startswith("coherent")]:
            started = time.perf_counter()
            SMOOTHERS[name](logits)
            each = (time.perf_counter() - started) / frames
            rows.append([name, f"{frames:,}", f"{1e6 * each:.0f}", f"{each / seconds_per_pass:.1%}"])
    return TextTable("Time to smooth", ["Method", "Frames", "µs per frame", "Of a forward pass"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders with at least five images each")
    parser.add_argument("--logits", type=Path, required=True, help="computed if missing, else reused")
    parser.add_argument("--model", default=RESNET18)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("-n", type=int, default=32, help="StableTTA's views")
    parser.add_argument("--clips", type=int, default=40)
    parser.add_argument("--speed", action="store_true", help="also time 100,000 frames against this machine's passes")
    arguments = parser.parse_args()
    if not arguments.logits.exists():
        write_tensors(
            arguments.logits,
            compute(arguments.data, arguments.model, arguments.precision, arguments.clips, arguments.n),
            {"format": 1},
        )
    stored = read_tensors(arguments.logits, "stored logits", 1)[0]
    print_tables([clip_table(stored), odd_image_table(stored)])
    if arguments.speed:
        classifier = stabletta.load(arguments.model)
        classifier(pixels := torch.rand(64, 3, *classifier.framing.size))
        started = time.perf_counter()
        classifier(pixels).cpu()
        print_tables([speed_table(stored, (time.perf_counter() - started) / 64)])


if __name__ == "__main__":
    main()
