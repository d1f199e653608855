import os
import shutil
import socket

import numpy as np
import pytest
from support import (
    STABLE_SEED,
    assert_same_run,
    launch,
    make_trainer,
    output_of,
    read_csv,
    read_epochs,
    read_json,
    run_tiny,
    tiny_arguments,
)

from plantjax import UserError
from plantjax.core import hardware
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder


def test_four_devices_match_one(leaves, on_one_device, tmp_path):
    assert run_tiny(leaves, tmp_path, STABLE_SEED | {"train.devices": 4})["devices"]["count"] == 4
    assert_same_run(tmp_path, on_one_device, 1e-4)


def two_processes(paths, workdir, status, settings=None, meanwhile=lambda *_: None, more=()):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        joining = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    settings = {"train.devices": 0} | (settings or {})
    processes = [
        launch(
            [*tiny_arguments(path, workdir, settings), *joining, f"--process-id={i}", *more],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
        )
        for i, path in enumerate(paths)
    ]
    try:
        meanwhile(*processes)
        return [
            output_of(*pair) for pair in zip(processes, np.broadcast_to(status, 2), strict=True)
        ]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_match_one_device(leaves, on_one_device, tmp_path):
    leader, follower = two_processes([leaves, leaves], tmp_path, status=0, settings=STABLE_SEED)
    assert "4 x cpu in 2 processes" in leader
    assert "epoch" not in follower
    assert_same_run(tmp_path, on_one_device, 1e-4)


def test_sigterm_to_one_process_saves_and_stops_both(leaves, tmp_path):
    def stop_follower(leader, follower):
        next(line for line in leader.stdout if line.startswith("epoch 2/"))
        follower.terminate()

    settings = {"train.epochs": 10_000}
    two_processes([leaves, leaves], tmp_path, 143, settings, stop_follower)
    saved = checkpoints.latest(tmp_path / "checkpoints")
    assert int(saved.name.removeprefix("latest-")) >= read_epochs(tmp_path)[-1]["step"] >= 14


def test_a_mistake_on_one_host_stops_them_all(leaves, tmp_path):
    leader, follower = two_processes([leaves, tmp_path / "absent"], tmp_path / "run", status=2)
    assert f"Process 1: error: data.path={tmp_path / 'absent'} does not exist" in leader
    assert "does not exist" in follower


SABOTAGE = """
import os, signal, time
import jax
from plantjax.core import errors, hosts
from plantjax.training import loop, trainer
from plantjax.config import files

def diverge(*_):
    time.sleep(2 * (jax.process_index() == 0))
    raise errors.Diverged("The loss exploded.")

def get_config():
    if jax.process_index() in {}:
        {}
    return files.load_config("demo")
"""


def sabotaged(leaves, tmp_path, processes, statement, status):
    """The outputs of two processes, of which those listed run `statement` in their config."""
    (tmp_path / "sabotage.py").write_text(SABOTAGE.format(processes, statement))
    more = ["--config", tmp_path / "sabotage.py"]
    return two_processes([leaves, leaves], tmp_path / "run", status, more=more)


@pytest.mark.parametrize(
    ("process", "statement", "status", "message"),
    [
        (0, "trainer.Trainer.compile = lambda *_: 1 / 0", 1, "ZeroDivisionError: division by zero"),
        # A blocked signal handler, as in a long call into XLA.
        (1, "signal.signal(15, lambda *_: time.sleep(999)); os.kill(os.getpid(), 15)", 143, "Stop"),
        (1, "hosts.barrier('another checkpoint')", 2, "a --workdir that they share"),
    ],
    ids=["bug", "sigterm", "out of step"],
)
def test_all_processes_end_with_the_first_failure(
    leaves, tmp_path, process, statement, status, message
):
    for output in sabotaged(leaves, tmp_path, [process], statement, status):
        assert message in output


def test_a_killed_process_is_named(leaves, tmp_path):
    leader, _ = sabotaged(leaves, tmp_path, [1], "os.kill(os.getpid(), 9)", [1, -9])
    assert "Process 1 does not answer" in leader


def test_a_slow_leader_records_a_divergence_before_all_end(leaves, tmp_path):
    for output in sabotaged(leaves, tmp_path, [0, 1], "loop.fit = diverge", 2):
        assert "The loss exploded." in output
    assert read_json(RunFolder(tmp_path / "run").diverged)["message"] == "The loss exploded."


@pytest.mark.parametrize("devices", [1, 4])
def test_each_validation_image_counts_once(leaves, devices):
    trainer = make_trainer(leaves, {"train.devices": devices})
    sums = trainer.validate(trainer.compile(None))
    assert sums["images"] == 12  # In batches of 8.
    assert sums["true"].tolist() == [3, 3, 3, 3]


def test_the_loops_validation_equals_scoring_the_files(finished):
    result = read_json(finished / "result.json")
    assert read_epochs(finished)[result["best_epoch"] - 1]["val"] == pytest.approx(
        result["val"], 1e-5
    )
    assert sum(row["split"] == "val" for row in read_csv(finished / "predictions.csv")) == 12


@pytest.mark.parametrize(
    ("model", "batch_size", "count", "reason"),
    [
        ("alexnet", 32, 1, "not worth their communication"),
        ("alexnet", 512, 4, "each has enough work"),
        ("resnet34", 32, 2, "not worth their communication"),
        ("resnet34", 99, 3, "do not divide"),
    ],
)
def test_a_run_takes_the_devices_that_are_worthwhile(leaves, model, batch_size, count, reason):
    settings = {"model.name": model, "train.batch_size": batch_size, "data.image_size": 224}
    plan = make_trainer(leaves, settings | {"train.devices": 0}, hardware.GPU).plan
    assert plan.devices.count == count
    assert reason in plan.notes[0]
    assert "--config.train.devices" in plan.notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"train.devices": 4, "train.batch_size": 10},
            "does not divide over 4 devices; use 8 or 12",
        ),
        ({"train.devices": 5}, "JAX sees 4"),
        ({"data.placement": "resident", "data.augment_on": "host"}, "Set either one to auto"),
    ],
)
def test_impossible_plans_name_the_remedy(leaves, settings, message):
    with pytest.raises(UserError, match=message):
        make_trainer(leaves, settings)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a real GPU")
@pytest.mark.parametrize(
    ("answer", "asked", "expected"),
    [
        ("echo 'NVIDIA H100, 580.65.06, 9.0'", [], 'pip install "jax[cuda13]=='),
        ("echo 'Tesla V100, 580.65.06, 7.0'", [], '" "nvidia-cudnn-cu12==9.10.2.21"'),
        ("echo 'NVIDIA H100, 580.65.06, 9.0'", ["--cpu"], "does not exist"),
        ("echo 'Driver/library version mismatch'; exit 18", [], "Repair the driver"),
        ("echo 'No devices were found'; exit 6", [], "does not exist"),
    ],
)
def test_a_gpu_that_jax_cannot_use_stops_the_run(tmp_path, answer, asked, expected):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | {"PATH": str(tmp_path), "JAX_PLATFORMS": ""}
    env.pop("CUDA_VISIBLE_DEVICES", None)
    arguments = tiny_arguments(tmp_path / "absent", tmp_path / "run")
    assert expected in output_of(launch([*arguments, *asked], env=env), status=2)
