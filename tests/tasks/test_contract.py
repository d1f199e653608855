"""What every task must do. `locate.py` defines one outside the package, and is held to the same."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import (
    batch_metrics,
    read_csv,
    read_json,
    refusal,
    run_cli,
    run_tiny,
    split_data,
    tiny_arguments,
)

import plantjax
from plantjax.augment import Augmenter, Cropping
from plantjax.augment.preprocessing import VIEWS, Preprocessing
from plantjax.config import build
from plantjax.runs import scoring
from plantjax.tasks import TASKS, metrics

LOCATE = Path(__file__).with_name("locate.py")


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    """A finished run of the task in locate.py, on green discs. The task is then forgotten."""
    root, rng, rows = tmp_path_factory.mktemp("locate"), np.random.default_rng(0), ["file,centre"]
    (root / "data").mkdir()
    for i, (x, y) in enumerate(rng.uniform(0.15, 0.85, (200, 2))):
        photo = Image.fromarray(rng.integers(0, 90, (40, 40, 3), np.uint8))
        ImageDraw.Draw(photo).circle((40 * x - 0.5, 40 * y - 0.5), 5, "lime")
        photo.save(root / f"data/{i}.png")
        rows.append(f"{i}.png,{x:.3f} {y:.3f}")
    (root / "data/labels.csv").write_text("\n".join(rows))
    data = f"--config.data.path={root / 'data'}"
    run_cli("--config", LOCATE, data, "--config.train.devices=1", "--workdir", root / "run")
    del TASKS["locate"]
    return root / "run"


@pytest.fixture(scope="module")
def counter(rosettes, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "counter"
    run_tiny(rosettes, workdir, {"task": "count", "data.test_views": "flips", "train.epochs": 1})
    return workdir


RUNS = {"classify": "finished", "segment": "segmenter", "count": "counter", "locate": "located"}


@pytest.fixture(params=[*TASKS, "locate"])
def run(request):
    folder = request.getfixturevalue(RUNS[request.param])
    yield plantjax.load(folder, LOCATE)
    del TASKS["locate"]


def test_a_new_task_learns_predicts_and_reports(located, tmp_path, capsys):
    assert read_json(located / "result.json")["test"]["distance"] < 0.1  # The mean gets 0.27.
    assert "x_error" in (located / "metrics.jsonl").read_text()
    report = (located / "report.html").read_text()
    assert "the centre of a plant" in report
    assert "off by 0." in report
    predict = ["predict", located, located.parent / "data/0.png", "--out", tmp_path / "p.csv"]
    assert "your own task 'locate'" in refusal(capsys, predict)
    run_cli(*predict, "--config", LOCATE)
    del TASKS["locate"]
    (row,), truth = read_csv(tmp_path / "p.csv"), read_csv(located.parent / "data/labels.csv")[0]
    assert [float(row["x"]), float(row["y"])] == pytest.approx(
        list(map(float, truth["centre"].split())), abs=0.15
    )


def test_the_audit_does_not_take_a_new_target_for_classes(located, tmp_path):
    data = f"--config.data.path={located.parent / 'data'}"
    run_cli("audit", "--config", LOCATE, data, "--out", tmp_path / "audit")
    del TASKS["locate"]
    counts = read_json(tmp_path / "audit/audit.json")["counts"]
    assert counts == {"all": {"train": 160, "val": 20, "test": 20}}


def test_a_headline_metric_without_a_range_is_refused(leaves, tmp_path, capsys, monkeypatch):
    known = TASKS["classify"].metrics
    monkeypatch.setitem(known, "accuracy", known["accuracy"]._replace(range=None))
    assert "first metric, accuracy" in refusal(capsys, tiny_arguments(leaves, tmp_path / "run"))


def test_a_point_is_projected_to_where_its_pixel_is_seen():
    photos, point = np.zeros((32, 40, 60, 3), np.uint8), np.float32([12, 45])
    photos[:, 10:14, 43:47] = 255
    strengths = {"crop": 0.5, "rotation": 180, "horizontal_flip": 0.5, "transpose": 0.5}
    augmenter = Augmenter(
        strengths, Preprocessing(64, 1, (0,) * 3, (1,) * 3, "squash"), Cropping.NEVER
    )
    batch = jax.random.key(0), np.arange(32), photos, np.tile([40, 60], (32, 1))
    images, windows = jax.jit(augmenter.__call__)(*batch)
    light = np.asarray(images[..., 0])
    seen = np.einsum("nyx,ayx->na", light, np.indices((64, 64)) + 0.5) / light.sum((1, 2))[:, None]
    projected = jax.vmap(lambda window: window.project(point))(windows)
    np.testing.assert_allclose(64 * projected, seen, atol=0.25)


def test_a_task_is_rebuilt_from_its_data_and_from_json(run):
    data = split_data(run.config)
    task = type(run.task).from_dataset(data, build.loss_options(run.config))
    assert task.classes == run.task.classes
    assert json.loads(json.dumps(task.constants)) == run.task.constants
    stored = data.target.from_record(json.loads(json.dumps(data.target.record())))
    assert stored.describe_encoding() == data.target.describe_encoding()


def test_the_result_has_every_metric_that_is_known_for_each_photo(run):
    known = [name for name, metric in run.task.metrics.items() if metric.range]
    assert list(run.task.metrics)[-1] == "loss"
    assert list(run.result["test"]) == list(run.result["intervals"]["test"]) == known
    assert run.evaluate() == pytest.approx(run.result["test"], rel=1e-4)


def test_predictions_csv_gives_the_results_metrics_and_predicts_rows(run):
    rows = [row for row in run.folder.read_predictions() if row["split"] == "test"]
    found = scoring.jackknife(run.task, rows, np.arange(len(rows)))
    assert {name: score.value for name, score in found.items()} == pytest.approx(
        run.result["test"], abs=1e-5
    )
    for row, prediction in zip(rows, run.predict(run.split("test")), strict=True):
        for name in run.task.columns:
            cell = prediction[name]
            assert type(cell)(row[name]) == pytest.approx(cell, abs=2e-3)


def test_sums_ignore_padding_and_the_loss_has_a_gradient(run):
    task, data, size = run.task, split_data(run.config), run.config.data.image_size
    labelled = data.labelled(data.samples_in("train")[:6], task.classes)
    targets = data.target.training_array(labelled, (size, size), [(size, size)] * 6)
    outputs = np.float32(np.random.default_rng(0).normal(size=(6, *task.output_shape(size))))
    padded = metrics.batch_sums(task, outputs, targets, np.float32([1, 1, 1, 1, 0, 0]))
    expected = batch_metrics(task, outputs[:4], targets[:4])
    assert metrics.compute(task, padded) == pytest.approx(expected, rel=1e-5)

    loss = task.training_loss(data, build.loss_options(run.config))
    assert loss(outputs, targets).shape == (6,)
    gradient = jax.grad(lambda outputs: loss(outputs, targets).sum())(outputs)
    assert np.isfinite(gradient).all()
    assert gradient.any()


def test_one_view_merges_to_the_same_prediction(run):
    task, shape = run.task, run.task.output_shape(8)
    output = np.float32(np.random.default_rng(0).normal(size=shape))
    merged = np.asarray(task.merge_views(output[None, None], VIEWS["centre"]))[0]
    before, after = (task.decode(one, (8, 8)) for one in (output, merged))
    assert [after[n] for n in task.columns] == pytest.approx([before[n] for n in task.columns])
