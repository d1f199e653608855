"""Groups PlantVillage's photos by leaf, using its authors' leaf map and its file names."""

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

LeafMap = Mapping[str, Sequence[str]]  # Shot name -> its leaf in each class that uses the name.

NAME = "PlantVillage"
_PACKAGED_MAP = Path(__file__).with_name("plantvillage_leaves.json.xz")  # See its .NOTICE file.
_SEPARATOR = ":::"  # A leaf is "<class>:::<number>".
_SHOT = re.compile(r"(.+?) (\d+)( \d)?\b")
_RENAMED = {"com g tgs fl": "com g fl"}  # Tomato target spot has another name in the map.
# PlantVillage's series of shots that the map does not cover.
_UNMAPPED_SERIES = {
    *("gh hl leaf", "ghlb leaf", "ghlb ps leaf", "ghlb2 leaf", "ghlb2es leaf", "jr sept l s"),
    *("keller st cg", "md powd m", "mt n v hl", "psu cg", "r s hl", "rs glsp", "rs nlb"),
    *("rs rust", "uf grc ylcv lab", "umd powd m"),
}
# A leaf has about 4 to 10 shots in a row. Blocks of them are held out, with a gap on each side.
_SHOTS_PER_BLOCK, _SHOTS_PER_GAP = 50, 6


class Shot(NamedTuple):
    """The part of a file name that survives exports: RS_HL 5531 in <id>___RS_HL 5531 copy.JPG."""

    series: str
    number: int
    repeat: str  # Such as " 1", where a camera's counter wrapped around.

    def __str__(self) -> str:
        return f"{self.series} {self.number}{self.repeat}"


class Origin(NamedTuple):
    leaf: str  # For a photo that the map lacks, the shot's name, which its cropped copies share.
    block: str  # For a photo that the map lacks, its run of consecutive shots. Otherwise "".


def read(path: Path) -> LeafMap:
    by_shot: dict[str, list[str]] = {}
    try:
        # Sorted, so that an original's entry takes precedence over those of its copies.
        for name, entry in sorted(json.loads(path.read_bytes()).items()):
            by_shot.setdefault(str(_parse_shot(name) or name), list(map(str.strip, entry)))
    except (ValueError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a PlantVillage leaf map: {error}") from error
    return by_shot


def leaves(by_shot: LeafMap, index: Index) -> list[str]:
    """Each sample's leaf, or "" where the map has none."""
    names = (str(_parse_shot(s.file) or _bare_name(s)) for s in index.samples)
    candidates = [{_leaf_class(leaf): leaf for leaf in by_shot.get(name, ())} for name in names]
    folders = [(posixpath.dirname(s.file), index.class_of(s)) for s in index.samples]
    # Shot names repeat across classes, and a folder may not be named as its class is in the map
    # (apple black rot, or c_0). So each folder's photos vote on which class it is.
    votes = collections.defaultdict[object, collections.Counter[str]](collections.Counter)
    for folder, by_class in zip(folders, candidates, strict=True):
        votes[folder].update(by_class.keys())

    def choose(folder: tuple[str, str], by_class: dict[str, str]) -> str:
        likeliest = max(by_class, key=votes[folder].__getitem__, default="")
        return by_class.get(folder[1]) or by_class.get(likeliest, "")

    return list(map(choose, folders, candidates))


def origins(index: Index) -> list[Origin | None]:
    """Each sample's origin, or None if its file name is not one of PlantVillage's."""
    shots = [_parse_shot(sample.file) for sample in index.samples]
    # Every PlantVillage series has a space in its name, so other data need not load the map.
    if not any(shot and " " in shot.series for shot in shots):
        return [None] * len(shots)
    by_shot, series = _packaged()

    def origin(shot: Shot | None, leaf: str) -> Origin | None:
        if not shot or shot.series not in series:
            return None
        block = f"{shot.series}, block {shot.number // _SHOTS_PER_BLOCK}"
        return Origin(leaf, "") if leaf else Origin(f"{shot.series} {shot.number}", block)

    return list(map(origin, shots, leaves(by_shot, index)))


def neighbours(samples: Sequence[Sample]) -> Iterator[tuple[str, str]]:
    """Pairs of files on either side of a block boundary, close enough to show the same leaf."""
    by_shot = collections.defaultdict(list)
    for sample in samples:
        is_in_block = sample.inferred == NAME and sample.group != sample.source
        if is_in_block and (shot := _parse_shot(sample.file)):
            by_shot[shot.series, shot.number].append(sample.file)
    for (series, number), files in by_shot.items():
        boundary = (number // _SHOTS_PER_BLOCK + 1) * _SHOTS_PER_BLOCK
        for later in range(boundary, number + _SHOTS_PER_GAP + 1):
            yield from itertools.product(files, by_shot.get((series, later), ()))


def original_photo(sample: Sample) -> str:
    """A group name for a photo whose leaf is unknown. Its cropped copies get the same name."""
    return f"{sample.target}{_SEPARATOR}{_bare_name(sample)}"


@functools.cache
def _packaged() -> tuple[LeafMap, set[str]]:
    """Returns the leaf map that ships with plantjax, and the names of all PlantVillage series."""
    by_shot = json.loads(lzma.decompress(_PACKAGED_MAP.read_bytes()))
    return by_shot, _UNMAPPED_SERIES | {shot.rstrip("0123456789 ") for shot in by_shot}


def _parse_shot(file: str) -> Shot | None:
    name = file.rpartition("/")[2].rpartition("___")[2]
    match = _SHOT.match(re.sub(r"[\W_]+", " ", name.lower()).strip())
    return Shot(_RENAMED.get(match[1], match[1]), int(match[2]), match[3] or "") if match else None


def _bare_name(sample: Sample) -> str:
    name = PurePosixPath(sample.file).stem.rpartition("___")[2].partition("copy")[0]
    return name.strip().lower().removesuffix(".jpg")


def _leaf_class(leaf: str) -> str:
    return leaf.partition(_SEPARATOR)[0]
