import os
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import make_trainer, write_photos

from plantjax import UserError
from plantjax.data import cache, decode, photos
from plantjax.data.order import Shuffled
from plantjax.preprocessing import Preprocessing

PREPROCESSING = Preprocessing(28, 0.875)


def cached(paths, smallest_area=0.25):
    found = photos.survey(paths)
    return cache.whole_photos(found, cache.Canvas.around(found, PREPROCESSING, smallest_area))


def sized(root, sizes):
    return [write_photos(root, [f"{i}.png"], size) / f"{i}.png" for i, size in enumerate(sizes)]


def test_photos_lie_whole_on_one_canvas_with_enough_pixels_for_the_crops(tmp_path):
    paths = sized(tmp_path, [(20, 30), (50, 40), (200, 200), (100, 400)])
    arrays = cached(paths)
    # The short side keeps twice the view's 32 pixels,
    assert arrays["extents"].tolist() == [[20, 30], [50, 40], [64, 64], [64, 256]]
    assert arrays["images"].shape == (4, 64, 256, 3)
    # and the smallest crop, here a sixteenth of the area, 28 x 28.
    canvas = cache.Canvas.around(photos.survey(paths[2:3]), Preprocessing(28, 0.875), 1 / 16)
    assert canvas.shape == (112, 112, 3)
    with Image.open(paths[1]) as photo:
        np.testing.assert_array_equal(arrays["images"][1, :50, :40], photo)


def test_one_panorama_does_not_widen_the_canvas(tmp_path):
    arrays = cached(sized(tmp_path, [(32, 32)] * 120 + [(32, 320)]))
    assert arrays["images"].shape[1:] == (32, 32, 3)


def test_photos_are_decoded_once_even_from_a_copy(tmp_path, monkeypatch):
    paths = sized(tmp_path / "a", [(30, 30)] * 3)
    first = cached(paths)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    monkeypatch.setattr(decode, "read", lambda *_: pytest.fail("decoded again"))
    again = cached([tmp_path / "b" / path.name for path in paths])
    np.testing.assert_array_equal(again["images"], first["images"])


def test_an_edit_that_keeps_size_and_time_is_not_served_stale(tmp_path):
    path = tmp_path / "a.bmp"
    for shade in (10, 200):
        Image.new("RGB", (30, 30), (shade,) * 3).save(path)
        os.utime(path, (0, 0))
        assert (cached([path])["images"] == shade).all()


def test_a_full_cache_disk_is_reported_before_decoding(tmp_path, empty_cache, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="Set PLANTJAX_CACHE"):
        cached(sized(tmp_path, [(30, 30)]))
    assert not list(empty_cache.rglob("*.npy"))


def test_all_bad_photos_are_named_in_one_list_before_training(tmp_path):
    names = [
        f"{split}/{c}/{i}.jpg" for split in ("train", "val", "test") for c in "ab" for i in (0, 1)
    ]
    write_photos(tmp_path, names, (64, 64))
    for name in ("train/a/0.jpg", "test/b/1.jpg"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-600])
    with pytest.raises(UserError, match=r"(?s)test/b/1\.jpg: .*truncated.*train/a/0\.jpg"):
        make_trainer(tmp_path)


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path):
    Image.new("RGB", (4000, 3000)).save(tmp_path / "a.jpg")
    assert decode.with_short_side(tmp_path / "a.jpg", 256).size == (500, 375)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_photos_are_turned_upright(tmp_path, suffix):
    upright = np.zeros((16, 32, 3), np.uint8)
    upright[:8, :16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a.{suffix}", exif=exif, quality=100)
    np.testing.assert_allclose(cached([tmp_path / f"a.{suffix}"])["images"][0], upright, atol=4)


@pytest.mark.parametrize("factor", [16, 257])
def test_deep_grey_is_neither_clipped_nor_black(tmp_path, factor):
    ramp = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(ramp * factor).save(tmp_path / "a.png")
    np.testing.assert_array_equal(cached([tmp_path / "a.png"])["images"][0, ..., 1], ramp)


@pytest.mark.parametrize("rows", [3, 16, 21])
def test_every_epoch_shows_every_row_in_a_new_order(rows):
    order = Shuffled(rows, 8, seed=0)
    steps = np.arange(4 * order.steps).reshape(4, -1)
    epochs = [np.concatenate([order(step)["rows"] for step in epoch]) for epoch in steps]
    assert all(sorted(epoch[:rows]) == list(range(rows)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1
