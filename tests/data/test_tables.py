import collections

import pytest
from support import SHARED, needs_real_photos, read_data, targets_by_split, write_photos

from plantjax import UserError
from plantjax.config import build, values
from plantjax.core import csv_files
from plantjax.data import sources
from plantjax.data.request import Request
from plantjax.data.splits import groups
from plantjax.data.targets.label import LabelTarget

EXPECTED = [("images/a.jpg", "001"), ("images/b 1.jpg", "NA"), ("images/é.png", "10")]


def read(root, text, name="labels.csv", **keys):
    write_photos(root, [file for file, _ in EXPECTED])
    (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return sources.read(build.request(values.resolve({"data": {"path": root} | keys})))


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.jpg,001\nb 1.jpg,NA\né.png,10\n",
        "\ufeffFile Name ; Label\r\na.jpg;001\r\n;\r\nb 1.jpg; NA\r\né.png;10",
        "Trial 7, spring\n\nimage_id\tnote\tclass\na\tx,y\t001\nb 1\t\tNA\ne\u0301\t\t10\n",
        '"path","label",\n"images\\a.JPG","001",\n./images/b 1.jpg,NA,\nC:\\me\\images\\é.png,10\n',
        "file,label\ra.jpg,001\ra.jpg,001\rb 1.jpg,NA\rfile,label\ré.png,10\r",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert [(s.file, s.target) for s in read(tmp_path, text).samples] == EXPECTED


def test_keys_name_the_table_and_its_columns(tmp_path):
    text = "foto,label,art,teil,group\na.jpg,x,rust,Train,p1\nb 1.jpg,y,scab,validation,p2\n"
    keys = {"file_column": "foto", "target_column": "art", "split_column": "teil"}
    index = read(tmp_path, text, "t.csv", table="t.csv", **keys)
    facts = [(s.target, s.given_split, s.group) for s in groups.assign(index, "").samples]
    assert facts == [("rust", "train", "p1"), ("scab", "val", "p2")]
    assert "Left out 1 photos that have no row" in index.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.jpg,x\ngone.jpg,y\n", "line 3: 'gone.jpg' is not beside"),
        ("file,label\na.jpg,\n", "line 2: a.jpg has no label"),
        ("file,label\na.jpg,x\na.jpg,y\n", "line 3: a.jpg differs from line 2"),
        ("file,label\na.jpg,Pepper, bell\n", "line 2 has 3 cells"),
        ("file,label,split\na.jpg,x,train\né.png,y,\n", "line 3: ''"),
        ("file,kind\na.jpg,x\n", "Set data.target_column to one of: file, kind"),
        ("file,label,Label\na.jpg,x,y\n", "2 columns named label"),
        ("a.jpg,x\n", "no header row"),
        ("file,label\n", "no rows"),
        ('file,label,note\na.jpg,x,"tall\né.png,y,\n', "line 2 has a quote that is not closed"),
        ("file,label,s1,s2\na.jpg,x,train,test\n", "data.split_column to one of: s1, s2"),
        ("file,label\na.jpg,#N/A\n", "line 2: a.jpg has the formula error #N/A"),
        ("file,label\na.jpg,葉、錆\n".encode("shift_jis"), "CSV UTF-8"),
        ("file,label\na.jpg,é\n".encode("utf-8-sig") + b"b 1.jpg,\xe9\n", "CSV UTF-8"),
        ("file,label\na.jpg,x\n".encode("utf-16")[:-1], "is damaged"),
        ("", "is empty"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_splits_are_found_in_any_column_or_in_the_path(tmp_path):
    index = read(tmp_path, "file,label,set\na.jpg,x,train\né.png,y,Test\n")
    assert [sample.given_split for sample in index.samples] == ["train", "test"]
    write_photos(tmp_path, ["train/1.jpg", "images/test/1.jpg"])
    index = read(tmp_path, "file,label\ntrain/1.jpg,x\ntest/1.jpg,y\n")
    assert [sample.given_split for sample in index.samples] == ["train", "test"]


def test_a_copy_with_full_paths_reads_its_own_photos(tmp_path):
    original = write_photos(tmp_path / "original", ["images/a.jpg"])
    index = read(tmp_path / "copy", f"file,label\n{original}/images/a.jpg,late\xa0blight\n")
    assert [(s.file, s.target) for s in index.samples] == [("images/a.jpg", "late blight")]


def test_a_name_that_fits_two_photos_is_refused(tmp_path):
    write_photos(tmp_path, ["images/a.png"])
    with pytest.raises(UserError, match=r"could be .*a\.jpg or .*a\.png"):
        read(tmp_path, "file,label\na,x\n")


def test_written_text_is_never_a_formula_and_reads_back_unchanged(tmp_path):
    cells = ["=1+1", "+a", "-a", "@a", "'=1", "'a", "-1", 'a,"b"\nc', "a\rb", "", "葉"]
    csv_files.write(tmp_path / "t.csv", ["cell", "n"], [(cell, 0) for cell in cells])
    assert (tmp_path / "t.csv").read_text().splitlines()[1:5] == [
        "'=1+1,0",
        "'+a,0",
        "'-a,0",
        "'@a,0",
    ]
    assert [row["cell"] for row in csv_files.read_records(tmp_path / "t.csv")] == cells


@needs_real_photos
def test_weeds_load_with_only_a_path():
    targets = targets_by_split(read_data(SHARED / "weeds"))
    assert {name: collections.Counter(part) for name, part in targets.items()} == {
        "train": {"1": 160, "3": 99},
        "val": {"1": 20, "3": 12},
        "test": {"1": 20, "3": 12},
    }


def test_a_full_path_is_not_mistaken_for_a_photo_of_the_same_name(tmp_path):
    write_photos(tmp_path, ["data/a.jpg", "elsewhere/a.jpg"])
    (tmp_path / "data/labels.csv").write_text(f"file,label\n{tmp_path / 'elsewhere/a.jpg'},rust\n")
    index = sources.read(Request(str(tmp_path / "data"), LabelTarget()))
    assert [sample.file for sample in index.samples] == ["../elsewhere/a.jpg"]


def test_windows_paths_ignore_case_but_never_take_another_folders_photo(tmp_path):
    write_photos(
        tmp_path, [f"{folder}{i}.jpg" for folder in ("a/", "b/", "c/", "") for i in range(6)]
    )
    rows = "".join(f"C:\\data\\{c.upper()}\\{i}.JPG,{c}\n" for c in "ab" for i in range(6))
    (tmp_path / "labels.csv").write_text(f"file,label\n{rows}")
    data = read_data(tmp_path)
    assert {sample.file[0] == sample.target for sample in data.samples} == {True}
    assert "Left out 6 photos that have no row" in " ".join(data.index.notes)
    (tmp_path / "b/0.jpg").unlink()
    with pytest.raises(UserError, match="line 8"):
        read_data(tmp_path)
