"""Each corruption against a slow, literal reading of its definition, or against its known statistics."""

import colorsys
import io
import itertools
import math

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats
from skimage import color, filters, morphology

from stabletta.core import seeds
from stabletta.imaging.corruptions import corrupt
from stabletta.imaging.corruptions.catalogue import SEVERITIES
from stabletta.imaging.corruptions.filters import blend_each, blend_together

every_severity = pytest.mark.parametrize("severity", SEVERITIES)


@pytest.fixture
def image(pixels):
    """`[H, W, 3]` float64, with black, white, grey and a pure colour among its pixels."""
    image = pixels[0].permute(1, 2, 0).mul(255).round().double().numpy() / 255
    image[0, :4] = (0, 0, 0), (1, 1, 1), (0.4, 0.4, 0.4), (0, 1, 0)
    return image


def run(image, name, severity, *, jpeg=False):
    pixels = torch.from_numpy(image).float().permute(2, 0, 1)[None]
    result = corrupt(pixels, name, severity, identities=[0], jpeg=jpeg)
    return result[0].permute(1, 2, 0).mul(255).round().double().numpy()


def generator_of(name, severity):
    return seeds.generator(0, 0, name, severity)


def assert_matches(image, name, severity, expected):
    """Truncation loses up to one level, and float32 a little more."""
    lost = 255 * np.clip(expected, 0, 1) - run(image, name, severity)
    assert lost.min() > -0.02
    assert lost.max() < 1.02


def to_pil(levels):
    return Image.fromarray(levels.round().astype(np.uint8))


def pillow_jpeg(levels, quality):
    file = io.BytesIO()
    to_pil(levels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def centre_zoom(image, factor):
    def middle(array, rows, columns):
        top, left = (array.shape[0] - rows) // 2, (array.shape[1] - columns) // 2
        return array[top : top + rows, left : left + columns]

    crop = middle(image, *(math.ceil(side / factor) for side in image.shape[:2]))
    return middle(ndimage.zoom(crop, (factor, factor, 1), order=1, mode="nearest"), *image.shape[:2])


def motion(image, radius, sigma, degrees):
    steps = range(2 * radius + 1)
    direction = np.array([math.sin(math.radians(degrees)), math.cos(math.radians(degrees)), 0])
    shifted = [ndimage.shift(image, -np.round(step * direction), order=0, mode="nearest") for step in steps]
    return np.average(shifted, axis=0, weights=stats.norm.pdf(steps, scale=sigma))


@every_severity
@pytest.mark.parametrize("name", ["gaussian_noise", "speckle_noise", "shot_noise", "impulse_noise"])
@pytest.mark.parametrize("level", [40, 190])
def test_noise_has_the_right_distribution(name, severity, level):
    edges, x, index = np.arange(1, 256) / 255, level / 255, severity - 1
    photons, fraction = (60, 25, 12, 5, 3)[index], (0.03, 0.06, 0.09, 0.17, 0.27)[index]
    share_below = {
        "gaussian_noise": stats.norm.cdf(edges, x, (0.08, 0.12, 0.18, 0.26, 0.38)[index]),
        "speckle_noise": stats.norm.cdf(edges, x, x * (0.15, 0.2, 0.35, 0.45, 0.6)[index]),
        "shot_noise": stats.poisson.cdf(edges * photons - 1e-9, x * photons),
        "impulse_noise": fraction / 2 + (1 - fraction) * (edges > x),
    }[name]
    result = run(np.full((160, 160, 3), x), name, severity)
    observed = np.bincount(result.astype(int).ravel(), minlength=256).cumsum()[:-1] / result.size
    assert np.abs(observed - share_below).max() < 0.007
    assert abs(np.corrcoef(result[..., 0].ravel(), result[..., 1].ravel())[0, 1]) < 0.03


@every_severity
def test_gaussian_blur(image, severity):
    expected = filters.gaussian(image, (1, 2, 3, 4, 6)[severity - 1], channel_axis=-1)
    assert_matches(image, "gaussian_blur", severity, expected)


@every_severity
@pytest.mark.parametrize("rows", [61, 3])
def test_defocus_blur(image, severity, rows):
    radius = (3, 4, 6, 8, 10)[severity - 1]
    disk = np.pad(morphology.disk(radius), max(8 - radius, 0))
    kernel = cv2.GaussianBlur(disk / disk.sum(), (5, 5) if radius == 10 else (3, 3), 0.1 if severity == 1 else 0.5)
    assert_matches(image[:rows], "defocus_blur", severity, cv2.filter2D(image[:rows], -1, kernel))


@every_severity
def test_glass_blur_equals_a_plain_scan(image, severity):
    sigma, reach, passes = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[severity - 1]
    height, width = image.shape[:2]
    shape = passes, 2, height - 2 * reach, width - 2 * reach
    scanned = np.floor(255 * filters.gaussian(image, sigma, channel_axis=-1) + 1e-3)
    for offsets in generator_of("glass_blur", severity).integers(-reach, reach, shape, dtype=np.int16):
        for row in range(height - reach, reach, -1):
            for column in range(width - reach, reach, -1):
                down, right = offsets[:, row - reach - 1, column - reach - 1]
                scanned[row, column] = scanned[row + down, column + right]
    expected = np.floor(filters.gaussian(scanned, sigma, channel_axis=-1) + 1e-3)
    assert (run(image, "glass_blur", severity) != expected).mean() < 1e-3


@every_severity
def test_motion_blur(image, severity):
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[severity - 1]
    degrees = generator_of("motion_blur", severity).uniform(-45, 45)
    assert_matches(image, "motion_blur", severity, motion(image, radius, sigma, degrees))


def test_the_gpu_form_of_a_streak_equals_the_cpu_form(pixels):
    windows = pixels.unfold(2, 50, 1).unfold(3, 60, 1)
    corners = np.random.default_rng(0).integers(0, 12, (3, 4, 2))
    weights = [0.4, 0.3, 0.2, 0.1]
    assert torch.equal(blend_together(windows, corners, weights), blend_each(windows, corners, weights))


@every_severity
def test_zoom_blur(image, severity):
    last, count = ((1.11, 12), (1.15, 16), (1.2, 11), (1.24, 13), (1.3, 11))[severity - 1]
    zooms = [centre_zoom(image, factor) for factor in np.linspace(1, last, count).round(2)]
    assert_matches(image, "zoom_blur", severity, np.mean([image, *zooms], axis=0))


@pytest.mark.parametrize(
    ("severity", "mean", "zoom", "threshold", "radius", "sigma", "kept"),
    [(1, 0.1, 3, 0.5, 10, 4, 0.8), (4, 0.55, 4.5, 0.85, 12, 8, 0.65)],
)
def test_snow(image, severity, mean, zoom, threshold, radius, sigma, kept):
    generator = generator_of("snow", severity)
    field = centre_zoom(mean + 0.3 * generator.standard_normal((61, 75, 1), dtype=np.float32), zoom)
    flakes = motion(np.where(field < threshold, 0, field).clip(0, 1), radius, sigma, generator.uniform(-135, -45))
    grey = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)[..., None]
    base = kept * image + (1 - kept) * np.maximum(image, 1.5 * grey + 0.5)
    assert_matches(image, "snow", severity, base + flakes + np.rot90(flakes, 2))


@pytest.mark.parametrize(("severity", "density", "decay"), [(1, 1.5, 2), (5, 3, 1.4)])
def test_fog_equals_a_plain_diamond_square(image, severity, density, decay):
    noise = 2 * generator_of("fog", severity).random((256, 256), dtype=np.float32).astype(float) - 1
    heights, wibble = np.zeros((256, 256)), 100
    diagonal, straight = [(-1, -1), (-1, 1), (1, -1), (1, 1)], [(-1, 0), (1, 0), (0, -1), (0, 1)]
    for half in (128, 64, 32, 16, 8, 4, 2, 1):
        for top, left, neighbours in ((half, half, diagonal), (0, half, straight), (half, 0, straight)):
            for row, column in itertools.product(range(top, 256, 2 * half), range(left, 256, 2 * half)):
                total = sum(heights[(row + half * y) % 256, (column + half * x) % 256] for y, x in neighbours)
                heights[row, column] = total / 4 + wibble**2 * noise[row, column]
        wibble /= decay
    clouds = ((heights - heights.min()) / np.ptp(heights))[:224, :224, None]
    image = np.tile(image, (4, 3, 1))[:224, :224].clip(max=0.8)
    assert_matches(image, "fog", severity, (image + density * clouds) * 0.8 / (0.8 + density))


@every_severity
def test_brightness(image, severity):
    hsv = [colorsys.rgb_to_hsv(*rgb) for rgb in image.reshape(-1, 3)]
    expected = [colorsys.hsv_to_rgb(hue, saturation, min(value + severity / 10, 1)) for hue, saturation, value in hsv]
    assert_matches(image, "brightness", severity, np.reshape(expected, image.shape))


@every_severity
def test_saturate(image, severity):
    gain, lift = ((0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2))[severity - 1]
    hsv = color.rgb2hsv(image)
    hsv[..., 1] = (gain * hsv[..., 1] + lift).clip(0, 1)
    assert_matches(image, "saturate", severity, color.hsv2rgb(hsv))


@every_severity
def test_contrast(image, severity):
    gain = (0.4, 0.3, 0.2, 0.1, 0.05)[severity - 1]
    assert_matches(image, "contrast", severity, gain * image + (1 - gain) * image.mean((0, 1)))


@pytest.mark.parametrize(("severity", "block"), [(2, 2), (5, 4)])
def test_pixelate_averages_blocks(image, severity, block):
    image = image[:60, :72]
    means = image.reshape(60 // block, block, 72 // block, block, 3).mean((1, 3))
    assert np.abs(run(image, "pixelate", severity) - 255 * means.repeat(block, 0).repeat(block, 1)).max() < 1.01


@every_severity
def test_jpeg_compression_equals_pillow(image, severity):
    expected = pillow_jpeg(255 * image, (25, 18, 15, 10, 7)[severity - 1])
    assert np.array_equal(run(image, "jpeg_compression", severity), expected)


def test_the_last_step_is_jpeg_at_quality_85(image):
    assert np.array_equal(run(image, "snow", 2, jpeg=True), pillow_jpeg(run(image, "snow", 2), 85))


@pytest.mark.parametrize(
    ("severity", "settings"), [(1, (2, 0.7, 0.1)), (2, (2, 0.08, 0.2)), (5, (0.12, 0.01, 0.02))], ids=str
)
def test_elastic_transform(image, severity, settings):
    def sample(source, x, y, mode):
        planes = [ndimage.map_coordinates(source[..., channel], [y, x], order=1, mode=mode) for channel in range(3)]
        return np.stack(planes, axis=-1)

    image = np.tile(image, (4, 3, 1))[:224, :224]
    strength, sigma, jitter = 244 * np.array(settings)
    generator = generator_of("elastic_transform", severity)
    points = np.float32([(186, 186), (186, 38), (38, 38)])
    moved = np.float32(points + generator.uniform(-jitter, jitter, (3, 2)))
    y, x = np.mgrid[:224, :224]
    backwards = cv2.invertAffineTransform(cv2.getAffineTransform(points, moved))
    warped = sample(image, *np.tensordot(backwards, [x, y, np.ones_like(x)], 1), "mirror")
    noise = 2 * generator.random((2, 224, 224), dtype=np.float32).astype(float) - 1
    dx, dy = strength * ndimage.gaussian_filter(noise, (0, sigma, sigma), mode="reflect", truncate=3)
    assert_matches(image, "elastic_transform", severity, sample(warped, x + dx, y + dy, "reflect"))


def liquid(severity, mean, deviation, sigma):
    noise = generator_of("spatter", severity).standard_normal((61, 75), dtype=np.float32)
    return filters.gaussian(mean + deviation * noise, sigma)


@pytest.mark.parametrize(
    ("severity", "sigma", "threshold", "peak"), [(1, 4, 0.69, 0.6), (2, 3, 0.68, 0.6), (3, 2, 0.68, 0.5)]
)
def test_water_lights_only_the_drops_in_pale_turquoise(severity, sigma, threshold, peak):
    result = run(np.zeros((61, 75, 3)), "spatter", severity)
    assert not result[liquid(severity, 0.65, 0.3, sigma) < threshold].any()
    assert result.max((0, 1)) == pytest.approx(peak * np.array([175, 238, 238]), abs=1)


@pytest.mark.parametrize(("severity", "mean", "deviation"), [(4, 0.65, 0.3), (5, 0.67, 0.4)])
def test_mud(image, severity, mean, deviation):
    cover = filters.gaussian((liquid(severity, mean, deviation, 1) > 0.65).astype(float), 1.5)[..., None]
    cover[cover < 0.8] = 0
    assert_matches(image, "spatter", severity, (1 - cover) * image + cover * np.array([63, 42, 20]) / 255)
