"""The count task, and the pipeline from photo to mask to count."""

import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from support import (
    assert_same_run,
    augmented_masks,
    batch_metrics,
    interrupt,
    make_trainer,
    read_csv,
    read_epochs,
    read_json,
    refusal,
    run_cli,
    run_tiny,
    tiny_arguments,
    write_photos,
)

import plantjax
from plantjax.augment import Augmenter, Cropping
from plantjax.augment.preprocessing import Preprocessing
from plantjax.tasks.count import Count

COUNTER = {"task": "count", "data.test_views": "flips", "data.image_size": 48}


@pytest.fixture(scope="module")
def counter(rosettes, segmenter, tmp_path_factory):
    """On another split than its segmenter's, which is then deleted."""
    folder = tmp_path_factory.mktemp("counter")
    given = shutil.copytree(segmenter, folder / "given")
    run_tiny(rosettes, folder / "run", COUNTER | {"model.segmenter": given, "data.split_seed": 1})
    shutil.rmtree(given)
    return folder / "run"


def files(run, *splits):
    return {row["file"] for row in read_csv(run / "split.csv") if row["split"] in splits}


def test_metrics_are_the_challenges_on_whole_counts():
    task, truth = Count((), mean=5, spread=2), np.int32([5, 3, 8, 0])
    estimates = np.float32([5.4, 4.6, 6.9, -1.2])
    found = batch_metrics(task, (estimates[:, None] - 5) / 2, truth)
    loss = metrics.mean_squared_error(truth, estimates)
    assert found == pytest.approx(
        {"mse": 1.25, "dic": 0.25, "abs_dic": 0.75, "agreement": 0.5, "loss": loss}
    )


@pytest.mark.parametrize(
    "strengths",
    [{"crop": 0.9}, {"rotation": 180}, {"crop": 0.5, "rotation": 45, "vertical_flip": 0.5}],
)
def test_no_augmentation_cuts_a_corner_off_a_counted_image(strengths):
    corners = np.zeros((64, 40, 60), np.uint8)
    for number, (y, x) in enumerate([(0, 0), (0, 56), (36, 0), (36, 56)], 1):
        corners[:, y : y + 4, x : x + 4] = number
    batch = jax.random.key(0), np.arange(64), corners, np.tile([40, 60], (64, 1))
    for cropping in (Cropping.NEVER, Cropping.ALWAYS):
        augmenter = Augmenter(strengths, Preprocessing(96, 1, fit="squash"), cropping)
        whole = [{1, 2, 3, 4} <= set(np.unique(m)) for m in augmented_masks(augmenter, *batch)]
        assert all(whole) == (cropping is Cropping.NEVER)


def test_a_counter_learns_from_photos_and_a_table_alone(tmp_path):
    rng, rows = np.random.default_rng(0), ["file,count"]
    (tmp_path / "data").mkdir()
    for i in range(200):
        cells = rng.random((4, 4)) < rng.uniform(0.1, 0.8)
        Image.fromarray(np.uint8(np.kron(cells, np.pad(np.full((4, 4), 255), 2)))).save(
            tmp_path / f"data/{i}.png"
        )
        rows.append(f"{i}.png,{cells.sum()}")
    (tmp_path / "data/labels.csv").write_text("\n".join(rows))
    settings = {
        "data.image_size": 32,
        "train.epochs": 8,
        "optim.name": "adam",
        "optim.schedule": "cosine",
    }
    plain = {f"augment.{name}": 0 for name in ("crop", "brightness", "contrast")}
    result = run_tiny(tmp_path / "data", tmp_path / "run", COUNTER | settings | plain)
    assert result["test"]["mse"] < 2  # Guessing the mean gets 13.


def test_the_counter_is_scored_on_nothing_that_its_segmenter_trained_on(counter, segmenter):
    assert files(counter, "val", "test") == files(segmenter, "val", "test")
    assert files(counter, "test") != files(segmenter, "test")


def test_it_trains_on_the_predicted_masks(rosettes, segmenter):
    trainer = make_trainer(rosettes, COUNTER | {"model.segmenter": segmenter}, segmenter=segmenter)
    input_masks, run = np.asarray(trainer.val_feed.load(0)["input_masks"]), plantjax.load(segmenter)
    answers = run._inference.outputs(run.split("val").sources)
    expected = [run.task.mask(answer.output, (48, 48)) for answer in answers]
    np.testing.assert_array_equal(input_masks[: len(expected)], expected)
    inputs = np.asarray(trainer.train_feed.load(0)["inputs"])
    assert set(np.unique(inputs[..., 3])) == {0, 1}
    greenness = inputs[..., 1] - inputs[..., 0]
    assert greenness[inputs[..., 3] == 1].mean() > greenness[inputs[..., 3] == 0].mean() + 0.5


def test_a_moved_counter_goes_from_photo_to_mask_to_count_alone(
    rosettes, counter, segmenter, tmp_path
):
    scored = [row for row in read_csv(counter / "predictions.csv") if row["split"] == "test"]
    (tmp_path / "photos").mkdir()
    for i, row in enumerate(scored):
        shutil.copy(rosettes / row["file"], tmp_path / f"photos/{i}.png")
    moved = shutil.copytree(counter, tmp_path / "moved")
    run_cli(
        "predict",
        moved,
        tmp_path / "photos",
        "--out",
        tmp_path / "p.csv",
        "--masks",
        tmp_path / "m",
    )
    rows = read_csv(tmp_path / "p.csv")
    assert [row["estimate"] for row in rows] == [row["estimate"] for row in scored]
    with Image.open(tmp_path / "m/0.png") as mask:
        (alone,) = plantjax.load(segmenter).predict(tmp_path / "photos/0.png")
        np.testing.assert_array_equal(mask, 255 * alone["mask"])
    assert int(rows[0]["area_pixels"]) == alone["area_pixels"]
    errors = [int(row["count"]) - int(row["truth"]) for row in scored]
    assert read_json(counter / "result.json")["test"]["mse"] == pytest.approx(
        np.mean(np.square(errors))
    )
    assert "Predicted against true counts" in (counter / "report.html").read_text()
    assert (
        next(plantjax.load(moved).explain(rosettes / scored[0]["file"]))["truth"]
        == scored[0]["truth"]
    )


def test_final_validation_sees_what_each_epochs_did(counter):
    result = read_json(counter / "result.json")
    assert result["val"] == pytest.approx(
        read_epochs(counter)[result["best_epoch"] - 1]["val"], 1e-4
    )


def test_one_command_trains_both_and_resumes_either(rosettes, tmp_path, capsys):
    settings = COUNTER | {"model.segmenter": "demo_segment"}
    settings |= {"segmenter.train.epochs": 2, "segmenter.data.image_size": 16}
    assert "not a metric" in refusal(
        capsys, tiny_arguments(rosettes, tmp_path / "alone", settings | {"train.watch": "iou"})
    )
    assert not (tmp_path / "alone").exists()
    run_tiny(rosettes, tmp_path / "alone", settings)
    assert read_json(tmp_path / "alone/segmenter/result.json")["epochs"] == 2
    assert files(tmp_path / "alone", "test") == files(tmp_path / "alone/segmenter", "test")
    for steps in (5, 9):  # In the segmenter's second epoch, and then in the counter's.
        interrupt(rosettes, tmp_path / "resumed", steps, settings)
    run_tiny(rosettes, tmp_path / "resumed", settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "alone", 0)


def test_a_submission_has_cvppps_file_for_each_directory(rosettes, counter, tmp_path, capsys):
    run_cli("predict", counter, rosettes, "--submission", "--out", tmp_path / "entry")
    for name in ("A1", "A2", "A3"):
        ours, true = (
            (root / f"{name}.csv").read_text() for root in (tmp_path / "entry", rosettes / name)
        )
        assert re.sub(r", \d+\n", ";", ours) == re.sub(r", \d+\n", ";", true)
    submit = ["predict", counter, rosettes / "A1/plant001_rgb.png", "--submission", "--out"]
    assert "taken for your data" in refusal(capsys, [*submit, rosettes / "A1"])


def test_a_tables_columns_are_carried_through_and_plotted(counter, tmp_path, capsys):
    write_photos(tmp_path, ["images/a.jpg", "images/b.jpg"])
    rows = ["a;$x$ 1;2027-03-01;007;4", "b.jpg;$x$ 1;2027-03-09;=1+1;5", "lost.jpg;2;2027-03-09;;6"]
    table = tmp_path / "plants.csv"
    table.write_text("\n".join(["Photo;Plant ID;Date;note;count", *rows]))
    run_cli("predict", counter, table, "--out", tmp_path / "p.csv")
    predicted = read_csv(tmp_path / "p.csv")
    carried = [
        (row["file"], row["note"], row["given_count"], bool(row["error"])) for row in predicted
    ]
    assert carried == [
        ("a", "007", "4", False),
        ("b.jpg", "'=1+1", "5", False),
        ("lost.jpg", "", "6", True),
    ]
    plot = (tmp_path / "p-growth.svg").read_text()
    assert all(text in plot for text in (">$x$ 1<", "plant area", "leaves", "Date"))

    assert "holds something else" in refusal(capsys, ["predict", counter, table, "--out", table])
    table.write_text(table.read_text().replace("2027-03-01", "01/03/2027"))
    predict = ["predict", counter, table, "--out", tmp_path / "q.csv"]
    assert "holds '01/03/2027'" in refusal(capsys, [*predict, "--time-column=date"])
    run_cli(*predict, "--masks", tmp_path / "masks")
    assert "Drawing no growth curves" in capsys.readouterr().out
    run_cli(*predict)
    assert "taken for your data" in refusal(capsys, [*predict, "--masks", tmp_path / "images/m"])
    assert not (tmp_path / "q-growth.svg").exists()


def test_mistakes_name_their_remedy(rosettes, leaves, finished, counter, tmp_path, capsys):
    def message(data, settings):
        return refusal(capsys, tiny_arguments(data, tmp_path / "run", COUNTER | settings))

    assert "Found no counts" in message(leaves, {})
    assert "not a segmenter's run" in message(rosettes, {"model.segmenter": finished})
    assert "neither a run folder nor a config" in message(rosettes, {"model.segmenter": "runs/x"})
    assert "would cut off" in message(rosettes, {"data.fit": "crop"})
    predict = ["predict", finished, "--split=val", "--out", tmp_path / "p.csv"]
    assert "--masks needs" in refusal(capsys, [*predict, "--masks", tmp_path / "m"])
    assert "Tiles are for" in refusal(capsys, [*predict, "--tile=64"])


def test_a_tables_own_counts_are_not_drawn_as_a_segmenters(rosettes, segmenter, tmp_path):
    photos = sorted(rosettes.glob("A1/*_rgb.png"))[:3]
    rows = "".join(f"{photo},p,{day},5\n" for day, photo in enumerate(photos))
    (tmp_path / "t.csv").write_text("file,plant,day,count\n" + rows)
    run_cli("predict", segmenter, tmp_path / "t.csv", "--out", tmp_path / "sizes.csv")
    plot = (tmp_path / "sizes-growth.svg").read_text()
    assert "plant area" in plot
    assert "leaves" not in plot
