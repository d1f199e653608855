"""Messages and progress: a bar on a terminal, plain lines anywhere else."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from tqdm import tqdm

_PLAIN_LINE_SECONDS = 30
_muted = False
# tqdm's default lock is a multiprocessing semaphore, which a terminated sweep worker would leak.
tqdm.set_lock(threading.RLock())


def mute() -> None:
    """Silences this process, so that a multi-process run prints each message once."""
    global _muted
    _muted = True


def say(message: str) -> None:
    if not _muted:
        tqdm.write(message)  # Keeps a live bar below the text.
        sys.stdout.flush()


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else tqdm.format_interval(seconds)


class Progress:
    """Counts images towards a total, and shows images/s and the time left."""

    def __init__(self, title: str, total: int, done: int, bar: tqdm) -> None:
        self.title = title
        self._total, self._initial, self._done, self._bar = total, done, done, bar
        self._started = self._last_printed = time.monotonic()

    def advance(self, images: int = 1) -> None:
        self._done += images
        self._bar.set_description_str(self.title, refresh=False)
        self._bar.update(images)
        now = time.monotonic()
        if self._bar.disable and not _muted and now - self._last_printed >= _PLAIN_LINE_SECONDS:
            self._last_printed = now
            rate = (self._done - self._initial) / (now - self._started)
            print(
                f"{self.title}: {self._done / self._total:.0%}, {rate:,.1f} images/s, "
                f"{duration((self._total - self._done) / rate)} left",
                file=sys.stderr,
                flush=True,
            )


@contextlib.contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Progress]:
    with tqdm(
        total=total,
        initial=done,
        desc=title,
        unit=" images",
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {rate_noinv_fmt}, {remaining} left",
        smoothing=0.05,
        dynamic_ncols=True,
        leave=False,
        disable=_muted or not sys.stderr.isatty(),
    ) as bar:
        yield Progress(title, total, done, bar)
