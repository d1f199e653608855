"""PlantVillage's leaf-map.json, which tells which photos show the same leaf."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from plantjax.data.index import Sample
from plantjax.errors import UserError

_JOINT = ":::"  # A leaf is "<class>:::<number>".


def leaves(path: Path, samples: Sequence[Sample]) -> list[str]:
    """Each sample's leaf, or "" where the map has none."""
    try:
        by_key = {key: [*found] for key, found in json.loads(path.read_bytes()).items()}
        candidates = [{_class(leaf): leaf for leaf in by_key.get(_key(s), [])} for s in samples]
    except (ValueError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a PlantVillage leaf map: {error}") from error

    # Keys recur between classes, whose names in the map are not always the folders' (apple black
    # rot's is not, nor is any c_0). So a folder is the class that most of its photos could be in.
    votes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for sample, found in zip(samples, candidates, strict=True):
        votes[sample.target].update(found.keys())
    return [
        found.get(sample.target) or found[max(found, key=votes[sample.target].__getitem__)]
        if found
        else ""
        for sample, found in zip(samples, candidates, strict=True)
    ]


def original_photo(sample: Sample) -> str:
    """A group for a photo of an unknown leaf, which its cropped copies share."""
    return f"{sample.target}{_JOINT}{_key(sample)}"


def _key(sample: Sample) -> str:
    name = PurePosixPath(sample.file).stem.rpartition("___")[2].partition("copy")[0]
    return name.strip().lower().removesuffix(".jpg")


def _class(leaf: str) -> str:
    return leaf.partition(_JOINT)[0]
