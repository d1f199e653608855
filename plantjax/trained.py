"""A finished run, opened to predict, explain and evaluate."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

from plantjax import console, explanations, hardware, labelled, scoring, selection, tiles
from plantjax.data import decode
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.inference import Answer, Inference
from plantjax.labelled import Location
from plantjax.run_folder import RunFolder
from plantjax.scoring import Scored
from plantjax.selection import Photos, Selection
from plantjax.tasks.task import Metrics, Task

Prediction = dict[str, Any]
_LEAST_TILE = 16


class TrainedRun:
    def __init__(self, path: Location) -> None:
        self.folder = RunFolder(path)
        self._manifest = self.folder.read_manifest()
        self.config = self._manifest.config
        self.result = self.folder.read_result()
        kernels = hardware.start().kernels
        self._inference = Inference(self.folder, Devices(jax.local_devices()[:1]), kernels)
        self.task = self._inference.task.at_temperature(self.result.get("temperature", 1.0))
        segmenter = self._inference.segmenter
        self._tasks: list[Task] = [self.task, *([segmenter.task] if segmenter else [])]

    @property
    def columns(self) -> list[str]:
        """What a prediction holds for a table."""
        return [column for task in self._tasks for column in task.prediction_columns]

    @property
    def mask_classes(self) -> tuple[str, ...]:
        """What the numbers in a prediction's `mask` stand for. Empty if it has none."""
        return next((task.classes for task in self._tasks if task.per_pixel), ())

    @property
    def data_places(self) -> list[Path]:
        return labelled.as_stored(self.folder, self._manifest).places

    def predict(self, photos: Photos, *, tile: int = 0) -> list[Prediction]:
        """A prediction per photo, for files, folders, a table, Pillow images and uint8 [H, W, 3].

        A photo that cannot be read gets an `error` in place of a result. With `tile`, a photo is
        segmented in squares of that many pixels.
        """
        return list(self.stream(photos, tile=tile))

    def stream(self, photos: Photos, *, tile: int = 0) -> Iterator[Prediction]:
        """Like `predict`, one prediction at a time."""
        chosen = self.select(photos)
        if not tile:
            answers = self._inference.answers(chosen.sources, chosen.split)
            return _rows(chosen, map(self._decoded, chosen.sources, answers))
        if not self.task.per_pixel or tile < _LEAST_TILE:
            raise UserError(
                f"Tiles are for a segmenter's run, and have {_LEAST_TILE} pixels or more."
            )
        return _rows(chosen, (self._tiled(source, tile) for source in chosen.sources))

    def explain(self, photos: Photos) -> Iterator[Prediction]:
        """Like `stream`, with a `picture`, the `map` [H, W] drawn on it, and any known `truth`."""
        if self.task.per_pixel:
            raise UserError("A segmenter has no activation maps. Use predict with --masks.")
        if not self._inference.has_maps:
            raise UserError(
                f"explain needs the last feature map of {self.config.model.name}. "
                "Derive the model from plantjax.models.staged.Staged."
            )
        chosen = self.select(photos)
        return _rows(chosen, self._explained(chosen))

    def select(self, photos: Photos) -> Selection:
        has_masks = self.task.target_kind != "label"
        chosen = selection.select(photos, self.config.data.file_column, has_masks=has_masks)
        return chosen.beside(["file", "mask", "error", *self.columns])

    def split(self, name: str, data: Location | None = None) -> Selection:
        """The run's own val or test photos, or their copies in `data`, to predict or explain."""
        return Selection.of_split(labelled.own(self.folder, self._manifest, name, data).index)

    def evaluate(self, data: Location | None = None, split: str | None = None) -> Metrics:
        """Scores the run's own `split` (test by default), or labelled photos given as `data`.

        With both, `data` is a copy of the run's data.
        """
        return self.score(data, split).metrics

    def score(self, data: Location | None = None, split: str | None = None) -> Scored:
        """Like `evaluate`, photo by photo."""
        if data is None or split is not None:
            found = labelled.own(self.folder, self._manifest, split or "test", data)
        else:
            found = labelled.unseen(self.folder, self._manifest, data)
        console.say(f"Scoring {len(found.samples):,} photos.")
        return scoring.score(self._inference, found, found.samples, split or "test")

    def _decoded(
        self, source: decode.Source, answer: Answer | decode.UnreadablePhoto
    ) -> Prediction:
        if isinstance(answer, decode.UnreadablePhoto):
            return {"error": str(answer)}
        size = decode.size(source) if self.mask_classes else (0, 0)
        prediction: Prediction = {}
        for task, output in zip(self._tasks, (answer.output, answer.segmented), strict=False):
            assert output is not None
            prediction |= task.decode(task.at_size(output, size))
        return prediction

    def _tiled(self, source: decode.Source, side: int) -> Prediction:
        try:
            return self.task.decode(tiles.mask(self._inference, source, side))
        except decode.UnreadablePhoto as error:
            return {"error": str(error)}

    def _explained(self, chosen: Selection) -> Iterator[Prediction]:
        truths = {sample.sha256: sample.target for sample in self.folder.read_split()}
        answers = self._inference.answers(chosen.sources, chosen.split, with_maps=True)
        for photo, answer in zip(chosen.sources, answers, strict=True):
            row = self._decoded(photo, answer)
            if isinstance(answer, Answer) and answer.activations:
                if isinstance(photo, Path):
                    by_folder = photo.parent.name if photo.parent.name in self.task.classes else ""
                    content = hashlib.sha256(decode.read_bytes(photo)).hexdigest()
                    row["truth"] = truths.get(content, by_folder)
                caption = self.task.caption(answer.output, row.get("truth", ""))
                row |= explanations.drawn(photo, answer.activations, caption)
            yield row


def _rows(chosen: Selection, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    for i, (name, prediction) in enumerate(zip(chosen.names, predictions, strict=True)):
        yield (
            {"file": name}
            | {title: cells[i] for title, cells in chosen.columns.items()}
            | prediction
        )
