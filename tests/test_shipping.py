"""The wheel and the Space."""

import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from stabletta.core.choices import DINOV2
from stabletta.ui.host import Host

ROOT = Path(__file__).parents[1]


def test_the_wheel_carries_every_file_and_works_outside_the_checkout(tmp_path, tiny_cnn_folder, class_folders):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for folder, packaged in ((ROOT / "assets", "stabletta/assets"), (ROOT / "stabletta", "stabletta")):
        files = [file.relative_to(folder) for file in folder.rglob("*.*") if "__pycache__" not in file.parts]
        assert [file for file in files if not (tmp_path / "site" / packaged / file).is_file()] == []
    photo = class_folders / "teal" / "teal1.png"
    program = f"""
        import stabletta, stabletta.core.paths
        model = stabletta.load({str(tiny_cnn_folder)!r}, backend="eager")
        print(stabletta.core.paths.ASSETS, stabletta.predict({str(photo)!r}, model))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    printed = subprocess.check_output(command, cwd=tmp_path / "site", text=True)
    assert printed.startswith(str(tmp_path / "site")) and "by four-views; plain: teal" in printed


def test_the_front_matter_describes_a_space():
    front = yaml.safe_load((ROOT / "README.md").read_text().split("---")[1])
    requirements = {one.name: one for one in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())}
    assert front["sdk"] == "gradio" and front["sdk_version"] in requirements["gradio"].specifier
    assert front["python_version"] == "3.12" and len(front["short_description"]) <= 60
    assert [entry.split()[0] for entry in front["preload_from_hub"]] == [*Host().models, DINOV2]
    assert "2.8.0" in requirements["torch"].specifier, "ZeroGPU offers few versions of torch"
