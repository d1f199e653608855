"""plantjax's own training step, set up to be called over and over."""

from collections.abc import Mapping
from typing import Any

import jax

from plantjax.config import values
from plantjax.core import allocator, hardware
from plantjax.training import initial_weights, plan
from plantjax.training.feed import Batch
from plantjax.training.input_arrays import InputArrays
from plantjax.training.step import Hyperparameters, State
from plantjax.training.trainer import Trainer
from subsets import split_data
from worker import Settings, rates


def build(
    settings: Settings,
    overrides: Mapping[str, Any] | None = None,
    platform: hardware.Platform | None = None,
) -> Trainer:
    allocator.keep_freed_memory()
    machine = hardware.start()
    config = values.resolve(settings["config"], overrides)
    data = split_data(config)
    planned = plan.make(config, data, platform or machine, initial_weights.read(config.model))
    return Trainer(planned, InputArrays(planned, data).for_steps())


class Bench:
    """With `augmented`, repeats one ready batch. Otherwise Grain supplies new ones."""

    def __init__(self, trainer: Trainer, *, augmented: bool = False, steps: int = 1) -> None:
        self.trainer, self._steps = trainer, steps
        feed = trainer.train_feed
        self._resident, batch = feed.resident, feed.load(0)
        if augmented:
            batch = jax.jit(trainer.steps.inputs)(
                self._resident, batch, trainer.hyperparameters.seed, 0
            )
            self._resident = {}
        self._batch = batch if augmented else None

        def train(
            state: State, hyperparameters: Hyperparameters, resident: Batch, batches: list[Batch]
        ) -> Any:
            for batch in batches:  # Unrolled: within a scan, convolutions can lose their fast path.
                state, loss = trainer.steps.train(state, hyperparameters, resident, batch)
            return state, loss

        self.state = trainer.initial_state()
        arguments = self.state, trainer.hyperparameters, self._resident, [batch] * steps
        self.program = trainer.jit(train).lower(*arguments).compile()

    def call(self, batches: list[Batch] | None = None) -> jax.Array:
        arguments = self.trainer.hyperparameters, self._resident, batches or [self._batch]
        self.state, loss = self.program(self.state, *arguments)
        return loss

    def rates(self, seconds: float) -> list[float]:
        images = self._steps * self.trainer.train_feed.order.batch_size
        if self._batch:
            return rates(self.call, jax.block_until_ready, images, seconds)
        with self.trainer.train_feed.batches(range(10**7)) as batches:
            return rates(
                lambda: self.call([next(batches) for _ in range(self._steps)]),
                jax.block_until_ready,
                images,
                seconds,
            )
