"""A class for each pixel. The first class is the background."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from PIL import Image

from plantjax.augment import Cropping, Window, resampling
from plantjax.augment.preprocessing import resize_mask
from plantjax.core.errors import UserError, indented_list
from plantjax.data.images import cache
from plantjax.data.images.photos import Photo
from plantjax.data.index import Index
from plantjax.data.masks import drawing, infer_encoding, mask_set
from plantjax.data.masks.encoding import MaskEncoding
from plantjax.data.masks.mask_set import MaskSet
from plantjax.data.masks.values import MaskSummary
from plantjax.data.request import Request
from plantjax.data.targets import Format, Labelled, SplitCounts, Target


@dataclasses.dataclass(frozen=True)
class MaskTarget(Target):
    name = "mask"
    columns = ("mask", "masks", "mask path", "mask file", "annotation", "label")
    formats = (Format.MASK,)
    layout_hint = (
        "Lay the data out as images/x.jpg beside masks/x.png, or as CVPPP's, or list it in "
        "labels.csv with the columns file and mask."
    )
    cropping = Cropping.IN_TRAINING
    bytes_per_pixel = 1

    opened: MaskSet | None = None  # From a record, it has the encoding and no files.

    @property
    def masks(self) -> MaskSet:
        assert self.opened, "the target has not been opened"
        return self.opened

    def open(self, index: Index, photos: Sequence[Photo], request: Request) -> tuple[Self, Index]:
        def infer(summaries: Sequence[MaskSummary]) -> MaskEncoding:
            kind = index.mask_kind if request.mask_kind == "auto" else request.mask_kind
            found = infer_encoding.decide(
                summaries, kind, request.mask_classes, request.mask_ignore
            )
            return dataclasses.replace(found, orientation=request.mask_orientation)

        paths = [index.root / sample.target for sample in index.samples]
        masks = mask_set.scan(photos, paths, self.opened.encoding if self.opened else None, infer)
        samples = [
            dataclasses.replace(sample, target_sha256=masks.summaries[photo.path].sha256)
            for sample, photo in zip(index.samples, photos, strict=True)
        ]
        index = dataclasses.replace(index, samples=samples).with_note(str(masks.encoding))
        return type(self)(masks), index

    def read(self, labelled: Labelled) -> Iterator[np.ndarray]:
        """uint8 [H, W], one at a time, since full-size masks are large."""
        if tuple(self.masks.encoding.classes) != tuple(labelled.classes):
            raise UserError(
                f"The masks, such as {labelled.samples[0].target}, have other classes than the "
                f"run's:{indented_list(labelled.classes)}"
            )
        return map(self.masks.read, labelled.photos)

    def training_array(
        self, labelled: Labelled, shape: tuple[int, ...], sizes: Sequence[tuple[int, int]]
    ) -> np.ndarray:
        photos = labelled.photos
        size_of = dict(zip(photos, sizes, strict=True))
        return cache.decoded(
            photos,
            shape,
            (self.masks.cache_key(photos), sizes),
            lambda photo: resize_mask(self.masks.read(photo), size_of[photo]),
            allow_processes=False,
        )

    def record(self) -> dict[str, Any]:
        return {"masks": dataclasses.asdict(self.masks.encoding)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        stored = record["masks"]
        return cls(MaskSet(MaskEncoding(**stored | {"classes": tuple(stored["classes"])}), {}))

    def for_new_data(self) -> Self:
        """Plant and background are inferred anew. A class keeps the value that it had."""
        encoding = dataclasses.replace(self.masks.encoding, orientation="auto")
        return type(self)(MaskSet(encoding, {}) if encoding.other is None else None)

    def describe_encoding(self) -> str:
        return str(self.masks.encoding)

    def transform(self, value: jax.Array, window: Window, size: int) -> jax.Array:
        return resampling.resample_mask(value, window, size)

    def draw(self, view: Image.Image, value: np.ndarray) -> Image.Image:
        return drawing.overlay(view, value)

    def pixel_counts(self, photos: Sequence[Photo]) -> dict[str, int]:
        """By class."""
        return self.masks.encoding.pixels([self.masks.summaries[photo.path] for photo in photos])

    def split_counts(self, splits: Mapping[str, Labelled]) -> SplitCounts:
        counts = [self.pixel_counts(split.photos) for split in splits.values()]
        rows = {
            name: [pixels[name] / max(sum(pixels.values()), 1) for pixels in counts]
            for name in self.masks.encoding.classes
        }
        return SplitCounts("Share of the pixels per class and split", "class", rows)
