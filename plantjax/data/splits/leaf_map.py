"""Which of PlantVillage's photos show the same leaf, by its authors' leaf map and its names."""

import collections
import functools
import itertools
import json
import lzma
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from plantjax.core.errors import UserError
from plantjax.data.index import Index, Sample

LeafMap = Mapping[str, Sequence[str]]  # By shot, its leaf in each class that has such a shot.

NAME = "PlantVillage"
_PACKAGED = Path(__file__).with_name("plantvillage_leaves.json.xz")  # See its .NOTICE file.
_JOINT = ":::"  # A leaf is "<class>:::<number>".
_SHOT = re.compile(r"(.+?) (\d+)( \d)?\b")
_RENAMED = {"com g tgs fl": "com g fl"}  # Tomato target spot has another name in the map.
_UNMAPPED = {
    *("gh hl leaf", "ghlb leaf", "ghlb ps leaf", "ghlb2 leaf", "ghlb2es leaf", "jr sept l s"),
    *("keller st cg", "md powd m", "mt n v hl", "psu cg", "r s hl", "rs glsp", "rs nlb"),
    *("rs rust", "uf grc ylcv lab", "umd powd m"),
}
# A leaf has about 4 to 10 shots in a row. Blocks of them are held out, with a gap on each side.
_SHOTS_PER_BLOCK, _SHOTS_PER_GAP = 50, 6


class Shot(NamedTuple):
    """From a name such as <id>___RS_HL 5531 copy.JPG, whatever an export has made of it."""

    series: str
    number: int
    repeat: str  # Such as " 1", where a camera's numbers came round again.

    def __str__(self) -> str:
        return f"{self.series} {self.number}{self.repeat}"


class Origin(NamedTuple):
    leaf: str  # If the map lacks it, the shot, which its cropped copies share.
    block: str  # If the map lacks it, its run of consecutive shots.


def read(path: Path) -> LeafMap:
    by_shot: dict[str, list[str]] = {}
    try:
        for name, found in sorted(json.loads(path.read_bytes()).items()):  # Before their copies.
            by_shot.setdefault(str(_shot(name) or name), list(map(str.strip, found)))
    except (ValueError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a PlantVillage leaf map: {error}") from error
    return by_shot


def leaves(by_shot: LeafMap, index: Index) -> list[str]:
    """Each sample's leaf, or "" where the map has none."""
    names = (str(_shot(s.file) or _bare_name(s)) for s in index.samples)
    candidates = [{_class(leaf): leaf for leaf in by_shot.get(name, ())} for name in names]
    homes = [(posixpath.dirname(s.file), index.class_of(s)) for s in index.samples]
    # Shots recur between classes, whose names in the map are not always the folders' (apple black
    # rot's is not, nor is any c_0). So a folder is the class that most of its photos could be in.
    votes = collections.defaultdict[object, collections.Counter[str]](collections.Counter)
    for home, found in zip(homes, candidates, strict=True):
        votes[home].update(found.keys())
    return [
        found.get(home[1]) or found[max(found, key=votes[home].__getitem__)] if found else ""
        for home, found in zip(homes, candidates, strict=True)
    ]


def origins(index: Index) -> list[Origin | None]:
    """None for each photo that is not named as PlantVillage's are."""
    shots = [_shot(sample.file) for sample in index.samples]
    if not any(shot and " " in shot.series for shot in shots):  # As all of its series have.
        return [None] * len(shots)
    by_shot, series = _packaged()
    return [
        None
        if not shot or shot.series not in series
        else Origin(leaf, "")
        if leaf
        else Origin(
            f"{shot.series} {shot.number}",
            f"{shot.series}, block {shot.number // _SHOTS_PER_BLOCK}",
        )
        for shot, leaf in zip(shots, leaves(by_shot, index), strict=True)
    ]


def neighbours(samples: Sequence[Sample]) -> Iterator[tuple[str, str]]:
    """Pairs of files that may show one leaf, and lie on two sides of a block's edge."""
    by_shot = collections.defaultdict(list)
    for sample in samples:
        is_in_block = sample.inferred == NAME and sample.group != sample.source
        if is_in_block and (shot := _shot(sample.file)):
            by_shot[shot.series, shot.number].append(sample.file)
    for (series, number), files in by_shot.items():
        edge = (number // _SHOTS_PER_BLOCK + 1) * _SHOTS_PER_BLOCK
        for later in range(edge, number + _SHOTS_PER_GAP + 1):
            yield from itertools.product(files, by_shot.get((series, later), ()))


def original_photo(sample: Sample) -> str:
    """A group for a photo of an unknown leaf, which its cropped copies share."""
    return f"{sample.target}{_JOINT}{_bare_name(sample)}"


@functools.cache
def _packaged() -> tuple[LeafMap, set[str]]:
    """The map, and the names of all series."""
    by_shot = json.loads(lzma.decompress(_PACKAGED.read_bytes()))
    return by_shot, _UNMAPPED | {shot.rstrip("0123456789 ") for shot in by_shot}


def _shot(file: str) -> Shot | None:
    name = file.rpartition("/")[2].rpartition("___")[2]
    match = _SHOT.match(re.sub(r"[\W_]+", " ", name.lower()).strip())
    return Shot(_RENAMED.get(match[1], match[1]), int(match[2]), match[3] or "") if match else None


def _bare_name(sample: Sample) -> str:
    name = PurePosixPath(sample.file).stem.rpartition("___")[2].partition("copy")[0]
    return name.strip().lower().removesuffix(".jpg")


def _class(leaf: str) -> str:
    return leaf.partition(_JOINT)[0]
