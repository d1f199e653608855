import shutil

import pytest
from support import SHARED, needs_real_photos, read_data, run_tiny, write_photos

import plantjax
from plantjax import UserError, cli, splitting

PHOTOS = [f"{name}/{i}.jpg" for name in ("rust", "scab, late") for i in range(10)]


def test_given_splits_are_kept_in_any_spelling(tmp_path):
    names = [f"Train_Set/{p}" for p in PHOTOS] + ["VALID/rust/a.png", "test/scab, late/b.JPG"]
    data = read_data(write_photos(tmp_path, names))
    assert data.counts() == {"train": 20, "val": 1, "test": 1}
    assert data.targets()["test"] == ["scab, late"]


@pytest.mark.parametrize(("given", "made"), [("test", "val"), ("validation", "test")])
def test_a_missing_split_comes_out_of_training(tmp_path, given, made):
    data = read_data(
        write_photos(tmp_path, [f"train/{p}" for p in PHOTOS] + [f"{given}/rust/a.jpg"])
    )
    assert [sample.file[:6] for sample in data.part(made)] == ["train/"] * 2
    assert len(data.part("train")) == 18


def test_litter_wrappers_and_link_loops_change_nothing(tmp_path):
    clean = read_data(write_photos(tmp_path / "clean", PHOTOS))
    root = write_photos(tmp_path / "messy" / "unzipped", PHOTOS)
    write_photos(root, [".ipynb_checkpoints/a.jpg", "__MACOSX/rust/0.jpg", "rust/._0.jpg"])
    for name in (".DS_Store", "rust/Thumbs.db", "rust/notes.txt"):
        (root / name).write_text("not a photo")
    (root / "rust" / "loop").symlink_to(root)
    (root / "empty").mkdir()
    assert read_data(tmp_path / "messy").samples == clean.samples


def test_splits_inside_the_classes_are_kept(tmp_path):
    names = [f"{c}/{split}/{i}.jpg" for c in "ab" for split in ("train", "test") for i in range(5)]
    data = read_data(write_photos(tmp_path, names))
    assert {sample.file for sample in data.part("test")} == {n for n in names if "test" in n}


def test_doubtful_folders_and_splits_draw_a_note(tmp_path):
    write_photos(tmp_path / "deep", [f"{kind}/{p}" for kind in ("colour", "grey") for p in PHOTOS])
    assert "one level down" in read_data(tmp_path / "deep").index.notes[0]
    root = write_photos(tmp_path / "data", [f"train/{p}" for p in PHOTOS] + ["val/rust/a.jpg"])
    shutil.copytree(root / "val", root / "test")
    notes = " ".join(splitting.notes(read_data(root)))
    assert "No val photo is of: scab, late" in notes
    assert "it leaks: 1 of 1 test photos" in notes


def test_photos_with_no_class_are_reported(tmp_path):
    data = read_data(write_photos(tmp_path, [f"train/{p}" for p in PHOTOS] + ["test/a.jpg"]))
    assert any("Left out 1 photos" in note for note in data.index.notes)
    assert len(data.samples) == 20


def test_there_is_no_falling_back_to_other_data(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_data(tmp_path / "absent")
    with pytest.raises(UserError, match="Found no labelled photos"):
        read_data(tmp_path)
    with pytest.raises(UserError, match=r"--config\.data\.path=DIR"):
        read_data("")
    with pytest.raises(UserError, match="no training photos"):
        read_data(write_photos(tmp_path, [f"test/{p}" for p in PHOTOS]))


@needs_real_photos
def test_real_folders_keep_their_splits():
    data = read_data(SHARED / "beans")
    assert data.counts() == {"train": 1034, "val": 133, "test": 128}


def test_a_list_of_folders_is_a_list_of_classes(tmp_path):
    names = ("test/crops/tomato", "weeds/black nightshade", "weeds/other")
    write_photos(tmp_path, [f"{name}/{i}.jpg" for name in names for i in range(10)])
    (tmp_path / names[0] / "metadata.json").write_text("{}")
    for path, folders in ((tmp_path, names[:2]), ("", [tmp_path / name for name in names[:2]])):
        data = read_data(path, {"data.folders": list(folders)})
        assert set(data.targets()["test"]) == {"tomato", "black nightshade"}
        assert data.counts() == {"train": 16, "val": 2, "test": 2}
    for folders, message in [
        ("weeds,weeds/other", "neither may hold the other"),
        ("weeds/other,weeds/otter", "otter, which is not a folder of photos"),
    ]:
        with pytest.raises(UserError, match=message):
            read_data(tmp_path, {"data.folders": folders})


def test_a_run_on_listed_folders_may_lie_beside_them(tmp_path, monkeypatch):
    write_photos(tmp_path, [f"{name}/{i}.jpg" for name in "abc" for i in range(10)])
    monkeypatch.chdir(tmp_path)
    result = run_tiny("", tmp_path / "run", {"data.folders": "a,b", "train.epochs": 1})
    assert plantjax.load("run").evaluate(tmp_path, "test") == pytest.approx(result["test"])
    assert cli.main(["explain", "run", "--split=test", "--out=maps"]) == 0


def test_classes_can_be_chosen(leaves):
    data = read_data(leaves, {"data.classes": "rust,healthy"})
    assert {sample.target for sample in data.samples} == {"rust", "healthy"}
    assert "Left out 38 photos of other classes." in data.index.notes
    with pytest.raises(UserError, match="Did you mean healthy"):
        read_data(leaves, {"data.classes": "rust,helthy"})
