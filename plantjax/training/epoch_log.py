"""Reports each finished epoch: on the console, in metrics.jsonl and to TensorBoard."""

import contextlib
from collections.abc import Callable, Iterator

from flax.traverse_util import flatten_dict

from plantjax.config.schema import Train
from plantjax.core import console, devices
from plantjax.core.errors import require_extra
from plantjax.runs import results
from plantjax.runs.folder import RunFolder
from plantjax.training.history import History


def check_installed(settings: Train) -> None:
    if settings.tensorboard:
        require_extra("tensorboard", "train.tensorboard", "tensorboardX")


@contextlib.contextmanager
def opened(folder: RunFolder, history: History, settings: Train) -> Iterator[Callable[[], None]]:
    """A function that reports the history's last epoch."""
    if not devices.is_main_process():
        yield lambda: None
        return
    folder.write_metrics(history.epochs)  # Drops the epochs after the checkpoint, which run again.
    board = None
    if settings.tensorboard:
        import tensorboardX

        board = tensorboardX.SummaryWriter(
            str(folder.tensorboard), purge_step=len(history.epochs) + 1
        )

    def log() -> None:
        epoch = history.epochs[-1]
        folder.write_metrics(history.epochs)
        train, val = (
            results.metrics_text({name: epoch[part][name] for name in history.shown_metrics})
            for part in ("train", "val")
        )
        best = " *" if history.best_epochs(1) == [epoch["epoch"]] else ""
        name = results.title("val", is_leaking=history.validation_leaks)
        console.say(
            f"epoch {epoch['epoch']}/{history.planned_epochs} | train {train} | {name} {val} | "
            f"{epoch['images_per_second']:,.1f} images/s{best}"
        )
        if board:
            for name, value in flatten_dict(epoch, sep="/").items():
                board.add_scalar(name, value, epoch["epoch"])
            board.flush()

    with board or contextlib.nullcontext():
        yield log
