"""A photo is resized alike in training and in prediction, and from any format."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import FORMAT_1
from test_images import tagged

import plantjax
from plantjax.augment import Augmenter
from plantjax.augment.preprocessing import Preprocessing
from plantjax.data.images import cache, decode, photos

SQUASH = Preprocessing(64, 1, fit="squash")


def noisy(path, side, **options):
    """White noise, on which filters differ more than on any photo."""
    noise = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
    Image.fromarray(noise).convert("RGB").save(path, quality=95, **options)
    return path


def textured(path, side, **options):
    """Noise whose amplitude falls with frequency, as a photo's does."""
    rows, columns = np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)[None]
    white = np.fft.rfft2(np.random.default_rng(0).normal(size=(side, side)))
    texture = np.fft.irfft2(white / np.hypot(rows, columns).clip(1 / side), (side, side))
    pixels = np.uint8(255 * (texture - texture.min()) / np.ptp(texture))
    Image.fromarray(pixels).convert("RGB").save(path, quality=95, **options)
    return path


def with_png(jpeg):
    """The JPEG, and a PNG of its pixels."""
    decode.read(jpeg, lambda *_: 1).save(png := jpeg.with_suffix(".png"))
    return photos.scan_photos([jpeg, png])


def sharpness(images):
    return np.diff(np.asarray(images, float), axis=1).std(axis=(1, 2, 3))


@pytest.mark.parametrize("side", [128, 130, 160, 256, 512])
def test_a_jpeg_is_about_as_sharp_as_its_pixels_in_another_format(side, tmp_path):
    pair = with_png(noisy(tmp_path / "a.jpg", side))
    canvas = cache.Canvas.for_photos(pair, SQUASH, min_crop_area=1)
    for arrays in (cache.centre_views(pair, SQUASH), cache.whole_photos(pair, canvas)):
        from_jpeg, from_png = sharpness(arrays["images"])
        assert from_jpeg == pytest.approx(from_png, rel=0.1)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_jpeg_with_an_odd_side_is_not_stretched(orientation, tmp_path):
    disc = np.hypot(*(np.indices((641, 641)) - 520)) < 60  # Near the far corner.
    Image.fromarray(disc).convert("RGB").save(jpeg := tmp_path / "a.jpg", exif=tagged(orientation))
    views = cache.centre_views(with_png(jpeg), SQUASH)["images"]
    from_jpeg, from_png = (ndimage.center_of_mass(view[..., 0]) for view in views)
    assert from_jpeg == pytest.approx(from_png, abs=0.05)


def test_a_run_of_the_first_format_decodes_a_jpeg_as_it_did(tmp_path):
    jpeg, run = noisy(tmp_path / "a.jpg", 127), plantjax.load(FORMAT_1 / "classify")
    with Image.open(jpeg) as halved:
        halved.draft("RGB", (63, 63))
        np.testing.assert_array_equal(decode.read(jpeg, lambda *_: 0.49, run.reading), halved)
    assert decode.read(jpeg, lambda *_: 0.49).size == (127, 127)
    assert decode.read(jpeg, lambda *_: 0.39).size == (64, 64)


@pytest.mark.parametrize(
    ("fit", "strengths", "tolerance"),
    [
        ("crop", {"horizontal_flip": 1}, 1e-5),
        ("crop", {"rotation": 5}, 0.1),
        ("squash", {"rotation": 5}, 0.1),
    ],
)
def test_training_images_are_as_sharp_as_validations(fit, strengths, tolerance, tmp_path):
    found = photos.scan_photos([textured(tmp_path / "a.png", 256)])
    preprocessing = Preprocessing(48, 0.875, (0, 0, 0), (1 / 255,) * 3, fit)
    augmenter, views = Augmenter(strengths, preprocessing), cache.centre_views(found, preprocessing)
    arrays = views | {"extents": np.array([[48, 48]])}
    if augmenter.needs_whole_photos:
        canvas = cache.Canvas.for_photos(found, preprocessing, augmenter.min_crop_area)
        arrays = cache.whole_photos(found, canvas)
    batch = np.arange(1), arrays["images"], arrays["extents"]
    trained, _ = jax.jit(augmenter.__call__)(jax.random.key(0), *batch)
    inside = np.s_[:, 4:-4, 4:-4]  # Without a turned photo's black corners.
    expected = sharpness(views["images"][inside])
    assert sharpness(trained[inside]) == pytest.approx(expected, rel=tolerance)
