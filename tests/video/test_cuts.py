import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.made_clips import conveyor, dissolve, feeder
from stabletta.core.paths import EXAMPLES
from stabletta.imaging.images import load_image
from stabletta.ui.work.example_clips import make_clip, pan_and_zoom
from stabletta.video.clips import Shots
from stabletta.video.cuts import THUMBNAIL_SIDE, CutDetector
from stabletta.video.key_frames import Camera, KeyFrames
from stabletta.video.reading import Frame


@pytest.fixture(scope="module")
def photos():
    return [load_image(EXAMPLES / f"{name}.jpg") for name in ("wine", "spaniels", "paintbrushes", "espresso")]


def thumbnail(picture):
    return np.asarray(picture.convert("RGB").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))


def cuts(pictures):
    detector = CutDetector()
    for number, picture in enumerate(pictures):
        detector.see(number, thumbnail(picture))
    return list(detector.cuts)


def strip(photo, lefts):
    """Frames of a pan along a photo that repeats, as a row of houses does."""
    wide = Image.fromarray(np.tile(np.asarray(photo.resize((160, 128))), (1, 30, 1)))
    return [wide.crop((left, 0, left + 256, 128)) for left in lefts]


@pytest.mark.parametrize(
    "film",
    [
        lambda picture: picture,
        lambda picture: picture.convert("L").point(lambda level: level // 4),
        lambda picture: ImageOps.pad(picture, (640, 256)),
        lambda picture: ImageOps.pad(picture, (256, 400)),
    ],
    ids=["colour", "dim and grey", "bars at the sides", "bars above and below"],
)
def test_each_cut_is_found_at_its_frame(photos, film):
    assert cuts(map(film, make_clip(photos, 15))) == [15, 30, 45]


def test_repeated_frames_and_short_shots(photos):
    assert cuts(frame for frame in make_clip(photos, 15) for _ in range(3)) == [45, 90, 135]
    assert cuts(photos) == [1, 2, 3]


@pytest.mark.parametrize("steps", [[57] * 14, [1] * 10 + [57] * 14 + [1] * 10, [1] * 10 + [57, 0, 0] * 4])
def test_a_fast_pan_is_one_shot_and_a_cut_out_of_it_is_found(photos, steps):
    pan = strip(photos[2], np.cumsum(steps))
    assert not cuts(pan)
    assert cuts([*pan, *strip(photos[0], np.cumsum(steps))]) == [len(pan)]


@pytest.mark.parametrize("after", [1, 3, 12])
def test_a_lone_jump_within_a_scene_is_a_cut_and_only_the_frames_in_doubt_wait(photos, after):
    pictures, read = strip(photos[2], [*range(10), *range(67, 67 + after)]), []
    frames = (read.append(at) or Frame(at, at / 24, picture) for at, picture in enumerate(pictures))
    shots, waits = zip(*((shot, read[-1] - frame.number) for frame, _, shot in Shots().numbered(frames)), strict=True)
    assert shots == (0,) * 10 + (1,) * after
    assert not any(waits[:10] + waits[14:]) and waits[10] == min(4, after - 1)


def test_changing_light_and_noise_are_no_cuts(photos):
    frames = pan_and_zoom(photos[1], 20, 0)
    assert not cuts(frame.point(lambda level: level // 2) if at % 7 else frame for at, frame in enumerate(frames))
    noise = np.random.default_rng(0).integers(0, 30, (20, 256, 256, 3), np.uint8)
    assert not cuts(map(Image.fromarray, noise))


def test_a_subject_can_change_without_a_cut(photos):
    subjects = [[photo] * 48 for photo in photos[:3]]
    for clip in (conveyor(subjects), dissolve(subjects, 12), feeder(subjects, photos[3], 20, 5)):
        frames, numbers = zip(*clip, strict=True)
        assert not cuts(frames)
        assert list(dict.fromkeys(number for number in numbers if number is not None)) == [0, 1, 2]


def key_frames(thumbnails, rate=24, cut=None):
    chooser = KeyFrames()
    return [at for at, one in enumerate(thumbnails) if chooser.takes(one, round(at / rate, 3), at >= (cut or 0))]


@pytest.mark.parametrize("rate", [8, 24, 48])
def test_motion_gets_as_many_passes_a_second_at_any_frame_rate(photos, rate):
    moving = [np.roll(thumbnail(photos[0]), at, 1) for at in range(2 * rate)]
    assert key_frames(moving, rate) == list(range(0, 2 * rate, 3 * rate // 8))


def test_a_still_scene_gets_few_passes_until_something_small_arrives(photos):
    still = thumbnail(photos[0])
    visited = still.copy()
    visited[5, 5] ^= 128
    assert key_frames([still] * 120 + [visited] * 20) == [0, 48, 96, 120]
    assert key_frames([still] * 10, cut=2) == [0, 2]


def test_a_fixed_camera_is_told_from_a_moving_one(photos):
    def fixed(frames):
        camera = Camera()
        return np.mean([camera.see(thumbnail(frame), at / 24) or camera.is_fixed for at, frame in enumerate(frames)])

    moving = [photos[1].crop((4 * at, 100, 4 * at + 256, 356)) for at in range(48)]
    assert fixed(frame for frame, _ in feeder([moving], photos[3], 12, 24)) > 0.85
    assert fixed(moving) == fixed(ImageOps.pad(frame, (640, 256)) for frame in moving) == 0
