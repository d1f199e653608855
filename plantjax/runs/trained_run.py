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

_MIN_TILE_SIZE = 16


class Prediction(TypedDict, total=False):
    """A photo's `file`, and either an `error` or what the run predicts.

    It may also hold `area_fraction_<class>`, and the other columns of an input table.
    """

    file: Required[str]  # Empty for an image or an array.
    error: str
    label: str
    confidence: float
    probabilities: dict[str, float]  # By class.
    count: int
    estimate: float  # The count before rounding.
    mask: np.ndarray  # Class indices, uint8 [H, W].
    area_pixels: int
    area_fraction: float
    # From `explain`:
    picture: Image.Image
    map: np.ndarray  # [H, W], from 0 to 1, and NaN where the model did not look.
    truth: str
    peak_x: float
    peak_y: float


Fields = dict[str, Any]  # Part of a `Prediction`.


class TrainedRun:
    def __init__(self, path: Location) -> None:
        self.folder = RunFolder(path)
        platform = hardware.start()
        self._inference = Inference(self.folder, Devices.first_local(), platform)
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
        """The keys of a prediction that are written to a CSV file."""
        return [column for task in self._tasks for column in task.columns]

    @property
    def mask_classes(self) -> tuple[str, ...]:
        """The class name of each index in a prediction's `mask`. Empty if there is no mask."""
        return next((task.classes for task in self._tasks if isinstance(task, Segmenter)), ())

    @property
    def data_places(self) -> list[Path]:
        """The folders that hold the run's data, in which no output may be written."""
        return evaluation_data.stored_index(self.folder, self._manifest).places

    def predict(self, photos: Photos, *, tile: int = 0) -> list[Prediction]:
        """Predicts on files, folders, a table, Pillow images or uint8 arrays [H, W, 3].

        A photo that cannot be read gets an `error` in place of a result. With `tile`, a photo is
        segmented in overlapping tiles of that many pixels a side.
        """
        return list(self.stream(photos, tile=tile))

    def stream(self, photos: Photos, *, tile: int = 0) -> Iterator[Prediction]:
        """Like `predict`, but yields one prediction at a time."""
        if tile and (not isinstance(self.task, Segmenter) or tile < _MIN_TILE_SIZE):
            raise UserError(
                f"Tiles are for segmentation runs, and must be at least {_MIN_TILE_SIZE} pixels."
            )
        return self._rows(photos, lambda selected: self._predict(selected, tile))

    def explain(self, photos: Photos) -> Iterator[Prediction]:
        """Like `stream`, but adds a Grad-CAM `map` [H, W], its `picture` and any known `truth`."""
        if not isinstance(self.task, Explainable):
            remedy = " Use predict with --masks." if self.mask_classes else ""
            raise UserError(f"The task {self.config.task} has no activation maps.{remedy}")
        if not self.has_maps:
            raise UserError(
                f"explain needs the last feature map of {self.config.model.name}. "
                "Derive the model from plantjax.models.staged.Staged."
            )
        return self._rows(photos, self._explain)

    def with_maps(self, photos: PhotoList) -> Iterator[tuple[Prediction, ActivationMap | None]]:
        """Yields each prediction with its activation map, or None if the run predicts masks.

        The map is also None if the model cannot give one.
        """
        with_maps = self.has_maps and not self.mask_classes
        outputs = self._inference.outputs(photos.sources, photos.split, with_maps=with_maps)
        for name, result in zip(photos.names, outputs, strict=True):
            row = cast(Prediction, {"file": name} | self._prediction(result))
            yield row, result.activations if isinstance(result, ModelOutput) else None

    def select(self, photos: Photos) -> PhotoList:
        has_masks = Format.MASK in self.task.target_type.formats
        selected = photo_list.select(photos, self.config.data.file_column, has_masks=has_masks)
        return selected.rename_columns(["file", "mask", "error", *self.columns])

    def split(self, name: str, data: Location | None = None) -> PhotoList:
        """Lists the run's val or test photos. Pass `data` if the data set has moved."""
        return PhotoList.from_index(
            evaluation_data.load_split(self.folder, self._manifest, name, data).index
        )

    def evaluate(
        self,
        data: Location | None = None,
        split: str | None = None,
        *,
        skip_unreadable: bool = False,
    ) -> Metrics:
        """Scores the run's own `split` (test by default), or labelled photos given as `data`.

        With both, `data` is a copy of the run's data. Leaked photos are left out. If fewer than ten
        would remain, all photos count, and each metric's name ends in `_as_given`.
        """
        return self.score(data, split, skip_unreadable=skip_unreadable).reported_metrics

    def score(
        self,
        data: Location | None = None,
        split: str | None = None,
        *,
        skip_unreadable: bool = False,
    ) -> SplitScore:
        """Like `evaluate`, but keeps the result for each photo."""
        if data is None or split is not None:
            dataset = evaluation_data.load_split(self.folder, self._manifest, split or "test", data)
        else:
            dataset = evaluation_data.load_unseen(
                self.folder, self._manifest, data, skip_unreadable
            )
        console.say(f"Scoring {len(dataset.samples):,} photos.")
        return scoring.score(self._inference, dataset, dataset.samples, split or "test")

    def export(
        self,
        path: Location,
        *,
        int8: bool = False,
        data: Location | None = None,
        one_view: bool = False,
    ) -> dict[str, "ExportStats"]:
        """Writes an ONNX file. `int8` needs the run's photos; pass `data` if they have moved."""
        from plantjax.runs.export import (
            program,
            writing,  # Needs the `export` extra.
        )

        segmenter = self._inference.segmenter.model if self._inference.segmenter else None
        forward = program.Program(self._inference.model, segmenter, one_view=one_view)
        return writing.write(self.folder, forward, Path(path).expanduser(), int8=int8, data=data)

    def _rows(
        self, photos: Photos, predict: Callable[[PhotoList], Iterable[Fields]]
    ) -> Iterator[Prediction]:
        for chunk in map(self.select, photo_list.in_chunks(photos)):
            for i, (name, fields) in enumerate(zip(chunk.names, predict(chunk), strict=True)):
                table_cells = {title: cells[i] for title, cells in chunk.columns.items()}
                yield cast(Prediction, {"file": name} | table_cells | fields)

    def _predict(self, photos: PhotoList, tile: int) -> Iterator[Fields]:
        if tile:
            return (self._predict_tiled(source, tile) for source in photos.sources)
        # Upsampling masks is slow enough to gain from threads. Picking a label is not.
        map_function: Any = parallel.thread_map if self.mask_classes else map
        outputs = self._inference.outputs(photos.sources, photos.split)
        return map_function(self._prediction, outputs)

    def _prediction(self, result: ModelOutput | decode.UnreadablePhoto) -> Fields:
        if isinstance(result, decode.UnreadablePhoto):
            return {"error": str(result)}
        prediction: Fields = {}
        for task, output in zip(
            self._tasks, (result.output, result.segmenter_output), strict=False
        ):
            assert output is not None
            prediction |= task.decode(output, result.size)
        return prediction

    def _predict_tiled(self, source: decode.Source, side: int) -> Fields:
        assert isinstance(self.task, Segmenter)
        try:
            return self.task.measure(tiles.mask(self._inference, source, side))
        except decode.UnreadablePhoto as error:
            return {"error": str(error)}

    def _explain(self, photos: PhotoList) -> Iterator[Fields]:
        truths = {sample.sha256: sample.target for sample in self.folder.read_split()}
        outputs = self._inference.outputs(photos.sources, photos.split, with_maps=True)

        def explain_photo(
            photo: decode.Source, result: ModelOutput | decode.UnreadablePhoto
        ) -> Fields:
            row = self._prediction(result)
            if isinstance(result, ModelOutput) and result.activations:
                if isinstance(photo, Path):
                    folder_label = (
                        photo.parent.name if photo.parent.name in self.task.classes else ""
                    )
                    digest = hashlib.sha256(decode.read_bytes(photo)).hexdigest()
                    row["truth"] = truths.get(digest, folder_label)
                assert isinstance(self.task, Explainable)
                caption = self.task.caption(result.output, row.get("truth", ""))
                row |= pictures.draw(photo, result.activations, caption)
            return row

        return parallel.thread_map(explain_photo, photos.sources, outputs)
