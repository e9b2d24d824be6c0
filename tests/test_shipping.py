"""The wheel, the Space and the documented commands."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
import typer
import yaml
from packaging.requirements import Requirement

from stabletta.cli import app
from stabletta.ui.host import Host

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
        import stabletta, stabletta.paths
        model = stabletta.load({str(tiny_cnn_folder)!r}, backend="eager")
        print(stabletta.paths.ASSETS, stabletta.predict({str(photo)!r}, model))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    printed = subprocess.check_output(command, cwd=tmp_path / "site", text=True)
    assert printed.startswith(str(tmp_path / "site")) and "by stable; plain: teal" in printed


def test_the_front_matter_describes_a_space():
    front = yaml.safe_load((ROOT / "README.md").read_text().split("---")[1])
    requirements = {one.name: one for one in map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())}
    assert front["sdk"] == "gradio" and front["sdk_version"] in requirements["gradio"].specifier
    assert front["python_version"] == "3.12" and len(front["short_description"]) <= 60
    assert [entry.split()[0] for entry in front["preload_from_hub"]] == list(Host().models)
    assert "2.8.0" in requirements["torch"].specifier, "ZeroGPU offers few versions of torch"


def test_on_zero_gpu_only_workers_touch_models(tmp_path, tiny_cnn_folder, tiny_vit_folder):
    """A stand-in for `spaces` runs each decorated function in a forked process, and pickles what goes in and out."""
    (tmp_path / "spaces.py").write_text(
        textwrap.dedent("""
            import functools, inspect, multiprocessing, pickle

            def GPU(duration):
                def decorate(function):
                    streams = inspect.isgeneratorfunction(function)

                    @functools.wraps(function)
                    def call(*arguments):
                        ours, theirs = multiprocessing.Pipe()
                        def work(sent=pickle.dumps(arguments)):
                            result = function(*pickle.loads(sent))
                            theirs.send_bytes(pickle.dumps(list(result) if streams else result))
                        multiprocessing.get_context("fork").Process(target=work).start()
                        theirs.close()
                        return pickle.loads(ours.recv_bytes())
                    return call
                return decorate
        """)
    )
    program = """
        import app
        from stabletta.ui import host
        from stabletta.ui.app import build
        from stabletta.ui.sidebar import OPENING_PHOTO
        from stabletta.ui.tabs import adapt, classify
        from stabletta.ui.visit import Visit
        from stabletta.ui.work import filming, pairing

        offered, visit = host.Host.configured(), Visit(photo=OPENING_PHOTO)
        build(offered)
        model, pair = offered.models[0], next(iter(offered.pairs))
        list(classify.ClassifyTab(offered).classify(visit, model, None, 9, 3))
        adapt.take_ticket(visit)
        list(adapt.adapt(offered, False, visit, pair, "joint", "demo", None, 2, 1, True, False))
        ladder = pairing.climb(offered, OPENING_PHOTO, pair, "fog")
        film = filming.screen(offered, [OPENING_PHOTO] * 3, model, visit.condition, 4, 2, False)[-1]
        print(len(visit.ballots.experts), visit.course.batches, len(ladder.large), len(film.thumbnails), host._LOADED)
    """
    settings = {"SPACES_ZERO_GPU": "true", "STABLETTA_MODELS": f"{tiny_cnn_folder},{tiny_vit_folder}"}
    settings |= {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    assert subprocess.check_output(command, cwd=ROOT, env=os.environ | settings, text=True).strip() == "9 2 6 3 {}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_parse_and_links_resolve(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"^(?:torchrun .*-m )?stabletta (.*)$", text, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("stabletta", words).params
    targets = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_documented_commands_do_not_share_a_result_folder():
    """The second would be refused, since a folder is tied to its settings."""
    folders = [folder for page in PAGES for folder in re.findall(r"--out (results/\S+)", page.read_text())]
    assert len(folders) > 10 and len(folders) == len(set(folders))
