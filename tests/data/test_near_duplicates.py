import collections
import itertools

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import read_data, write_series

import copies
from plantjax.data.generated import rosettes
from plantjax.data.splits import notes


def scenes(folder, count, start=0):
    """Two classes of distinct pictures."""
    paths = [folder / "ab"[i % 2] / f"{i}.png" for i in range(start, start + count)]
    for i, path in enumerate(paths, start):
        path.parent.mkdir(parents=True, exist_ok=True)
        rosettes.draw(np.random.default_rng(i), rosettes.DIRECTORIES["A3"])[0].save(path)
    return paths


def closest_across(data, number):
    """The least distance in time between two frames of one camera that are in different parts."""
    used = [(*number(s.file), s.split) for s in data.samples if s.split != "gap"]
    pairs = itertools.combinations(used, 2)
    return min(abs(a[1] - b[1]) for a, b in pairs if a[0] == b[0] and a[2] != b[2])


def test_a_pre_augmented_set_keeps_each_photo_with_its_copies_and_no_other(tmp_path):
    rng = np.random.default_rng(0)
    for path in scenes(tmp_path, 40):
        for kind in copies.KINDS:
            copies.write_copy(rng, path, path.with_name(f"{path.stem}.{kind}.jpg"), kind)
    data = read_data(tmp_path)
    sides, members = collections.defaultdict(set), collections.defaultdict(set)
    for sample in data.samples:
        sides[sample.file.split(".")[0]].add(sample.split)
        members[sample.alike].add(sample.file.split(".")[0])
    assert {len(own) for own in sides.values()} == {len(own) for own in members.values()} == {1}
    assert data.counts() == {"train": 192, "val": 24, "test": 24}
    assert not any(s.alike for s in read_data(tmp_path, {"data.find_copies": False}).samples)


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("{c}/cam{c}_{t}.png", lambda f: (f[0], int(f[7:-4]))),
        ("{c}/day{t}/pot.png", lambda f: (f[0], int(f[5:-8]))),
    ],
)
@pytest.mark.parametrize("folds", [0, 3])
def test_a_series_is_split_in_blocks_with_gaps(tmp_path, name, number, folds):
    for camera in range(2):
        write_series([tmp_path / name.format(c=camera, t=t) for t in range(80)], camera)
    data = read_data(tmp_path, {"data.folds": folds})
    assert closest_across(data, number) == 3
    # Each gets two blocks of 8. Where a val block meets a test block, the gap takes 2 val frames.
    val, test = ([number(s.file) for s in data.samples_in(split)] for split in ("val", "test"))
    meetings = sum(a[0] == b[0] and abs(a[1] - b[1]) == 3 for a in val for b in test)
    assert (len(val), len(test)) == (16 - 2 * meetings, 16)
    assert not any(sample.leak for sample in data.samples)
    assert "160 photos are frames of 2 fixed-camera series" in notes.collect(data)[-1]


def test_interleaved_cameras_are_told_apart_and_an_unused_column_is_named(tmp_path):
    rows = []
    for pot in range(3):
        names = [f"day{t}_pot{pot}.png" for t in range(60)]
        write_series([tmp_path / name for name in names], pot)
        rows += [f"{name},{t // 12},{t % 4},P{pot}\n" for t, name in enumerate(names)]
    (tmp_path / "labels.csv").write_text("file,count,shift,plant\n" + "".join(rows))
    data = read_data(tmp_path, {"task": "count", "data.groups": "none"})
    assert closest_across(data, lambda f: (f[-5], int(f[3:-9]))) == 3
    assert "data.groups, perhaps to the column plant or shift." in notes.collect(data)[-1]
    grouped = read_data(tmp_path, {"task": "count"})
    assert grouped.counts() == {"train": 60, "val": 60, "test": 60}


def test_a_given_split_through_a_series_is_kept_and_its_neighbours_are_marked(tmp_path):
    for camera in range(2):
        sides = ["train"] * 60 + ["test"] * 20
        write_series([tmp_path / s / str(camera) / f"{t}.png" for t, s in enumerate(sides)], camera)
    data = read_data(tmp_path)
    assert data.counts()["test"] == 40
    leaks = {sample.file: sample.leak for sample in data.samples if sample.leak}
    assert {f"test/{c}/{t}.png" for c in (0, 1) for t in (60, 61)} <= leaks.keys()
    assert not any(int(file[7:-4]) > 64 for file in leaks)


def test_different_things_on_one_background_are_neither_copies_nor_a_series(tmp_path):
    rng = np.random.default_rng(0)
    bench = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).resize((96, 96))
    for i in range(80):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        photo = bench.copy()
        ImageDraw.Draw(photo).circle(rng.uniform(8, 88, 2).tolist(), rng.uniform(3, 6), "white")
        photo.save(tmp_path / "ab"[i % 2] / f"{i}.png")
    with Image.open(tmp_path / "a/0.png") as photo:
        photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a/turned.jpg", quality=90)
    data = read_data(tmp_path)
    assert [s.file for s in data.samples if s.alike] == ["a/0.png", "a/turned.jpg"]


def test_blank_photos_are_not_alike(tmp_path):
    for i in range(20):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        Image.new("RGB", (40, 40), (10 * i, 90, 20)).save(tmp_path / "ab"[i % 2] / f"{i}.png")
    assert not any(sample.alike for sample in read_data(tmp_path).samples)


def test_turned_copies_in_a_given_split_are_leaks(tmp_path):
    rng = np.random.default_rng(0)
    trained = scenes(tmp_path / "train", 24)
    scenes(tmp_path / "test", 6, start=30)
    planted = [f"test/{path.parent.name}/leak{i}.jpg" for i, path in enumerate(trained[:4])]
    for path, name in zip(trained, planted, strict=False):
        copies.write_copy(rng, path, tmp_path / name, "turned")
    data = read_data(tmp_path)
    assert {s.file: s.leak for s in data.samples if s.leak} == dict.fromkeys(planted, "copy")
    assert "4 of 10 test photos" in notes.collect(data)[-1]


def test_a_slow_series_is_not_one_chain_of_copies(tmp_path):
    for camera in range(2):
        write_series([tmp_path / str(camera) / f"{t}.png" for t in range(500)], camera)
    data = read_data(tmp_path)
    assert [len(series.files) for series in data.near_duplicates.series] == [500, 500]
    assert closest_across(data, lambda f: (f[0], int(f[2:-4]))) > 3


def test_eighty_copies_of_each_photo_stay_one_set(tmp_path):
    rng = np.random.default_rng(0)
    for path in scenes(tmp_path, 8):
        for i in range(80):
            copy = path.with_name(f"{rng.integers(10**9)}.{path.stem}.jpg")
            copies.write_copy(rng, path, copy, ("flipped", "turned", "all at once")[i % 3])
    data = read_data(tmp_path)
    assert len({(s.file.split(".")[-2].split("/")[-1], s.alike) for s in data.samples}) == 8


def test_your_groups_stay_yours_whatever_their_names(tmp_path):
    write_series([tmp_path / f"{t}.png" for t in range(100)])
    rows = "".join(f"{t}.png,{t % 3},block {t // 10}\n" for t in range(100))
    (tmp_path / "labels.csv").write_text("file,count,group\n" + rows)
    data = read_data(tmp_path, {"task": "count"})
    assert not data.near_duplicates.series
    assert not data.samples_in("gap")
