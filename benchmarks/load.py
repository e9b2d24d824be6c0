"""Eight visitors at once on loopback, who upload, move sliders and adapt.

python benchmarks/load.py [--seconds 300]
"""

import argparse
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
from harness import report, serving

from stabletta.core.choices import RESNET18
from stabletta.core.paths import EXAMPLES

# Photos that ResNet-18 is sure of, so that a mixed-up answer shows.
ANSWERS = {"cat": "Egyptian cat", "espresso": "espresso", "spaniels": "cocker spaniel", "wine": "wine bottle"}
# Uploads are kept for a short time, so that five minutes show whether they level off.
UPLOAD_SECONDS = "90"


class Visitor:
    """Sends what a browser would send, without the cost of eight browsers on the server's cores."""

    def __init__(self, address: str, number: int) -> None:
        self._client = httpx.Client(base_url=f"{address}/gradio_api", timeout=300)
        self._name, self._random = f"visitor{number}", random.Random(number)
        listeners = self._client.get(f"{address}/config").json()["dependencies"]
        self._events = {event: one["id"] for one in listeners for _, event in one["targets"]}
        self._choices: dict[str, Any] = {"classify-n": 8, "adapt-batches": 2}
        self._regions: dict[str, dict[str, str]] = {}
        self.counts: Counter[str] = Counter()
        self.redraws: list[float] = []

    def browse(self, until: float) -> None:
        while time.monotonic() < until:
            name = self._random.choice(list(ANSWERS))
            # A few more bytes make each upload a new file.
            content = (EXAMPLES / f"{name}.jpg").read_bytes() + self._random.randbytes(8)
            paths = self._client.post("/upload", files={"files": (f"{name}.jpg", content)}).json()
            self._settle({"tab": "classify", "photo": {"key": paths[0], "names": [f"{name}.jpg"], "paths": paths}})
            self.counts["uploads"] += 1
            for _ in range(5):
                k, started = self._random.randint(1, 1000), time.perf_counter()
                used = self._draw({"classify-k": k})["controls"]["classify-k"]["value"]
                self.redraws.append(1000 * (time.perf_counter() - started))
                self.counts["mixed up"] += used != k or ANSWERS[name] not in self._html("classify-status")
                time.sleep(0.5)
            if self._random.random() < 0.3:
                self._draw({"tab": "adapt", "adapt-pressed": ["reset"]})
                self._settle({"adapt-pressed": ["start"]})
                self.counts["adaptations"] += "2 batches" in self._html("adapt-status")

    def _call(self, route: str, event: str, value: str) -> httpx.Response:
        body = {"data": [value], "fn_index": self._events[event], "session_hash": self._name}
        return self._client.post(route, json=body).raise_for_status()

    def _draw(self, changes: dict[str, Any]) -> dict[str, Any]:
        self._choices |= changes
        shown = {key: one["digest"] for key, one in self._regions.items()}
        request = json.dumps({"visitor": self._name, "choices": self._choices, "shown": shown})
        reply = json.loads(self._call("/run/predict", "draw", request).json()["data"][0])
        self._regions = {key: self._regions.get(key, {}) | one for key, one in reply["regions"].items()}
        self._choices |= reply["choices"]
        return reply

    def _settle(self, changes: dict[str, Any]) -> None:
        """Join the queue until nothing waits, and draw after each step of a turn."""
        lanes = self._draw(changes)["waiting"]
        while lanes:
            self._call("/queue/join", lanes[0], self._name)
            with self._client.stream("GET", "/queue/data", params={"session_hash": self._name}) as messages:
                for message in messages.iter_lines():
                    if "process_generating" in message:
                        self._draw({})
            lanes = self._draw({})["waiting"]
        self.counts["errors"] += any("notice problem" in one["value"] for one in self._regions.values())

    def _html(self, region: str) -> str:
        return self._regions.get(region, {}).get("value", "")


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
        {key: sum(visitor.counts[key] for visitor in crowd) for key in ("uploads", "adaptations", "errors", "mixed up")}
    )
    report("Redraws under load", [one for visitor in crowd for one in visitor.redraws])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--visitors", type=int, default=8)
    load(**vars(parser.parse_args()))
