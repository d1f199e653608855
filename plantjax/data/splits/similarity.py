"""Photo similarity that is invariant to size, encoding, brightness, flips and quarter turns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from plantjax.core.parallel import THREADS, thread_map

NUM_NEIGHBOURS = 8
_CHUNK = 1024  # Photos or pairs at a time, which bounds memory.
_LUMA = np.array([299, 587, 114], np.int32)  # In thousandths.
# The pass band, in half cycles per side. Below it all leaves look alike; above it is JPEG noise.
_BAND = 12, 24
_MIN_DETAIL = 0.4  # In grey levels. A photo with less detail is blank, and matches nothing.
_INT8_SCALE = 16  # Quantisation steps per standard deviation.
_DESCRIPTOR_FREQUENCIES = 6  # The lowest DCT frequencies, along each axis.
_MAX_DESCRIPTOR_DISTANCE = 0.25
_SEARCH_EPS = 3  # KDTree's `eps`: it may return a photo 1 + eps times as far as the true neighbour.


class Match(NamedTuple):
    """How well pairs of band-passed photos agree. Each field is float32 [P]."""

    correlation: np.ndarray  # 1 for an exact copy.
    max_difference: np.ndarray  # The largest at any pixel, in standard deviations.
    peak_ratio: np.ndarray  # The largest difference over the RMS one. High if one spot differs.


def grey(thumbnails: np.ndarray) -> np.ndarray:
    """uint8 [N, S, S, 3] -> uint8 [N, S, S]. It uses integers, so that every machine agrees."""
    parts = _in_chunks(lambda chunk: ((chunk @ _LUMA + 500) // 1000).astype(np.uint8), thumbnails)
    return np.concatenate(parts)


def _in_chunks[T](function: Callable[[np.ndarray], T], rows: np.ndarray) -> list[T]:
    """Maps `function` over chunks of `rows`, in threads if there are several."""
    chunks = np.split(rows, range(_CHUNK, len(rows), _CHUNK))
    return list((thread_map if len(chunks) > 1 else map)(function, chunks))


class Similarity:
    """Compares grey thumbnails, uint8 [N, S, S]. Its methods take indices into them."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        parts = zip(*_in_chunks(_features, thumbnails), strict=True)
        self._detail, self._texture, self._descriptors = map(np.concatenate, parts)

    def candidates(self, among: np.ndarray) -> np.ndarray:
        """int [P, 2]: each photo of `among` [M], paired with its nearest neighbours in `among`."""
        rows = among[np.count_nonzero(self._detail, axis=(1, 2))[among] > 0]
        _, nearest = scipy.spatial.KDTree(self._descriptors[rows]).query(
            self._descriptors[rows],
            k=NUM_NEIGHBOURS + 1,
            eps=_SEARCH_EPS,
            distance_upper_bound=_MAX_DESCRIPTOR_DISTANCE * (1 + _SEARCH_EPS),
            workers=THREADS,
        )
        query, rank = np.nonzero(nearest < len(rows))
        pairs = np.sort(rows[np.column_stack([query, nearest[query, rank]])], axis=1)
        pairs = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
        first, second = self._descriptors[pairs.T]
        return pairs[np.linalg.norm(first - second, axis=1) < _MAX_DESCRIPTOR_DISTANCE]

    def match(self, pairs: np.ndarray) -> Match:
        """Compares `pairs` [P, 2], each under the flip or quarter turn that fits it best."""
        return Match(*np.hstack(_in_chunks(self._match, pairs)))

    def _match(self, pairs: np.ndarray) -> np.ndarray:
        """int [P, 2] -> float32 [3, P], the fields of a `Match`."""
        first, second = pairs.T
        correlations = self._correlations(first, second, symmetries=8)
        best = correlations.argmax(0), np.arange(len(first))
        aligned = np.stack(_symmetries(self._detail[second]))[best]
        error = np.abs(self._detail[first].astype(np.float32) - aligned)
        peak, pixels = error.max(axis=(1, 2)), self._detail[0].size
        # Differences below half a quantisation step are only rounding.
        rms = np.sqrt(np.einsum("pyx,pyx->p", error, error) / pixels).clip(0.5)
        return np.stack([correlations.max(0), peak / _INT8_SCALE, peak / rms])

    def correlation(self, pairs: np.ndarray) -> np.ndarray:
        """The correlation [P] of `pairs` [P, 2], without trying flips or turns."""
        return np.concatenate(_in_chunks(lambda chunk: self._correlations(*chunk.T)[0], pairs))

    def squared_differences(self, pairs: np.ndarray) -> np.ndarray:
        """`pairs` [P, 2] -> float32 [P, S, S], without trying flips or turns."""
        first, second = self._detail[pairs.T].astype(np.float32)
        return np.square((first - second) / _INT8_SCALE)

    def _correlations(self, left: np.ndarray, right: np.ndarray, symmetries: int = 1) -> np.ndarray:
        """Two index arrays [P] -> float32 [symmetries, P]."""
        a, b = (self._texture[rows].astype(np.float32) for rows in (left, right))
        products = [np.einsum("pyx,pyx->p", a, view) for view in _symmetries(b)[:symmetries]]
        return np.stack(products) / (_INT8_SCALE * a.shape[1]) ** 2


def _symmetries(images: np.ndarray) -> list[np.ndarray]:
    """The eight flips and quarter turns of [N, S, S], the identity first."""
    views = images, images.swapaxes(1, 2)
    return [view[:, ::down, ::across] for view in views for down in (1, -1) for across in (1, -1)]


def _features(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the band-passed detail and its soft-clipped texture, each int8 [N, S, S], and unit
    descriptors [N, D] for the neighbour search, which are invariant to flips and quarter turns.
    """
    spectrum = scipy.fft.dctn(thumbnails.astype(np.float32), axes=(1, 2), norm="ortho")
    frequency = np.hypot(*np.indices(spectrum.shape[1:], np.float32))
    band = np.minimum(frequency / _BAND[0], 1) ** 2 * np.exp(-((frequency / _BAND[1]) ** 4))
    detail = _standardised(scipy.fft.idctn(spectrum * band, axes=(1, 2), norm="ortho"), _MIN_DETAIL)
    # Soft clipping makes the inside of a leaf count as much as its edge.
    texture = _standardised(np.tanh(detail), 0)

    # A flip changes only the DCT's signs, and a transposition only swaps its two triangles.
    coarse = np.abs(spectrum * frequency)[:, :_DESCRIPTOR_FREQUENCIES, :_DESCRIPTOR_FREQUENCIES]
    y, x = np.triu_indices(_DESCRIPTOR_FREQUENCIES)
    upper, lower = coarse[:, y, x], coarse[:, x, y]
    descriptors = np.hstack([(upper + lower)[:, 1:], np.abs(upper - lower)[:, y != x]])
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True).clip(1e-6)
    return _quantised(detail), _quantised(texture), descriptors


def _standardised(images: np.ndarray, min_rms: float) -> np.ndarray:
    """Scales each image to unit RMS, or to zero if its RMS is at most `min_rms`."""
    rms = np.sqrt(np.square(images).mean(axis=(1, 2), keepdims=True))
    return images / np.where(rms > min_rms, rms, np.inf)


def _quantised(images: np.ndarray) -> np.ndarray:
    return (_INT8_SCALE * images).round().clip(-127, 127).astype(np.int8)
