"""Names the kinds of TIFF that are not photos. Pillow would misread some, and not know the rest."""

from typing import BinaryIO

from PIL import TiffImagePlugin as tiff

_BANDS = {0: 1, 1: 1, 2: 3, 3: 1, 5: 4, 6: 3, 8: 3}  # By photometric interpretation.
_ALPHAS = (1, 2)
_KINDS = {2: "signed", 3: "float"}
_BIG = 43
_SUBFILE_TYPE, _DNG_VERSION = 254, 50706
RAW = "it is a camera's RAW file; develop it to JPEG or TIFF"
_REMEDY = "save the bands that you want as one 8- or 16-bit grey or RGB image"


def check(file: BinaryIO, *, needs_range: bool) -> None:
    """Raises a ValueError for such a file, and passes any other. A mask's values need no range."""
    file.seek(0)
    start = file.read(8)
    if not start.startswith(tuple(tiff.PREFIXES)):
        return
    tags = tiff.ImageFileDirectory_v2(start + file.read(8) * (start[2] == _BIG))
    file.seek(tags.next)
    tags.load(file)
    # DNG, NEF and ARW begin with a preview, whose image lies in a directory below it.
    is_preview = tags.get(_SUBFILE_TYPE, 0) & 1 and tiff.SUBIFD in tags
    file.seek(8)
    if is_preview or _DNG_VERSION in tags or file.read(3) == b"CR\x02":
        raise ValueError(RAW)
    if needs_range and (kind := _KINDS.get(tags.get(tiff.SAMPLEFORMAT, (1,))[0])):
        raise ValueError(f"its pixels are {kind}, and so have no known range; {_REMEDY}")
    bands, extras = tags.get(tiff.SAMPLESPERPIXEL, 1), tags.get(tiff.EXTRASAMPLES, _ALPHAS)
    has_alpha = bool(extras) and extras[0] in _ALPHAS
    if bands - has_alpha > _BANDS.get(tags.get(tiff.PHOTOMETRIC_INTERPRETATION, 1), bands):
        raise ValueError(f"it is multiband, with {bands} bands; {_REMEDY}")
    first = _size(tags)
    if tags.next:
        file.seek(tags.next)
        tags.load(file)
        if _size(tags) == first:  # A smaller page is only a preview.
            raise ValueError(f"it is a stack of several bands or frames; {_REMEDY}")


def _size(tags: tiff.ImageFileDirectory_v2) -> tuple[int, int]:
    return tags.get(tiff.IMAGELENGTH, 0), tags.get(tiff.IMAGEWIDTH, 0)
