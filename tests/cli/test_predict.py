import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from support import read_csv, read_json, refusal, run_cli, run_tiny, write_photos

import plantjax
from plantjax.core import hardware
from plantjax.core.devices import Devices


def scored(workdir, split="test"):
    return [row for row in read_csv(workdir / "predictions.csv") if row["split"] == split]


def test_predict_on_the_test_files_gives_the_labels_that_were_scored(leaves, finished, tmp_path):
    rows = scored(finished)
    run_cli(
        "predict", finished, *(leaves / row["file"] for row in rows), "--out", tmp_path / "p.csv"
    )
    predicted = read_csv(tmp_path / "p.csv")
    labels, truth = [row["label"] for row in predicted], [row["truth"] for row in rows]
    assert labels == [row["label"] for row in rows]
    assert [row["confidence"] for row in predicted] == [row["confidence"] for row in rows]
    result = read_json(finished / "result.json")["test"]
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(truth, labels))
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(truth, labels, average="macro"))


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_split_can_stand_in_for_files(finished, tmp_path, split):
    run_cli("predict", finished, "--split", split, "--out", tmp_path / "p.csv")
    rows = [(row["file"], row["label"]) for row in read_csv(tmp_path / "p.csv")]
    assert rows == [(row["file"], row["label"]) for row in scored(finished, split)]
    run_cli("evaluate", finished, "--split", split, "--out", tmp_path / "e.json")
    assert read_json(tmp_path / "e.json") == pytest.approx(
        read_json(finished / "result.json")[split]
    )


def test_a_moved_run_works_with_its_data_gone(leaves, tmp_path, capsys, empty_cache):
    data = shutil.copytree(leaves, tmp_path / "data")
    result = run_tiny(data, tmp_path / "run")
    shutil.rmtree(data)
    shutil.rmtree(empty_cache)
    assert run_tiny(data, tmp_path / "run") == result
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    first = scored(moved)[0]
    assert plantjax.load(moved).predict(leaves / first["file"])[0]["label"] == first["label"]
    assert "--data DIR --split test" in refusal(capsys, ["evaluate", moved])
    assert plantjax.load(moved).evaluate(leaves, "test") == pytest.approx(result["test"])


def test_paths_images_and_arrays_predict_alike(finished, tmp_path):
    path = write_photos(tmp_path, ["a.png"], (50, 80)) / "a.png"
    trained = plantjax.load(finished)
    with Image.open(path) as photo:
        pixels = np.asarray(photo)
        rows = trained.predict([path, str(tmp_path), photo, pixels])
    rows += trained.predict(pixels) + trained.predict(np.stack([pixels] * 2))
    assert len(rows) == 7
    for row in rows:
        assert row["probabilities"] == pytest.approx(rows[0]["probabilities"], abs=1e-6)
    assert "expected uint8" in trained.predict(pixels / 255)[0]["error"]
    assert trained.predict([]) == []


def test_a_bad_photo_gets_a_row_and_the_others_results(finished, tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", ["1.jpg", "10.jpg"])
    (photos / "2.jpg").write_text("not a photo")
    out = tmp_path / "p.csv"
    run_cli("predict", finished, photos, "--out", out)
    rows = read_csv(out)
    assert [(bool(r["label"]), bool(r["error"])) for r in rows] == [(1, 0), (0, 1), (1, 0)]
    assert "2.jpg" in refusal(capsys, ["predict", finished, photos, "--submission", "--out", out])
    assert "None of the" in refusal(capsys, ["predict", finished, photos / "2.jpg", "--out", out])
    assert read_csv(out) == rows


def test_a_submission_has_a_probability_per_class_in_numeric_order(tmp_path, capsys):
    data = write_photos(tmp_path / "data", [f"c_{c}/{i}.jpg" for c in range(12) for i in range(3)])
    run_tiny(data, tmp_path / "run", {"train.epochs": 1})
    command = ["predict", tmp_path / "run", "--submission", "--out", tmp_path / "s.csv"]
    run_cli(*command, data / "c_3")
    rows = read_csv(tmp_path / "s.csv")
    assert list(rows[0]) == ["filename", *(f"c_{c}" for c in range(12))]
    assert [row.pop("filename") for row in rows] == ["0.jpg", "1.jpg", "2.jpg"]
    assert [sum(map(float, row.values())) for row in rows] == pytest.approx([1, 1, 1])
    assert "would be one name" in refusal(capsys, [*command, data])


def test_other_data_is_matched_by_class_name_and_never_includes_training_photos(
    leaves, finished, tmp_path, capsys
):
    test = [row for row in scored(finished) if row["truth"] == "rust"]
    trained = next(row for row in read_csv(finished / "split.csv") if row["split"] == "train")
    (tmp_path / "rust").mkdir()
    for i, row in enumerate([*test, trained]):
        shutil.copy(leaves / row["file"], tmp_path / "rust" / f"{i}.jpg")
    accuracy = plantjax.load(finished).evaluate(tmp_path)["accuracy"]
    assert accuracy == pytest.approx(np.mean([row["label"] == "rust" for row in test]))
    assert "Left out 1 photos" in capsys.readouterr().out
    write_photos(tmp_path, ["blight/a.jpg"])
    assert "blight" in refusal(capsys, ["evaluate", finished, "--data", tmp_path])


def test_out_replaces_an_earlier_output_but_never_a_users_file(finished, tmp_path, capsys):
    predict = ["predict", finished, "--split=val", "--out"]
    for command in (predict, predict, ["evaluate", finished, "--out"], predict):
        run_cli(*command, tmp_path / "out")
    (tmp_path / "labels.csv").write_text("file,label\na.jpg,rust\n")
    assert "holds something else" in refusal(capsys, [*predict, tmp_path / "labels.csv"])
    assert read_csv(tmp_path / "labels.csv") == [{"file": "a.jpg", "label": "rust"}]


def test_other_photos_of_a_trained_group_are_left_out(leaves, tmp_path, capsys):
    run_tiny(leaves, tmp_path / "run", {"data.groups": r"/(\w+_\d+)\.", "train.epochs": 1})
    rows = read_csv(tmp_path / "run/split.csv")
    write_photos(tmp_path / "again", [row["file"] for row in rows])
    plantjax.load(tmp_path / "run").evaluate(tmp_path / "again")
    assert "Left out 52 photos" in capsys.readouterr().out


def test_mistakes_name_their_cause(finished, tmp_path, capsys):
    out = ["--out", tmp_path / "p.csv"]
    assert "no file or folder" in refusal(capsys, ["predict", finished, tmp_path / "x.jpg", *out])
    assert "Found no photos" in refusal(capsys, ["predict", finished, tmp_path, *out])
    assert "Give either photos" in refusal(capsys, ["predict", finished, *out])
    assert "not a run folder" in refusal(capsys, ["evaluate", tmp_path])
    assert "holds something else" in refusal(
        capsys, ["evaluate", finished, "--out", finished / "result.json"]
    )
    damaged = shutil.copytree(finished, tmp_path / "damaged")
    shutil.rmtree(damaged / "checkpoints")
    assert "missing or damaged" in refusal(capsys, ["evaluate", damaged])


def test_a_platforms_larger_batches_give_the_same_predictions(leaves, finished, monkeypatch):
    photos, rows, shard = sorted(leaves.glob("*/*"))[:20], [], Devices.shard

    def watched(devices, batch):
        rows.append(len(batch[0]))
        return shard(devices, batch)

    monkeypatch.setattr(Devices, "shard", watched)
    on_cpu = plantjax.load(finished).predict(photos)
    monkeypatch.setattr(hardware, "start", lambda: hardware.GPU)
    on_gpu = plantjax.load(finished).predict(photos)
    assert rows == [40] * 5 + [320]  # Ten views of each photo.
    for small, large in zip(on_cpu, on_gpu, strict=True):
        assert large["probabilities"] == pytest.approx(small["probabilities"], abs=1e-5)
