"""Exports as Label Studio's converter, Roboflow, CVAT and Hugging Face write them."""

import csv
import io
import json
import shutil

import pytest

from stabletta import StablettaError, StablettaWarning
from stabletta.data.conditions import Data
from stabletta.data.tables import Table

# The first two are named like the row numbers, which run the other way.
LABELS = {"2.jpg": "cat", "1.jpg": "tiger shark", "day 1/café (2).png": "cat"}
NAMES = [*LABELS, "skipped.jpg"]
ADDRESSES = {
    "uploads": [f"/data/upload/3/0a1b2c3d-{name}" for name in ("2.jpg", "1.jpg", "caf%C3%A9_2.png", "skipped.jpg")],
    "local files": [
        f"http://host:8080/data/local-files/?d=set/{name}"
        for name in ("2.jpg", "1.jpg", "day%201/caf%C3%A9%20%282%29.png", "skipped.jpg")
    ],
    "cloud": [f"s3://bucket/{name}" for name in NAMES],
}


def annotation(*choices, control="choice", **more):
    result = [{"from_name": control, "to_name": "image", "type": "choices", "value": {"choices": list(choices)}}]
    return {"result": result, "was_cancelled": False} | more


def tasks(addresses, control="choice"):
    own = [[annotation(label, control=control)] for label in LABELS.values()]
    own.append([annotation("cat", control=control, was_cancelled=True)])
    return [
        {"id": at, "data": {"image": address}, "annotations": annotations, "predictions": [annotation("dog")]}
        for at, (address, annotations) in enumerate(zip(addresses, own, strict=True), 1)
    ]


def records(addresses, control="choice"):
    rows = enumerate(zip(addresses, [*LABELS.values(), ""], strict=True), 1)
    fixed = {"annotator": 1, "created_at": "2026-01-05T10:00:00Z", "lead_time": 1.5}
    return [{"annotation_id": at, control: label, "id": at, "image": file} | fixed for at, (file, label) in rows]


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def labels(name, content, names=NAMES):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=2), "utf-8")
        return Table(tmp_path / name, names).labels()

    return labels


@pytest.mark.parametrize("control", ["choice", "species"])
@pytest.mark.parametrize("kind", ADDRESSES)
def test_each_form_of_label_studio(read, kind, control):
    flat = records(ADDRESSES[kind], control)
    assert read("a.json", tasks(ADDRESSES[kind], control)) == LABELS
    assert read("a.json", flat) == read("a.csv", as_csv(flat)) == read("a.tsv", as_csv(flat, "\t")) == LABELS


def test_label_studios_own_copies_of_the_uploads_are_found_too(read):
    names = ["0a1b2c3d-2.jpg", "0a1b2c3d-1.jpg", "0a1b2c3d-café_2.png", "0a1b2c3d-skipped.jpg"]
    assert read("a.json", tasks(ADDRESSES["uploads"]), names) == dict(zip(names, LABELS.values(), strict=False))


def test_a_picture_on_which_people_disagree_has_no_label_and_is_named(read):
    full, flat = tasks(ADDRESSES["cloud"]), records(ADDRESSES["cloud"])
    full[0]["annotations"].append(annotation("dog"))
    full[1]["annotations"].append(annotation("tiger shark"))
    flat[0]["choice"] = {"choices": ["cat", "dog"]}
    for content in (full, flat):
        with pytest.warns(StablettaWarning, match=r"2\.jpg \(cat and dog\)"):
            assert read("a.json", content) == {name: label for name, label in LABELS.items() if name != "2.jpg"}


OTHERS = {
    "_classes.csv": "filename, Unlabeled, cat, tiger shark\n2.jpg, 0, 1, 0\n1_jpg.rf.0a1b2c3d4e5f.jpg, 0, 0, 1\n"
    "café (2).png, 0, 1, 0\nskipped.jpg, 1, 0, 0",
    "truth.csv": "Second batch\ncat;tiger shark;image;note\n1,0;0,0;2;dark\n0,0;1,0;1;\n1,0;0,0;café (2);",
    "annotations.xml": '<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>'
    + "".join(f'<image id="0" name="{name}" subset="Test"><tag label="{own}"/></image>' for name, own in LABELS.items())
    + '<image id="3" name="skipped.jpg"><box label="dog"/></image></annotations>',
    "metadata.jsonl": "\n".join(json.dumps({"file_name": name, "label": [own]}) for name, own in LABELS.items()),
    "map.json": LABELS,
}


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_tools(read, name):
    assert read(name, OTHERS[name]) == LABELS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", [row | {"label": "dog"} for row in records(NAMES, "species")], "Which holds.*: species, label"),
        ("a.json", [row | {"choice": [{"x": 1, "rectanglelabels": ["a"]}]} for row in records(NAMES)], "Boxes"),
        ("a.csv", as_csv(records(["/data/upload/1/0a1b2c3d-other.jpg"] * 4)), "No row"),
        ("a.xml", '<annotations><image name="1.jpg"><box label="cat"/></image></annotations>', "no picture a tag"),
        ("a.xml", "<annotations><image", "not well-formed"),
        ("a.xml", OTHERS["annotations.xml"].replace("Test", "Train", 1), "several splits"),
        ("a.csv", "file,species,dark,blurred\n1.jpg,cat,0,0\n2.jpg,dog,0,1", "needs a column headed label"),
        ("_classes.csv", "filename,a,b\n1.jpg,1,1\n2.jpg,1,1", "most pictures several labels"),
    ],
)
def test_what_gives_no_single_class_is_refused(read, name, content, cause):
    with pytest.raises(StablettaError, match=cause):
        read(name, content)


@pytest.mark.parametrize("name", ["_classes.csv", "annotations.xml", "metadata.jsonl"])
def test_a_tools_file_is_found_by_itself_in_a_folder_and_a_zip(name, tmp_path):
    (tmp_path / "set" / "day 1").mkdir(parents=True)
    for file in NAMES:
        (tmp_path / "set" / file).touch()
    (tmp_path / "set" / name).write_text(OTHERS[name], "utf-8")
    for place in (tmp_path / "set", tmp_path / shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")):
        found = Data(place).everything
        assert dict(zip(found.names, found.classes, strict=True)) == LABELS | {"skipped.jpg": ""}


def test_captions_and_boxes_leave_class_folders_alone(class_folders, tmp_path):
    folder = shutil.copytree(class_folders, tmp_path / "set")
    (folder / "metadata.jsonl").write_text(json.dumps({"file_name": "red/red0.png", "text": "A red blotch"}))
    (folder / "annotations.xml").write_text('<annotations><image name="red/red0.png"><box/></image></annotations>')
    assert Data(folder).dataset().classes == Data(class_folders).dataset().classes
