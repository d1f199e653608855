"""With only data.path, photos of one plant, leaf or source photo stay on one side."""

import collections
import hashlib
import shutil
from pathlib import Path

import pytest
from support import (
    SHARED,
    needs_real_photos,
    read_csv,
    read_data,
    read_json,
    run_tiny,
    write_photos,
)

import plantjax
from plantjax import UserError
from plantjax.data.index import Index, Sample
from plantjax.data.splits import inferred_groups, leaf_map, notes, variants


def table(root, photos=120, **columns):
    """Each column is a function of the photo's number."""
    write_photos(root, [f"{i}.png" for i in range(photos)])
    columns = {"file": "{}.png".format, "label": lambda i: "ab"[i // 4 % 2]} | columns
    rows = [columns, *([str(cell(i)) for cell in columns.values()] for i in range(photos))]
    (root / "labels.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    return root


def on_two_sides(data, unit):
    sides = collections.defaultdict(set)
    for sample in data.samples:
        sides[unit(sample.file)].update({sample.split} - {"gap"})
    assert data.samples_in("test")
    return [name for name, splits in sides.items() if len(splits) > 1]


def plant_of(file):
    return int(Path(file).stem) // 4


def index_of(files):
    return Index(Path(), [Sample(file, file.split("/")[0]) for file in files])


@pytest.mark.parametrize(
    "title",
    [
        "plant",
        "Plant ID",
        "plot",
        "pot_no",
        "Tree #",
        "leaf",
        "Plant (ID)",
        "subplot",
        "source_image",
    ],
)
def test_a_column_of_plants_is_a_group_unless_that_is_turned_off(tmp_path, title):
    data = read_data(table(tmp_path, **{title: lambda i: f"P{i // 4}"}))
    assert not on_two_sides(data, plant_of)
    assert f"from the column {title}: 120 photos in 30 groups" in " ".join(notes.collect(data))
    assert on_two_sides(read_data(tmp_path, {"data.groups": "none"}), plant_of)


def test_a_column_of_a_few_crops_is_no_group(tmp_path):
    data = read_data(table(tmp_path, plant=lambda i: ("tomato", "bell pepper", "Mais")[i % 3]))
    assert not any(sample.group for sample in data.samples)
    assert data.counts() == {"train": 96, "val": 12, "test": 12}


@pytest.mark.parametrize(
    ("plots", "chosen"),
    [(lambda i: i // 8, "the column plot"), (lambda i: i // 40, "the column plant")],
)
def test_of_several_columns_the_widest_with_enough_groups_is_taken(tmp_path, plots, chosen):
    data = read_data(table(tmp_path, leaf=lambda i: i % 4, plant=lambda i: i // 4, plot=plots))
    assert {sample.inferred for sample in data.samples} == {chosen}
    assert not on_two_sides(data, plant_of)


@pytest.mark.parametrize(
    "other",
    [
        {"leaf": lambda i: i % 4},
        {"tray": lambda i: i // 60},
        {"plot": lambda i: i // 60},
        {"plot": lambda i: i // 2 if i < 24 else "NA"},
        {"pot": lambda i: ("2L", "5L")[i % 2]},
        {"plant": lambda i: ("番茄", "玉米", "水稻")[i % 3]},
    ],
)
def test_a_column_of_treatments_or_with_gaps_does_not_hide_a_better_one(tmp_path, other):
    data = read_data(table(tmp_path, sample_id=lambda i: i // 4, **other))
    assert {sample.inferred for sample in data.samples} == {"the column sample_id"}


def test_splits_that_each_number_their_photos_do_not_share_sources():
    files = ["a/train/3.png", "a/train/3_flip.png", "a/test/3.png"]
    files += ["a/img7_aug0.png", "a/img7_orig.png", "a/flip_img7.png", "a/2026_aug_1.png"]
    assert variants.sources(index_of(files)) == ["a/train/3"] * 2 + [""] + ["a/img7"] * 3 + [""]


def test_too_few_inferred_groups_stop_the_run_and_name_the_way_out(tmp_path):
    with pytest.raises(UserError, match=r"inferred from the column plot; data\.groups=none"):
        read_data(table(tmp_path, plot=lambda i: i // 60))


def test_plants_in_paths_are_groups_but_the_numbers_of_photos_are_not(tmp_path):
    names = [f"{'ab'[p % 2]}/Plant_{p:02}_day{d}.png" for p in range(20) for d in range(3)]
    data = read_data(write_photos(tmp_path, names))
    assert not on_two_sides(data, lambda file: file[:10])
    numbered = index_of(f"{c}/leaf_{i}.jpg" for c in "abc" for i in range(20))
    assert not any(sample.group for sample in inferred_groups.infer(numbered).samples)


def test_a_split_by_date_keeps_its_sides_and_gets_a_note(tmp_path):
    table(tmp_path, plant=lambda i: i // 4, split=lambda i: "test" if i % 4 == 3 else "train")
    data = read_data(tmp_path)
    assert data.counts()["test"] == 30
    assert not any(sample.leak for sample in data.samples)
    assert "by the column plant, 30 held-out photos share" in " ".join(notes.collect(data))
    val, train = ({s.group for s in data.samples_in(name)} for name in ("val", "train"))
    assert len(val) >= 3
    assert not val & train
    named = read_data(tmp_path, {"data.groups": "plant"})
    assert {sample.leak for sample in named.samples_in("test")} == {"group"}


def exported(label, photo, variant):
    digest = hashlib.md5(f"{label}{photo}{variant}".encode()).hexdigest()
    return f"{label}/leaf{photo}_jpg.rf.{digest}.jpg"


def test_variants_of_one_photo_stay_together_and_in_a_given_split_they_leak(tmp_path):
    names = [exported(c, photo, v) for c in "ab" for photo in range(15) for v in range(3)]
    data = read_data(write_photos(tmp_path / "plain", names))
    assert not on_two_sides(data, lambda file: file.split("_")[0])
    assert len({sample.source for sample in data.samples}) == 30

    held_out = [exported("a", 3, 9), exported("a", 20, 0), exported("b", 21, 0)]
    write_photos(tmp_path / "given/train", names)
    data = read_data(write_photos(tmp_path / "given/test", held_out).parent)
    assert {s.file: s.leak for s in data.samples if s.leak} == {f"test/{held_out[0]}": "source"}


def test_other_tools_variants_are_found_but_no_ordinary_names():
    related = ["a/x.jpg", "a/x_flipLR.jpg", "a/x_rot90_aug_2.png", "a/x - Copy (2).jpg"]
    related += ["a/x_jpg.rf.0f.jpg", "a/a_original_x.jpg_08c42d78-aa7b-4106-b0c1-b260f898dcba.jpg"]
    others = ["b/x.jpg", "a/black_rot_1.jpg", "a/black_rot_2.jpg", "a/y.jpg", "a/y (2).jpg"]
    found = variants.sources(index_of(related + others))
    assert found == ["a/x"] * len(related) + [""] * len(others)


def test_plantvillage_in_plain_folders_is_split_by_leaf(tmp_path):
    # The map has each of these in fours, and lacks the mosaic virus.
    shots = {"spot": "Com.G_TgS_FL", "mosaic": "PSU_CG"}
    names = [f"{c}/{n}-f___{shots[c]} {n}.JPG" for c in shots for n in range(8240, 8252)]
    names += [f"mosaic/f___PSU_CG {n}.JPG" for n in range(2100, 2400, 10)]
    data = read_data(write_photos(tmp_path, names))
    leaves = [sample.source for sample in data.samples if sample.target == "spot"]
    assert leaves == [f"Tomato___Target_Spot:::{226 + i // 4}.0" for i in range(12)]
    assert not on_two_sides(data, lambda f: (f[0], int(f[-8:-4]) // (4 if f[0] == "s" else 50)))


def test_shots_that_the_leaf_map_lacks_are_held_out_with_gaps(tmp_path):
    names = [
        f"{c}/f___{s} {n}.JPG"
        for c, s in (("a", "PSU_CG"), ("b", "RS_NLB"))
        for n in range(1000, 1300)
    ]
    data = read_data(write_photos(tmp_path, names, (8, 8)))
    train, test = ([s.file for s in data.samples_in(name)] for name in ("train", "test"))
    assert min(abs(int(a[-8:-4]) - int(b[-8:-4])) for a in train for b in test if a[0] == b[0]) == 7


def test_an_export_of_plantvillage_keeps_its_leaves():
    names = [
        "u___FREC_Scab 3150.JPG",
        "FREC_Scab 3151_90deg.JPG",
        "u___FREC_Scab-3150_JPG.rf.0f.jpg",
    ]
    origins = leaf_map.origins(index_of(f"scab/{name}" for name in [*names, "My_leaf 3150.jpg"]))
    assert origins == [("Apple___Apple_scab:::46.0", "")] * 3 + [None]


@needs_real_photos
def test_the_packaged_leaf_map_is_the_authors_and_keeps_real_leaves_whole(tmp_path):
    assert leaf_map._packaged()[0] == leaf_map.read(SHARED / "plantvillage-leaf-map.json")
    for path in (SHARED / "plantvillage").glob("*/*/*"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        (tmp_path / path.parent.name / path.name).symlink_to(path)
    known = {row["file"]: row["leaf"] for row in read_csv(SHARED / "plantvillage-leaves.csv")}
    data = read_data(tmp_path, {"data.find_copies": False})
    assert not on_two_sides(data, lambda file: known[Path(file).name])


def test_groups_that_miss_most_photos_stop_the_run(tmp_path):
    table(tmp_path)
    with pytest.raises(UserError, match=r"matches only 20 of 120 photos. It misses 0\.png"):
        read_data(tmp_path, {"data.groups": r"^(1\d)\d\."})
    assert read_data(tmp_path, {"data.groups": r"^(\d)\d\."}).samples_in("test")


def test_a_later_run_keeps_guessed_groups_in_training_and_evaluate_only_notes_them(
    tmp_path, capsys
):
    brief = {"train.epochs": 1, "data.test_views": "centre"}
    run_tiny(table(tmp_path / "may", 48, plant=lambda i: i // 4), tmp_path / "parent", brief)
    june = table(tmp_path / "june", plant=lambda i: i // 4)
    for i, path in enumerate(
        write_photos(tmp_path / "new", [f"{i}x.png" for i in range(48)]).iterdir()
    ):
        shutil.move(path, june / f"{i}.png")
    run_tiny(june, tmp_path / "child", brief | {"model.pretrained": tmp_path / "parent"})
    trained, held_out = (
        {row["group"] for row in read_csv(tmp_path / run / "split.csv") if row["split"] in splits}
        for run, splits in (("parent", ["train"]), ("child", ["val", "test"]))
    )
    assert not trained & held_out
    assert read_json(tmp_path / "child/result.json")["images"]["test"] >= 12
    plantjax.load(tmp_path / "parent").evaluate(june)
    said = capsys.readouterr().out
    assert "Scoring 120 photos" in said
    assert f"{4 * len(trained)} scored photos have the name of an inferred group" in said
