import gc
import io
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import onnx
import onnxruntime
import pytest
import torch
from PIL import Image, ImageCms

import stabletta
from stabletta import StablettaError
from stabletta.data.conditions import Data
from stabletta.data.loader import Loader, Request
from stabletta.imaging.framing import Framing

CPU = torch.device("cpu")
FRAMING = Framing((64, 64), 64)


class DyingLoader(Loader):
    def __getitem__(self, request):
        if request.indices == [3]:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(request)


class CollectingLoader(Loader):
    def __getitem__(self, request):
        signal.alarm(30)  # It ends a worker that hangs.
        gc.collect()
        return super().__getitem__(request)


@contextmanager
def limit(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.fixture
def dataset(class_folders):
    return Data(class_folders).dataset()


def test_workers_give_the_same_batches_in_the_same_order(dataset):
    requests = [Request(range(start, start + start % 5 + 1)) for start in range(0, 60, 3)]
    alone, shared = (list(Loader(dataset, [FRAMING]).load(requests, CPU, workers)) for workers in (0, 3))
    assert [loaded.indices for loaded in shared] == [list(request.indices) for request in requests]
    assert all(torch.equal(a.batch.crops[FRAMING], b.batch.crops[FRAMING]) for a, b in zip(alone, shared, strict=True))


def test_a_worker_that_dies_gives_one_line(dataset):
    with pytest.raises(StablettaError, match=r"^A data worker died.*--workers[^\n]*$"):
        list(DyingLoader(dataset, [FRAMING]).load((Request([index]) for index in range(9)), CPU, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="needs forked workers")
def test_a_worker_does_not_hang_on_a_model_that_was_dropped_before_it_started(dataset):
    text = '<ir_version: 8, opset_import: ["" : 17]> model (float[1] x) => (float[1] y) { y = Relu(x) }'
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    cycle = [onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)]
    cycle.append(cycle)
    # In the oldest generation, as after a long run, it waits for the next full collection.
    gc.collect()
    del cycle
    (loaded,) = CollectingLoader(dataset, [FRAMING]).load([Request([3])], CPU, 1)
    assert loaded.indices == [3]


def test_shared_memory_that_runs_out_gives_one_line(dataset):
    # Only the workers, which start at once, keep the limit.
    with limit(resource.RLIMIT_FSIZE, 100_000):
        loads = Loader(dataset, [FRAMING]).load([Request(range(20))], CPU, 1)
    with pytest.raises(StablettaError, match=r"^[^\n]*out of shared memory.*--workers 0[^\n]*$"):
        next(loads)


def test_workers_read_only_a_little_ahead_and_stop_when_dropped(dataset):
    before, requests = set(multiprocessing.active_children()), (Request([0]) for _ in range(100))
    loads = Loader(dataset, [FRAMING]).load(requests, CPU, 2)
    next(loads)
    assert len(set(multiprocessing.active_children()) - before) == 2 and len(list(requests)) > 90
    del loads
    deadline = time.monotonic() + 30
    while set(multiprocessing.active_children()) - before and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not set(multiprocessing.active_children()) - before


def test_profiles_are_ignored_and_truncated_files_are_taken_only_on_request(tmp_path, paint):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    (tmp_path / "red").mkdir()
    Image.new("RGB", (8, 8), "red").save(tmp_path / "red" / "a.png", icc_profile=swapped)
    paint("red", 0).save(file := io.BytesIO(), "JPEG")
    (tmp_path / "red" / "b.jpg").write_bytes(file.getvalue()[:-50])
    dataset = Data(tmp_path).dataset()
    usual = Loader(dataset, [FRAMING])[Request([0, 1])]
    assert usual.batch.crops[FRAMING][0, :, 0, 0].tolist() == [0, 255, 0]
    assert "--allow-truncated" in usual.failures[0]["cause"]
    asked = Loader(dataset, [FRAMING], srgb=False, allow_truncated=True)[Request([0, 1])]
    assert (asked.batch.crops[FRAMING][0, :, 0, 0].tolist(), asked.indices) == ([255, 0, 0], [0, 1])


def test_a_script_without_a_main_guard_runs_where_processes_are_spawned(tiny_cnn, class_folders, tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, stabletta\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        f"model = stabletta.load({tiny_cnn.name!r}, backend='eager', device='cpu')\n"
        f"print(stabletta.evaluate({str(class_folders)!r}, model, 'plain', workers=2).runs[0]['nll'])\n"
    )
    printed = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True
    ).stdout
    expected = stabletta.evaluate(class_folders, tiny_cnn, "plain", workers=0).runs[0]["nll"]
    assert float(printed) == pytest.approx(expected, abs=1e-5)
