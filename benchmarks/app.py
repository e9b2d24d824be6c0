"""How the app responds: a redraw on the server, a slider in the browser, and eight visitors at once.

python benchmarks/app.py redraw | slider | load
"""

import argparse
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

from stabletta.choices import RESNET18, RESNET50
from stabletta.paths import EXAMPLES

# Photos that ResNet-18 is sure of, so that a mixed-up answer shows.
ANSWERS = {"cat": "Egyptian cat", "espresso": "espresso", "spaniels": "cocker spaniel", "wine": "wine bottle"}

# Resolves one frame after the headline and both figures have been redrawn.
MOVE_SLIDER = """async ([slider, value, expected]) => {
  const redrawn = ["heat", "curve"].map(id => new Promise(done => {
    const watcher = new MutationObserver(() => {
      if (document.querySelector(`#${id} .xtick`)) { watcher.disconnect(); done(); }
    });
    watcher.observe(document.getElementById(id), {subtree: true, childList: true});
  }));
  const input = document.querySelector(`#${slider} input[type=range]`), started = performance.now();
  input.value = value;
  input.dispatchEvent(new Event("input", {bubbles: true}));
  await Promise.all(redrawn);
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector("#answer").textContent.includes(expected));
  return performance.now() - started;
}"""


def report(what: str, milliseconds: list[float]) -> None:
    median, slow = np.percentile(milliseconds, [50, 95])
    print(f"{what}: median {median:.0f} ms, 95th percentile {slow:.0f} ms, of {len(milliseconds)}")


def redraw() -> None:
    from stabletta.ui.host import Host
    from stabletta.ui.tabs import classify
    from stabletta.ui.visit import Visit

    visit = Visit(photo=EXAMPLES / "cat.jpg")
    started = time.perf_counter()
    list(classify.ClassifyTab(Host()).classify(visit, RESNET50, None, 64, 10))
    print(f"Loading the model and computing 64 views: {time.perf_counter() - started:.1f} s")
    for n in (32, 64):
        times = []
        for k in range(1, 1001, 10):
            started = time.perf_counter()
            *_, heat, curve, _ = classify.redraw(visit, n, k)
            heat.to_json(), curve.to_json()
            times.append(1000 * (time.perf_counter() - started))
        report(f"Server redraw at N={n}", times)


@contextmanager
def serving(model: str) -> Iterator[tuple[str, psutil.Process, Path]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as uploads:
        command = [sys.executable, "-m", "stabletta", "serve", "--model", model, "--port", str(port)]
        # Uploads are kept for a short time, so that five minutes show whether they level off.
        settings = {"GRADIO_TEMP_DIR": uploads, "STABLETTA_UPLOAD_SECONDS": "90"}
        server = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(address := f"http://127.0.0.1:{port}"):
                    break
                time.sleep(0.5)
            yield address, psutil.Process(server.pid), Path(uploads)
        finally:
            server.terminate()
            server.wait()


def slider() -> None:
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with serving(RESNET18) as (address, _, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(address)
        page.locator(".headline .winner:has-text('%')").nth(2).wait_for(timeout=120_000)
        time.sleep(3)
        for name, values, shows in (
            ("k", range(11, 51), "K = {}"),
            ("n", [*range(31, 11, -1), *range(13, 33)], "{} views"),
        ):
            times = []
            for value in values:
                times.append(page.evaluate(MOVE_SLIDER, [name, value, shows.format(value)]))
                time.sleep(0.3)
            report(f"Slider {name.upper()} in the browser", times)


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


def load(seconds: int = 300, visitors: int = 8) -> None:
    with serving(RESNET18) as (address, server, uploads), ThreadPoolExecutor(visitors) as pool:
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
    parser.add_argument("what", choices=["redraw", "slider", "load"])
    {"redraw": redraw, "slider": slider, "load": load}[parser.parse_args().what]()
