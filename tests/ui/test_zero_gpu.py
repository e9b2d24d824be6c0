import json
import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

from tests.conftest import require


def test_under_spaces_own_wrappers_only_workers_touch_models(host, archive, photo, tmp_path):
    require(find_spec("spaces"), "the spaces package")
    unknown = tmp_path / "cats.zip"
    with zipfile.ZipFile(unknown, "w") as file:
        file.write(photo, "cats/a.png")
    # `spaces` demands an address for its scheduler. The program removes its client, so this one is never used.
    settings = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": "unused", "HOME": str(tmp_path)}
    settings |= {"STABLETTA_MODELS": ",".join(host.places), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "tests.ui.zero_gpu", archive, unknown]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=os.environ | settings, text=True)
    seen = json.loads(printed.splitlines()[-1])
    assert seen["refused"] == "ZeroGPU quota exceeded: Try later. Try again"
    assert "9 views" in seen["classify"] and seen["calls"] == seen["calls after sliders"] == 1
    assert "weights 50% large" in seen["duo"] and "48 frames" in seen["sequence"] and "5 batches" in seen["adapt"]
    assert "no class 'cats'" in seen["mistake"] and "Recipe" in seen["recipe"] and "Save this report" in seen["report"]
    assert seen["more descriptors"] < 10 and seen["descriptors"] < 100 and seen["loaded here"] == 0
