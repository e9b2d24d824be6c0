"""The manual's commands and Python examples run, on tiny stand-ins for the models and the data that they name."""

import doctest
import inspect
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import av
import pytest
import timm
import torch
from torch import nn

import stabletta
from benchmarks import results
from stabletta.cli import main
from stabletta.data.table_files import read_records
from stabletta.labelling.label_table import Entry, save_entries
from stabletta.methods import table
from stabletta.models import loading, sources
from stabletta.models.calibration import Calibration, ModelStamp
from stabletta.models.joint_temp_net import JointTempNet
from stabletta.models.temperatures import Temperatures
from stabletta.ui.host import Subject
from tests.models.test_image_text import save_tiny_backbone, save_tiny_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# A later flag wins, so these make any command small.
SMALL = {
    "eval": "--limit 12 --workers 0 --seed 0",
    "audit": "--limit 12 --workers 0",
    "paper": "--limit 12 --workers 0 --model tiny/model",
    "calibrate": "--limit 10 --workers 0 --severity 5 --test-corruption fog",
    "sweep": "--limit 10 --workers 0",
    "sweep composition": "--seeds 0 --sizes 0 --hidden 4 --severity 5 --test-corruption fog",
    "paper imagenet-c": "--limit 2 --seed 0",
    "tune": "--workers 0 --budget 2 --per-image",
    "label": "--workers 0",
    "bench": "--rounds 1 -n 1",
    "corrupt": "--severity 5",
}
# Every corruption has tests of its own.
GROUPS = {"test": "fog,contrast", "clean,test": "clean,fog", "held-out": "saturate,speckle_noise"}
# The first has tests of its own, and the second calls a running app, as tests/ui/test_api.py does.
RUN_ELSEWHERE = ("grey_method", "gradio_client", "stabletta.register")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in results.commands_of(block))
    found = (re.fullmatch(r"(?:torchrun .*-m )?stabletta (.*)", line) for line in lines)
    return [shlex.split(one[1], comments=True) for one in found if one]


def shape(words):
    """Commands that differ only in their data, model, output or size are the same on the stand-ins."""
    text = re.sub(r"--(out|model|architecture|class-names|limit|seed|batch-size) \S+", r"--\1", " ".join(words))
    return re.sub(r"^eval (val|photos|fruit/test|pacs/cartoon) ", "eval ", text)


@pytest.fixture(scope="module")
def files(tmp_path_factory, class_folders, tiny_cnn, paint):
    """Everything that the pages name."""
    root, names = tmp_path_factory.mktemp("manual"), tiny_cnn.labels.names
    labelled = shutil.copytree(class_folders, root / "labelled", ignore=shutil.ignore_patterns("*[4-9].png", "*1?.png"))
    for name in [
        "val",
        "photos",
        "imagenet/val",
        "imagenet-c",
        "fruit/test",
        "pacs/cartoon",
        "new-photos",
    ]:
        shutil.copytree(labelled, root / name)
    for name in ("card", "trap", "bursts", "camera", "clips"):
        shutil.copytree(labelled / "red", root / name)
    for number, name in enumerate(("photo.jpg", "other.heic", "1.jpg", "2.jpg", "3.jpg")):
        paint("teal", number).save(root / name)
    for name in ("clip.mp4", "live.ts", "clips/clip.mp4"):
        with av.open(str(root / name), "w") as file:
            stream = file.add_stream("mpeg2video", 25, width=48, height=40)
            for frame in [*(av.VideoFrame.from_image(paint("red", at)) for at in range(8)), None]:
                file.mux(stream.encode(frame))
    for name in ("classes.txt", "birds.txt", "fruit.txt", "pacs.txt"):
        (root / name).write_text("\n".join(names))
    torch.save(tiny_cnn.network.model.state_dict(), root / "best.pth")
    for name in ("fruit", "pacs", "fruit50", "pacs50"):
        (root / f"{name}.safetensors").touch()
    (root / "siglip").mkdir()
    save_tiny_model(root / "siglip", "siglip")
    save_tiny_backbone(root / "dinov2")
    (root / "descriptions.txt").write_text("teal: the colour of a duck")
    recipe = stabletta.tune(labelled, tiny_cnn, 1, per_image=True, workers=0)
    for name in ("recipe.json", "old.json", "new.json"):
        recipe.save(root / name)
    rows = (f"{file.relative_to(labelled)},{file.parent.name}" for file in sorted(labelled.glob("*/*"))[::3])
    (root / "mine.csv").write_text("\n".join(rows))
    return root


@pytest.fixture
def stand_ins(files, tiny_cnn_folder, tiny_cnn, tmp_path, monkeypatch):
    def tiny(*_, **__):
        return sources.from_timm(tiny_cnn_folder, "tiny", None)

    def fetch(name, *_, **__):
        return next((files / kind for kind in ("siglip", "dinov2") if kind in name), tiny_cnn_folder)

    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    monkeypatch.setattr(loading, "fetch", fetch)
    monkeypatch.setattr(sources, "from_torchvision", tiny)
    monkeypatch.setattr(sources, "from_checkpoint", tiny)
    stamp, fits = ModelStamp.of(tiny_cnn), dict.fromkeys(("clean", "mixed"), Temperatures())
    shipped = Calibration(stamp, stamp, fits, "mixed", JointTempNet((16, 16), Temperatures(), 4).requires_grad_(False))
    monkeypatch.setattr("stabletta.models.duo.shipped_calibration", lambda *_: shipped)
    monkeypatch.setattr("stabletta.studies.bench.random_model", lambda _: timm.create_model("test_resnet"))
    monkeypatch.setattr("stabletta.studies.overhead._PASSES", 4)
    monkeypatch.setattr("stabletta.ui.app.launch", lambda host, *_: host.classifier(Subject(host.models[0])))


def run(words, capsys):
    # Quantising is slow, and tested with the engines.
    flags = ["--precision", "auto", "--device", "cpu", "--backend", "torch" if words[0] == "bench" else "eager"]
    with pytest.raises(SystemExit) as stop:
        main([*words, *flags * (words[0] not in ("corrupt", "store"))])
    printed = capsys.readouterr()
    assert not stop.value.code, (words, printed.err[-300:])
    return printed.out


@pytest.mark.parametrize(
    "page", [one for one in PAGES if commands(one) and one != TUTORIAL], ids=lambda page: page.name
)
def test_the_commands_run(page, stand_ins, capsys):
    for words in {shape(words): words for words in commands(page)}.values():
        small = " ".join(more for start, more in SMALL.items() if words[: len(start.split())] == start.split()).split()
        run([*(GROUPS.get(word, word) for word in words), *small], capsys)
        shutil.rmtree("results", ignore_errors=True)


def test_the_tutorial_runs_as_it_is_written_and_ends_in_a_model_that_answers(files, tmp_path, monkeypatch, capsys):
    """The model is a real ResNet-18 with random weights and a small input, and the teacher is a tiny one."""
    base = timm.create_model("resnet18")
    base.pretrained_cfg["input_size"] = 3, 32, 32
    timm.models.save_for_hf(base, tmp_path / "base", safe_serialization=True)

    def fetch(name, *_, **__):
        return next((files / kind for kind in ("siglip", "dinov2") if kind in name), tmp_path / "base")

    def label_in_the_browser(host, *_):
        truth = {row["file"]: row["label"] for row in read_records(Path("truth.csv"), ["file", "label"])}
        result = stabletta.label("photos", host.classifier(Subject(host.models[0])), teacher=None, ask=10, check=60)
        save_entries(host.folder.table, {file: Entry(file, truth[file]) for file in result.to_learn + result.to_check})

    monkeypatch.setattr(loading, "fetch", fetch)
    monkeypatch.setattr("stabletta.ui.app.launch", label_in_the_browser)
    monkeypatch.chdir(tmp_path)
    printed = ""
    for line in (line for block in blocks(TUTORIAL, "sh") for line in results.commands_of(block)):
        program, *words = shlex.split(line)
        if program == "cd":
            monkeypatch.chdir(words[0])
        elif program == "stabletta":
            printed += run(words, capsys)
        else:
            monkeypatch.setattr("sys.argv", words)
            try:
                runpy.run_path(str(ROOT / words[0] if words[0].startswith("docs/") else words[0]), run_name="__main__")
            except SystemExit as stop:
                assert not stop.code, line
    assert "Accuracy, with your labels counted as right" in printed and "random checks" in printed
    answer, expected = json.loads(capsys.readouterr().out), stabletta.predict("new/star/00.jpg", recipe="recipe.json")
    assert (answer["label"], answer["confidence"]) == (expected.label, pytest.approx(expected.confidence, abs=0.01))
    assert torch.load("better.pth").keys() == torch.load("shapes.pth").keys()


def test_the_site_builds_with_every_page_and_every_public_name(tmp_path):
    assert runpy.run_path(ROOT / "docs" / "build_site.py")["build"](tmp_path) == 0
    assert all((tmp_path / f"{page.stem}.html").is_file() for page in PAGES[1:])
    reference = (tmp_path / "python.html").read_text()
    assert [name for name in stabletta.__all__ if f'id="stabletta.{name}"' not in reference] == []


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_a_page_opens_with_a_whole_sentence(page):
    title, opening, *_ = page.read_text().split("\n\n")
    assert title.startswith("# ") and re.match(r"[A-Z`].* .*[.:]\W*$", opening, re.DOTALL) and opening[:3] != "```"


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, stand_ins, tiny_cnn):
    pixels = torch.rand(16, 3, 32, 32, generator=torch.Generator())
    module = nn.Sequential(
        nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    )
    names = {"stabletta": stabletta, "model": tiny_cnn, "pixels": pixels, "camera": pixels.split(1)}
    names |= {"my_module": module, "my_labels": ["no", "yes"], "my_stream": [pixels] * 2}
    for block in blocks(page, "python"):
        if not any(word in block for word in RUN_ELSEWHERE):
            exec(block, names)


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
@pytest.mark.parametrize("name", stabletta.__all__)
def test_each_public_name_explains_its_arguments_and_has_an_example_that_runs(name, stand_ins, tiny_cnn, monkeypatch):
    monkeypatch.setattr(table, "_TABLE", table.table(learned=True))
    public = getattr(stabletta, name)
    if inspect.isfunction(public):
        assert [one for one in inspect.signature(public).parameters if f"{one}: " not in public.__doc__] == []
    names = {"stabletta": stabletta, "torch": torch, "model": tiny_cnn, "__name__": __name__}
    names["pixels"] = torch.rand(16, 3, 32, 32, generator=torch.Generator())
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(public, name, globs=names):
        runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (
                target,
                anchor,
            )


def test_the_reference_is_what_the_code_says():
    written = runpy.run_path(ROOT / "docs" / "write_reference.py")["reference"]()
    assert (ROOT / "docs" / "reference.md").read_text() == written, "run python docs/write_reference.py"


def test_every_result_has_its_command_and_its_hardware():
    text = results.PAGE.read_text()
    found = list(results.BLOCK.finditer(text))
    assert len(found) == text.count("```sh") and [one["commands"] for one in found if "Measured on" not in one[0]] == []
    folders = re.findall(r"--out (results/\S+)", text)
    assert len(folders) == len(set(folders)), "a folder is tied to its settings"


def test_a_table_of_many_streams_is_turned_and_spans_its_seeds(tmp_path):
    shared = {"subject": "timm/a", "corruption": "fog", "order": "shuffled", "batch_size": 16, "details": {}}
    runs = [
        {**shared, "method": method, "severity": severity, "top1": severity / 10 + gain}
        for severity in range(1, 6)
        for method, gain in (("plain", 0), ("adapt", 0.02), ("adapt", 0.01))
    ]
    (tmp_path / "summary.json").write_text(json.dumps({"runs": runs}))
    lines = results.top1_table([tmp_path]).splitlines()
    assert lines[:3] == ["| Stream | plain | adapt |", "|---|--:|--:|", "| fog 1 | 10.0 | 11.0 to 12.0 |"]
    assert lines[6:] == ["| fog 5 | 50.0 | 51.0 to 52.0 |"]


def test_a_section_is_rewritten_from_its_commands(tiny_cnn_folder, class_folders, tmp_path):
    command = f"stabletta eval {class_folders} --out results/a --model {tiny_cnn_folder} --backend eager \\\n"
    command += "  --method centre --order sorted,shuffled"
    section = f"## A\n\n```sh\n{command}\n```\n\n<!-- top-1 -->\nold\n<!-- end -->\nKept.\n"
    written = results.measured(section, tmp_path, "a toy")
    top1 = 100 * stabletta.evaluate(class_folders, tiny_cnn_folder, "plain", workers=0).runs[0]["top1"]
    assert f"| Method | sorted | shuffled |\n|---|--:|--:|\n| plain | {top1:.1f} | {top1:.1f} |" in written
    assert written.endswith("Measured on a toy.\n<!-- end -->\nKept.\n") and "old\n" not in written
