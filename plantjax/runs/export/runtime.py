"""Runs an exported model in onnxruntime, as its users will."""

import statistics
import time
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnxruntime

from plantjax.core import console
from plantjax.data.images import decode
from plantjax.runs.export.program import RAW, Program
from plantjax.runs.inference import ModelOutput, ModelOutputs

INPUT = "images"
_MIN_TIMED_SECONDS, _MIN_TIMINGS = 0.5, 5


def session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Otherwise an idle session's threads keep spinning, and slow the next one while it is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    def __init__(self, model: onnx.ModelProto, program: Program) -> None:
        self.content: bytes = model.SerializeToString()
        self.task, self._preprocessing = program.model.task, program.preprocessing
        self._session = session(self.content)

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Maps uint8 images [B, S, S, 3] to the named outputs."""
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, {INPUT: images}), strict=True))

    def inputs(self, photos: Sequence[decode.Source]) -> Iterator[np.ndarray]:
        """Yields each photo's centre view: uint8 [1, S, S, 3]."""
        preprocessing = self._preprocessing
        for photo in photos:
            yield preprocessing.views(
                decode.read(photo, preprocessing.scale, preprocessing.reading), "centre"
            )

    def outputs(self, photos: Sequence[decode.Source], split: str) -> ModelOutputs:
        with console.progress(split, len(photos)) as bar:
            for images in self.inputs(photos):
                yield ModelOutput(self(images)[RAW][0])
                bar.advance()

    def latency_seconds(self) -> float:
        """Measures the median latency at batch size 1."""
        size = self._preprocessing.image_size
        images, seconds = np.full((1, size, size, 3), 128, np.uint8), list[float]()
        while len(seconds) < _MIN_TIMINGS or sum(seconds) < _MIN_TIMED_SECONDS:
            started = time.perf_counter()
            self(images)
            seconds.append(time.perf_counter() - started)
        return statistics.median(seconds)
