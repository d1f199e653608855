"""Labels that would make a score meaningless stop the run, or are left out."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import read_data, write_photos

from plantjax import UserError
from plantjax.data.index import Sample
from plantjax.data.request import Request
from plantjax.data.splits import notes
from plantjax.data.targets.label import LabelTarget

RNG = np.random.default_rng(0)


def refusals(labels):
    return LabelTarget().refusals([Sample("", name) for name in labels], Request("", LabelTarget()))


@pytest.mark.parametrize(
    ("found", "looks"),
    [
        ([f"{value:.2f}" for value in RNG.random(60)], "measurements"),
        ([f"{value:.2f}".replace(".", ",") for value in RNG.random(5000)], "measurements"),
        ([f"{value:.1f} %" for value in 100 * RNG.random(60)], "measurements"),
        (list(map(str, RNG.integers(20, 60, 100))), "measurements"),
        (["rust", "healthy"] * 20 + ["rust;miner"], "lists"),
        (list(map(str, [*range(100), *range(20)])), "measurements"),
        (["rust;miner", "rust;phoma", "healthy"], "lists"),
        (["rust", "miner", "rust and miner"], "lists"),
        (["rust", "miner", "miner, rust"], "lists"),
        (["scab", "frog_eye", "healthy", "scab frog_eye"], "lists"),
        (["['rust']", "['miner']", "['rust', 'miner']"], "lists"),
    ],
)
def test_measurements_and_lists_are_not_classes(found, looks):
    (message,) = refusals(found)
    assert re.search(rf"look like {looks}.*data\.classes", message)


@pytest.mark.parametrize(
    "found",
    [
        [str(i % 102) for i in range(300)],
        [str(1000 + 37 * (i % 40)) for i in range(400)],
        ["0", "0.5", "1", "1.5"] * 3,
        ["bean rust", "rust", "angular leaf spot", "healthy"],
        ["Pepper,_bell___healthy", "Tomato___Spider_mites Two-spotted_spider_mite", "healthy"],
    ],
)
def test_whole_numbers_doses_and_names_are_classes(found):
    assert refusals(found) == []


def test_naming_the_classes_overrides_that(tmp_path):
    names = ["rust", "miner", "rust;miner"]
    write_photos(tmp_path, [f"{name}/{i}.png" for name in names for i in range(5)])
    with pytest.raises(UserError, match="rust;miner"):
        read_data(tmp_path)
    assert len(read_data(tmp_path, {"data.classes": names}).samples) == 15


def test_a_photo_under_two_labels_is_left_out_and_listed(leaves, tmp_path):
    data = shutil.copytree(leaves, tmp_path / "data")
    shutil.copy(data / "rust/rust_000.jpg", data / "mildew/same.jpg")
    with Image.open(data / "rust/rust_001.jpg") as photo:
        photo.resize((80, 80)).rotate(90).save(data / "healthy/again.jpg", quality=70)
    shutil.copy(data / "rust/rust_002.jpg", data / "rust/twice.jpg")
    found = read_data(data)
    expected = {"rust/rust_000.jpg", "mildew/same.jpg", "rust/rust_001.jpg", "healthy/again.jpg"}
    assert {sample.file for sample in found.samples_in("conflict")} == expected
    assert all(name in " ".join(notes.collect(found)) for name in expected)
    assert not expected & {sample.file for sample in found.array_samples("train")}


def test_the_same_scene_with_a_small_lesion_is_no_conflict(leaves, tmp_path):
    for name in ("healthy", "spotted"):
        (tmp_path / name).mkdir()
    for path in (leaves / "healthy").iterdir():
        with Image.open(path) as small:
            photo = small.resize((960, 960))
        photo.save(tmp_path / "healthy" / path.name)
        ImageDraw.Draw(photo).circle((480, 500), 4, (60, 38, 25))
        photo.save(tmp_path / "spotted" / path.name)
    data = read_data(tmp_path)
    assert len(data.near_duplicates.copies) == 19
    assert not data.samples_in("conflict")


@pytest.mark.parametrize("how", ["copied", "re-encoded", "inner links", "links"])
def test_a_duplicated_class_stops_the_run(leaves, tmp_path, how):
    data = shutil.copytree(leaves, tmp_path / "data")
    store = (data / "rust").rename(tmp_path / "store")
    for name in ("rust", "rust2"):
        if how == "links":
            (data / name).symlink_to(store)
        elif how == "inner links":
            (data / name).mkdir()
            (data / name / "photos").symlink_to(store)
        else:
            shutil.copytree(store, data / name)
    for path in (data / "rust2").glob("*.jpg") if how == "re-encoded" else ():
        with Image.open(path) as photo:
            photo.save(path, quality=60)
    with pytest.raises(UserError, match="rust and rust2 hold the same photos"):
        read_data(data)
