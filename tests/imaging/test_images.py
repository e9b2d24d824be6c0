import io
import struct
import zlib
from datetime import datetime

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

import stabletta
from stabletta import StablettaError, StablettaWarning, load_image
from stabletta.imaging.images import list_images, read_capture, to_image, to_tensor


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def gap(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def png_header(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(paint, kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(paint("red", 0), kind, exif=exif)
    upright = load_image(data)
    assert upright.size == ((40, 48) if orientation > 4 else (48, 40))
    assert gap(upright, ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) == 0
    assert gap(load_image(upright), upright) == 0


def test_orientation_can_be_ignored(paint):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encoded(paint("red", 0), "JPEG", exif=exif)
    assert gap(load_image(data, upright=False), Image.open(io.BytesIO(data))) == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("block", [b"nonsense", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff\x01\x12"])
def test_malformed_exif_is_ignored(paint, tmp_path, block):
    path = tmp_path / "a.jpg"
    path.write_bytes(encoded(paint("red", 0), "JPEG", exif=b"Exif\0\0" + block))
    assert gap(load_image(path), load_image(encoded(paint("red", 0), "JPEG"))) == 0
    assert read_capture(path).time is None


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "WEBP", "TIFF", "BMP", "PNG", "GIF"])
def test_every_format_gets_the_label_of_the_jpeg(paint, tiny_cnn, kind):
    picture = paint("blue", 100, (96, 80))
    assert gap(load_image(encoded(picture, kind)), picture) < 6
    files = [encoded(picture, kind), encoded(picture, "JPEG")]
    assert [answer.label for answer in stabletta.predict(files, tiny_cnn, "plain")] == ["blue", "blue"]


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "PNG"), ("P", "PNG"), ("1", "PNG")]
)
def test_other_modes_equal_their_rgb_form(paint, mode, kind):
    picture = paint("teal", 1).convert(mode)
    loaded = load_image(encoded(picture, kind))
    assert loaded.mode == "RGB"
    assert gap(loaded, picture.convert("RGB")) <= (3 if kind == "JPEG" else 0)


def test_files_are_read_by_content(paint, tmp_path):
    (tmp_path / "a.JPEG").write_bytes(encoded(paint("red", 0), "PNG"))
    (tmp_path / "b.JPG").write_bytes(encoded(paint("red", 0), "JPEG"))
    assert list_images(tmp_path) == ["a.JPEG", "b.JPG"]
    assert gap(load_image(tmp_path / "a.JPEG"), paint("red", 0)) == 0


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_not_clipped(kind):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(np.asarray(load_image(encoded(Image.fromarray(levels * 257), kind)))[..., 1], levels)


@pytest.mark.filterwarnings("ignore:.*ambiguous")
@pytest.mark.parametrize("full_scale", [1, 255, 65535])
def test_float_pictures_are_scaled_even_with_missing_values(full_scale):
    values = np.array([[0, 0.2, 1, np.nan]], np.float32) * full_scale
    assert np.asarray(load_image(encoded(Image.fromarray(values), "TIFF")))[0, :, 0].tolist() == [0, 51, 255, 0]


def test_transparency_is_composited_on_white():
    layer = Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8))
    assert np.asarray(load_image(encoded(layer, "PNG"))).tolist() == [[[255] * 3, [127] * 3, [1, 2, 3]]]


@pytest.mark.parametrize(("mode", "hidden"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)])
def test_a_transparent_colour_never_shows(mode, hidden):
    assert np.asarray(load_image(encoded(Image.new(mode, (2, 2)), "PNG", transparency=hidden))).min() == 255


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    assert gap(load_image(encoded(first, "GIF", save_all=True, append_images=[second])), first) == 0


@pytest.mark.parametrize("size", [(1, 1), (20_000, 50), (1, 20_000)])
@pytest.mark.parametrize("method", ["stable", "scales"])
def test_extreme_shapes_get_a_prediction(tiny_cnn, size, method):
    odd, usual = (Image.new("RGB", shape, (40, 200, 40)) for shape in (size, (32, 32)))
    answers = [stabletta.predict(encoded(picture, "PNG"), tiny_cnn, method) for picture in (odd, usual)]
    assert torch.equal(answers[0].log_probabilities, answers[1].log_probabilities)


def test_a_200_megapixel_jpeg_is_decoded_at_reduced_size():
    loaded = load_image(encoded(Image.new("L", (16_320, 12_240), 90), "JPEG"))
    assert loaded.size == (2040, 1530)
    assert loaded.getpixel((5, 5)) == (90, 90, 90)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_001, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(StablettaError, match=r"huge\.png: .* 256 megapixels"):
        load_image(png_header(side, side), name="huge.png")


@pytest.mark.parametrize(("keep", "cause"), [(0, "empty"), (2, "not an image"), (-200, "truncated")])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_damaged_file_is_named_with_its_cause(paint, tmp_path, kind, keep, cause):
    path = tmp_path / "broken.jpg"
    path.write_bytes(encoded(paint("red", 0, (96, 96)), kind)[:keep])
    with pytest.raises(StablettaError, match=rf"^.*broken\.jpg: .*{cause}.*$"):
        load_image(path)


def test_what_is_no_image_at_all(tmp_path):
    with pytest.raises(StablettaError, match=r"absent\.jpg: No such file"):
        load_image(tmp_path / "absent.jpg")
    with pytest.raises(StablettaError, match="not ndarray"):
        load_image(np.zeros((4, 4, 3)))


@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"]), st.floats(0, 1))
def test_a_file_cut_anywhere_loads_whole_or_fails_in_one_line(paint, kind, share):
    data = encoded(paint("red", 0), kind)
    try:
        assert gap(load_image(data[: int(share * len(data))]), load_image(data)) == 0
    except StablettaError as error:
        assert str(error).startswith("the image: ") and "\n" not in str(error)


def test_listing_is_natural_and_skips_clutter(tmp_path):
    wanted = ["a/f2.jpg", "a/F3.png", "a/f10.jpg"]
    for name in [*wanted, ".DS_Store", "a/._f2.jpg", "__MACOSX/a/f.jpg", "a/Thumbs.db", "README.md", ".git/x.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == wanted


def test_two_links_to_one_folder_are_both_listed(tmp_path):
    for name in ("store", "data/a", "data/b"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "store" / "x.jpg").touch()
    for name in "ab":
        (tmp_path / "data" / name / "burst").symlink_to(tmp_path / "store")
    assert list_images(tmp_path / "data") == ["a/burst/x.jpg", "b/burst/x.jpg"]


def test_tensors_round_trip(paint):
    pixels = to_tensor(paint("red", 0))
    assert pixels.shape == (3, 40, 48)
    assert gap(to_image(pixels / 255), paint("red", 0)) == gap(to_image(pixels), paint("red", 0)) == 0


JPEGS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True, "subsampling": 0, "quality": 95}]


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(paint, mode, options):
    for number in range(8):
        data = encoded(paint("red", number, (50 + number, 40)).convert(mode), "JPEG", **options)
        assert gap(load_image(data[:-2]), load_image(data)) == gap(load_image(data[:-1]), load_image(data)) == 0


@pytest.mark.parametrize("options", JPEGS)
def test_a_jpeg_cut_at_any_byte_of_its_picture_is_noticed_and_can_be_allowed(paint, options):
    data = encoded(paint("red", 0), "JPEG", **options)
    for keep in range(data.index(b"\xff\xda") + 20, len(data) - 6):
        with pytest.raises(StablettaError, match="--allow-truncated"):
            load_image(data[:keep])
        assert load_image(data[:keep], allow_truncated=True).size == (48, 40)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "PPM"])
def test_what_there_is_of_a_truncated_file_is_what_pillow_finds(paint, tmp_path, monkeypatch, kind):
    data = encoded(paint("red", 0, (200, 200)), kind)
    path = tmp_path / "a"
    path.write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(StablettaError, match="truncated; --allow-truncated"):
        load_image(path)
    found = load_image(path, allow_truncated=True)
    assert not ImageFile.LOAD_TRUNCATED_IMAGES
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert gap(found, Image.open(io.BytesIO(path.read_bytes())).convert("RGB")) == 0


def deep_tiff(values):
    return cv2.imencode(".tif", values[..., ::-1] if values.ndim == 3 else values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[
        1
    ].tobytes()


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(
    ("kind", "white", "guessed"),
    [
        *[("f4", 1, False), ("f8", 1, False), ("f4", 255, True), ("u2", 65535, False), ("u2", 4095, True)],
        *[("u2", 1023, True), ("u2", 255, True), ("i4", 255, True), ("i4", 65535, True), ("i4", 2**31 - 1, False)],
    ],
)
def test_a_deep_tiff_is_its_picture(paint, recwarn, mode, kind, white, guessed):
    picture = paint("yellow", 0).convert(mode)
    assert gap(load_image(deep_tiff((np.asarray(picture) / 255 * white).astype(kind))), picture.convert("RGB")) < 0.6
    notes = [str(note.message) for note in recwarn if note.category is StablettaWarning]
    assert [f"to {white} (white)" in note for note in notes] == [True] * guessed


def test_unsigned_32_bits_and_a_stated_range():
    levels = np.arange(256, dtype=np.uint32).reshape(16, 16)
    signed = encoded(Image.fromarray((levels * 0x01010101).view(np.int32)), "TIFF")
    unsigned = signed.replace(struct.pack("<HHIH", 339, 3, 1, 2), struct.pack("<HHIH", 339, 3, 1, 1))
    assert np.array_equal(np.asarray(load_image(unsigned))[..., 0], levels)
    dark = encoded(Image.fromarray(np.full((2, 2), 803, np.uint16)), "TIFF", tiffinfo={281: 4095})
    assert load_image(dark).getpixel((0, 0)) == (50, 50, 50)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_dark_sixteen_bit_picture_stays_dark(kind):
    levels = np.arange(12, dtype=np.uint16).reshape(3, 4)
    assert np.array_equal(np.asarray(load_image(encoded(Image.fromarray(levels * 257), kind)))[..., 0], levels)


@pytest.mark.parametrize(("kind", "low", "high"), [("f4", -1, 1), ("f4", 0, 3.5), ("f4", 0, 1e9), ("i2", -1000, 3000)])
def test_a_range_that_nothing_explains_is_refused(kind, low, high):
    with pytest.raises(StablettaError, match=r"scan\.tif: its range is ambiguous"):
        load_image(deep_tiff(np.linspace(low, high, 16).reshape(4, 4).astype(kind)), name="scan.tif")


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_GREEN = SRGB.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_a_colour_profile_is_applied_once_unless_declined(paint, kind):
    data = encoded(paint("red", 0), kind, icc_profile=RED_IS_GREEN)
    stored = Image.open(io.BytesIO(data)).convert("RGB")
    assert gap(load_image(data, srgb=False), stored) == 0
    assert gap(load_image(load_image(data)), np.asarray(stored)[..., [1, 0, 2]]) < 0.5


@pytest.mark.parametrize(("mode", "profile"), [("RGB", SRGB), ("RGB", b"junk"), ("RGB", SRGB[:200]), ("CMYK", SRGB)])
def test_a_profile_that_is_srgb_damaged_or_for_other_channels_changes_nothing(paint, mode, profile):
    picture = paint("red", 0).convert(mode)
    assert gap(load_image(encoded(picture, "TIFF", icc_profile=profile)), picture.convert("RGB")) == 0


def test_a_grey_profile_is_applied():
    linear = SRGB.replace(b"RGB XYZ ", b"GRAYXYZ ").replace(b"rTRC", b"kTRC")
    at = linear.index(b"para")
    linear = linear[:at] + b"curv" + bytes(8) + linear[at + 12 :]
    assert load_image(encoded(Image.new("L", (2, 2), 128), "PNG", icc_profile=linear)).getpixel((0, 0)) == (188,) * 3


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_reducing_by_bands_equals_reducing_at_once(paint, monkeypatch, mode):
    picture = paint("red", 0, (101, 83))
    picture.putalpha(paint("red", 1, (101, 83)).convert("L"))
    data = encoded(picture.convert(mode), "PNG")
    expected = load_image(data).reduce(4)
    for name, value in [("_REDUCE_ABOVE", 1000), ("_REDUCED_SIDE", 20), ("_BAND_PIXELS", 900)]:
        monkeypatch.setattr(f"stabletta.imaging.images.{name}", value)
    assert gap(load_image(data), expected) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "HEIF", "WEBP"])
@pytest.mark.parametrize(
    ("stamp", "time"),
    [
        ("2024:02:29 23:59:58", datetime(2024, 2, 29, 23, 59, 58, 70_000)),
        ("2024-02-29T23:59:58", datetime(2024, 2, 29, 23, 59, 58, 70_000)),
        ("0000:00:00 00:00:00", None),
        ("    :  :     :  :  ", None),
    ],
)
def test_a_photo_tells_its_time_and_camera(paint, tmp_path, kind, stamp, time):
    tag, exif = ExifTags.Base, Image.Exif()
    exif.update({tag.Make: "Bushnell ", tag.Model: "Core"})
    exif[ExifTags.IFD.Exif] = {tag.DateTimeOriginal: stamp, tag.SubsecTimeOriginal: "07", tag.BodySerialNumber: "B7"}
    path = tmp_path / "a"
    path.write_bytes(encoded(paint("red", 0), kind, exif=exif.tobytes()))
    assert (read_capture(path).time, read_capture(path).camera) == (time, ("Bushnell", "Core", "B7"))


def test_floats_in_separate_planes_are_refused_not_scrambled():
    data = deep_tiff(np.ones((4, 4, 3), np.float32))
    with pytest.raises(StablettaError, match="save it interleaved"):
        load_image(data.replace(struct.pack("<HHIH", 284, 3, 1, 1), struct.pack("<HHIH", 284, 3, 1, 2)))


def test_a_panorama_is_reduced_too():
    assert load_image(Image.new("L", (26_000, 1000))).size == (13_000, 500)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "WEBP", "JPEG2000", "TIFF", "PNG", "JPEG", "BMP"])
def test_a_file_that_is_cut_short_anywhere_is_refused(kind):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    content = encoded(Image.fromarray(noise), kind, **({"tile_size": 128} if kind == "HEIF" else {}))
    assert load_image(content + b"a phone's own trailer").size == (256, 256)
    for share in (0.3, 0.6, 0.9, 0.99):
        with pytest.raises(StablettaError, match="truncated" if kind in ("HEIF", "AVIF") else None):
            load_image(content[: int(share * len(content))])


@pytest.mark.parametrize(
    ("size", "expected"), [((4032, 3024), (504, 378)), ((2400, 1600), (600, 400)), ((1920, 1080),) * 2]
)
def test_only_a_cameras_jpeg_is_decoded_smaller_and_never_below_the_least_side(size, expected):
    file = io.BytesIO()
    Image.linear_gradient("L").resize(size).convert("RGB").save(file, "JPEG")
    small, whole = load_image(file.getvalue(), least_side=360), load_image(file.getvalue())
    assert (small.size, whole.size) == (expected, size)
    assert np.abs(np.asarray(small, float) - np.asarray(whole.resize(expected, Image.Resampling.BOX))).max() <= 2
