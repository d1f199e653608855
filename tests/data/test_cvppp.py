"""CVPPP's layout, on generated rosettes."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import read_data

from plantjax import UserError

SEGMENT, COUNT = {"task": "segment"}, {"task": "count"}


def targets(root, settings):
    return {sample.file: sample.target for sample in read_data(root, settings).samples}


def test_the_generated_files_are_cvppps_and_agree(rosettes):
    lines = (rosettes / "A1/A1.csv").read_text().splitlines()
    assert all(re.fullmatch(r"plant\d{3}_rgb\.png, \d+", line) for line in lines)
    assert not (rosettes / "A1/plant005_rgb.png").exists()
    for name, count in (line.split(", ") for line in lines):
        images = {}
        for kind in ("rgb", "fg", "label", "centers"):
            with Image.open(rosettes / "A1" / name.replace("rgb", kind)) as image:
                assert image.mode == ("RGBA" if kind == "rgb" else "P")
                images[kind] = np.asarray(image)
        assert np.unique(images["label"]).tolist() == list(range(int(count) + 1))
        np.testing.assert_array_equal(images["fg"], images["label"] > 0)
        assert sorted(images["label"][images["centers"] > 0]) == list(range(1, int(count) + 1))


def test_directories_are_subsets_and_both_tasks_get_one_split(rosettes):
    masks, counts = (read_data(rosettes, task).samples for task in (SEGMENT, COUNT))
    assert [(s.file, s.split) for s in masks] == [(s.file, s.split) for s in counts]
    assert {sample.subset for sample in counts if sample.split == "test"} == {"A1", "A2", "A3"}
    assert read_data(rosettes / "A2", COUNT).counts() == {"train": 12, "val": 1, "test": 1}


def test_each_directory_gives_what_it_has(rosettes, tmp_path):
    copy = shutil.copytree(rosettes, tmp_path / "copy")
    gone = [
        "A1/*.csv",
        "A1/*_fg.png",
        "A2/*.csv",
        "A2/*_label.png",
        "A3/*_fg.png",
        "A3/*_label.png",
    ]
    for path in [path for pattern in gone for path in copy.glob(pattern)]:
        path.unlink()
    table = copy / "A3/A3.csv"
    table.write_text("\ufeffimage;count\r\n" + table.read_text().replace(", ", ";"), "utf-8")
    assert targets(copy, COUNT) == targets(rosettes, COUNT)
    data = read_data(copy, SEGMENT)
    assert {sample.target[:2] + sample.target[11:] for sample in data.samples} == {
        "A1_label.png",
        "A2_fg.png",
    }
    assert f"Left out {copy / 'A3'}, which has no masks." in data.index.notes


def test_a_photo_without_its_mask_or_its_row_is_named(rosettes, tmp_path):
    copy = shutil.copytree(rosettes, tmp_path / "copy")
    (copy / "A2/plant003_fg.png").unlink()
    with pytest.raises(UserError, match=r"A2/plant003_fg\.png"):
        read_data(copy, SEGMENT)
    (copy / "A1/A1.csv").write_text((copy / "A1/A1.csv").read_text().replace("plant002", "x"))
    with pytest.raises(UserError, match=r"A1\.csv needs one count.*\n  plant002_rgb\.png"):
        read_data(copy, COUNT)


def test_only_a_column_of_counts_gives_counts(rosettes, tmp_path):
    copy = shutil.copytree(rosettes, tmp_path / "copy")
    wider = "file,day,count\n" + (copy / "A1/A1.csv").read_text().replace(", ", ",20,")
    (copy / "A1/A1.csv").write_text(wider)
    (copy / "A2/A2.csv").rename(copy / "A2/ages.csv").write_text("plant001_rgb.png,20\n")
    assert targets(copy, COUNT) == targets(rosettes, COUNT)
