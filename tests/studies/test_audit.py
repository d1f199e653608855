import collections
import shutil

import numpy as np
import pytest
from PIL import Image
from support import (
    SHARED,
    contents,
    needs_real_photos,
    read_data,
    read_json,
    refusal,
    run_cli,
    write_photos,
    write_series,
)

import copies
from plantjax.data.images import files


def audit(data, out, *options):
    run_cli("audit", f"--config.data.path={data}", "--out", out, *options)
    return read_json(out / "audit.json")


@pytest.fixture
def faulty(tmp_path):
    names = [
        f"{split}/{name}/{i}.png" for split in ("train", "test") for name in "ab" for i in range(10)
    ]
    data = write_photos(
        tmp_path / "data", [*names, "train/<b>c/=1.png", "train/<b>c/2.png"], (40, 60)
    )
    shutil.copy(data / "train/a/0.png", data / "train/a/same.png")
    with Image.open(data / "train/a/1.png") as photo:
        photo.transpose(Image.Transpose.ROTATE_90).save(data / "test/b/turned.jpg")
    (data / "train/b/empty.jpg").touch()
    (data / "test/a/cut.png").write_bytes((data / "test/a/0.png").read_bytes()[:3000])
    return data


def test_every_kind_of_fault_is_found_and_the_data_is_left_alone(faulty, tmp_path):
    before = contents(faulty)
    found = audit(faulty, tmp_path / "out", r"--config.data.groups=/(a/5)\.")
    assert contents(faulty) == before
    assert {own["file"] for own in found["unreadable"]} == {"train/b/empty.jpg", "test/a/cut.png"}
    assert [
        (set(own["files"]), own["across_splits"], own["conflicting_labels"], own["identical"])
        for own in found["duplicates"]
    ] == [
        ({"train/a/1.png", "test/b/turned.jpg"}, True, True, False),
        ({"train/a/0.png", "train/a/same.png"}, False, False, True),
    ]
    assert found["groups_across_splits"] == [{"group": "a/5", "splits": {"test": 1, "train": 1}}]
    assert {own["file"]: own["cause"] for own in found["leaks"]} == {
        "test/a/5.png": "group",
        "test/b/turned.jpg": "copy",
    }
    assert found["missing_classes"] == {"test": ["<b>c"]}
    assert (found["counts"]["a"]["test"], found["counts"]["b"]["test"]) == (10, 11)
    assert found["sizes"]["commonest"][0] == {"width": 60, "height": 40, "images": 43}
    page = (tmp_path / "out/audit.html").read_text()
    assert "<b>c" not in page
    assert page.count("data:image/jpeg") == 4
    assert page.index("turned.jpg") < page.index("same.png")


def test_its_groups_are_taken_as_they_are(faulty, tmp_path):
    audit(faulty, tmp_path / "out", r"--config.data.groups=/(a/[56])\.")
    for name in ("train/b/empty.jpg", "test/a/cut.png"):
        (faulty / name).unlink()
    data = read_data(
        faulty, {"data.groups": tmp_path / "out/groups.csv", "data.find_copies": False}
    )
    members = collections.defaultdict(set)
    for sample in data.samples:
        members[sample.group].add(sample.file)
    assert "" not in members
    assert sorted(sorted(own) for own in members.values() if len(own) > 1) == [
        ["test/a/5.png", "train/a/5.png"],
        ["test/a/6.png", "train/a/6.png"],
        ["test/b/turned.jpg", "train/a/1.png"],
        ["train/a/0.png", "train/a/same.png"],
    ]


def test_its_groups_leave_a_series_its_gaps(tmp_path):
    data = tmp_path / "data"
    for camera in range(2):
        write_series([data / str(camera) / f"{t}.png" for t in range(50)], camera)
    found = audit(data, tmp_path / "out")
    assert [own["files"] for own in found["series"]] == [
        [f"{c}/{t}.png" for t in range(50)] for c in "01"
    ]
    grouped = read_data(data, {"data.groups": tmp_path / "out/groups.csv"})
    assert [s.split for s in grouped.samples] == [s.split for s in read_data(data).samples]
    assert grouped.samples_in("gap")


@pytest.mark.parametrize("is_telling", [True, False])
def test_the_probe_sees_the_border_and_not_the_middle(tmp_path, is_telling):
    rng = np.random.default_rng(0)
    for i in range(240):
        pixels = rng.integers(0, 200, (48, 48, 3), np.uint8)
        pixels[np.s_[:] if is_telling else np.s_[8:40, 8:40]] += np.uint8(55 * (i % 2))
        (tmp_path / "data" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "data" / "ab"[i % 2] / f"{i}.png")
    probe = audit(tmp_path / "data", tmp_path / "out")["background_probe"]
    assert (probe["chance"], probe["above_chance"], probe["accuracy"] > 0.9) == (
        0.5,
        is_telling,
        is_telling,
    )


@pytest.mark.parametrize("task", ["segment", "count"])
def test_masks_and_counts_are_audited_too(rosettes, tmp_path, task):
    found = audit(rosettes, tmp_path, f"--config.task={task}")
    assert (found["images"], found["sizes"]["distinct"], found["duplicates"]) == (42, 3, [])


def test_data_that_cannot_be_split_is_still_audited(tmp_path):
    data = write_photos(tmp_path / "data", ["a/1.png", "b/1.png"])
    assert "could not split" in audit(data, tmp_path / "out")["notes"][0]


def test_it_writes_neither_into_the_data_nor_over_a_file_of_yours(leaves, tmp_path, capsys):
    command = ["audit", f"--config.data.path={leaves}", "--out"]
    assert "taken for your data" in refusal(capsys, [*command, leaves / "audit"])
    (tmp_path / "groups.csv").write_text("mine")
    assert "did not write this version" in refusal(capsys, [*command, tmp_path])
    assert (tmp_path / "groups.csv").read_text() == "mine"


@needs_real_photos
def test_copies_of_real_photos_are_found_and_leaves_are_not_joined(tmp_path):
    photos = list(files.photos_under(SHARED / "plantvillage"))
    originals = copies.plant(photos, tmp_path / "data", 200)
    found = audit(tmp_path / "data", tmp_path / "out", "--config.data.groups=none")
    leaves = copies.read_leaves(SHARED / "plantvillage-leaves.csv")
    recall, joined = copies.rates(tmp_path / "out", originals, leaves)
    assert recall >= 0.98
    assert joined < 0.005
    assert found["background_probe"]["above_chance"]
