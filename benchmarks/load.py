"""Eight visitors at once on loopback, who upload, move sliders and adapt.

python benchmarks/load.py [--seconds 300]
"""

import argparse
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from harness import report, serving

from stabletta.choices import RESNET18
from stabletta.paths import EXAMPLES

# Photos that ResNet-18 is sure of, so that a mixed-up answer shows.
ANSWERS = {"cat": "Egyptian cat", "espresso": "espresso", "spaniels": "cocker spaniel", "wine": "wine bottle"}
# Uploads are kept for a short time, so that five minutes show whether they level off.
UPLOAD_SECONDS = "90"


class Visitor:
    """Sends what a browser would send, without the cost of eight browsers on the server's cores."""

    def __init__(self, address: str, number: int) -> None:
        self._client = httpx.Client(base_url=f"{address}/gradio_api", timeout=300)
        self._session, self._random = f"visitor{number}", random.Random(number)
        config = self._client.get(f"{address}/config").json()
        controls = {component["id"]: component["props"].get("elem_id") for component in config["components"]}
        self._events = [(event, [controls[at] for at in event["inputs"]]) for event in config["dependencies"]]
        self.counts: Counter[str] = Counter()
        self.redraws: list[float] = []

    def browse(self, until: float) -> None:
        while time.monotonic() < until:
            name = self._random.choice(list(ANSWERS))
            # A few more bytes make each upload a new file.
            content = (EXAMPLES / f"{name}.jpg").read_bytes() + self._random.randbytes(8)
            (path,) = self._client.post("/upload", files={"files": (f"{name}.jpg", content)}).json()
            photo = {"path": path, "meta": {"_type": "gradio.FileData"}}
            self._send([None, "photo", "corruption", "severity"], [None, photo, "clean", 0])
            self._send([None, "model", "partner", "n", "k"], [None, RESNET18, None, 8, 10])
            self.counts["uploads"] += 1
            for _ in range(5):
                k, started = self._random.randint(1, 1000), time.perf_counter()
                headline = self._send([None, "n", "k"], [None, 8, k])[0]
                self.redraws.append(1000 * (time.perf_counter() - started))
                self.counts["mixed up"] += ANSWERS[name] not in headline or f"K = {k}<" not in headline
                time.sleep(0.5)
            if self._random.random() < 0.3:
                self._send([None], [None], returns_visit=True)
                controls = [None, "subject", "mode", "stream", "stream-files", "batches", None, None, None]
                self._send(controls, [None, RESNET18, "joint", "demo", None, 2, 1, True, False])
                self.counts["adaptations"] += 1

    def _send(self, controls: list[str | None], values: list[Any], returns_visit: bool = False) -> Any:
        """To the first event that reads these controls; None stands for the visit, or a control without an id."""
        matching = (event for event, inputs in self._events if inputs == controls)
        event = next(event for event in matching if not returns_visit or event["outputs"][0] == event["inputs"][0])
        body = {"fn_index": event["id"], "data": values, "session_hash": self._session}
        if not event["queue"]:
            return self._client.post("/run/predict", json=body).raise_for_status().json()["data"]
        self._client.post("/queue/join", json=body).raise_for_status()
        messages = self._client.get("/queue/data", params={"session_hash": self._session}).text
        self.counts["errors"] += '"success":false' in messages or "notice problem" in messages
        self.counts["adapted batches"] += messages.count("Batch ") + messages.count("Done: ")
        return None


def load(seconds: int, visitors: int) -> None:
    with (
        serving("--model", RESNET18, STABLETTA_UPLOAD_SECONDS=UPLOAD_SECONDS) as (address, server, uploads),
        ThreadPoolExecutor(visitors) as pool,
    ):
        crowd, started = [Visitor(address, number) for number in range(visitors)], time.monotonic()
        jobs = [pool.submit(visitor.browse, started + seconds) for visitor in crowd]
        while time.monotonic() < started + seconds:
            time.sleep(30)
            stored = sum(file.stat().st_size for file in uploads.rglob("*.*")) / 1e6
            print(
                f"{time.monotonic() - started:4.0f} s: {server.memory_info().rss / 1e6:.0f} MB, uploads {stored:.1f} MB"
            )
        for job in jobs:
            job.result()
    print(
        {
            key: sum(visitor.counts[key] for visitor in crowd)
            for key in ("uploads", "adaptations", "adapted batches", "errors", "mixed up")
        }
    )
    report("Redraws under load", [one for visitor in crowd for one in visitor.redraws])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--visitors", type=int, default=8)
    load(**vars(parser.parse_args()))
