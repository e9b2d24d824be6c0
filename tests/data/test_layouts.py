import io
import json
import shutil
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from stabletta import StablettaError, StablettaWarning
from stabletta.data.conditions import CLEAN, Condition, Data
from stabletta.data.loader import Loader, Request
from stabletta.framing import Framing
from stabletta.models.labels import imagenet_labels

WNIDS = {0: "n01440764", 217: "n02102040", 701: "n03888257"}
CLUTTER = [".DS_Store", "README.md", "n01440764/._0.png", "n01440764/Thumbs.db", "__MACOSX/n01440764/0.png"]


def png(index):
    """A picture whose colour spells its class, so that a label on the wrong picture shows."""
    Image.new("RGB", (8, 8), (*divmod(index, 256), 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def by_wnid(prefix=""):
    return {f"{prefix}{wnid}/{number}.png": png(index) for index, wnid in WNIDS.items() for number in range(2)}


def write(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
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
    shown = [256 * red + green for red, green, _ in (image.getpixel((0, 0)) for image in dataset.images(backwards))]
    assert dataset.targets(imagenet_labels()).tolist() == shown[::-1]
    return sorted(shown)


@pytest.mark.parametrize("name", ["folder", "a.zip", "a.tar"])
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


@pytest.mark.parametrize(("name", "workers"), [("folder", 0), ("a.zip", 2), ("a.tar", 2)])
def test_an_unreadable_image_is_listed_and_never_replaced(tmp_path, name, workers):
    files = by_wnid() | {"n01440764/1.png": b"", "n02102040/0.png": b"junk"}
    framing = Framing((4, 4), 4)
    loader = Loader(Data(write(tmp_path / name, files)).dataset(), [framing])
    first, second, third = loader.deliver(map(Request, [[1], [2, 3, 4], [5, 0]]), torch.device("cpu"), workers)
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
