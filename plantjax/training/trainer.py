"""Puts a plan's data and steps on the devices, and compiles the steps."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from plantjax.core import allocator
from plantjax.core.devices import copied
from plantjax.data.images import cache
from plantjax.models import kernels
from plantjax.tasks.metrics import Sums
from plantjax.training import optim
from plantjax.training.batch_order import InOrder
from plantjax.training.feed import Feed
from plantjax.training.plan import Plan
from plantjax.training.step import Hyperparameters, State, Steps


class Trainer:
    def __init__(self, plan: Plan, arrays: dict[str, cache.Arrays]) -> None:
        config, devices, settings = plan.config, plan.devices, plan.config.optim
        self.plan = plan
        self.train_feed = Feed(
            arrays["train"],
            plan.batch_order,
            devices,
            resident=plan.resident,
            subset=plan.train_rows,
            on_host=plan.host_augmentation,
        )
        self.val_feed = Feed(
            arrays["val"],
            InOrder(len(arrays["val"]["targets"]), config.train.batch_size),
            devices,
            resident=plan.resident,
        )
        network = plan.network
        if plan.trains_on_features:
            network = network.top().with_kernels(kernels.for_head(network.kernels))
        first_step, accumulation_steps = plan.gradient_steps.start, config.train.accumulation_steps
        self.steps = Steps(
            network,
            plan.task,
            plan.target,
            plan.loss,
            plan.augmenter,
            functools.partial(
                optim.optimizer, settings=settings, accumulation_steps=accumulation_steps
            ),
            optim.Schedule(
                settings.schedule,
                self.train_feed.order.steps,
                plan.epochs,
                settings.warmup_epochs,
                settings.decay_epochs,
                settings.decay_factor,
                first_step,
            ),
            optim.Averaging(config.train.ema_decay, accumulation_steps, first_step),
            devices,
        )
        self.hyperparameters = devices.replicate(
            Hyperparameters(
                np.uint32(config.seed),
                np.float32(settings.learning_rate),
                np.float32(settings.weight_decay),
            )
        )
        example = {name: rows[:1] for name, rows in arrays["val"].items()} | {"weight": np.ones(1)}
        weights = self.steps.network.shapes
        sums = jax.eval_shape(self.steps.score, weights, example)
        self.template: State = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.replicated),
            jax.eval_shape(self.steps.init, self.hyperparameters, weights, sums),
        )

    def trace_train(self, step: int = 0) -> Any:
        """The program for the image size at `step`."""
        feed = self.train_feed
        augmenter = self.plan.augmenter.resized(self.plan.size_schedule(step))
        return self.jit(dataclasses.replace(self.steps, augmenter=augmenter).train).trace(
            self.template, self.hyperparameters, feed.resident, feed.load(step)
        )

    def trace_validate(self) -> Any:
        feed, state = self.val_feed, self.template
        return self.jit(self.steps.validate).trace(
            state.sums, state.weights, feed.resident, feed.load(0)
        )

    def initial_state(self) -> State:
        """Built eagerly, since one program with a kernel for every array is slow to compile."""
        weights = self.steps.initial_weights(self.plan.config.seed).replaced(self.plan.pretrained)
        state = jax.device_get(self.steps.init(self.hyperparameters, weights, self.zero_sums()))
        del weights  # A GPU would hold them beside both copies.
        return self._donatable(state)

    def _donatable(self, state: State) -> State:
        """A copy on the devices that shares no memory. A CPU's arrays may share NumPy's."""
        return copied(self.plan.devices.replicate(state))

    def set_learning_rate(self, rate: float) -> None:
        """Sets the base rate, which the schedule scales."""
        self.hyperparameters = self.hyperparameters._replace(
            learning_rate=self.plan.devices.replicate(np.float32(rate))
        )

    def compile(self, saved: State | None) -> State:
        """Compiles each step ahead of time, and returns the saved state or a new one."""
        steps = self.plan.size_schedule.example_steps(int(saved.step) if saved else 0)
        traces: list[Callable[[], Any]] = []
        if self.plan.takes_steps:
            traces += [functools.partial(self.trace_train, step) for step in steps.values()]
            traces += [self.trace_validate]
        # XLA releases the GIL, so one program compiles while the next is traced.
        with ThreadPoolExecutor() as pool:
            programs = [pool.submit(trace().lower().compile) for trace in traces]
            state = self.initial_state() if saved is None else self._donatable(saved)
        if programs:
            *train, self._validate = (program.result() for program in programs)
            self._train = dict(zip(steps, map(_with_buffer, train), strict=True))
        return jax.block_until_ready(state)

    def train(self, state: State, batch: dict[str, Any], step: int) -> tuple[State, jax.Array]:
        """Runs `step`, which is the state's own. `state` is donated, and cannot be used again."""
        program, buffer = self._train[self.plan.size_schedule(step)]
        # With asynchronous dispatch, the last step may still hold its buffer.
        if state.step.is_ready():  # type: ignore[attr-defined]
            buffer.release_if_moved()
        return program(state, self.hyperparameters, self.train_feed.resident, batch)

    def validate(self, state: State) -> Sums:
        sums, feed = self.zero_sums(), self.val_feed
        with feed.batches(range(feed.order.steps)) as batches:
            for batch in batches:
                sums = self._validate(sums, state.scored_weights, feed.resident, batch)
        return jax.device_get(sums)

    def zero_sums(self) -> Sums:
        zeros = jax.tree.map(lambda total: np.zeros(total.shape, total.dtype), self.template.sums)
        return self.plan.devices.replicate(zeros)

    def jit(self, function: Any) -> Any:
        return self.plan.devices.jit(
            function, self.steps.network.kernels.compiler_options, donate=True
        )


def _with_buffer(program: Any) -> tuple[Any, allocator.StepBuffer]:
    is_on_cpu = jax.default_backend() == "cpu"
    size = program.memory_analysis().temp_size_in_bytes if is_on_cpu else 0
    return program, allocator.StepBuffer(size)
