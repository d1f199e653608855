"""Separate objects on one rig are neither a series nor copies, while the real things still are."""

import dataclasses
import hashlib

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import SHARED, needs_real_photos, write_series

import copies
from plantjax.data.images import cache, files, photos
from plantjax.data.index import Index, Sample, split_in_path
from plantjax.data.splits import leaks, near_duplicates, signatures

SIDE = 96


def write_leaves(folder, count, *, texture, size, shadow=0.0, spread=1.0):
    """One leaf after another near the middle of a bench, over which the light drifts."""
    rng, (y, x) = np.random.default_rng(0), np.indices((SIDE, SIDE)) / SIDE
    grain = Image.fromarray(rng.integers(0, 256, (16, 16), np.uint8)).resize((SIDE, SIDE))
    bench = Image.fromarray((170 + texture * (np.asarray(grain) / 128 - 1)).astype(np.uint8))
    circle = np.exp(2j * np.pi * np.arange(24) / 24)
    paths = [folder / f"{i}.png" for i in range(count)]
    for time, path in zip(np.linspace(0, 1, count), paths, strict=True):
        edge = size * rng.uniform(0.8, 1.2) * rng.normal(1, 0.07, 24) * circle
        edge = (edge.real + 1j * rng.uniform(0.5, 0.7) * edge.imag) * np.exp(0.15j * rng.normal())
        edge += complex(*rng.normal(SIDE / 2, spread, 2))
        photo = bench.convert("RGB")
        ImageDraw.Draw(photo).polygon([(z.real, z.imag) for z in edge], "darkgreen")
        shade = 1 / (1 + np.exp(-7 * np.sin(6 * x + 3 * y - 3 * time)))
        light = (1 - 0.3 * time * x) * (1 - shadow * shade)
        pixels = np.asarray(photo) * light[..., None] + rng.normal(0, 2, (SIDE, SIDE, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, compress_level=1)
    return paths


def search(root, paths):
    """With no groups and no labels. Returns the samples, with leaks marked, and what was found."""
    surveyed = photos.scan_photos(paths)
    names = [path.relative_to(root).as_posix() for path in paths]
    samples = [
        Sample(name, "", split_in_path(name), sha256=photo.sha256)
        for name, photo in zip(names, surveyed, strict=True)
    ]
    samples, found = near_duplicates.find(Index(root, samples), surveyed)
    samples = [dataclasses.replace(s, split=s.given_split or "train") for s in samples]
    return leaks.mark(samples, found), found


def signatures_of(paths):
    return signatures.from_thumbnails(cache.thumbnails(photos.scan_photos(paths)))


RIGS = {
    "white card": {"texture": 0, "size": 16},
    "white card, moving shadow": {"texture": 0, "size": 32, "shadow": 0.4},
    "faint grain": {"texture": 15, "size": 16, "spread": 4},
    "coarse grain, large leaves": {"texture": 40, "size": 32},
    "coarse grain, moving shadow": {"texture": 40, "size": 16, "shadow": 0.4},
    "gravel, small leaves": {"texture": 80, "size": 8, "spread": 4},
}


@pytest.mark.parametrize("rig", RIGS)
def test_leaves_in_a_row_on_one_rig_are_neither_a_series_nor_copies(tmp_path, rig):
    paths = write_leaves(tmp_path, 60, **RIGS[rig])
    for some in (paths, paths[:30], paths[::3]):
        found = search(tmp_path, some)[1]
        assert (found.series, found.copies, found.neighbours) == ([], [], [])
    assert not signatures.copies(signatures_of(paths[::2]), signatures_of(paths[1::2])).any()


@pytest.mark.parametrize("rig", RIGS)
def test_a_copy_among_leaves_on_one_rig_is_still_found(tmp_path, rig):
    paths, copy = write_leaves(tmp_path, 30, **RIGS[rig]), tmp_path / "copy.jpg"
    with Image.open(paths[7]) as photo:
        photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize((128, 128)).save(copy, quality=90)
    assert search(tmp_path, [*paths, copy])[1].copies == [("7.png", "copy.jpg")]
    assert signatures.copies(signatures_of(paths), signatures_of([copy])).all()


@pytest.mark.parametrize("count", [8, 100])
def test_many_unflipped_copies_of_one_photo_are_not_taken_for_a_rig(tmp_path, count):
    known, rng = write_leaves(tmp_path, 1, texture=40, size=32), np.random.default_rng(0)
    new = [tmp_path / f"copy{i}.jpg" for i in range(count)]
    for path in new:
        copies.write_copy(rng, known[0], path, "re-encoded")
    assert signatures.copies(signatures_of(known), signatures_of(new)).all()


def test_a_series_with_meaningless_names_is_put_in_order(tmp_path):
    paths = [tmp_path / f"{hashlib.sha256(bytes([t])).hexdigest()[:8]}.png" for t in range(80)]
    write_series(paths)
    (series,) = search(tmp_path, sorted(paths))[1].series
    times = [paths.index(tmp_path / file) for file in series.files]
    assert len(times) == 80
    assert abs(np.corrcoef(times, range(80))[0, 1]) > 0.98


@needs_real_photos
@pytest.mark.parametrize(
    ("name", "pairs"), [("plantvillage", 2), ("beans", 0), ("leaf-masks", 0), ("weeds", 0)]
)
def test_the_public_sets_have_no_series_and_no_leaks(name, pairs):
    paths = [path for path in files.photos_under(SHARED / name) if path.parent.name != "masks"]
    samples, found = search(SHARED / name, paths)
    assert not found.series
    assert len(found.copies) == pairs  # PlantVillage's each show one leaf twice.
    assert not any(sample.leak for sample in samples)
