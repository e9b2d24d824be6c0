import av
import numpy as np
import pytest
from PIL import Image

from stabletta import StablettaError
from stabletta.sequence.frames import read_frames

CODECS = {"mp4": "libx264", "mkv": "libx264", "webm": "libvpx", "avi": "mpeg4", "ts": "mpeg2video"}


def write_video(path, count=50, rate=25, rotation=0, sound_seconds=0):
    """Frame i is noise around the grey 40 + 3 i, with a white top left corner."""
    random = np.random.default_rng(0)
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as file:
        stream = file.add_stream(CODECS[path.suffix[1:]], rate, width=64, height=48, pix_fmt="yuv420p")
        stream.gop_size, stream.bit_rate, stream.codec_context.qmax = 5, 2_000_000, 4
        if rotation:
            stream.set_display_rotation(rotation)
        sound = file.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        for number in range(count):
            pixels = (40 + 3 * number + random.integers(-20, 21, (48, 64, 1)).repeat(3, 2)).astype(np.uint8)
            pixels[:8, :8] = 255
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(sound.encode(silence) + sound.encode())
    return path


def grey(frame):
    return np.asarray(frame.image)[16:].mean()


@pytest.mark.parametrize("suffix", CODECS)
def test_every_frame_comes_in_order_with_its_time(tmp_path, suffix):
    frames = list(read_frames(write_video(tmp_path / f"a.{suffix}")))
    assert [(frame.number, frame.seconds) for frame in frames] == [(number, number / 25) for number in range(50)]
    assert [grey(frame) for frame in frames] == pytest.approx(range(40, 190, 3), abs=3)


@pytest.mark.parametrize(
    ("fps", "numbers"), [(1, [0, 30]), (2.5, [0, 12, 24, 36, 48]), (30, range(50)), (99, range(50))]
)
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_sampling_at_a_rate(tmp_path, suffix, fps, numbers):
    assert [frame.number for frame in read_frames(write_video(tmp_path / f"a.{suffix}", rate=30), fps)] == list(numbers)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi"])
def test_a_truncated_video_gives_its_first_frames_and_then_says_so(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}")
    whole = [grey(frame) for frame in read_frames(path)]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    found = []
    with pytest.raises(StablettaError, match=rf"a\.{suffix}: damaged after \d+ frames"):
        found.extend(grey(frame) for frame in read_frames(path))
    assert 5 < len(found) < 45 and found[:-2] == whole[: len(found) - 2]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, suffix):
    assert len(list(read_frames(write_video(tmp_path / f"a.{suffix}", sound_seconds=4)))) == 50


@pytest.mark.parametrize(("rotation", "corner"), [(90, (2, 61)), (-90, (45, 2)), (180, (61, 45))])
def test_a_phones_video_is_turned_upright(tmp_path, rotation, corner):
    image = next(read_frames(write_video(tmp_path / "a.mp4", 3, rotation=rotation))).image
    assert image.size == ((64, 48) if rotation == 180 else (48, 64)) and min(image.getpixel(corner)) > 200


@pytest.mark.parametrize("content", [b"", b"not a video" * 50, None])
def test_what_is_no_video_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(StablettaError, match=r"a\.mp4: cannot be read as a video"):
        next(read_frames(tmp_path / "a.mp4"))


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_an_animation_keeps_its_own_delays(tmp_path, suffix):
    first, *others = (Image.new("RGB", (32, 32), (level,) * 3) for level in (0, 80, 160, 240))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others, duration=[100, 400, 600, 100])
    frames = list(read_frames(path))
    assert [frame.seconds for frame in frames] == [0, 0.1, 0.5, 1.1]
    assert [grey(frame) for frame in frames] == pytest.approx([0, 80, 160, 240], abs=2)
    assert [frame.number for frame in read_frames(path, 1)] == [0, 3]


def test_a_truncated_gif_gives_its_first_frames_and_then_says_so(tmp_path, paint):
    paint("red", 0).save(path := tmp_path / "a.gif", save_all=True, append_images=[paint("red", n) for n in (1, 2, 3)])
    path.write_bytes(path.read_bytes()[:-300])
    numbers = []
    with pytest.raises(StablettaError, match=r"a\.gif: .*truncated"):
        numbers.extend(frame.number for frame in read_frames(path))
    assert numbers == [0, 1, 2]
