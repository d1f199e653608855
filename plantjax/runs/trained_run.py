"""A finished run, opened to predict, explain and evaluate."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Required, TypedDict, cast

import numpy as np
from PIL import Image

from plantjax.core import console, hardware, parallel
from plantjax.core.devices import Devices
from plantjax.core.errors import UserError
from plantjax.data.images import decode
from plantjax.data.targets import Format
from plantjax.models.kernels import KERNELS
from plantjax.runs import evaluation_data, photo_list, scoring, tiles
from plantjax.runs.evaluation_data import Location
from plantjax.runs.explain import pictures
from plantjax.runs.explain.activation_maps import ActivationMap
from plantjax.runs.folder import RunFolder
from plantjax.runs.inference import Inference, ModelOutput
from plantjax.runs.photo_list import PhotoList, Photos
from plantjax.runs.scoring import SplitScore
from plantjax.tasks.capabilities import Explainable, Segmenter
from plantjax.tasks.metrics import Metrics
from plantjax.tasks.task import Task

if TYPE_CHECKING:
    from plantjax.runs.export.writing import ExportStats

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
        kernels = KERNELS[hardware.start().kernels]
        self._inference = Inference(self.folder, Devices.first_local(), kernels)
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
        return [column for task in self._tasks for column in task.columns]

    @property
    def mask_classes(self) -> tuple[str, ...]:
        """What the numbers in a prediction's `mask` stand for. Empty if it has none."""
        return next((task.classes for task in self._tasks if isinstance(task, Segmenter)), ())

    @property
    def data_places(self) -> list[Path]:
        return evaluation_data.as_stored(self.folder, self._manifest).places

    def predict(self, photos: Photos, *, tile: int = 0) -> list[Prediction]:
        """A prediction per photo, for files, folders, a table, Pillow images and uint8 [H, W, 3].

        A photo that cannot be read gets an `error` in place of a result. With `tile`, a photo is
        segmented in squares of that many pixels.
        """
        return list(self.stream(photos, tile=tile))

    def stream(self, photos: Photos, *, tile: int = 0) -> Iterator[Prediction]:
        """Like `predict`, one prediction at a time."""
        if tile and (not isinstance(self.task, Segmenter) or tile < _LEAST_TILE):
            raise UserError(
                f"Tiles are for a segmenter's run, and have {_LEAST_TILE} pixels or more."
            )
        return self._rows(photos, lambda chosen: self._predicted(chosen, tile))

    def explain(self, photos: Photos) -> Iterator[Prediction]:
        """Like `stream`, with a `picture`, the `map` [H, W] drawn on it, and any known `truth`."""
        if not isinstance(self.task, Explainable):
            remedy = " Use predict with --masks." if self.mask_classes else ""
            raise UserError(f"The task {self.config.task} has no activation maps.{remedy}")
        if not self.has_maps:
            raise UserError(
                f"explain needs the last feature map of {self.config.model.name}. "
                "Derive the model from plantjax.models.staged.Staged."
            )
        return self._rows(photos, self._explained)

    def with_maps(self, chosen: PhotoList) -> Iterator[tuple[Prediction, ActivationMap | None]]:
        """Each prediction with its activation map, not yet drawn, if it has a map and no mask."""
        is_mapped = self.has_maps and not self.mask_classes
        outputs = self._inference.outputs(chosen.sources, chosen.split, with_maps=is_mapped)
        for name, found in zip(chosen.names, outputs, strict=True):
            row = cast(Prediction, {"file": name} | self._decoded(found))
            yield row, found.activations if isinstance(found, ModelOutput) else None

    def select(self, photos: Photos) -> PhotoList:
        has_masks = Format.MASK in self.task.target_type.formats
        chosen = photo_list.select(photos, self.config.data.file_column, has_masks=has_masks)
        return chosen.beside(["file", "mask", "error", *self.columns])

    def split(self, name: str, data: Location | None = None) -> PhotoList:
        """The run's own val or test photos, or their copies in `data`, to predict or explain."""
        return PhotoList.of_split(
            evaluation_data.own_split(self.folder, self._manifest, name, data).index
        )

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
    ) -> SplitScore:
        """Like `evaluate`, photo by photo."""
        if data is None or split is not None:
            found = evaluation_data.own_split(self.folder, self._manifest, split or "test", data)
        else:
            found = evaluation_data.unseen_data(self.folder, self._manifest, data, skip_unreadable)
        console.say(f"Scoring {len(found.samples):,} photos.")
        return scoring.score(self._inference, found, found.samples, split or "test")

    def export(
        self,
        path: Location,
        *,
        int8: bool = False,
        data: Location | None = None,
        one_view: bool = False,
    ) -> dict[str, "ExportStats"]:
        """Writes an ONNX file. `int8` needs the run's photos: where they were, or in `data`."""
        from plantjax.runs.export import (
            program,
            writing,  # An optional extra.
        )

        segmenter = self._inference.segmenter.model if self._inference.segmenter else None
        whole = program.Program(self._inference.model, segmenter, one_view=one_view)
        return writing.write(self.folder, whole, Path(path).expanduser(), int8=int8, data=data)

    def _rows(
        self, photos: Photos, predict: Callable[[PhotoList], Iterable[Fields]]
    ) -> Iterator[Prediction]:
        for chosen in map(self.select, photo_list.in_portions(photos)):
            for i, (name, fields) in enumerate(zip(chosen.names, predict(chosen), strict=True)):
                carried = {title: cells[i] for title, cells in chosen.columns.items()}
                yield cast(Prediction, {"file": name} | carried | fields)

    def _predicted(self, chosen: PhotoList, tile: int) -> Iterator[Fields]:
        if tile:
            return (self._tiled(source, tile) for source in chosen.sources)
        # Enlarging a mask is worth a thread, and picking a label is not.
        each: Any = parallel.mapped if self.mask_classes else map
        outputs = self._inference.outputs(chosen.sources, chosen.split)
        return each(self._decoded, outputs)

    def _decoded(self, found: ModelOutput | decode.UnreadablePhoto) -> Fields:
        if isinstance(found, decode.UnreadablePhoto):
            return {"error": str(found)}
        prediction: Fields = {}
        for task, output in zip(self._tasks, (found.output, found.segmenter_output), strict=False):
            assert output is not None
            prediction |= task.decode(output, found.size)
        return prediction

    def _tiled(self, source: decode.Source, side: int) -> Fields:
        assert isinstance(self.task, Segmenter)
        try:
            return self.task.measure(tiles.mask(self._inference, source, side))
        except decode.UnreadablePhoto as error:
            return {"error": str(error)}

    def _explained(self, chosen: PhotoList) -> Iterator[Fields]:
        truths = {sample.sha256: sample.target for sample in self.folder.read_split()}
        outputs = self._inference.outputs(chosen.sources, chosen.split, with_maps=True)

        def explained(photo: decode.Source, found: ModelOutput | decode.UnreadablePhoto) -> Fields:
            row = self._decoded(found)
            if isinstance(found, ModelOutput) and found.activations:
                if isinstance(photo, Path):
                    by_folder = photo.parent.name if photo.parent.name in self.task.classes else ""
                    content = hashlib.sha256(decode.read_bytes(photo)).hexdigest()
                    row["truth"] = truths.get(content, by_folder)
                assert isinstance(self.task, Explainable)
                caption = self.task.caption(found.output, row.get("truth", ""))
                row |= pictures.drawn(photo, found.activations, caption)
            return row

        return parallel.mapped(explained, chosen.sources, outputs)
