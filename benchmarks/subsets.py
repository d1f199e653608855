"""Links to real photos, and generated rosettes, in the numbers that the benchmark needs."""

import collections
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from plantjax.config import build, values
from plantjax.config.schema import Config
from plantjax.data import loading
from plantjax.data.dataset import Dataset
from plantjax.data.generated import rosettes as drawn
from plantjax.data.splits import splitting


def split_data(config: Config) -> Dataset:
    """As a new run of that config would split it."""
    return splitting.make_split(loading.load(build.request(config)), build.split_options(config))


def make(
    source: Path,
    folder: Path,
    sizes: Mapping[str, int],
    place: Callable[[Path, Path], object] = Path.symlink_to,
) -> Path:
    """Splits of `sizes`, with the classes taking turns. A split that is too small is repeated."""
    data = split_data(values.resolve({"data": {"path": source}}))
    classes = {sample.target for sample in data.samples_in("train")}
    for split, size in sizes.items():
        by_class = collections.defaultdict(list)
        for sample in data.samples_in(split):
            by_class[sample.target].append(sample)
        for name in classes:  # Empty ones too, for torchvision numbers classes by their folders.
            (folder / split / name).mkdir(parents=True)
        in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_class.values())))
        for i, sample in enumerate(itertools.islice(itertools.cycle(in_turn), size)):
            photo = data.photos[sample.file].path
            place(folder / split / sample.target / f"{i}{photo.suffix}", photo)
    return folder


def rosettes(folder: Path, sizes: Mapping[str, int]) -> None:
    """<split>/images and <split>/masks, whose values count the leaves."""
    rng = np.random.default_rng(0)
    for split, size in sizes.items():
        for i in range(size):
            photo, labels = drawn.draw(rng, drawn.DIRECTORIES["A1"])
            for kind, image in (("images", photo), ("masks", Image.fromarray(labels))):
                (folder / split / kind).mkdir(parents=True, exist_ok=True)
                image.save(folder / split / kind / f"{i}.png")
