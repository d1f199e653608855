import dataclasses
import os
import shutil
import time

import pytest
from support import (
    STABLE_SEED,
    assert_same_run,
    contents,
    interrupt,
    launch,
    read_csv,
    read_epochs,
    read_json,
    refusal,
    run_tiny,
    tiny_arguments,
    write_photos,
)

from plantjax import cli
from plantjax.core import hardware
from plantjax.runs import scoring
from plantjax.runs.folder import RunFolder
from plantjax.tasks import metrics
from plantjax.tasks.classify import Classify

LONGER = {"train.epochs": 40, "optim.decay_epochs": 20}


@pytest.fixture(scope="module")
def _stopped(leaves, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("stopped")
    interrupt(leaves, workdir, after_steps=10)  # Three steps into the second epoch.
    return workdir


@pytest.fixture
def stopped(_stopped, tmp_path):
    return shutil.copytree(_stopped, tmp_path / "run")


def test_a_killed_run_ends_as_one_left_alone(leaves, tmp_path, capsys):
    killed = tmp_path / "killed"
    # As here: the number of devices sets XLA's threads, and with them the order of its sums.
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    with launch(tiny_arguments(leaves, killed, LONGER), env=env) as process:
        while process.poll() is None and not list(killed.glob("checkpoints/latest-" + "?" * 10)):
            time.sleep(0.01)
        process.kill()
    assert not (killed / "result.json").exists()
    run_tiny(leaves, killed, LONGER)
    assert "Resuming at step" in capsys.readouterr().out
    run_tiny(leaves, tmp_path / "alone", LONGER)
    assert_same_run(killed, tmp_path / "alone", 0)


def test_a_resume_within_an_epoch_is_exact_from_a_copy_of_the_data(
    leaves, finished, stopped, capsys
):
    run_tiny(shutil.copytree(leaves, stopped.parent / "copy"), stopped)
    assert "Resuming at step 10" in capsys.readouterr().out
    assert_same_run(stopped, finished, 0)


def test_a_resume_may_use_other_devices_and_another_placement(leaves, on_one_device, tmp_path):
    interrupt(leaves, tmp_path, 10, STABLE_SEED)
    run_tiny(leaves, tmp_path, STABLE_SEED | {"train.devices": 4, "data.placement": "resident"})
    assert_same_run(tmp_path, on_one_device, 1e-4)


def test_a_resume_keeps_its_precision_on_hardware_that_prefers_another(
    leaves, finished, stopped, monkeypatch
):
    other = dataclasses.replace(hardware.start(), precision="bfloat16")
    monkeypatch.setattr(hardware, "start", lambda: other)
    assert run_tiny(leaves, stopped)["devices"]["precision"] == "float32"
    assert_same_run(stopped, finished, 0)


def test_a_resume_uses_the_stored_split(leaves, stopped):
    folder = RunFolder(stopped)
    swapped = folder.split.read_text().replace(",val,", ",x,").replace(",test,", ",val,")
    folder.split.write_text(swapped.replace(",x,", ",test,"))
    stored = {row["file"] for row in read_csv(folder.split) if row["split"] == "test"}
    run_tiny(leaves, stopped)
    assert {row["file"] for row in read_csv(folder.predictions) if row["split"] == "test"} == stored


def test_a_changed_recipe_is_refused_with_the_difference(leaves, stopped, capsys):
    before = contents(stopped)
    message = refusal(capsys, tiny_arguments(leaves, stopped, {"augment.crop": 0, "seed": 3}))
    assert "augment.crop: was 0.4, is now 0.0" in message
    assert "seed: was 0, is now 3" in message
    assert contents(stopped) == before


@pytest.mark.parametrize("run", ["stopped", "finished"])
def test_changed_data_is_refused_with_the_difference(leaves, tmp_path, capsys, request, run):
    copy = shutil.copytree(leaves, tmp_path / "copy")
    write_photos(copy, ["rust/rust_000.jpg", "rust/extra.jpg"])
    (copy / "rust/rust_001.jpg").unlink()
    message = refusal(capsys, tiny_arguments(copy, request.getfixturevalue(run)))
    for line in ("rust_000.jpg: content changed", "extra.jpg: new", "rust_001.jpg: missing"):
        assert line in message


def test_changed_groups_are_refused(leaves, stopped, capsys):
    message = refusal(capsys, tiny_arguments(leaves, stopped, {"data.groups": r"(\w+_\d\d)"}))
    assert "group was '', is now 'healthy_00'" in message


def test_a_finished_run_is_final(leaves, finished, capsys, monkeypatch):
    before = contents(finished)
    monkeypatch.setattr(scoring, "score", lambda *_: pytest.fail("scored again"))
    result = run_tiny(leaves, finished)
    assert f"test: accuracy {result['test']['accuracy']:.4f}" in capsys.readouterr().out
    assert "train.epochs: was 3" in refusal(capsys, tiny_arguments(leaves, finished, LONGER))
    assert contents(finished) == before


def test_the_default_folder_follows_the_recipe_and_not_the_machine(leaves, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for overrides in ({}, {"train.devices": 2, "data.path": f"{leaves}/"}, {"seed": 1}):
        assert cli.main(tiny_arguments(leaves, None, {"train.epochs": 1} | overrides)) == 0
    seeds = [read_json(path)["config"]["seed"] for path in tmp_path.glob("runs/demo-*/config.json")]
    assert sorted(seeds) == [0, 1]


def test_a_live_run_keeps_a_second_one_out(leaves, stopped, capsys):
    with RunFolder(stopped).locked():
        assert "Another run is training" in refusal(capsys, tiny_arguments(leaves, stopped))


@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_someone_elses_folder_is_left_alone(leaves, tmp_path, capsys, name):
    (tmp_path / name).write_text("{}")
    assert "is not a run folder" in refusal(capsys, tiny_arguments(leaves, tmp_path))
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_no_run_is_written_inside_the_data(leaves, capsys):
    assert "lies inside the data" in refusal(capsys, tiny_arguments(leaves, leaves / "run"))
    assert not (leaves / "run").exists()


def test_the_best_few_and_the_latest_are_kept(leaves, tmp_path):
    result = run_tiny(
        leaves, tmp_path, {"train.epochs": 8, "train.keep_best": 2, "optim.decay_epochs": 0}
    )
    epochs = sorted(read_epochs(tmp_path), key=lambda e: (-e["val"]["accuracy"], e["val"]["loss"]))
    expected = {f"best-{epoch['epoch']:05}" for epoch in epochs[:2]} | {"latest-0000000056"}
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == expected
    assert result["best_epoch"] == epochs[0]["epoch"]


def test_the_best_epoch_is_scored_and_not_the_last(leaves, tmp_path, monkeypatch):
    monkeypatch.setitem(Classify.metrics, "loss", metrics.LOSS._replace(better=metrics.HIGHER))
    result = run_tiny(leaves, tmp_path, {"train.select_by": "loss"})
    losses = [epoch["val"]["loss"] for epoch in read_epochs(tmp_path)]
    assert result["best_epoch"] < 3
    assert result["val"]["loss"] == pytest.approx(max(losses), 1e-5)


def test_plateaus_and_early_stopping_survive_a_resume(leaves, tmp_path, capsys, monkeypatch):
    # With no sign, no epoch beats the first, and each later one tries the patience.
    monkeypatch.setitem(Classify.metrics, "loss", metrics.LOSS._replace(better=metrics.NEITHER))
    monkeypatch.setattr(metrics, "ranking", lambda task: task.metrics)
    settings = {
        "optim.name": "adamw",
        "optim.schedule": "plateau",
        "optim.plateau_epochs": 2,
        "optim.decay_factor": 0.5,
        "optim.least_learning_rate": 0.002,
        "train.patience_epochs": 6,
        "train.epochs": 50,
        "train.label_smoothing": 0.1,
        "train.class_weighting": 1,
    }
    result = run_tiny(leaves, tmp_path / "alone", settings)
    rates = [epoch["learning_rate"] for epoch in read_epochs(tmp_path / "alone")]
    assert rates == [0.005] * 3 + [0.0025] * 2 + [0.002] * 2
    assert (result["epochs"], result["stopped_early"]) == (7, True)
    assert "Stopped early" in capsys.readouterr().out

    interrupt(leaves, tmp_path / "resumed", 31, settings)  # Within the fifth epoch.
    run_tiny(leaves, tmp_path / "resumed", settings)
    assert_same_run(tmp_path / "resumed", tmp_path / "alone", 0)
    (tmp_path / "resumed/result.json").unlink()  # As if stopped while scoring.
    assert run_tiny(leaves, tmp_path / "resumed", settings)["epochs"] == 7


def test_a_cpu_with_bfloat16_trains_in_it_and_the_run_keeps_it(leaves, tmp_path, monkeypatch):
    settings = {"model.name": "resnet18", "model.depth": 2, "data.test_views": "centre"}
    with monkeypatch.context() as patch:
        patch.setenv("PLANTJAX_CPU_FLAGS", "avx2 avx512f avx512_bf16")
        interrupt(leaves, tmp_path, 3, settings)
    result = run_tiny(leaves, tmp_path, settings)
    assert result["devices"]["precision"] == "bfloat16"
    losses = [epoch["train"]["loss"] for epoch in read_epochs(tmp_path)]
    assert losses[-1] < 0.9 * losses[0]
