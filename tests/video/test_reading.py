from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from stabletta import StablettaError
from stabletta.video.reading import clip_seconds, read_frames

CODECS = {"mp4": "libx264", "mkv": "libx264", "webm": "libvpx", "avi": "mpeg4", "ts": "mpeg2video"}
BARE = {"h264": "libx264", "hevc": "libx265", "m2v": "mpeg2video", "mjpeg": "mjpeg"}


def write_video(path, count=50, rate=25, rotation=0, sound_seconds=0, codec=None, mirror=False, aspect=None):
    """Frame i is noise around the grey 40 + 3 i, with a white top left corner."""
    random = np.random.default_rng(0)
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as file:
        codec = codec or (CODECS | BARE)[path.suffix[1:]]
        layout = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream = file.add_stream(codec, rate, width=64, height=48, pix_fmt=layout)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        stream.gop_size, stream.bit_rate, stream.codec_context.qmax = 5, 2_000_000, 4
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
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
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=others, duration=[100, 400, 600, 100])
    frames = list(read_frames(path))
    assert [frame.seconds for frame in frames] == [0, 0.1, 0.5, 1.1]
    assert [grey(frame) for frame in frames] == pytest.approx([0, 80, 160, 240], abs=2)
    assert [frame.number for frame in read_frames(path, 1)] == [0, 2]
    assert [frame.number for frame in read_frames(path, 30)] == [0, 1, 2, 3]


def test_a_truncated_gif_gives_its_first_frames_and_then_says_so(tmp_path, paint):
    path = tmp_path / "a.gif"
    paint("red", 0).save(path, save_all=True, append_images=[paint("red", n) for n in (1, 2, 3)])
    path.write_bytes(path.read_bytes()[:-300])
    numbers = []
    with pytest.raises(StablettaError, match=r"a\.gif: .*truncated"):
        numbers.extend(frame.number for frame in read_frames(path))
    assert numbers == [0, 1, 2]


def write_stills(path, pictures, stamps=None, layout="yuv420p", **colours):
    """Losslessly, from `[3, H, W]` planes or RGB arrays; `stamps` are in tenths of a second."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 10, {"qp": "0"}, width=64, height=48, pix_fmt=layout)
        for key, value in colours.items():
            setattr(stream.codec_context, key, value)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame(64, 48, layout) if colours else av.VideoFrame.from_ndarray(picture)
            for plane, values in zip(frame.planes, picture, strict=True) if colours else ():
                plane.update(np.resize(values, plane.buffer_size // 2).astype("<u2").tobytes())
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, 10)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def wreck(path, numbers):
    with av.open(str(path)) as file:
        packets = [bytes(packet) for packet in file.demux() if packet.size]
    data = path.read_bytes()
    for number in numbers:
        data = data.replace(packets[number], b"\x11" * len(packets[number]))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("lost", [[0], [5], [11], [0, 1, 6, 7]])
@pytest.mark.parametrize("suffix", ["avi", "mov", "mkv"])
def test_decoding_goes_on_after_a_bad_frame_anywhere(tmp_path, suffix, lost):
    path, found = wreck(write_video(tmp_path / f"a.{suffix}", 12, codec="mjpeg"), lost), []
    with pytest.raises(StablettaError, match=rf"^.*a\.{suffix}: damaged .*; {12 - len(lost)} frames could be read$"):
        found.extend(read_frames(path))
    kept = [number for number in range(12) if number not in lost]
    assert [(frame.number, frame.seconds) for frame in found] == [(number, number / 25) for number in kept]
    assert [grey(frame) for frame in found] == pytest.approx([40 + 3 * number for number in kept], abs=2)


@pytest.mark.parametrize("lost", [0, 10, 22])
def test_frames_that_depend_on_others_are_right_again_from_the_next_key_frame(tmp_path, lost):
    found = []
    with pytest.raises(StablettaError, match="damaged"):
        found.extend(read_frames(wreck(write_video(tmp_path / "a.mp4"), [lost])))
    assert [frame.number for frame in found[-20:]] == list(range(30, 50))
    assert [grey(frame) for frame in found[-20:]] == pytest.approx(range(130, 190, 3), abs=3)


@pytest.mark.parametrize("suffix", BARE)
def test_a_bare_stream_gives_all_its_frames(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", 12)
    frames = list(read_frames(path))
    assert [(frame.number, frame.seconds) for frame in frames] == [(number, number / 25) for number in range(12)]
    assert [grey(frame) for frame in frames] == pytest.approx(range(40, 76, 3), abs=3)
    assert clip_seconds(path) == pytest.approx(12 / 25)


def test_time_goes_on_where_two_recordings_were_joined(tmp_path):
    path = tmp_path / "b.ts"
    path.write_bytes(write_video(tmp_path / "a.ts", 16).read_bytes() * 2)
    found = []
    with suppress(StablettaError):
        found.extend(frame.seconds for frame in read_frames(path))
    assert len(found) >= 31 and found == sorted(set(found)) and found[-1] == pytest.approx(31 / 25, abs=0.05)


@pytest.mark.parametrize("suffix", ["gif", "webp", "png"])
def test_sampling_an_uneven_animation_gives_what_is_on_screen(tmp_path, suffix):
    first, *others = (Image.new("RGB", (32, 32), (level,) * 3) for level in (0, 100, 200))
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=others, duration=[5000, 200, 3000])
    frames = list(read_frames(path, 1))
    assert [frame.seconds for frame in frames] == list(range(9))
    assert [grey(frame) for frame in frames] == pytest.approx([0] * 5 + [100] + [200] * 3, abs=2)
    assert clip_seconds(path) == pytest.approx(8.2)


def test_sampling_a_screen_recording_gives_what_is_on_screen(tmp_path):
    stamps = [*range(6), *range(35, 45), *range(9000, 9003)]
    pictures = [np.full((48, 64, 3), 10 * number, np.uint8) for number in range(len(stamps))]
    frames = list(read_frames(write_stills(tmp_path / "a.mkv", pictures, stamps), 1))
    assert [(frame.number, frame.seconds) for frame in frames[:6]] == [(0, 0), (5, 1), (5, 2), (5, 3), (11, 4), (15, 5)]
    assert (len(frames), frames[-1].seconds) == (66, 900)


@pytest.mark.parametrize(("rotation", "corner"), [(0, (61, 2)), (180, (2, 45)), (90, (45, 61)), (-90, (2, 2))])
def test_a_mirrored_video_is_turned_and_then_flipped(tmp_path, rotation, corner):
    frame = next(read_frames(write_video(tmp_path / "a.mp4", 3, rotation=rotation, mirror=True)))
    assert frame.image.size == ((48, 64) if rotation % 180 else (64, 48)) and min(frame.image.getpixel(corner)) > 200
    squeezed = np.asarray(frame.image.resize((8, 8), Image.Resampling.BOX), float)
    assert np.abs(frame.thumbnail(8) - squeezed).max() < 12


@pytest.mark.parametrize(
    ("suffix", "rotation", "size"), [("mp4", 0, (96, 48)), ("mp4", 90, (48, 96)), ("avi", 0, (96, 48))]
)
def test_anamorphic_video_gets_square_pixels(tmp_path, suffix, rotation, size):
    path = write_video(tmp_path / f"a.{suffix}", 3, rotation=rotation, aspect=Fraction(3, 2))
    assert next(read_frames(path)).image.size == size


def hdr_planes(colour, curve, gain=1):
    """An sRGB colour as 10-bit BT.2020 YCbCr, with white at 203 nits, by the formulas of BT.2087 and BT.2100."""
    light = ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4
    nits = gain * 203 * np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]) @ light
    weights = np.array([0.2627, 0.678, 0.0593])
    if curve == "pq":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (weights @ nits / 1000) ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    luma = weights @ signal
    return np.round([64 + 876 * luma, 512 + 896 * (signal[2] - luma) / 1.8814, 512 + 896 * (signal[0] - luma) / 1.4746])


@pytest.mark.parametrize(("curve", "number"), [("pq", 16), ("hlg", 18)])
def test_hdr_video_shows_the_colours_of_the_scene(tmp_path, curve, number):
    colours = [(128, 128, 128), (200, 60, 40), (50, 170, 70), (40, 70, 190), (30, 30, 30)]
    planes = [hdr_planes(colour, curve) for colour in colours] + [hdr_planes([255] * 3, curve, gain) for gain in (1, 4)]
    tags = {"color_trc": number, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    *frames, white, highlight = read_frames(write_stills(tmp_path / "a.mp4", planes, layout="yuv420p10le", **tags))
    for frame, colour in zip(frames, colours, strict=True):
        assert frame.image.getpixel((30, 20)) == pytest.approx(colour, abs=4)
        assert frame.thumbnail()[9, 9].tolist() == pytest.approx(colour, abs=4)
    assert 230 < grey(white) < grey(highlight) - 10


@pytest.mark.parametrize("suffix", CODECS)
def test_a_clips_length_is_known_without_decoding(tmp_path, suffix):
    assert clip_seconds(write_video(tmp_path / f"a.{suffix}")) == pytest.approx(2, abs=0.05)


def test_frames_are_converted_only_on_demand_and_outlive_their_file(tmp_path):
    path = write_video(tmp_path / "a.mp4", 5)
    frames = list(read_frames(path))
    assert frames[3].thumbnail(16).shape == (16, 16, 3) and "image" not in vars(frames[3])
    with av.open(str(path)) as file:
        assert [frame.image.tobytes() for frame in frames] == [one.to_image().tobytes() for one in file.decode()]


@pytest.mark.parametrize("fps", [None, 2])
def test_a_watcher_sees_every_frame_once_before_it_is_sampled(tmp_path, fps):
    seen = []
    for frame in read_frames(write_video(tmp_path / "a.mp4"), fps, watch=lambda frame: seen.append(frame.number)):
        assert seen[-1] == frame.number
    assert seen == list(range(50))


@pytest.mark.parametrize(("suffix", "codec"), [("webm", None), ("mkv", None), ("avi", "mjpeg"), ("ts", None)])
def test_a_stretch_that_the_container_loses_is_reported(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", codec=codec)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(4000) + data[len(data) // 2 + 4000 :])
    found = []
    with pytest.raises(StablettaError, match="damaged"):
        found.extend(read_frames(path))
    assert 35 < len(found) < 50 and grey(found[-1]) == pytest.approx(187, abs=3)


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4"])
def test_frames_that_the_camera_dropped_are_no_damage(tmp_path, suffix):
    pictures = np.random.default_rng(0).integers(0, 256, (6, 48, 64, 3), np.uint8)
    assert len(list(read_frames(write_stills(tmp_path / f"a.{suffix}", pictures, [0, 1, 2, 9, 10, 30])))) == 6


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    content = write_video(tmp_path / "a.avi", 5).read_bytes()
    assert b"Lavf" in content
    (tmp_path / "a.avi").write_bytes(content.replace(b"Lavf", b"L\xe4\xff\xfe"))
    assert len(list(read_frames(tmp_path / "a.avi"))) == 5
