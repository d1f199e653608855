"""Photos that leak in a user's own split count in no headline, best epoch or ranking."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support import read_csv, read_epochs, read_json, refusal, run_cli, run_tiny, write_photos

import plantjax
from plantjax.app import cards
from plantjax.data import generated

CENTRE = {"data.test_views": "centre"}


def write_leaky(root, clean_per_class):
    """Val and test each have three copies of training photos per class, and some new photos."""
    generated.write("leaves", root / "train", 8 + 2 * clean_per_class)
    for folder in filter(lambda path: path.is_dir(), (root / "train").iterdir()):
        photos = sorted(folder.iterdir())
        for split in ("val", "test"):
            (root / split / folder.name).mkdir(parents=True)
            for i in range(clean_per_class):
                photos.pop().rename(root / split / folder.name / f"new{i}.jpg")
            for i in range(3):
                shutil.copy(photos[i], root / split / folder.name / f"leak{i}.jpg")
    return root


def mean_of(run, split, column, *, with_leaks):
    rows = [row for row in read_csv(run / "predictions.csv") if row["split"] == split]
    rows = [row for row in rows if with_leaks or "leak" not in row["file"]]
    return np.mean([float(row[column]) for row in rows])


def test_scores_the_best_epoch_and_a_ranking_are_without_the_leaks(tmp_path, capsys):
    data, run = write_leaky(tmp_path / "data", 3), tmp_path / "run"
    result = run_tiny(data, run, CENTRE)
    said = capsys.readouterr().out
    assert said.index("12 of 24 test photos") < said.index("epoch 1/") < said.index("test as given")
    assert result["images"] == {"val": 12, "val_as_given": 24, "test": 12, "test_as_given": 24}
    for key in result["images"]:
        expected = mean_of(run, key.split("_")[0], "loss", with_leaks="given" in key)
        assert result[key]["loss"] == pytest.approx(expected, abs=1e-5)
    assert read_epochs(run)[result["best_epoch"] - 1]["val"] == pytest.approx(result["val"], 1e-4)
    assert "test as given (leaking)" in (run / "report.html").read_text()
    assert plantjax.load(run).evaluate() == pytest.approx(result["test"])

    run_cli("compare", run, shutil.copytree(run, tmp_path / "copy"), "--out", tmp_path / "out")
    row = read_csv(tmp_path / "out/summary.csv")[0]
    assert float(row["val_loss"]) == pytest.approx(result["val"]["loss"], abs=1e-5)
    assert "leaking" not in (tmp_path / "out/summary.md").read_text()


def test_with_under_ten_photos_left_there_is_only_a_score_that_is_marked(tmp_path, capsys):
    data, run = write_leaky(tmp_path / "data", 2), tmp_path / "run"
    result = run_tiny(data, run, CENTRE)
    assert (result["val"], result["test"], result["validation_leaks"]) == ({}, {}, True)
    assert result["images"] == {"val_as_given": 20, "test_as_given": 20}
    scores = [line for line in capsys.readouterr().out.splitlines() if "accuracy" in line]
    assert len(scores) == 5
    assert all("(leaking)" in line for line in scores)
    assert all(epoch["validation_leaks"] for epoch in read_epochs(run))
    assert "leaking" in cards.about(plantjax.load(run))
    run_cli("evaluate", run, "--out", tmp_path / "e.json")
    marked = {f"{name}_as_given": value for name, value in result["test_as_given"].items()}
    assert read_json(tmp_path / "e.json") == pytest.approx(marked)
    run_cli("compare", run, shutil.copytree(run, tmp_path / "copy"), "--out", tmp_path / "out")
    row = read_csv(tmp_path / "out/summary.csv")[0]
    assert (row["val_leaks"], row["test_leaks"]) == ("True", "True")
    assert ", leaking" in (tmp_path / "out/summary.html").read_text()


def test_reencoded_training_photos_are_not_scored_though_the_originals_are_gone(
    leaves, tmp_path, capsys
):
    data, run, other = shutil.copytree(leaves, tmp_path / "data"), tmp_path / "run", tmp_path / "o"
    result = run_tiny(data, run, {"train.epochs": 1})
    for row in read_csv(run / "split.csv"):
        path = other / row["target"] / f"{row['split']}-{row['sha256'][:8]}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if row["split"] == "train":
            with Image.open(data / row["file"]) as photo:
                photo.resize((80, 80)).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
        elif row["split"] == "test":
            shutil.copy(data / row["file"], path)
    shutil.rmtree(data)
    assert plantjax.load(run).evaluate(other) == pytest.approx(result["test"])
    assert "Left out 52 photos" in capsys.readouterr().out

    # A descendant holds none of them out, and remembers them for its own `evaluate`.
    strangers = write_photos(tmp_path / "s", [f"{c}/{i}.png" for c in "ab" for i in range(8)])
    run_tiny(strangers, tmp_path / "child", {"train.epochs": 1, "model.pretrained": run})
    run_tiny(other, tmp_path / "last", {"train.epochs": 1, "model.pretrained": tmp_path / "child"})
    rows = read_csv(tmp_path / "last/split.csv")
    assert {row["split"] for row in rows if "train-" in row["file"]} == {"train"}
    (run / "signatures.npz").write_bytes(b"PK")
    assert "signatures.npz is missing" in refusal(capsys, ["evaluate", run, "--data", other])
