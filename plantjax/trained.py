"""A finished run, opened to predict, explain and evaluate."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Required, TypedDict, cast

import jax
import numpy as np
from PIL import Image

from plantjax import console, explanations, hardware, labelled, scoring, selection, tiles
from plantjax.activation_maps import ActivationMap
from plantjax.data import decode, prefetch
from plantjax.devices import Devices
from plantjax.errors import UserError
from plantjax.inference import Answer, Inference
from plantjax.labelled import Location
from plantjax.run_folder import RunFolder
from plantjax.scoring import Scored
from plantjax.selection import Photos, Selection
from plantjax.tasks.task import Metrics, Task

if TYPE_CHECKING:
    from plantjax.export.writing import Figures

_LEAST_TILE = 16


class Prediction(TypedDict, total=False):
    """A photo's `file`, and either an `error` or what the run predicts.

    It also holds the other columns of a table of photos, and `area_fraction_<class>`.
    """

    file: Required[str]  # Empty for an image or an array.
    error: str
    label: str
    confidence: float
    probabilities: dict[str, float]  # By class.
    count: int
    estimate: float  # The count before rounding.
    mask: np.ndarray  # Class numbers, uint8 [H, W].
    area_pixels: int
    area_fraction: float
    # From `explain`:
    picture: Image.Image
    map: np.ndarray  # [H, W], from 0 to 1, and NaN where the model did not look.
    truth: str
    peak_x: float
    peak_y: float


Fields = dict[str, Any]  # Some of a `Prediction`'s.


class TrainedRun:
    def __init__(self, path: Location) -> None:
        self.folder = RunFolder(path)
        kernels = hardware.start().kernels
        self._inference = Inference(self.folder, Devices(jax.local_devices()[:1]), kernels)
        self._manifest, self.task = self._inference.model.manifest, self._inference.task
        self.config, self.result = self._manifest.config, self.folder.read_outcome()
        self.has_maps, self.reading = self._inference.has_maps, self._manifest.preprocessing.reading
        segmenter = self._inference.segmenter
        self._tasks: list[Task] = [self.task, *([segmenter.task] if segmenter else [])]
        if self.folder.diverged.exists():
            console.say(f"{self.folder.name} diverged. Using epoch {self.result['best_epoch']}.")

    def __repr__(self) -> str:
        return f"<run {self.folder.name}: {self.config.model.name}, {self.task.describe()}>"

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
        if tile and (not self.task.per_pixel or tile < _LEAST_TILE):
            raise UserError(
                f"Tiles are for a segmenter's run, and have {_LEAST_TILE} pixels or more."
            )
        return self._rows(photos, lambda chosen: self._predicted(chosen, tile))

    def explain(self, photos: Photos) -> Iterator[Prediction]:
        """Like `stream`, with a `picture`, the `map` [H, W] drawn on it, and any known `truth`."""
        if self.task.per_pixel:
            raise UserError("A segmenter has no activation maps. Use predict with --masks.")
        if not self.has_maps:
            raise UserError(
                f"explain needs the last feature map of {self.config.model.name}. "
                "Derive the model from plantjax.models.staged.Staged."
            )
        return self._rows(photos, self._explained)

    def with_maps(self, chosen: Selection) -> Iterator[tuple[Prediction, ActivationMap | None]]:
        """Each prediction with its activation map, not yet drawn, if it has a map and no mask."""
        is_mapped = self.has_maps and not self.mask_classes
        answers = self._inference.answers(chosen.sources, chosen.split, with_maps=is_mapped)
        for name, source, answer in zip(chosen.names, chosen.sources, answers, strict=True):
            row = cast(Prediction, {"file": name} | self._decoded(source, answer))
            yield row, answer.activations if isinstance(answer, Answer) else None

    def select(self, photos: Photos) -> Selection:
        has_masks = self.task.target_kind != "label"
        chosen = selection.select(photos, self.config.data.file_column, has_masks=has_masks)
        return chosen.beside(["file", "mask", "error", *self.columns])

    def split(self, name: str, data: Location | None = None) -> Selection:
        """The run's own val or test photos, or their copies in `data`, to predict or explain."""
        return Selection.of_split(labelled.own(self.folder, self._manifest, name, data).index)

    def evaluate(
        self,
        data: Location | None = None,
        split: str | None = None,
        *,
        skip_unreadable: bool = False,
    ) -> Metrics:
        """Scores the run's own `split` (test by default), or labelled photos given as `data`.

        With both, `data` is a copy of the run's data. Photos that leak are left out. If that leaves
        under ten, all count, and the name of each metric ends in `_as_given`.
        """
        return self.score(data, split, skip_unreadable=skip_unreadable).reported_metrics

    def score(
        self,
        data: Location | None = None,
        split: str | None = None,
        *,
        skip_unreadable: bool = False,
    ) -> Scored:
        """Like `evaluate`, photo by photo."""
        if data is None or split is not None:
            found = labelled.own(self.folder, self._manifest, split or "test", data)
        else:
            found = labelled.unseen(self.folder, self._manifest, data, skip_unreadable)
        console.say(f"Scoring {len(found.samples):,} photos.")
        return scoring.score(self._inference, found, found.samples, split or "test")

    def export(
        self,
        path: Location,
        *,
        int8: bool = False,
        data: Location | None = None,
        one_view: bool = False,
    ) -> dict[str, "Figures"]:
        """Writes an ONNX file. `int8` needs the run's photos: where they were, or in `data`."""
        from plantjax.export import program, writing  # An optional extra.

        segmenter = self._inference.segmenter.model if self._inference.segmenter else None
        whole = program.Program(self._inference.model, segmenter, one_view=one_view)
        return writing.write(self.folder, whole, Path(path).expanduser(), int8=int8, data=data)

    def _rows(
        self, photos: Photos, answer: Callable[[Selection], Iterable[Fields]]
    ) -> Iterator[Prediction]:
        for chosen in map(self.select, selection.in_portions(photos)):
            for i, (name, fields) in enumerate(zip(chosen.names, answer(chosen), strict=True)):
                carried = {title: cells[i] for title, cells in chosen.columns.items()}
                yield cast(Prediction, {"file": name} | carried | fields)

    def _predicted(self, chosen: Selection, tile: int) -> Iterator[Fields]:
        if tile:
            return (self._tiled(source, tile) for source in chosen.sources)
        # Enlarging a mask is worth a thread, and picking a label is not.
        each: Any = prefetch.mapped if self.mask_classes else map
        answers = self._inference.answers(chosen.sources, chosen.split)
        return each(self._decoded, chosen.sources, answers)

    def _decoded(self, source: decode.Source, answer: Answer | decode.UnreadablePhoto) -> Fields:
        if isinstance(answer, decode.UnreadablePhoto):
            return {"error": str(answer)}
        size = decode.size(source) if self.mask_classes else (0, 0)
        prediction: Fields = {}
        for task, output in zip(self._tasks, (answer.output, answer.segmented), strict=False):
            assert output is not None
            prediction |= task.decode(task.at_size(output, size))
        return prediction

    def _tiled(self, source: decode.Source, side: int) -> Fields:
        try:
            return self.task.decode(tiles.mask(self._inference, source, side))
        except decode.UnreadablePhoto as error:
            return {"error": str(error)}

    def _explained(self, chosen: Selection) -> Iterator[Fields]:
        truths = {sample.sha256: sample.target for sample in self.folder.read_split()}
        answers = self._inference.answers(chosen.sources, chosen.split, with_maps=True)

        def explained(photo: decode.Source, answer: Answer | decode.UnreadablePhoto) -> Fields:
            row = self._decoded(photo, answer)
            if isinstance(answer, Answer) and answer.activations:
                if isinstance(photo, Path):
                    by_folder = photo.parent.name if photo.parent.name in self.task.classes else ""
                    content = hashlib.sha256(decode.read_bytes(photo)).hexdigest()
                    row["truth"] = truths.get(content, by_folder)
                caption = self.task.caption(answer.output, row.get("truth", ""))
                row |= explanations.drawn(photo, answer.activations, caption)
            return row

        return prefetch.mapped(explained, chosen.sources, answers)
