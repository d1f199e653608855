"""Starting from an earlier run: what it was trained on is never scored again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import (
    make_trainer,
    read_csv,
    read_json,
    refusal,
    run_tiny,
    tiny_arguments,
    write_photos,
)

import plantjax
from plantjax.runs import checkpoints

BRIEF = {"train.epochs": 1, "data.test_views": "centre"}
BY_PLANT = {"data.groups": r"(plant\d+)_"}


def rows(run, *splits):
    return [row for row in read_csv(run / "split.csv") if row["split"] in splits]


def facts(run, fact, *splits):
    return {row[fact] for row in rows(run, *splits)}


def plants(root, numbers, shot):
    names = [f"{c}/plant{4 * n + i}_{shot}.png" for i, c in enumerate("abcd") for n in numbers]
    return write_photos(root, names)


def test_the_head_is_kept_only_for_the_same_classes(leaves, finished, tmp_path):
    best = checkpoints.read_weights(
        checkpoints.best(
            finished / "checkpoints", read_json(finished / "result.json")["best_epoch"]
        )
    )
    for data, kept in ((leaves, True), (plants(tmp_path, range(5), "x"), False)):  # Four each.
        trainer = make_trainer(data, {"model.pretrained": finished})
        start = trainer.initial_state().weights.by_name()
        differing = {name for name in best if not np.array_equal(best[name], start[name])}
        assert differing == (set() if kept else {"head.kernel", "head.bias"})
        assert ("with a new head" in " ".join(trainer.plan.notes)) != kept


def test_no_generation_is_scored_on_what_an_earlier_one_trained_on(
    leaves, finished, tmp_path, capsys
):
    child, grandchild = tmp_path / "child", tmp_path / "grandchild"
    run_tiny(
        plants(tmp_path / "other", range(5), "x"), child, BRIEF | {"model.pretrained": finished}
    )
    renamed = tmp_path / "renamed"
    for i, path in enumerate(sorted(leaves.glob("*/*"))):
        (renamed / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, renamed / path.parent.name / f"{i}.jpg")
    run_tiny(renamed, grandchild, BRIEF | {"model.pretrained": child, "data.split_seed": 1})
    assert "An earlier run trained on 52 of these photos" in capsys.readouterr().out
    assert "An earlier run trained on 52" in (grandchild / "report.html").read_text()
    assert len(rows(grandchild, "val", "test")) == 24
    assert not facts(grandchild, "sha256", "val", "test") & facts(finished, "sha256", "train")


def test_a_given_split_loses_its_trained_photos(leaves, finished, tmp_path, capsys):
    data = write_photos(
        tmp_path / "data",
        [f"{s}/{c}/{i}.jpg" for s in ("train", "val", "test") for c in "ab" for i in range(3)],
    )
    shutil.copy(leaves / rows(finished, "train")[0]["file"], data / "test/a/old.jpg")
    settings = BRIEF | {"model.pretrained": finished}
    result = run_tiny(data, tmp_path / "run", settings)
    assert "1 that your split holds out are left out" in capsys.readouterr().out
    assert facts(tmp_path / "run", "file", "unused") == {"test/a/old.jpg"}
    assert len(read_csv(tmp_path / "run/predictions.csv")) == 12
    assert run_tiny(data, tmp_path / "run", settings) == result
    assert plantjax.load(tmp_path / "run").evaluate(data) == pytest.approx(result["test"])
    assert "Left out 1 photos: the run or one that it builds on" in capsys.readouterr().out


def test_an_ancestors_groups_hold_though_it_is_gone_and_the_child_names_none(tmp_path, capsys):
    parent, child = tmp_path / "parent", tmp_path / "child"
    run_tiny(plants(tmp_path / "may", range(6), "may"), parent, BRIEF | BY_PLANT)
    trained = facts(parent, "group", "train")
    june = plants(plants(tmp_path / "june", range(12), "am"), range(12), "pm")
    run_tiny(june, child, BRIEF | {"model.pretrained": parent})
    held_out = facts(child, "group", "val", "test")
    assert len(held_out) >= 8
    assert not held_out & (trained | facts(child, "group", "train"))

    run_tiny(
        plants(tmp_path / "far", range(50, 55), "x"),
        tmp_path / "last",
        BRIEF | {"model.pretrained": child},
    )
    shutil.rmtree(parent)
    shutil.rmtree(child)
    capsys.readouterr()
    plantjax.load(tmp_path / "last").evaluate(plants(tmp_path / "july", range(12), "july"))
    assert f"Scoring {len(held_out)} photos" in capsys.readouterr().out
    (tmp_path / "last/ancestry.json").unlink()
    assert "ancestry.json is missing" in refusal(
        capsys, ["evaluate", tmp_path / "last", "--data", june]
    )


def test_a_new_photo_in_a_group_with_a_trained_one_is_left_out(leaves, finished, tmp_path, capsys):
    old = rows(finished, "train")[0]
    write_photos(tmp_path, ["sibling.jpg", "stranger.jpg"])
    shutil.copy(leaves / old["file"], tmp_path / "old.jpg")
    table = "file,label,group\nold.jpg,rust,1\nsibling.jpg,rust,1\nstranger.jpg,rust,2\n"
    (tmp_path / "labels.csv").write_text(table)
    plantjax.load(finished).evaluate(tmp_path)
    assert "Left out 2 photos" in capsys.readouterr().out


def test_a_table_of_groups_holds_after_it_has_been_deleted(tmp_path, capsys):
    may, june = (plants(tmp_path / shot, range(6), shot) for shot in ("may", "june"))
    table = tmp_path / "plants.csv"
    names = [path.name for root in (may, june) for path in root.glob("*/*")]
    table.write_text("file,group\n" + "".join(f"{name},{name.split('_')[0]}\n" for name in names))
    run_tiny(may, tmp_path / "parent", BRIEF | {"data.groups": table})
    table.unlink()
    own_groups = {"data.groups": r"plant(\d+_june)", "model.pretrained": tmp_path / "parent"}
    run_tiny(june, tmp_path / "child", BRIEF | own_groups)
    held_out = {
        Path(file).name.split("_")[0] for file in facts(tmp_path / "child", "file", "val", "test")
    }
    assert held_out == facts(tmp_path / "parent", "group", "val", "test")
    plantjax.load(tmp_path / "child").evaluate(plants(tmp_path / "july", range(2), "july"))
    assert f"groups, {table}, do not apply" in capsys.readouterr().out


def test_what_cannot_work_is_refused(leaves, finished, tmp_path, capsys):
    def message(data, settings):
        return refusal(capsys, tiny_arguments(data, tmp_path / "run", settings))

    start = {"model.pretrained": finished}
    assert "Set model.name=small_cnn" in message(leaves, start | {"model.name": "resnet18"})
    for row in rows(finished, "train"):
        (tmp_path / "seen" / row["target"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(leaves / row["file"], tmp_path / "seen" / row["file"])
    assert "trained on 52 of these 52" in message(tmp_path / "seen", start)
    unfinished = shutil.copytree(finished, tmp_path / "unfinished")
    (unfinished / "result.json").unlink()
    assert "has not finished" in message(leaves, {"model.pretrained": unfinished})
