import itertools
import json
from pathlib import Path

import pytest
from support import SHARED, needs_real_photos, read_csv, read_data, read_json

from plantjax import UserError
from plantjax.data.index import Index, Sample
from plantjax.data.splits import groups


def assign(root, source, files=("a/plot1_x.jpg", "a/plot2_y.jpg", "b/z.jpg"), **columns):
    index = Index(root, [Sample(file, file.split("/")[0]) for file in files], columns)
    return groups.assign(index, source)


def names(index):
    return [sample.group for sample in index.samples]


def test_a_pattern_names_groups_and_the_run_says_how_many_matched(tmp_path):
    index = assign(tmp_path, r"plot(\d+)_")
    assert names(index) == ["1", "2", ""]
    assert index.notes == ["Groups matched 2 of 3 photos, in 2 groups."]


def test_a_column_names_groups(tmp_path):
    assert names(assign(tmp_path, "plant", Plant=["p", "q", "p"])) == ["p", "q", "p"]


def test_a_table_matches_by_name_by_path_or_by_a_longer_path(tmp_path):
    (tmp_path / "g.csv").write_text("file;leaf\nplot1_x;p\na\\plot2_y.jpg;q\n/data/b/z.jpg;r\n")
    assert names(assign(tmp_path, "g.csv")) == ["p", "q", "r"]


def test_a_recurring_name_follows_its_folder(tmp_path):
    (tmp_path / "g.csv").write_text("file,group\na/1.jpg,p\nb/1.jpg,q\n")
    assert names(assign(tmp_path, "g.csv", ["a/1.jpg", "b/1.jpg", "c/1.jpg"])) == ["p", "q", ""]
    (tmp_path / "g.csv").write_text("file,group\n1.jpg,p\n1.jpg,q\n")
    with pytest.raises(UserError, match="several groups: p, q"):
        assign(tmp_path, "g.csv", ["a/1.jpg"])


@pytest.mark.parametrize(
    ("source", "message"),
    [(r"tray(\d)", "matches none"), ("plot", "is not a file, a column"), ("(", "no file, column")],
)
def test_groups_that_match_nothing_are_an_error(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        assign(tmp_path, source)


def test_the_leaf_map_chooses_by_class_even_if_classes_are_renamed(tmp_path):
    leaves = {"hl 1": ["Soy:::1", "Apple:::1"], "hl 2": ["Apple:::1"], "hl 3": ["Soy:::2"]}
    (tmp_path / "map.json").write_text(json.dumps(leaves))
    files = ["c_0/u___HL 1.JPG", "c_0/v___HL 2 copy 2.jpg", "Soy/w___HL 1.JPG"]
    files += ["c_0/x___New 7.JPG", "c_0/y___New 7 copy.jpg"]
    index = assign(tmp_path, "map.json", files)
    assert names(index) == ["Apple:::1", "Apple:::1", "Soy:::1", "c_0:::new 7", "c_0:::new 7"]
    assert "matched 3 of 5" in index.notes[0]


@needs_real_photos
def test_the_real_leaf_map_gives_the_known_leaves():
    data = read_data(
        SHARED / "plantvillage", {"data.groups": SHARED / "plantvillage-leaf-map.json"}
    )
    known = {row["file"]: row["leaf"] for row in read_csv(SHARED / "plantvillage-leaves.csv")}
    mapped = set(itertools.chain(*read_json(SHARED / "plantvillage-leaf-map.json").values()))
    numbered = {file: leaf for file, leaf in known.items() if leaf in mapped}
    assert len(numbered) == 3658
    assert numbered.items() <= {Path(s.file).name: s.group for s in data.samples}.items()
    assert not any(sample.leak == "group" for sample in data.samples)
