"""Signals, full disks, diverging losses and other runs: none loses what has been trained."""

import os
import signal
import subprocess
import sys

import jax
import pytest
from support import (
    assert_same_run,
    contents,
    interrupt,
    read_epochs,
    refusal,
    run_tiny,
    tiny_arguments,
)

import plantjax
from plantjax import cli
from plantjax.core import stopping
from plantjax.training import trainer


def at_step(monkeypatch, step, action):
    """`action(self)` before that step of the next run, counted from 0."""
    train, steps = trainer.Trainer.train, iter(range(10**6))

    def watched(self, *arguments):
        if next(steps) == step:
            action(self)
        return train(self, *arguments)

    monkeypatch.setattr(trainer.Trainer, "train", watched)


@pytest.mark.parametrize(
    ("number", "status", "step"), [(signal.SIGINT, 130, 9), (signal.SIGTERM, 143, 13)]
)
def test_a_signal_saves_that_very_step(
    leaves, finished, tmp_path, capsys, monkeypatch, number, status, step
):
    before = signal.getsignal(number)
    at_step(monkeypatch, step, lambda _: signal.raise_signal(number))  # 13 ends an epoch.
    assert cli.main(tiny_arguments(leaves, tmp_path)) == status
    said = capsys.readouterr()
    assert f"Saved at step {step + 1}" in said.out
    assert "Run the same command again" in said.err
    assert signal.getsignal(number) == before
    run_tiny(leaves, tmp_path)
    assert f"Resuming at step {step + 1}," in capsys.readouterr().out
    assert_same_run(tmp_path, finished, 0)


def test_a_second_ctrl_c_does_not_wait(request):
    # A job in a shell's background starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    asked = []

    def twice():
        with stopping.deferred() as is_asked:
            for _ in range(2):
                signal.raise_signal(signal.SIGINT)
                asked.append(is_asked())

    with pytest.raises(KeyboardInterrupt):
        twice()
    assert asked == [True]


def test_a_full_disk_leaves_the_last_good_checkpoint(leaves, finished, tmp_path):
    interrupt(leaves, tmp_path, after_steps=10)
    before = contents(tmp_path / "checkpoints")

    # No file can then grow past 100 kB, as on a full disk.
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    code = f"{limited}; import sys; from plantjax import cli; sys.exit(cli.main())"
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_COMPILATION_CACHE_DIR": ""}
    command = [sys.executable, "-c", code, *tiny_arguments(leaves, tmp_path)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    said = done.stderr
    assert done.returncode == 2
    assert "Make room there" in said
    assert "Traceback" not in said
    assert contents(tmp_path / "checkpoints") == before
    run_tiny(leaves, tmp_path)
    assert_same_run(tmp_path, finished, 0)


def test_a_run_that_diverges_at_once_stops_with_advice(leaves, tmp_path, capsys):
    message = refusal(capsys, tiny_arguments(leaves, tmp_path, {"optim.learning_rate": 1e12}))
    assert "optim.learning_rate below" in message
    assert "optim.learning_rate below" in refusal(capsys, ["evaluate", tmp_path])


def test_a_run_that_diverges_later_predicts_with_its_best(leaves, tmp_path, capsys, monkeypatch):
    at_step(monkeypatch, 15, raise_rate)
    assert "its best epoch so far" in refusal(capsys, tiny_arguments(leaves, tmp_path))
    before, epochs = contents(tmp_path), [epoch["val"] for epoch in read_epochs(tmp_path)]
    best = max(epochs, key=lambda val: (val["accuracy"], -val["loss"]))
    assert plantjax.load(tmp_path).evaluate(split="val") == pytest.approx(best, abs=1e-5)
    assert "diverged. Using epoch" in capsys.readouterr().out
    assert "in epoch 3" in refusal(capsys, tiny_arguments(leaves, tmp_path))
    assert contents(tmp_path) == before


def raise_rate(steps):
    with jax.transfer_guard("allow"):
        steps.set_learning_rate(1e12)


def test_running_out_of_memory_names_the_keys(leaves, tmp_path, capsys, monkeypatch):
    def allocate(_):
        with jax.transfer_guard("allow"):
            jax.numpy.zeros((2**25, 2**25)).block_until_ready()

    at_step(monkeypatch, 0, allocate)
    message = refusal(capsys, tiny_arguments(leaves, tmp_path))
    assert all(key in message for key in ("data.placement", "train.batch_size", "data.image_size"))
