"""How alike two photos are, whatever their size, encoding, brightness, flips and quarter turns."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from plantjax.core.parallel import THREADS

NEAREST = 8
_CHUNK = 1024  # Photos or pairs at a time, which bounds memory.
_LUMA = np.array([299, 587, 114], np.int32)  # In thousandths.
# In half cycles per side. Below it, all leaves look alike; above it lies JPEG's noise.
_BAND = 12, 24
_FLAT = 0.4  # In grey levels. With less detail than this, a photo is like no other.
_STEPS = 16  # Of int8, for one standard deviation.
_COARSE = 6  # Frequencies a side by which candidates are found,
_REACH = 0.25  # and how far apart their unit vectors may be.
_SLACK = 3  # The search may miss a photo unless it is this much nearer again than the others.


class Match(NamedTuple):
    correlation: np.ndarray  # [P]: of their detail, 1 for a copy.
    worst: np.ndarray  # [P]: their largest local difference, in standard deviations of the detail.
    peak: np.ndarray  # [P]: `worst` over their RMS difference. It is high if they differ in a spot.


def grey(thumbnails: np.ndarray) -> np.ndarray:
    """uint8 [N, S, S, 3] -> uint8 [N, S, S]. In integers, so that every machine agrees."""
    chunks = np.split(thumbnails, range(_CHUNK, len(thumbnails), _CHUNK))
    return np.concatenate([((chunk @ _LUMA + 500) // 1000).astype(np.uint8) for chunk in chunks])


class Similarity:
    def __init__(self, thumbnails: np.ndarray) -> None:
        """Grey ones: uint8 [N, S, S]."""
        starts = range(0, len(thumbnails), _CHUNK)
        parts = zip(*(_described(thumbnails[i : i + _CHUNK]) for i in starts), strict=True)
        self._detail, self._texture, self._outline = map(np.concatenate, parts)

    def candidates(self, among: np.ndarray) -> np.ndarray:
        """int [P, 2]: each of some photos [M] with those of them nearest to it, at most NEAREST."""
        from scipy.spatial import KDTree  # Slow to import, and `predict` does without.

        rows = among[np.count_nonzero(self._detail, axis=(1, 2))[among] > 0]
        _, found = KDTree(self._outline[rows]).query(
            self._outline[rows],
            NEAREST + 1,
            _SLACK,
            distance_upper_bound=_REACH * (1 + _SLACK),
            workers=THREADS,
        )
        own, rank = np.nonzero(found < len(rows))
        pairs = np.sort(rows[np.column_stack([own, found[own, rank]])], axis=1)
        pairs = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
        apart = np.linalg.norm(self._outline[pairs[:, 0]] - self._outline[pairs[:, 1]], axis=1)
        return pairs[apart < _REACH]

    def match(self, pairs: np.ndarray) -> Match:
        """Of `pairs` [P, 2], each in the flip or turn that fits best."""
        found = np.zeros((3, len(pairs)), np.float32)
        for start in range(0, len(pairs), _CHUNK):
            first, second = pairs[start : start + _CHUNK].T
            correlations = self._correlations(first, second, turns=8)
            turned = np.stack(_turns(self._detail[second]))[
                correlations.argmax(0), range(len(first))
            ]
            apart = np.abs(self._detail[first].astype(np.float32) - turned)
            worst = apart.max(axis=(1, 2))
            # Half a step of int8 is rounding.
            usual = np.sqrt(np.einsum("pyx,pyx->p", apart, apart) / apart[0].size).clip(0.5)
            found[:, start : start + _CHUNK] = correlations.max(0), worst / _STEPS, worst / usual
        return Match(*found)

    def as_they_lie(self, pairs: np.ndarray) -> np.ndarray:
        """The correlation [P] of `pairs` [P, 2], neither flipped nor turned."""
        chunks = np.split(pairs, range(_CHUNK, len(pairs), _CHUNK))
        return np.concatenate([self._correlations(*c.T)[0] for c in chunks])

    def changes(self, pairs: np.ndarray) -> np.ndarray:
        """float32 [P, S, S]: the squared difference in detail of `pairs` [P, 2] as they lie."""
        first, second = self._detail[pairs.T].astype(np.float32)
        return np.square((first - second) / _STEPS)

    def _correlations(self, first: np.ndarray, second: np.ndarray, turns: int = 1) -> np.ndarray:
        a, b = (self._texture[rows].astype(np.float32) for rows in (first, second))
        products = np.stack([np.einsum("pyx,pyx->p", a, turned) for turned in _turns(b)[:turns]])
        return products / (_STEPS * a.shape[1]) ** 2


def _turns(images: np.ndarray) -> list[np.ndarray]:
    """The eight symmetries of [N, S, S]."""
    sides = images, images.swapaxes(1, 2)
    return [side[:, ::down, ::across] for side in sides for down in (1, -1) for across in (1, -1)]


def _described(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Detail and texture, each int8 [N, S, S], and an outline [N, D] that no symmetry changes."""
    spectrum = fft.dctn(thumbnails.astype(np.float32), axes=(1, 2), norm="ortho")
    frequency = np.hypot(*np.indices(spectrum.shape[1:], np.float32))
    band = np.minimum(frequency / _BAND[0], 1) ** 2 * np.exp(-((frequency / _BAND[1]) ** 4))
    detail = _standardised(fft.idctn(spectrum * band, axes=(1, 2), norm="ortho"), _FLAT)
    # Clipped softly, so that the inside of a leaf counts as much as its edge.
    texture = _standardised(np.tanh(detail), 0)

    # A flip changes only signs, and a transposition only swaps the two triangles.
    coarse = np.abs(spectrum * frequency)[:, :_COARSE, :_COARSE]
    y, x = np.triu_indices(_COARSE)
    upper, lower = coarse[:, y, x], coarse[:, x, y]
    outline = np.hstack([(upper + lower)[:, 1:], np.abs(upper - lower)[:, y != x]])
    outline /= np.linalg.norm(outline, axis=1, keepdims=True).clip(1e-6)
    detail, texture = (
        (_STEPS * a).round().clip(-127, 127).astype(np.int8) for a in (detail, texture)
    )
    return detail, texture, outline


def _standardised(images: np.ndarray, least: float) -> np.ndarray:
    spread = np.sqrt(np.square(images).mean(axis=(1, 2), keepdims=True))
    return images / np.where(spread > least, spread, np.inf)
