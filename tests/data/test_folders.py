import errno
import os
import shutil

import pytest
from support import (
    SHARED,
    contents,
    needs_real_photos,
    read_csv,
    read_data,
    refusal,
    run_cli,
    run_tiny,
    targets_by_split,
    tiny_arguments,
    write_photos,
)

import plantjax
from plantjax import UserError, cli
from plantjax.data.splits import notes

PHOTOS = [f"{name}/{i}.jpg" for name in ("rust", "scab, late") for i in range(10)]


def test_given_splits_are_kept_in_any_spelling(tmp_path):
    names = [f"Train_Set/{p}" for p in PHOTOS] + ["VALID/rust/a.png", "test/scab, late/b.JPG"]
    data = read_data(write_photos(tmp_path, names))
    assert data.counts() == {"train": 20, "val": 1, "test": 1}
    assert targets_by_split(data)["test"] == ["scab, late"]


@pytest.mark.parametrize(("given", "made"), [("test", "val"), ("validation", "test")])
def test_a_missing_split_comes_out_of_training(tmp_path, given, made):
    data = read_data(
        write_photos(tmp_path, [f"train/{p}" for p in PHOTOS] + [f"{given}/rust/a.jpg"])
    )
    assert [sample.file[:6] for sample in data.samples_in(made)] == ["train/"] * 2
    assert len(data.samples_in("train")) == 18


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
    assert {sample.file for sample in data.samples_in("test")} == {n for n in names if "test" in n}


def test_doubtful_folders_and_splits_draw_a_note(tmp_path):
    write_photos(tmp_path / "deep", [f"{kind}/{p}" for kind in ("colour", "grey") for p in PHOTOS])
    assert "one level down" in read_data(tmp_path / "deep").index.notes[0]
    root = write_photos(tmp_path / "data", [f"train/{p}" for p in PHOTOS] + ["val/rust/a.jpg"])
    shutil.copytree(root / "val", root / "test")
    said = " ".join(notes.collect(read_data(root)))
    assert "No val photo is of: scab, late" in said
    assert "it leaks: 1 of 1 test photos" in said


def test_there_is_no_falling_back_to_other_data(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_data(tmp_path / "absent")
    with pytest.raises(UserError, match="Found no labels"):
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
        assert set(targets_by_split(data)["test"]) == {"tomato", "black nightshade"}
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


@pytest.mark.parametrize(
    ("link", "target"),
    [("loop", "."), ("rust/self", "rust/self"), ("rust/other", "scab, late"), ("alias", "rust")],
)
def test_no_link_adds_a_class_or_a_second_copy(tmp_path, link, target):
    clean = read_data(write_photos(tmp_path, PHOTOS)).samples
    (tmp_path / link).symlink_to(tmp_path / target)
    assert read_data(tmp_path).samples == clean


def test_data_behind_links_is_read_once(tmp_path):
    clean = read_data(write_photos(tmp_path / "store", PHOTOS)).samples
    for wrapper in ("links", "wrapped"):
        (tmp_path / wrapper).mkdir()
    (tmp_path / "wrapped/data").symlink_to(tmp_path / "store")
    for folder in (tmp_path / "store").iterdir():
        (tmp_path / "links" / folder.name).symlink_to(folder)
    assert read_data(tmp_path / "wrapped").samples == read_data(tmp_path / "links").samples == clean
    write_photos(tmp_path, ["extra/a.png"])
    for name in ("one", "two"):
        (tmp_path / "store/rust" / name).symlink_to(tmp_path / "extra")
    (tmp_path / "extra/back").symlink_to(tmp_path / "store")
    assert len(read_data(tmp_path / "store").samples) == len(clean) + 1


@pytest.mark.parametrize("train", ["train/", "train/train/", ""])
@pytest.mark.parametrize("test", ["test/", "test/test/", "test/unknown/"])
def test_an_unlabelled_test_folder_is_left_out_and_said_to_be(tmp_path, train, test):
    data = read_data(write_photos(tmp_path, [f"{train}{p}" for p in PHOTOS] + [f"{test}a.jpg"]))
    assert {sample.file for sample in data.samples} == {f"{train}{p}" for p in PHOTOS}
    assert all(data.counts().values())
    assert any("Left out 1 photos" in note for note in data.index.notes)


def test_a_class_is_one_however_its_accents_are_stored(tmp_path):
    names = {"train": "r\u00e9sistant", "test": "re\u0301sistant"}
    write_photos(
        tmp_path, [f"{s}/{c}/{i}.jpg" for s in names for c in (names[s], "b") for i in "123"]
    )
    assert {sample.target for sample in read_data(tmp_path).samples} == {names["train"], "b"}


def test_a_messy_read_only_tree_trains_and_predicts(tmp_path, capsys):
    classes = ["葉 さび病", 'a, "b"', "=cmd|x"]
    names = [
        f"{c}/{sub}1.{end}" for c in classes for sub in ("", "x/", "x/y/") for end in ("JPG", "png")
    ]
    root = write_photos(tmp_path / "unzipped/data", [*names, "lone/1.png"], (30, 50))
    (root / names[0]).rename(root / classes[0] / "no extension")
    (root / names[1]).rename(root / classes[0] / "really a png.jpeg")
    (root / "empty").mkdir()
    (root / "lone/README").write_text("notes")
    os.mkfifo(root / "lone/pipe.jpg")
    before = contents(root)
    for path in (root, *root.rglob("*")):
        path.chmod(0o555)
    run_tiny(root.parent, tmp_path / "run", {"train.epochs": 1})
    said = capsys.readouterr().out
    assert "19 images" in said
    assert "hold no photos: empty\n" in said
    assert "No test photo is of: lone" in said
    assert set(plantjax.load(tmp_path / "run").task.classes) == {*classes, "lone"}
    run_cli("predict", tmp_path / "run", root, "--out", tmp_path / "p.csv")
    rows = read_csv(tmp_path / "p.csv")
    assert len({row["file"] for row in rows if row["label"] and row["label"][0] != "="}) == 19
    assert contents(root) == before


def test_a_link_into_another_split_is_not_followed_and_a_dead_one_is_an_error(tmp_path):
    write_photos(tmp_path, [f"{split}/{p}" for split in ("train", "test") for p in PHOTOS])
    clean = read_data(tmp_path).samples
    (tmp_path / "train/rust/more").symlink_to(tmp_path / "test/scab, late")
    assert read_data(tmp_path).samples == clean
    (tmp_path / "val").symlink_to(tmp_path / "unmounted")
    with pytest.raises(UserError, match="val leads nowhere"):
        read_data(tmp_path)


def test_a_wrapper_may_have_litter_beside_and_within_it(tmp_path):
    write_photos(
        tmp_path, ["cover.png", "ds/preview.png", *(f"ds/train/images/{p}" for p in PHOTOS)]
    )
    (tmp_path / "docs").mkdir()
    assert {s.file for s in read_data(tmp_path).samples} == {f"train/images/{p}" for p in PHOTOS}


def test_no_photo_is_dropped_for_its_name(tmp_path):
    names = ["IMG 2024.05.01", "x.jpg_large", "y.JPG "]
    write_photos(tmp_path, PHOTOS)
    for i, name in enumerate([*names, "0.DNG"]):  # The last has a JPEG beside it.
        (write_photos(tmp_path, [f"{i}.jpg"]) / f"{i}.jpg").rename(tmp_path / "rust" / name)
    assert {s.file for s in read_data(tmp_path).samples} == {*PHOTOS, *(f"rust/{n}" for n in names)}
    (tmp_path / "rust/0.DNG").rename(tmp_path / "rust/alone.DNG")
    os.truncate(tmp_path / "rust" / names[0], 100)
    with pytest.raises(UserError, match=r"(?s)IMG 2024.*alone\.DNG: it is a camera's RAW"):
        read_data(tmp_path)


def test_splits_inside_the_classes_are_kept_beside_a_split_folder(tmp_path):
    names = [f"{c}/{split}/{i}.jpg" for c in "ab" for split in ("train", "test") for i in range(5)]
    data = read_data(write_photos(tmp_path, [*names, "val/a/0.jpg", "val/b/0.jpg"]))
    assert {sample.file for sample in data.samples_in("test")} == {n for n in names if "test" in n}


def test_data_that_may_not_be_entered_is_not_called_missing(tmp_path, capsys, monkeypatch):
    locked, stat = tmp_path / "locked", os.stat

    def denied(path, **options):  # Permissions would not stop a test that runs as root.
        if str(path).startswith(str(locked)):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", denied)
    assert "Permission denied" in refusal(capsys, tiny_arguments(locked, tmp_path / "run"))
