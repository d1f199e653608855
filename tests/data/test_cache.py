import hashlib
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image
from support import NO_AUGMENTATION, make_trainer, output_of, run_cli, write_photos

from plantjax import UserError
from plantjax.augment.preprocessing import Preprocessing
from plantjax.core import parallel
from plantjax.data.images import cache, decode, photos
from plantjax.training.batch_order import Shuffled

PREPROCESSING = Preprocessing(28, 0.875)


def cached(paths, min_crop_area=0.25):
    found = photos.scan_photos(paths)
    return cache.whole_photos(found, cache.Canvas.for_photos(found, PREPROCESSING, min_crop_area))


def sized(root, sizes):
    return [write_photos(root, [f"{i}.png"], size) / f"{i}.png" for i, size in enumerate(sizes)]


def test_processes_read_the_same_pixels_and_faults_as_threads(tmp_path, monkeypatch):
    paths = sized(tmp_path / "photos", [(20, 30), (50, 40), (64, 64), (33, 70), (41, 41)])
    monkeypatch.setenv("PLANTJAX_CACHE", str(tmp_path / "threads"))
    expected = cached(paths)

    monkeypatch.setenv("PLANTJAX_CACHE", str(tmp_path / "processes"))
    monkeypatch.setattr(parallel, "THREADS", 2)
    for name in ("_MIN_CALLS_FOR_PROCESSES", "_MIN_PROCESSES", "_PROCESS_CHUNK"):
        monkeypatch.setattr(parallel, name, 2)
    workers = photos.for_each("", paths, lambda _: os.getpid(), allow_processes=True)
    assert os.getpid() not in workers
    np.testing.assert_equal(cached(paths), expected)
    paths[3].write_bytes(b"")
    with pytest.raises(photos.UnreadablePhotos) as raised:
        cached(paths)
    assert raised.value.faults == {paths[3]: "the file is empty"}


def test_photos_lie_whole_on_one_canvas_with_enough_pixels_for_the_crops(tmp_path):
    paths = sized(tmp_path, [(20, 30), (50, 40), (200, 200), (100, 400)])
    arrays = cached(paths)
    # The short side keeps twice the view's 32 pixels,
    assert arrays["extents"].tolist() == [[20, 30], [50, 40], [64, 64], [64, 256]]
    assert arrays["images"].shape == (4, 64, 256, 3)
    # and the smallest crop, here a sixteenth of the area, 28 x 28.
    canvas = cache.Canvas.for_photos(
        photos.scan_photos(paths[2:3]), Preprocessing(28, 0.875), 1 / 16
    )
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


def test_room_for_validation_too_is_checked_before_training_is_decoded(
    leaves, empty_cache, monkeypatch
):
    plain = NO_AUGMENTATION | {"data.image_size": 64}
    usage = shutil.disk_usage(leaves)._replace(free=60 * 64 * 64 * 3)  # 52 train and 12 val.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="the decoded photos need"):
        make_trainer(leaves, plain)
    assert [np.load(path).shape[1] for path in empty_cache.rglob("*.npy")] == [cache.THUMBNAIL]


def test_a_moved_cache_serves_and_a_damaged_entry_is_rebuilt(tmp_path, empty_cache, monkeypatch):
    paths = sized(tmp_path, [(30, 30)])
    expected = cached(paths)["images"].copy()
    monkeypatch.setenv("PLANTJAX_CACHE", str(empty_cache.rename(tmp_path / "moved")))
    with monkeypatch.context() as patch:
        patch.setattr(decode, "read", lambda *_: pytest.fail("decoded again"))
        np.testing.assert_array_equal(cached(paths)["images"], expected)
    os.truncate(next(tmp_path.glob("moved/decoded/*/rows.npy")), 200)
    np.testing.assert_array_equal(cached(paths)["images"], expected)


BUILDER = """
import hashlib, os, pathlib, sys, time
from plantjax.data.images import cache, decode, photos

found, read = photos.scan_photos(sorted(pathlib.Path(sys.argv[1]).glob("*.png"))), decode.read
decode.read = lambda *a: os.write(1, b"decoded ") and time.sleep(0.3) or read(*a)
print("ready", flush=True)
input()
print(hashlib.sha256(cache.thumbnails(found)).hexdigest())
"""


def test_two_processes_that_build_one_entry_both_get_it_and_one_decodes(
    tmp_path, empty_cache, monkeypatch
):
    paths = sized(tmp_path, [(30, 30)] * 3)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    builders = [subprocess.Popen([sys.executable, "-c", BUILDER, tmp_path], **pipes) for _ in "ab"]
    assert [builder.stdout.readline() for builder in builders] == ["ready\n"] * 2
    for builder in builders:
        print(file=builder.stdin, flush=True)
    outputs = sorted((output_of(builder).split() for builder in builders), key=len)
    monkeypatch.setenv("PLANTJAX_CACHE", str(tmp_path / "another"))
    expected = hashlib.sha256(cache.thumbnails(photos.scan_photos(paths))).hexdigest()
    assert outputs == [[expected], ["decoded"] * 3 + [expected]]


def test_a_limit_evicts_what_was_used_longest_ago(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("PLANTJAX_CACHE_GB", "7e-6")  # Two entries of 2,828 bytes.
    first, second, third = ([path] for path in sized(tmp_path, [(30, 30)] * 3))
    for paths in (first, second, first, third):
        cached(paths)
        time.sleep(0.02)
    assert len(list(empty_cache.rglob("*.npy"))) == 2
    with pytest.raises(UserError, match="PLANTJAX_CACHE_GB is"):
        cached([*first, *second, *third])
    monkeypatch.setattr(decode, "read", lambda *_: pytest.fail("decoded again"))
    cached(first), cached(third)


def test_clearing_spares_downloads_and_other_peoples_files(tmp_path, empty_cache, capsys):
    cached(sized(tmp_path, [(30, 30)]))
    program = empty_cache / "compiled" / f"jit_train-{'0' * 64}-cache"
    theirs = write_photos(empty_cache, ["decoded/mine/a.png", "data/set/a.png", "compiled/a.png"])
    program.write_text("a program")
    run_cli("cache", "--clear")
    assert "0.000 GB  decoded" in capsys.readouterr().out
    assert (len(list(theirs.rglob("*.png"))), list(theirs.rglob("*.npy"))) == (3, [])
    assert not program.exists()


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path):
    Image.new("RGB", (4000, 3000)).save(tmp_path / "a.jpg")
    assert decode.with_short_side(tmp_path / "a.jpg", 256).size == (500, 375)


@pytest.mark.parametrize("rows", [3, 16, 21])
def test_every_epoch_shows_every_row_in_a_new_order(rows):
    order = Shuffled(rows, 8, seed=0)
    steps = np.arange(4 * order.steps).reshape(4, -1)
    epochs = [np.concatenate([order(step)["rows"] for step in epoch]) for epoch in steps]
    assert all(sorted(epoch[:rows]) == list(range(rows)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1
