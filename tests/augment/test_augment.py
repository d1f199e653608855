import itertools
import math
import random
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage, stats

from plantjax.augment import (
    AUGMENTATIONS,
    Augmenter,
    Cropping,
    colour,
    detail,
    geometry,
    resampling,
)
from plantjax.augment.preprocessing import Preprocessing

RAW = Preprocessing(28, 0.875, mean=(0, 0, 0), std=(1, 1, 1))
IMAGENET = Preprocessing(28, 0.875)
KEY = jax.random.key(0)


def noise(height, width, low=0, high=256):
    return np.random.default_rng(0).integers(low, high, (height, width, 3), np.uint8)


def on_canvas(pixels):
    """With white padding, which would show if it were sampled."""
    canvas = np.full((100, 100, 3), 255, np.uint8)
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    return canvas


def augment(strengths, pixels, count=4, preprocessing=RAW):
    batch = np.arange(count), np.stack([on_canvas(pixels)] * count), [pixels.shape[:2]] * count
    return np.asarray(
        jax.jit(Augmenter(strengths, preprocessing).__call__)(KEY, *map(np.array, batch))[0]
    )


def own_key(name, position):
    return jax.random.fold_in(
        jax.random.fold_in(KEY, position), np.uint32(zlib.crc32(name.encode()))
    )


@pytest.mark.parametrize(
    "box", [(0, 0, 90, 70), (10.5, 3.25, 22, 19), (60, 40, 90, 70), (3, 0, 88, 9), (5, 6, 33, 34)]
)
def test_resampling_equals_pillows(box):
    pixels = noise(70, 90)
    left, top, right, bottom = box
    window = geometry.Window(*jnp.float32([[top, left], [bottom, right], [70, 90]]))
    bands = (Image.fromarray(np.float32(pixels[..., c])) for c in range(3))
    expected = np.dstack([band.resize((28, 28), Image.Resampling.BILINEAR, box) for band in bands])
    np.testing.assert_allclose(
        resampling.resample(jnp.asarray(on_canvas(pixels)), window, 28), expected, atol=0.01
    )


def sized_crop_by_rejection(height, width):
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * height * width, random.uniform(3 / 4, 4 / 3)
        h, w = random.sample([math.sqrt(area * aspect), math.sqrt(area / aspect)], 2)
        if h <= height and w <= width:
            return random.uniform(0, height - h), random.uniform(0, width - w), h, w
    side = min(height, width)
    return (height - side) / 2, (width - side) / 2, side, side


@pytest.mark.parametrize("extent", [(256, 256), (300, 500), (100, 800)])
def test_crops_are_distributed_as_the_recipes(extent):
    whole = geometry.Window(jnp.zeros(2), *jnp.float32([extent, extent]))
    crops = jax.vmap(lambda key: geometry.crop(key, 0.92, whole))(jax.random.split(KEY, 4000))
    ours = np.hstack([crops.start, crops.stop - crops.start]).round(2)
    random.seed(0)
    theirs = np.float32([sized_crop_by_rejection(*extent) for _ in range(4000)]).round(2)
    for measure in (*np.eye(4), [0, 0, 1, -1]):
        assert stats.ks_2samp(ours @ measure, theirs @ measure).pvalue > 0.001


def test_colour_matrix_equals_the_recipe_step_by_step_in_every_order():
    pixels = noise(40, 40)
    names = ("brightness", "contrast", "saturation")
    strengths = dict.fromkeys(names, 0.4) | {"lighting": 0.1}
    actual, plain = augment(strengths, pixels, preprocessing=IMAGENET), augment({}, pixels)
    for position, order in itertools.product(range(4), itertools.permutations(names)):
        image = np.float64(plain[position])
        for name in order:
            factor = float(jax.random.uniform(own_key(name, position), minval=0.6, maxval=1.4))
            grey = (image @ [0.299, 0.587, 0.114])[..., None]
            other = {"brightness": 0, "contrast": grey.mean(), "saturation": grey}[name]
            image = factor * image + (1 - factor) * other
        alpha = 0.1 * np.asarray(jax.random.normal(own_key("lighting", position), (3,)))
        vectors = [
            [-0.5675, 0.7192, 0.4009],
            [-0.5808, -0.0045, -0.814],
            [-0.5836, -0.6948, 0.4203],
        ]
        image = image + (vectors * alpha * [0.2175, 0.0188, 0.0045]).sum(axis=1)
        expected = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        np.testing.assert_allclose(actual[position], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("ours", "enhancer"),
    [
        (colour.brightness, ImageEnhance.Brightness),
        (colour.contrast, ImageEnhance.Contrast),
        (colour.saturation, ImageEnhance.Color),
    ],
)
def test_jitter_equals_pillows_where_nothing_clamps(ours, enhancer):
    pixels = noise(20, 20, 80, 170)
    image = jnp.float32(pixels)
    factor = float(jax.random.uniform(KEY, minval=0.6, maxval=1.4))
    assert abs(factor - 1) > 0.1
    actual = colour.recolour(image, ours(KEY, 0.4, image.mean((0, 1)))[:3])
    np.testing.assert_allclose(actual, enhancer(Image.fromarray(pixels)).enhance(factor), atol=1.25)


@pytest.mark.parametrize(("name", "axis"), [("horizontal_flip", 1), ("vertical_flip", 0)])
def test_half_of_the_images_are_mirrored(name, axis):
    plain = augment({}, noise(50, 70), 1)[0]
    images = augment({name: 0.5}, noise(50, 70), 200)
    same, mirrored = (
        np.abs(images - v).max((1, 2, 3)) < 1e-4 for v in (plain, np.flip(plain, axis))
    )
    assert (same ^ mirrored).all()
    assert 75 < mirrored.sum() < 125


@pytest.mark.parametrize("degrees", [-35, 12, 90])
def test_rotation_equals_pillows(degrees):
    pixels = noise(28, 28)
    window = geometry.Window(*jnp.float32([[0, 0], [28, 28], [28, 28]]), jnp.deg2rad(degrees))
    bands = (Image.fromarray(np.float32(pixels[..., c])) for c in range(3))
    expected = np.dstack([band.rotate(degrees, Image.Resampling.BILINEAR) for band in bands])
    actual = resampling.resample(jnp.asarray(on_canvas(pixels)), window, 28)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_an_unturned_rotation_is_antialiased_like_any_crop():
    canvas = jnp.asarray(on_canvas(noise(70, 90)))
    window = geometry.Window(*jnp.float32([[2, 88], [70, 5.5], [70, 90]]))
    turned = resampling.resample(canvas, window._replace(angle=jnp.zeros(())), 28)
    np.testing.assert_allclose(turned, resampling.resample(canvas, window, 28), atol=0.01)


def test_rotating_a_long_photo_does_not_hold_all_its_gathers_at_once():
    canvas, size = jnp.zeros((64, 256, 3), jnp.uint8), 32
    window = geometry.Window(*jnp.float32([[0, 0], [64, 256], [64, 256]]), jnp.ones(()))
    resample = jax.jit(resampling.resample, static_argnums=2)
    memory = resample.lower(canvas, window, size).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 16 * 16 * size**2 * 4  # The filter has 16 by 16 taps.


def test_clamped_jitter_equals_pillows_in_some_order_and_the_order_varies():
    pixels, whole = noise(28, 28), Preprocessing(28, 1, mean=(0, 0, 0), std=(1, 1, 1))
    enhancers = {
        "brightness": ImageEnhance.Brightness,
        "contrast": ImageEnhance.Contrast,
        "saturation": ImageEnhance.Color,
    }
    images = augment(dict.fromkeys(enhancers, 0.8) | {"clamp": True}, pixels, 12, whole)
    orders = set()
    for position, image in enumerate(images):
        errors = {}
        for order in itertools.permutations(enhancers):
            photo = Image.fromarray(pixels)
            for name in order:
                factor = jax.random.uniform(own_key(name, position), minval=0.2, maxval=1.8)
                photo = enhancers[name](photo).enhance(float(factor))
            errors[order] = np.abs(255 * image - np.asarray(photo)).max()
        assert min(errors.values()) < 5  # Pillow cuts to 8 bits three times, and scales that.
        orders.add(min(errors, key=errors.get))
    assert len(orders) > 2


def test_blur_equals_scipys_and_sharpness_pillows():
    pixels = noise(20, 20)
    image, sigma = jnp.float32(pixels / 255), jax.random.uniform(KEY, minval=0.5, maxval=1.5)
    blurred = ndimage.gaussian_filter(image, float(sigma), mode="mirror", radius=1, axes=(0, 1))
    np.testing.assert_allclose(detail.blur(KEY, 1, image), blurred, atol=1e-6)
    sharp = np.asarray(ImageEnhance.Sharpness(Image.fromarray(pixels)).enhance(2))
    inner = np.s_[1:-1, 1:-1]  # Pillow leaves the edge as it was.
    np.testing.assert_allclose(255 * detail.sharpness(KEY, 1.0, image)[inner], sharp[inner], atol=1)


def test_turning_one_off_leaves_the_others_draws():
    pixels, rest = noise(50, 70), {"brightness": 0.4, "crop": 0.9}
    without = augment(rest | {"horizontal_flip": 0}, pixels)
    np.testing.assert_allclose(
        augment(rest | {"horizontal_flip": 1}, pixels), without[:, :, ::-1], atol=1e-4
    )
    factors = without / augment({"crop": 0.9}, pixels)
    uncropped = augment({"brightness": 0.4}, pixels) / augment({}, pixels)
    np.testing.assert_allclose(factors, uncropped, rtol=1e-4)


@pytest.mark.parametrize("name", [n for n, a in AUGMENTATIONS.items() if a.stage != "mixing"])
def test_each_augmentation_varies_by_image_and_is_off_at_zero(name):
    pixels = noise(50, 70)
    assert augment({name: 0.5}, pixels, 8).std(axis=0).max() > 1e-3
    np.testing.assert_array_equal(augment({name: 0}, pixels), augment({}, pixels))


@pytest.mark.parametrize("fit", ["crop", "squash"])
def test_training_on_whole_photos_starts_from_what_prediction_sees(fit):
    pixels, preprocessing = noise(60, 95), Preprocessing(28, 0.875, fit=fit)
    predicted = preprocessing.normalise(preprocessing.views(Image.fromarray(pixels), "centre"))
    rounding = 1.01 / 255 / 0.224  # Pillow rounds to 8 bits after each of its two passes.
    unturned = augment({"rotation": 1e-9}, pixels, 1, preprocessing)
    np.testing.assert_allclose(unturned, predicted, atol=rounding)


def test_crop_or_pad_takes_the_centre_unscaled():
    pixels, expected = noise(21, 45), np.zeros((28, 28, 3), np.uint8)
    expected[3:24] = pixels[:, 8:36]  # As TensorFlow's resize_with_crop_or_pad.
    views = Preprocessing(28, 0.875, fit="crop_or_pad").views(Image.fromarray(pixels), "centre")
    np.testing.assert_array_equal(views[0], expected)


def test_ten_crops_are_the_centre_the_corners_and_their_mirrors():
    pixels = noise(256, 340)
    places = [(16, 58), (0, 0), (0, 116), (32, 0), (32, 116)]
    crops = np.stack([pixels[y : y + 224, x : x + 224] for y, x in places])
    views = Preprocessing(224, 0.875).views(Image.fromarray(pixels), "ten_crop")
    np.testing.assert_array_equal(views, np.concatenate([crops, crops[:, :, ::-1]]))


def test_a_view_of_a_large_photo_is_short_side_256_then_centre_224():
    photo = Image.fromarray(noise(768, 1152))
    expected = photo.resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    np.testing.assert_array_equal(Preprocessing(224, 0.875).views(photo, "centre")[0], expected)


def discs(strengths, extent, *, keeps_whole_photo=False, count=96):
    """A round mark's second moments in training's views [N, 2, 2], and in prediction's [2, 2]."""
    y, x = np.indices(extent) + 0.5 - np.reshape(extent, (2, 1, 1)) / 2
    photo = np.uint8(255 * (np.hypot(y, x) < min(extent) / 6))[..., None].repeat(3, axis=2)
    squash = Preprocessing(96, 1, (0, 0, 0), (1, 1, 1), "squash")
    batch = np.arange(count), np.stack([photo] * count), np.tile(extent, (count, 1))
    cropping = Cropping.NEVER if keeps_whole_photo else Cropping.ALWAYS
    images, _ = jax.jit(Augmenter(strengths, squash, cropping).__call__)(KEY, *batch)
    uncut = [v for v in np.asarray(images) if not (v[[0, -1]].any() or v[:, [0, -1]].any())]
    assert len(uncut) > count / 4
    views = [*uncut, *squash.views(Image.fromarray(photo), "centre")]
    places = np.indices((96, 96)).reshape(2, -1)
    *trained, predicted = (np.cov(places, aweights=view[..., 0].ravel()) for view in views)
    return np.array(trained), predicted


COUNTING = {"crop": 0.8, "rotation": 45, "horizontal_flip": 0.5, "transpose": 0.5}


@pytest.mark.parametrize(
    ("strengths", "extent", "keeps_whole_photo"),
    [
        (COUNTING, (64, 128), True),
        (COUNTING | {"crop": 0.5}, (120, 60), False),
        ({"crop": 0.4, "transpose": 1}, (64, 128), False),
        ({"crop": 0.01}, (40, 160), False),  # Hardly any attempt fits, so this is the fallback.
    ],
)
def test_squashed_training_views_are_stretched_as_predictions_are(
    strengths, extent, keeps_whole_photo
):
    trained, predicted = discs(strengths, extent, keeps_whole_photo=keeps_whole_photo)
    assert np.sqrt(predicted[0, 0] / predicted[1, 1]) == pytest.approx(extent[1] / extent[0], 0.03)
    heights, widths = np.sqrt(trained.diagonal(axis1=1, axis2=2) / predicted.diagonal()).T
    stretches = np.log(widths / heights)
    assert abs(np.median(stretches)) < 0.06
    assert np.abs(stretches).max() < np.log(4 / 3) + 0.06  # A crop's own range, and blurring.
    tilts = trained[:, 0, 1] / np.sqrt(trained[:, 0, 0] * trained[:, 1, 1])
    assert np.abs(tilts).max() < 0.06


@pytest.mark.parametrize("strength", [0.01, 0.92])
def test_a_squashed_photo_of_any_aspect_is_cropped_as_a_square_one(strength):
    def shares(height, width):
        extent = jnp.float32([height, width])
        whole = geometry.Window(jnp.zeros(2), extent, extent, aspect=width / height)
        crops = jax.vmap(lambda key: geometry.crop(key, strength, whole))(jax.random.split(KEY, 99))
        return np.stack([crops.start, crops.stop]) / np.asarray(extent)

    np.testing.assert_allclose(shares(100, 800), shares(256, 256), atol=1e-5)


def test_whole_pixel_moves_show_what_prediction_sees_of_the_moved_photo():
    squash, photo = Preprocessing(28, 1, fit="squash"), Image.fromarray(noise(28, 56))
    assert not Augmenter({"transpose": 1}, squash).needs_whole_photos
    view, expected = (
        squash.views(own, "centre") for own in (photo, photo.transpose(Image.Transpose.TRANSPOSE))
    )
    actual = augment({"transpose": 1}, view[0], 1, squash)
    np.testing.assert_allclose(actual, squash.normalise(expected), atol=1e-4)
