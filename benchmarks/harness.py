"""A server on loopback and a browser, for the benchmarks and the browser tests."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Browser, sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium() -> Iterator[Browser]:
    """Without one on PATH, Playwright takes its own, which `make test` installs."""
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("google-chrome")
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def listening(server: subprocess.Popen, port: int) -> Iterator[None]:
    """Wait until a server that was just started answers, and end it afterwards."""
    try:
        while True:
            assert server.poll() is None, f"{server.args} has ended"
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield
    finally:
        children = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
        for process in (*children, server):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        server.wait()


@contextmanager
def serving(*options: str, **environment: str) -> Iterator[tuple[str, psutil.Process, Path]]:
    """The address, the process, and the folder of its uploads."""
    port = free_port()
    with tempfile.TemporaryDirectory() as uploads:
        command = [sys.executable, "-m", "stabletta", "serve", "--port", str(port), *options]
        environment |= {"GRADIO_TEMP_DIR": uploads}
        server = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
        with listening(server, port):
            yield f"http://127.0.0.1:{port}", psutil.Process(server.pid), Path(uploads)


def report(what: str, milliseconds: list[float]) -> None:
    median, slow = np.percentile(milliseconds, [50, 95])
    print(f"{what}: median {median:.0f} ms, 95th percentile {slow:.0f} ms, of {len(milliseconds)}", flush=True)
