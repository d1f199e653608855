"""The training loop. It knows no task, and waits for the device only at the end of an epoch."""

import collections
import itertools
import math
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from plantjax.core import allocator, console, devices, hosts, stopping
from plantjax.core.errors import Diverged
from plantjax.runs import checkpoints
from plantjax.runs.folder import RunFolder
from plantjax.tasks import metrics
from plantjax.tasks.metrics import Metrics
from plantjax.training import epoch_log
from plantjax.training.feed import Batch
from plantjax.training.history import History
from plantjax.training.solved_head import Solved
from plantjax.training.step import State
from plantjax.training.trainer import Trainer

_STEPS_BETWEEN_STOP_CHECKS = 20  # With several processes, each check waits for the device.
_EXPLODED = 1e6  # Every task's training loss starts near 1.


def fit(trainer: Trainer, folder: RunFolder, history: History, solve: Callable[[], Solved]) -> None:
    """Trains to the end, from the folder's latest checkpoint if it has one."""
    saved = None
    if latest := checkpoints.read_latest(folder.checkpoints, trainer.template):
        saved, record = latest
        history.resume(record)
        console.say(f"Resuming at step {saved.step:,}, after {len(history.epochs)} whole epochs.")
    hosts.barrier(f"step {saved.step if saved else 0}")  # Each must have found the same checkpoint.
    with history.stopwatch.timing("compile"):
        state = trainer.compile(saved)
    del latest, saved  # The host's copy of the state.
    allocator.release_freed_memory()
    state_bytes = sum(array.nbytes for array in jax.tree.leaves(state))
    with checkpoints.Writer(folder.checkpoints, state_bytes) as writer:
        _Loop(trainer, history, writer, state).run(folder, solve)


class _Loop:
    def __init__(
        self, trainer: Trainer, history: History, writer: checkpoints.Writer, state: State
    ) -> None:
        self._trainer, self._history, self._writer, self._state = trainer, history, writer, state
        self._config = trainer.plan.config
        self._order = trainer.train_feed.order
        self._step = int(state.step)
        self._last_loss: jax.Array | float = 0

    def run(self, folder: RunFolder, solve: Callable[[], Solved]) -> None:
        with epoch_log.opened(folder, self._history, self._config.train) as log:
            if self._config.train.solve_head and not self._history.epochs:
                self._solve(solve)
                log()
                self._save()
            with stopping.deferred() as stop_requested:
                self._train(log, stop_requested)
                with self._history.stopwatch.timing("checkpoint"):
                    self._writer.wait()
                if is_cut_short := not self._history.is_over():
                    console.say(f"Saved at step {self._step:,} in {folder.name}.")
                hosts.barrier("the last checkpoint")  # A process that exits would end the writer.
        if is_cut_short:  # The signal was another process's, or its handler has returned.
            raise KeyboardInterrupt

    def _train(self, log: Callable[[], None], stop_requested: Callable[[], bool]) -> None:
        """Runs the remaining epochs, or until a stop is requested. It ends with a checkpoint."""
        order, history = self._order, self._history
        steps = range(self._step, history.planned_epochs * order.steps)
        total, done = steps.stop * order.batch_size, steps.start * order.batch_size
        with (
            self._trainer.train_feed.batches(steps) as batches,
            console.progress("", total, done) as bar,
        ):
            stops = False
            while not (stops or history.is_over()):
                epoch = len(history.epochs) + 1
                self._trainer.set_learning_rate(history.learning_rate())
                bar.title = f"epoch {epoch}/{history.planned_epochs}"
                with jax.transfer_guard("disallow"):
                    images_per_second = self._train_epoch(epoch, batches, bar, stop_requested)
                if self._step == epoch * order.steps:
                    self._validate(epoch, images_per_second)
                    log()
                stops = hosts.any_process(stop_requested())
                if stops or history.is_over() or self._writer.is_due(0):
                    self._save()

    def _solve(self, solve: Callable[[], Solved]) -> None:
        started = time.monotonic()
        with self._history.stopwatch.timing("train"):
            head, train, val = solve()
        self._step, put = self._order.steps, self._trainer.plan.devices.replicate
        state = self._state
        self._state = state._replace(
            step=put(np.int32(self._step)),
            weights=state.weights.replaced(put(head)),
            average=state.average and state.average | devices.copied(put(head)),
        )
        self._record(1, 0, train, val, self._order.rows / (time.monotonic() - started))

    def _train_epoch(
        self,
        epoch: int,
        batches: Iterator[Batch],
        bar: console.Progress,
        stop_requested: Callable[[], bool],
    ) -> float:
        """Runs the rest of the epoch, or until a stop is requested. Returns its images/s."""
        end = epoch * self._order.steps
        steps = end - self._step
        in_flight = collections.deque[jax.Array]()
        started = time.monotonic()
        with self._history.stopwatch.timing("train"):
            for batch in itertools.islice(batches, steps):
                self._state, loss = self._trainer.train(self._state, batch, self._step)
                self._step += 1
                # Waiting for an earlier step bounds the queue, and never leaves the device idle.
                in_flight.append(loss)
                self._last_loss = loss
                if len(in_flight) > self._trainer.plan.platform.steps_in_flight:
                    in_flight.popleft().block_until_ready()
                bar.advance(self._order.batch_size)
                may_check = jax.process_count() == 1 or self._step % _STEPS_BETWEEN_STOP_CHECKS == 0
                if may_check and hosts.any_process(stop_requested()):
                    break
                if self._step < end and self._writer.is_due(self._config.train.checkpoint_seconds):
                    self._save()
            jax.block_until_ready(self._state)
        # The rows that fill up the last batch are not counted.
        return self._order.rows * steps / self._order.steps / (time.monotonic() - started)

    def _validate(self, epoch: int, images_per_second: float) -> None:
        trainer, history = self._trainer, self._history
        with history.stopwatch.timing("validate"):
            train = metrics.compute(history.task, jax.device_get(self._state.sums))
            val = metrics.compute(history.task, trainer.validate(self._state))
        # A scale under 1 means that the gradients were not finite, whatever the scale.
        scale = self._state.loss_scale
        is_finite = math.isfinite(train["loss"] + val["loss"]) and not (scale and scale.scale < 1)
        if not is_finite or float(self._last_loss) > _EXPLODED:
            self._writer.save_best()
            raise Diverged(
                f"The loss {'exploded' if is_finite else 'stopped being finite'} in epoch {epoch}. "
                "Start a new run with "
                f"optim.learning_rate below {self._config.optim.learning_rate}, or with "
                "optim.warmup_epochs, in another --workdir."
                + " Or set train.precision=float32: float16 can overflow." * bool(scale)
                + (" This one predicts with its best epoch so far." if history.epochs else "")
            )
        self._state = self._state._replace(sums=trainer.zero_sums())
        rate = history.learning_rate() * float(trainer.steps.schedule(self._step - 1))
        self._record(epoch, rate, train, val, images_per_second)

    def _record(
        self, epoch: int, rate: float, train: Metrics, val: Metrics, images_per_second: float
    ) -> None:
        history = self._history
        history.epochs.append(
            {
                "epoch": epoch,
                "step": self._step,
                "learning_rate": float(f"{rate:.6g}"),
                "train": train,
                "val": val,
                "images_per_second": round(images_per_second, 2),
            }
            | ({"validation_leaks": True} if history.validation_leaks else {})
        )
        with history.stopwatch.timing("checkpoint"):
            self._writer.stage_best(epoch, self._state.scored_weights, self._best_epochs())

    def _best_epochs(self) -> list[int]:
        return self._history.best_epochs(self._config.train.keep_best)

    def _save(self) -> None:
        with self._history.stopwatch.timing("checkpoint"):
            self._writer.save(self._step, self._state, self._history.record(), self._best_epochs())
            allocator.release_freed_memory()  # The snapshots have fragmented the heap.
