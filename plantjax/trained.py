"""A finished run, opened to predict and to evaluate."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from plantjax import console, dataset, hardware, scoring
from plantjax.data import decode, files, groups, sources
from plantjax.data.index import Index, Sample
from plantjax.devices import Devices
from plantjax.errors import UserError, listing
from plantjax.inference import Inference
from plantjax.run_folder import RunFolder
from plantjax.tasks.task import Metrics

Location = str | os.PathLike[str]
Prediction = dict[str, Any]


class TrainedRun:
    def __init__(self, path: Location) -> None:
        self.folder = RunFolder(path)
        manifest = self.folder.read_manifest()
        self.config = manifest.config
        self.result = self.folder.read_result()
        kernels = hardware.start().kernels
        one_device = Devices(jax.local_devices()[:1])
        self._inference = Inference(
            self.folder, manifest, self.result["best_epoch"], one_device, kernels
        )
        self.task = self._inference.task

    def predict(self, photos: decode.Source | Iterable[decode.Source]) -> list[Prediction]:
        """A prediction per photo, for files, folders, Pillow images and uint8 arrays [H, W, 3].

        A photo that cannot be read gets an `error` in place of a result.
        """
        return list(self.stream(photos))

    def stream(self, photos: decode.Source | Iterable[decode.Source]) -> Iterator[Prediction]:
        """Like `predict`, one prediction at a time."""
        alone = isinstance(photos, str | os.PathLike | bytes | Image.Image) or (
            isinstance(photos, np.ndarray) and photos.ndim < 4
        )
        given: Any = [photos] if alone else photos
        found = [photo for source in given for photo in _expanded(source)]
        names = [os.fspath(photo) if isinstance(photo, Path) else "" for photo in found]
        return self._predictions(names, found, "test")

    def stream_split(self, split: str, data: Location | None = None) -> Iterator[Prediction]:
        """Predictions for the run's own val or test photos, or for their copies in `data`."""
        root, samples = self._own_photos(split, data)
        names = [sample.file for sample in samples]
        return self._predictions(names, [root / name for name in names], split)

    def evaluate(self, data: Location | None = None, split: str | None = None) -> Metrics:
        """Scores the run's own `split` (test by default), or labelled photos given as `data`.

        With both, `data` is a copy of the run's data.
        """
        if data is None or split is not None:
            root, samples = self._own_photos(split or "test", data)
        else:
            root, samples = self._new_photos(data)
        console.say(f"Scoring {len(samples):,} photos.")
        return scoring.score(self._inference, root, samples, split or "test").metrics

    def _predictions(
        self, names: Sequence[str], photos: Sequence[decode.Source], split: str
    ) -> Iterator[Prediction]:
        for name, output in zip(names, self._inference.outputs(photos, split), strict=True):
            if isinstance(output, decode.UnreadablePhoto):
                yield {"file": name, "error": str(output)}
            else:
                yield {"file": name} | self.task.decode(output)

    def _own_photos(self, split: str, data: Location | None) -> tuple[Path, list[Sample]]:
        samples = [sample for sample in self.folder.read_split() if sample.split == split]
        if not samples:
            raise UserError(f"{self.folder.name} has no {split} split.")
        root = Path(self.result["data_root"])
        if data is not None:
            root = self._index(data).root
        elif sources.is_fetched(self.config.data.path):
            root = dataset.read_index(self.config).root
        if not any((root / sample.file).exists() for sample in samples):
            raise UserError(
                f"The run's {split} photos, such as {samples[0].file}, are not in {root}. "
                f"Say where they are now with --data DIR --split {split}."
            )
        if changes := dataset.hashed(Index(root, samples)).changes_since(samples):
            raise UserError(
                f"These are not the photos that the run was scored on:{listing(changes)}"
            )
        return root, samples

    def _new_photos(self, data: Location) -> tuple[Path, list[Sample]]:
        index = self._index(data)
        with contextlib.suppress(UserError):  # The run's groups need not apply to other data.
            index = groups.assign(index, self.config.data.groups)
        if test := [sample for sample in index.samples if sample.given_split == "test"]:
            console.say(f"Taking the test split of {os.fspath(data)}.")
            index = dataclasses.replace(index, samples=test)
        samples = dataset.hashed(index).samples
        used = self.folder.read_split()
        trained = {tie for sample in used if sample.split == "train" for tie in sample.ties}
        selected = {sample.sha256 for sample in used if sample.split == "val"}
        unseen = [sample for sample in samples if trained.isdisjoint(sample.ties)]
        reason = "the run was trained on them or on their group"
        if not unseen:
            raise UserError(f"No photo in {os.fspath(data)} can be scored: {reason}. Give others.")
        if len(unseen) < len(samples):
            console.say(f"Left out {len(samples) - len(unseen):,} photos: {reason}.")
        if count := sum(sample.sha256 in selected for sample in unseen):
            console.say(f"{count:,} of the photos are those on which the run chose its best epoch.")
        return index.root, unseen

    def _index(self, data: Location) -> Index:
        """Reads `data` with the run's own column names, and its table's name if that is there."""
        table = Path(self.config.data.table or self.config.data.path).name
        settings = dataclasses.replace(
            self.config.data,
            path=os.fspath(data),
            table=table if Path(data, table).is_file() else "",
        )
        index = dataset.read_index(dataclasses.replace(self.config, data=settings))
        for note in index.notes:
            console.say(note)
        return index


def _expanded(source: decode.Source) -> Sequence[decode.Source]:
    if not isinstance(source, str | os.PathLike):
        return [source]
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return [path]
    if not (found := list(files.photos_under(path))):
        raise UserError(f"Found no photos in {path}.")
    return found
