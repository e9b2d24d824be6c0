import shutil
import zipfile

import pytest
from PIL import Image

from stabletta.cli import main


@pytest.fixture
def photos(tmp_path, paint):
    (tmp_path / "photos").mkdir()
    for number, name in enumerate("ab"):
        paint("red", number).save(tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


def corrupt(source, out, *more):
    with pytest.raises(SystemExit) as ended:
        main(["corrupt", str(source), "--corruption", "contrast", "--severity", "1,2", "--out", str(out), *more])
    return ended.value.code


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("out", ["out", "photos", "photos/corrupted"])
def test_the_same_command_can_run_again(photos, tmp_path, out):
    assert corrupt(photos, tmp_path / out) == 0
    first = contents(tmp_path)
    assert corrupt(photos, tmp_path / out) == 0 and contents(tmp_path) == first and len(first) == 6
    assert corrupt(photos, tmp_path / out, "--keep-size") == 0
    assert Image.open(tmp_path / out / "contrast/2/b.JPEG").size == (48, 40)


def test_a_tree_without_signatures_can_be_written_again(photos, tmp_path):
    corrupt(photos, out := tmp_path / "out")
    signed = contents(out)
    for path, content in signed.items():
        path.write_bytes(content[:20] + content[52:])
    assert corrupt(photos, out) == 0 and contents(out) == signed


@pytest.mark.parametrize("case", ["foreign", "edited", "link", "folder", "file for a folder", "input"])
def test_nothing_of_the_users_is_overwritten(photos, tmp_path, paint, capsys, case):
    out = tmp_path / "out"
    (last := out / "contrast/2/b.JPEG").parent.mkdir(parents=True)
    if case in ("edited", "input"):
        corrupt(photos, out)
    if case == "foreign":
        paint("blue", 0).save(last)
    elif case == "edited":
        Image.open(last).rotate(90).save(last)
    elif case == "link":
        last.symlink_to(photos / "a.png")
    elif case == "folder":
        last.mkdir()
    elif case == "file for a folder":
        (out / "contrast/1").write_text("notes")
    before, _ = contents(tmp_path), capsys.readouterr()
    assert corrupt(last.parent if case == "input" else photos, out) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "Choose another --out" in line and contents(tmp_path) == before


def test_an_archive_gives_what_its_folder_does_and_never_leaves_the_output(photos, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", photos)
    assert corrupt(photos, tmp_path / "a") == corrupt(archive, tmp_path / "b") == 0
    assert sorted(contents(tmp_path / "a").values()) == sorted(contents(tmp_path / "b").values()) != []
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("../../../up.png", (photos / "a.png").read_bytes())
    assert corrupt(archive, tmp_path / "c") == 1 and not list(tmp_path.rglob("up.*"))
