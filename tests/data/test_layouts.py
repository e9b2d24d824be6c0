import gc
import io
import json
import shutil
import struct
import tarfile
import tracemalloc
import unicodedata
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from stabletta import StablettaError, StablettaWarning, load_image
from stabletta.core.labels import imagenet_labels
from stabletta.data.conditions import Data
from stabletta.data.loader import Loader, Request
from stabletta.imaging.conditions import CLEAN, Condition
from stabletta.imaging.framing import Framing

WNIDS = {0: "n01440764", 217: "n02102040", 701: "n03888257"}
TAR_MODES = {".tar": "w", ".gz": "w:gz", ".tgz": "w:gz", ".bz2": "w:bz2", ".xz": "w:xz"}
CLUTTER = [".DS_Store", "README.md", "n01440764/._0.png", "n01440764/Thumbs.db", "__MACOSX/n01440764/0.png"]


def png(index):
    """A picture whose colour spells its class, so that a label on the wrong picture shows."""
    Image.new("RGB", (8, 8), (*divmod(index, 256), 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def by_wnid(prefix=""):
    return {f"{prefix}{wnid}/{number}.png": png(index) for index, wnid in WNIDS.items() for number in range(2)}


def write(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in TAR_MODES:
        with tarfile.open(path, TAR_MODES[path.suffix]) as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def parquet(path, indices, labels=None, names=None):
    images = [{"bytes": png(index), "path": f"{row}.png"} for row, index in enumerate(indices)]
    described = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})} if names else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": labels or indices}, metadata=described), path, row_group_size=2)
    return path


def classes(path, table=None, condition=CLEAN):
    """Checks that each picture has its own label."""
    dataset = Data(path, table).dataset(condition)
    backwards = range(len(dataset))[::-1]
    shown = [
        256 * red + green
        for red, green, _ in (image.getpixel((0, 0)) for image in map(load_image, dataset.contents(backwards)))
    ]
    assert dataset.targets(imagenet_labels()).tolist() == shown[::-1]
    return sorted(shown)


@pytest.mark.parametrize("name", ["folder", "a.zip", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"])
@pytest.mark.parametrize("prefix", ["", "./imagenette/val/"])
def test_a_subset_of_wnids_keeps_imagenets_indices(tmp_path, name, prefix):
    path = write(tmp_path / name, by_wnid(prefix) | {prefix + name: b"junk" for name in CLUTTER})
    assert classes(path) == [0, 0, 217, 217, 701, 701]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("folders", [{"0": 0, "1": 1, "10": 10, "100": 100}, {"goldfish": 1, "Great_White_Shark": 2}])
def test_folders_by_number_or_name(tmp_path, folders):
    assert classes(write(tmp_path, {f"{name}/a.png": png(at) for name, at in folders.items()})) == [*folders.values()]


@pytest.mark.parametrize("name", ["crane", "unicorn"])
def test_a_folder_that_names_no_single_class_is_in_the_error(tmp_path, name):
    with pytest.raises(StablettaError, match=f"'{name}'.*class folders"):
        classes(write(tmp_path, {f"{name}/a.png": png(0), "tench/a.png": png(0)}))


def test_a_flat_folder_needs_a_table_and_finds_a_usual_one(tmp_path):
    write(tmp_path, {"images/a.png": png(2), "images/b.png": png(217), "images/c.png": png(5)})
    with pytest.raises(StablettaError, match="--labels"):
        classes(tmp_path / "images")
    (tmp_path / "labels.csv").write_text("file,label\nc.png,5\na.png,great white shark\nb.png,n02102040\n")
    assert classes(tmp_path) == classes(tmp_path / "images", tmp_path / "labels.csv") == [2, 5, 217]
    assert Data(tmp_path).dataset().groups is None
    write(tmp_path, {"images/d.png": png(9)})
    with pytest.warns(StablettaWarning, match=r"1 images have no label .* images/d\.png"):
        assert classes(tmp_path) == [2, 5, 217]


def test_bursts_come_from_inner_folders_or_a_column(tmp_path):
    write(tmp_path, dict.fromkeys(["0/x/a.png", "0/x/b.png", "0/y/c.png", "1/x/d.png"], png(0)))
    assert Data(tmp_path).dataset().groups == ["0/x", "0/x", "0/y", "1/x"]
    (tmp_path / "labels.csv").write_text("file,burst,label\na,p,0\nb,q,0\nc,q,0\nd,r,1")
    assert Data(tmp_path).dataset().groups == ["p", "q", "q", "r"]


def test_webdataset_shards_may_repeat_their_keys(tmp_path):
    write(tmp_path / "0.tar", {"0.png": png(3), "0.cls": b"3\n", "1.cls": b"900", "1.png": png(900)})
    write(tmp_path / "1.tar", {"0.png": png(5), "0.json": b'{"label": 5}'})
    assert classes(tmp_path) == [3, 5, 900]


def test_no_image_is_lost_to_a_namesake_in_another_tar(tmp_path):
    for name in ("0.tar", "1.tar"):
        write(tmp_path / name, by_wnid())
    with pytest.raises(StablettaError, match=r"2 images called n01440764/0\.png"):
        classes(tmp_path)


def test_parquet_shards_may_share_a_file_name(tmp_path):
    parquet(tmp_path / "part0" / "0.parquet", [5, 1, 999, 134, 517])
    parquet(tmp_path / "part1" / "0.parquet", [7, 8])
    assert classes(tmp_path) == [1, 5, 7, 8, 134, 517, 999]
    assert classes(tmp_path / "part1" / "0.parquet") == [7, 8]


def test_parquet_numbers_stand_for_the_datasets_own_class_names(tmp_path):
    assert classes(parquet(tmp_path / "a.parquet", [701, 0, 217], [2, 0, 1], list(WNIDS.values()))) == [0, 217, 701]
    every = [names[1] for names in imagenet_labels().synonyms]
    assert classes(parquet(tmp_path / "b.parquet", [134, 517, 638, 639], names=every)) == [134, 517, 638, 639]


def test_only_the_validation_split_of_a_download_is_read(tmp_path):
    parquet(tmp_path / "data" / "train-00000-of-00001.parquet", [1, 2])
    parquet(tmp_path / "data" / "validation-00000-of-00001.parquet", [3, 4])
    hidden = parquet(tmp_path / "data" / "test-00000-of-00001.parquet", [5], [-1])
    with pytest.warns(StablettaWarning, match="several splits.*validation"):
        assert classes(tmp_path) == [3, 4]
    with pytest.raises(StablettaError, match="hidden"):
        classes(hidden)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.parquet"])
def test_an_archive_that_is_cut_short_is_named(tmp_path, name):
    path = parquet(tmp_path / name, [1, 2]) if name == "a.parquet" else write(tmp_path / name, by_wnid())
    path.write_bytes(path.read_bytes()[:540])
    with pytest.raises(StablettaError, match=name):
        Data(path)


@pytest.mark.parametrize(("name", "workers"), [("folder", 0), ("a.zip", 2), ("a.tar", 2), ("a.tgz", 2)])
def test_an_unreadable_image_is_listed_and_never_replaced(tmp_path, name, workers):
    files = by_wnid() | {"n01440764/1.png": b"", "n02102040/0.png": b"junk"}
    framing = Framing((4, 4), 4)
    loader = Loader(Data(write(tmp_path / name, files)).dataset(), [framing])
    first, second, third = loader.load(map(Request, [[1], [2, 3, 4], [5, 0]]), torch.device("cpu"), workers)
    assert first.batch is None and first.failures == [{"file": "n01440764/1.png", "cause": "the file is empty"}]
    assert (second.indices, third.indices) == ([3, 4], [5, 0])
    assert second.batch.crops[framing][:, 1, 0, 0].tolist() == [217, 701 % 256]


@pytest.mark.parametrize("name", ["tree", "a.tar"])
def test_an_imagenet_c_tree(tmp_path, name):
    files = by_wnid("weather/fog/1/") | by_wnid("blur/zoom_blur/5/") | {"weather/fog/5/n01443537/0.png": png(1)}
    data = Data(path := write(tmp_path / name, files))
    assert set(map(str, data.conditions())) == {"fog 1", "fog 5", "zoom_blur 5"}
    assert data.conditions(["fog"], [5]) == [Condition("fog", 5)]
    assert classes(path, condition=Condition("fog", 5)) == [1]
    assert classes(path, condition=Condition("zoom_blur", 5)) == [0, 0, 217, 217, 701, 701]
    for corruptions, severities, missing in [(["snow"], [], "snow"), (["fog"], [1, 3], "severity 3")]:
        with pytest.raises(StablettaError, match=f"no files for {missing}"):
            data.conditions(corruptions, severities)


def test_a_part_of_a_tree_knows_its_conditions(tmp_path):
    write(tmp_path, by_wnid("fog/1/") | by_wnid("fog/2/"))
    assert Data(tmp_path / "fog" / "2").conditions() == [Condition("fog", 2)]
    assert len(Data(tmp_path / "fog").conditions()) == 2
    assert Data(shutil.copytree(tmp_path / "fog" / "2", tmp_path / "clean")).conditions() == [CLEAN]


CONTAINERS = ["folder", "a.zip", "a.tar", "a.tgz"]


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("name", CONTAINERS)
def test_tiny_imagenet_names_its_splits_and_labels_its_validation_images(tmp_path, name):
    files = {f"tiny/val/images/val_{at}.JPEG": png(index) for at, index in enumerate(WNIDS)}
    table = "".join(f"val_{at}.JPEG\t{wnid}\t{at}\t3\t60\t63\n" for at, wnid in enumerate(WNIDS.values()))
    files |= {"tiny/val/val_annotations.txt": table.encode(), "tiny/test/images/test_0.JPEG": png(1)}
    path = write(tmp_path / name, files | {"tiny/train/n01443537/images/a.JPEG": png(1)})
    with pytest.raises(StablettaError, match=r"splits: tiny/test, tiny/train, tiny/val\. .*/tiny/val\.$"):
        classes(path)
    assert classes(path / "tiny/val") == classes(path / "tiny/val", path / "tiny/val/val_annotations.txt") == [*WNIDS]
    with pytest.raises(StablettaError, match="no data at"):
        classes(path / "tiny/valid")


@pytest.mark.parametrize(
    "splits", [("train", "val"), ("Training", "Test"), ("seg_train", "seg_test"), ("val2017", "test")]
)
@pytest.mark.parametrize("name", ["folder", "a.zip"])
def test_splits_are_never_scored_together(tmp_path, name, splits):
    files = {f"{splits[0]}/tench/a.png": png(0), f"{splits[1]}/goldfish/b.png": png(1)}
    path = write(tmp_path / name, files)
    (both := tmp_path / "both.csv").write_text("a.png,0\nb.png,1")
    for table in (None, both):
        with pytest.raises(StablettaError, match=f"several splits: {', '.join(sorted(splits))}"):
            classes(path, table)
    assert (classes(path / splits[0]), classes(path / splits[1])) == ([0], [1])


def test_classes_that_only_sound_like_splits(tmp_path):
    names = ["bullet_train", "festival", "test_tube", "train"]
    assert Data(write(tmp_path, {f"{name}/a.png": png(0) for name in names})).class_names() == names


@pytest.mark.parametrize(
    ("shards", "splits"),
    [
        (["en/test-00000-of-00001", "fr/test-00000-of-00001"], ["en/test", "fr/test"]),
        (["c10/test/0000", "c100/test/0000"], ["c10/test", "c100/test"]),
        (["clean/0", "noisy/0"], ["clean", "noisy"]),
        (["data/extra-00000-of-00001", "data/train-00000-of-00001"], ["data/extra", "data/train"]),
        (["holdout", "train"], ["holdout", "train"]),
    ],
)
def test_configs_and_unusual_splits_are_named_and_can_be_picked(tmp_path, shards, splits):
    for index, shard in enumerate(shards, 1):
        parquet(tmp_path / f"{shard}.parquet", [index])
    with pytest.raises(StablettaError, match=f"several splits: {', '.join(splits)}. To pick one"):
        classes(tmp_path)
    assert [classes(tmp_path / split) for split in splits] == [[1], [2]]


def test_a_column_of_splits_is_noticed(tmp_path):
    write(tmp_path / "flat", {"a.png": png(0), "b.png": png(1), "labels.csv": b"file,label,Split\na,0,train\nb,1,val"})
    columns = {"image": [png(0), png(1)], "label": [0, 1], "split": ["train", "val"]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    for name in ("flat", "a.parquet"):
        with pytest.raises(StablettaError, match="several splits: train, val"):
            classes(tmp_path / name)


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("prefix", ["", "set/"])
@pytest.mark.parametrize("table", ["labels.csv", "Labels.xlsx"])
def test_a_table_inside_an_archive_works_as_when_unpacked(tmp_path, name, prefix, table):
    content = (
        b"file,label\nb.png,5\na.png,tench" if table == "labels.csv" else workbook([["b.png", 5], ["a.png", "tench"]])
    )
    files = {"images/a.png": png(0), "images/b.png": png(5), table: content, f"._{table}": b"junk"}
    assert classes(write(tmp_path / name, {prefix + name: content for name, content in files.items()})) == [0, 5]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_table_with_a_name_of_its_own_is_suggested_but_not_assumed(tmp_path, name):
    path = write(tmp_path / name, {"a.png": png(7), "truth.csv": b"file,label\na.png,7"})
    with pytest.raises(StablettaError, match=rf"--labels FILE, such as .*{name}/truth\.csv"):
        classes(path)
    assert classes(path, path / "truth.csv") == [7]


@pytest.mark.parametrize("place", ["classnames.txt", "test/classnames.txt", "inside"])
def test_webdataset_numbers_stand_for_its_own_class_names(tmp_path, place):
    listed = {"classnames.txt" if place == "inside" else place: b"\xef\xbb\xbfparachute\r\ntench\r\n"}
    shard = {"a.png": png(0), "a.cls": b"1", "b.png": png(701), "b.cls": b"0"}
    write(tmp_path / "test" / "0.tar", shard | (listed if place == "inside" else {}))
    write(tmp_path, {} if place == "inside" else listed)
    assert classes(tmp_path) == classes(tmp_path / "test") == classes(tmp_path / "test" / "0.tar") == [0, 701]
    assert Data(tmp_path).class_names() == ["parachute", "tench"]
    write(tmp_path / "test" / "1.tar", {"c.png": png(0), "c.cls": b"2"})
    with pytest.raises(StablettaError, match=r"class number 2, but .*classnames\.txt has no line"):
        classes(tmp_path)


def test_a_reworded_list_of_imagenets_classes_keeps_its_indices(tmp_path):
    names = [name if index % 3 else f"kind of {name}" for index, name in enumerate(imagenet_labels().names)]
    write(tmp_path, {"classnames.txt": "\n".join(names).encode()})
    assert classes(write(tmp_path / "0.tar", {"a.png": png(3), "a.cls": b"3", "b.png": png(517), "b.cls": b"517"})) == [
        3,
        517,
    ]


@pytest.mark.parametrize("strays", [["preview.png"], ["preview.png", "assets/logo.png"]])
@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_shards_win_over_a_stray_picture(tmp_path, kind, strays):
    if kind == "tar":
        write(tmp_path / "0.tar", by_wnid())
    else:
        parquet(tmp_path / "data" / "0.parquet", sorted([*WNIDS] * 2))
    with pytest.warns(StablettaWarning, match=r"beside the shards are left out: .*preview\.png"):
        assert classes(write(tmp_path, dict.fromkeys(strays, png(9)))) == sorted([*WNIDS] * 2)


def test_class_folders_win_over_the_archive_that_they_came_in(tmp_path):
    write(tmp_path / "download.tgz", by_wnid())
    assert Data(write(tmp_path, by_wnid())).dataset().container.kind == "folder"


@pytest.mark.parametrize("form", ["struct", "text", "absolute", "mixed"])
def test_parquet_of_paths_reads_the_files(tmp_path, form):
    write(tmp_path, {"images/x/a.png": png(3), "images/y/b.png": png(4)})
    paths = [
        str(tmp_path / name) if form == "absolute" else name for name in ("images/x/a.png", "images/y/b.png", "c.png")
    ]
    embedded = [None, None, png(5) if form == "mixed" else None]
    cells = [{"bytes": content, "path": path} for content, path in zip(embedded, paths, strict=True)]
    column = (
        pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
        if form in ("struct", "mixed")
        else paths
    )
    (tmp_path / "data").mkdir()
    pq.write_table(
        pa.table({"id": ["p", "q", "r"], "image": column, "label": [3, 4, 5]}), tmp_path / "data" / "0.parquet"
    )
    pictures = read(Data(tmp_path).dataset())
    assert pictures.batch.crops[Framing((4, 4), 4)][:, 1, 0, 0].tolist() == ([3, 4, 5] if form == "mixed" else [3, 4])
    assert [failure["cause"] for failure in pictures.failures] == ["No such file or directory"] * (form != "mixed")


def test_every_unknown_class_is_named_at_once(tmp_path):
    names = ["crane", "dragon", "griffin", "phoenix", "unicorn"]
    with pytest.raises(
        StablettaError, match=f"5 class names .*: {', '.join(map(repr, names))}\\. .*'crane' is ambiguous"
    ):
        classes(write(tmp_path, {f"{name}/a.png": png(0) for name in ["tench", *names]}))


@pytest.mark.parametrize("prefix", ["", "val/"])
def test_loose_images_are_named(tmp_path, prefix):
    write(tmp_path, by_wnid(prefix) | {"cover.png": png(1), f"{prefix}loose.png": png(1)})
    with pytest.warns(StablettaWarning, match=rf"2 images have no label .*: cover\.png, {prefix}loose\.png"):
        assert classes(tmp_path) == sorted([*WNIDS] * 2)


def patch_zip(path, offset, layout, value):
    """Change a field of the last member's entry in the directory."""
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.rindex(b"PK\x01\x02") + offset, value)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz", "understated.zip"])
def test_a_huge_member_is_refused_without_being_read(tmp_path, monkeypatch, name):
    for module in ("containers", "tars"):
        monkeypatch.setattr(f"stabletta.data.{module}.MAX_MEMBER_BYTES", 1_000_000)
    path = write(tmp_path / name, {"tench/a.png": png(0), "goldfish/huge.png": bytes(20_000_000)})
    if name == "understated.zip":
        patch_zip(path, 24, "<I", 1000)
    tracemalloc.start()
    pictures = read(Data(path).dataset())
    count, peak = len(pictures.indices), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1 and peak < 5_000_000
    assert ("CRC" if name == "understated.zip" else "unpacks to 20 MB, and the limit") in pictures.failures[0]["cause"]


def test_deflate64_gets_one_line_with_what_to_do(tmp_path):
    with pytest.raises(StablettaError, match=r"a\.zip is compressed with Deflate64.*Unzip it"):
        Data(patch_zip(write(tmp_path / "a.zip", by_wnid()), 10, "<H", 9))


def test_a_compressed_tar_leaves_no_temporary_file_even_if_it_is_cut_short(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    data = Data(path := write(tmp_path / "a.tgz", by_wnid()))
    assert len(list(scratch.iterdir())) == 1
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(StablettaError, match=r"a\.tgz"):
        Data(path)
    del data
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(("encoding", "form"), [("utf-8", "NFD"), ("utf-8", "NFC"), ("cp437", "NFC")])
def test_a_zip_without_the_utf8_flag_has_its_names_as_typed(tmp_path, encoding, form):
    names = ["café", "piñata", *["猫"] * (encoding == "utf-8")]
    written = {bytes([65 + at]): unicodedata.normalize(form, name).encode(encoding) for at, name in enumerate(names)}
    # zipfile sets the flag for any name that is not ASCII, so the names are put in afterwards.
    stand_ins = {f"{(letter * len(name)).decode()}/a.png": png(0) for letter, name in written.items()}
    content = write(tmp_path / "a.zip", stand_ins).read_bytes()
    for letter, name in written.items():
        content = content.replace(letter * len(name) + b"/", name + b"/")
    (tmp_path / "a.zip").write_bytes(content)
    dataset = Data(tmp_path / "a.zip").dataset()
    assert sorted(dataset.classes) == sorted(names) and len(read(dataset).indices) == len(names)


def test_blank_labels_in_parquet_are_no_labels(tmp_path):
    with pytest.warns(StablettaWarning, match="2 images have no label"):
        assert classes(parquet(tmp_path / "a.parquet", [0, 1, 2], ["tench", "", None])) == [0]


def test_a_parquet_class_may_be_called_none(tmp_path):
    assert Data(parquet(tmp_path / "a.parquet", [0, 1], ["None", "nan"])).dataset().classes == ["None", "nan"]


def read(dataset):
    return Loader(dataset, [Framing((4, 4), 4)])[Request(range(len(dataset)))]
