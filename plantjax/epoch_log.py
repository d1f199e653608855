"""Reports each finished epoch: on the console, in metrics.jsonl and to TensorBoard."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flax.traverse_util import flatten_dict

from plantjax import console, devices, scoring
from plantjax.config.schema import Train
from plantjax.data.index import AS_GIVEN, PARTS
from plantjax.errors import listing, require_extra
from plantjax.history import History
from plantjax.run_folder import RunFolder


def check_installed(settings: Train) -> None:
    if settings.tensorboard:
        require_extra("tensorboard", "train.tensorboard", "tensorboardX")


def metrics_text(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())


def say_scores(result: Mapping[str, Any], mark: str = "") -> None:
    """From `scoring.results`."""
    for title, _, estimates in scoring.headlines(result):
        told = ", ".join(f"{name} {estimate.text()}" for name, estimate in estimates.items())
        console.say(f"{title}: {told}{mark}")
    for remark in scoring.remarks(result):
        console.say(remark)
    split, _, is_leaking = scoring.main_score(result, PARTS[::-1])
    _say_subsets(result["subsets"].get(split + AS_GIVEN * is_leaking, {}), is_leaking)


def _say_subsets(subsets: Mapping[str, Mapping[str, float]], is_leaking: bool) -> None:
    lines = []
    for name, scores in subsets.items():
        metrics = {key: value for key, value in scores.items() if key != "images"}
        lines.append(f"{name} ({scores['images']:,} photos): {metrics_text(metrics)}")
    if lines:
        console.say(f"By subset{' (leaking)' * is_leaking}:{listing(lines)}")


@contextlib.contextmanager
def opened(folder: RunFolder, history: History, settings: Train) -> Iterator[Callable[[], None]]:
    """A function that reports the history's last epoch."""
    if not devices.is_leader():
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
            metrics_text({name: epoch[part][name] for name in history.shown_metrics})
            for part in ("train", "val")
        )
        best = " *" if history.best_epochs(1) == [epoch["epoch"]] else ""
        name = scoring.title("val", is_leaking=history.validation_leaks)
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
