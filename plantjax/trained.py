"""A finished run, opened to predict, explain and evaluate."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from plantjax import console, explanations, hardware, labelled, scoring
from plantjax.data import decode, files
from plantjax.data.index import Index
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.inference import Inference
from plantjax.labelled import Location
from plantjax.run_folder import RunFolder
from plantjax.tasks.task import Metrics

Photos = decode.Source | Iterable[decode.Source]
Prediction = dict[str, Any]


class TrainedRun:
    def __init__(self, path: Location) -> None:
        self.folder = RunFolder(path)
        self._manifest = self.folder.read_manifest()
        self.config = self._manifest.config
        self.result = self.folder.read_result()
        kernels = hardware.start().kernels
        one_device = Devices(jax.local_devices()[:1])
        self._inference = Inference(
            self.folder, self._manifest, self.result["best_epoch"], one_device, kernels
        )
        self.task = self._inference.task.at_temperature(self.result.get("temperature", 1.0))

    def predict(self, photos: Photos) -> list[Prediction]:
        """A prediction per photo, for files, folders, Pillow images and uint8 arrays [H, W, 3].

        A photo that cannot be read gets an `error` in place of a result.
        """
        return list(self.stream(photos))

    def stream(self, photos: Photos | Index) -> Iterator[Prediction]:
        """Like `predict`, one prediction at a time."""
        names, found, split = _listed(photos)
        return (
            {"file": name} | self._decoded(answer)
            for name, answer in zip(names, self._inference.answers(found, split), strict=True)
        )

    def explain(self, photos: Photos | Index) -> Iterator[Prediction]:
        """Like `stream`, with a `picture`, the `map` [H, W] drawn on it, and any known `truth`."""
        if not self._inference.has_maps:
            raise UserError(
                f"explain needs the last feature map of {self.config.model.name}. "
                "Derive the model from plantjax.models.staged.Staged."
            )
        return self._explained(*_listed(photos))

    def split(self, name: str, data: Location | None = None) -> Index:
        """The run's own val or test photos, or their copies in `data`, to stream or explain."""
        return labelled.own(self.folder, self.config, name, data)

    def evaluate(self, data: Location | None = None, split: str | None = None) -> Metrics:
        """Scores the run's own `split` (test by default), or labelled photos given as `data`.

        With both, `data` is a copy of the run's data.
        """
        if data is None or split is not None:
            index = self.split(split or "test", data)
        else:
            index = labelled.unseen(self.folder, self._manifest, data)
        console.say(f"Scoring {len(index.samples):,} photos.")
        return scoring.score(self._inference, index.root, index.samples, split or "test").metrics

    def _decoded(self, answer: Any) -> Prediction:
        if isinstance(answer, decode.UnreadablePhoto):
            return {"error": str(answer)}
        return self.task.decode(answer.output)

    def _explained(
        self, names: Sequence[str], photos: Sequence[decode.Source], split: str
    ) -> Iterator[Prediction]:
        truths = {sample.sha256: sample.target for sample in self.folder.read_split()}
        answers = self._inference.answers(photos, split, with_maps=True)
        for name, photo, answer in zip(names, photos, answers, strict=True):
            row = {"file": name} | self._decoded(answer)
            if not isinstance(answer, decode.UnreadablePhoto) and answer.activations:
                if isinstance(photo, Path):
                    by_folder = photo.parent.name if photo.parent.name in self.task.classes else ""
                    content = hashlib.sha256(decode.read_bytes(photo)).hexdigest()
                    row |= {"path": photo, "truth": truths.get(content, by_folder)}
                caption = self.task.caption(answer.output, row.get("truth", ""))
                row |= explanations.drawn(photo, answer.activations, caption)
            yield row


def _listed(photos: Photos | Index) -> tuple[list[str], list[decode.Source], str]:
    """Each photo's name and source, and the split whose views it is seen in."""
    if isinstance(photos, Index):
        names = [sample.file for sample in photos.samples]
        return names, [photos.root / name for name in names], photos.samples[0].split
    alone = isinstance(photos, str | os.PathLike | bytes | Image.Image) or (
        isinstance(photos, np.ndarray) and photos.ndim < 4
    )
    given: Any = [photos] if alone else photos
    found = [photo for source in given for photo in _expanded(source)]
    return [os.fspath(photo) if isinstance(photo, Path) else "" for photo in found], found, "test"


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
