"""A subprocess that runs trials one after another, so that a crash ends only one trial.

It keeps JAX initialised and the data indexed between trials. The sweep's main process never
initialises a JAX backend.
"""

import contextlib
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from plantjax.config import files
from plantjax.config.schema import Config
from plantjax.core import allocator, hardware, parallel
from plantjax.core.errors import Diverged, UserError
from plantjax.data import loading
from plantjax.runs.folder import RunFolder
from plantjax.studies import outcomes
from plantjax.studies.outcomes import Outcome
from plantjax.training import experiment
from plantjax.training.unused_keys import EffectiveConfig

_load = loading.CachingLoader()


class Worker:
    def __init__(
        self, config_file: str, *, cpu: bool, gpus: Sequence[int] = (), precision: str = ""
    ) -> None:
        """`gpus` are indices into the visible GPUs. By default the worker sees them all."""
        self.gpus = gpus
        context = multiprocessing.get_context("spawn")  # JAX does not survive a fork.
        self.pipe, child_pipe = context.Pipe()
        arguments = os.getpid(), child_pipe, config_file, cpu, gpus, precision
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        child_pipe.close()

    def submit(self, job: Callable[..., Any], *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # If the process has died, `result` reports it.
            self.pipe.send((job, arguments))

    def result(self) -> Any:
        try:
            reply = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            cause = " That is often for lack of memory." if code == -9 else ""
            raise UserError(f"The worker process ended with status {code}.{cause}") from None
        if isinstance(reply, UserError):
            raise reply
        return reply

    def call(self, job: Callable[..., Any], *arguments: Any) -> Any:
        self.submit(job, *arguments)
        return self.result()

    def close(self) -> None:
        self._process.terminate()
        self._process.join()
        self.pipe.close()


def check(config: Config, folder: RunFolder) -> EffectiveConfig:
    return experiment.check(config, folder, _load)


def train(config: Config, folder: RunFolder, show_progress: bool) -> Outcome:
    log = outcomes.log_path(folder)
    with (
        log.open("a", encoding="utf-8", errors="replace") as file,
        contextlib.redirect_stdout(file),
        contextlib.redirect_stderr(sys.stderr if show_progress else file),
    ):
        try:
            experiment.run(config, folder, _load)
        except Diverged as error:
            print(error)
            return Outcome("diverged", str(error).partition(". ")[0] + ".")
        except (UserError, OSError) as error:
            print(error)
            return Outcome("failed", str(error))
        except Exception as error:
            traceback.print_exc(file=file)
            return Outcome("failed", f"{type(error).__name__}: {error}")
    return Outcome("finished")


def _serve(
    parent_id: int,
    pipe: Connection,
    config_file: str,
    cpu: bool,
    gpus: Sequence[int],
    precision: str,
) -> None:
    parallel.follow_parent(parent_id)
    allocator.keep_freed_memory()
    if cpu:
        hardware.use_cpu()
    if gpus:
        hardware.use_gpus(gpus)
    hardware.prefer_precision(precision)
    files.load_config(config_file)  # Registers the file's custom models and augmentations.
    while True:
        job, arguments = pipe.recv()
        try:
            pipe.send(job(*arguments))
        except (UserError, OSError) as error:
            pipe.send(UserError(str(error)))
        except Exception as error:  # A user's own model can raise anything.
            pipe.send(UserError("".join(traceback.format_exception(error, limit=-3)).strip()))
