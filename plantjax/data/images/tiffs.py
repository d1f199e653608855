"""Rejects TIFFs that are not ordinary photos, which Pillow would misread or fail to identify."""

from typing import BinaryIO

from PIL import TiffImagePlugin as tiff

_BANDS = {0: 1, 1: 1, 2: 3, 3: 1, 5: 4, 6: 3, 8: 3}  # By photometric interpretation.
_ALPHA_TYPES = (1, 2)
_SAMPLE_FORMATS = {2: "signed", 3: "float"}
_BIGTIFF = 43  # The version number in the header.
_SUBFILE_TYPE, _DNG_VERSION = 254, 50706
RAW = "it is a camera's RAW file; convert it to JPEG or TIFF"
_REMEDY = "save the bands that you want as one 8- or 16-bit grey or RGB image"


def check(file: BinaryIO, *, needs_range: bool) -> None:
    """Raises ValueError for a RAW, multiband or stacked TIFF. Other formats always pass.

    With `needs_range`, signed and float pixels are rejected too. Masks may have them.
    """
    file.seek(0)
    header = file.read(8)
    if not header.startswith(tuple(tiff.PREFIXES)):
        return
    if header[2] == _BIGTIFF:
        header += file.read(8)
    tags = tiff.ImageFileDirectory_v2(header)
    file.seek(tags.next)
    tags.load(file)
    # DNG, NEF and ARW begin with a preview, and keep the full image in a sub-IFD.
    is_preview = tags.get(_SUBFILE_TYPE, 0) & 1 and tiff.SUBIFD in tags
    file.seek(8)
    if is_preview or _DNG_VERSION in tags or file.read(3) == b"CR\x02":
        raise ValueError(RAW)
    if needs_range and (kind := _SAMPLE_FORMATS.get(tags.get(tiff.SAMPLEFORMAT, (1,))[0])):
        raise ValueError(f"its pixels are {kind}, and so have no known range; {_REMEDY}")
    bands, extras = tags.get(tiff.SAMPLESPERPIXEL, 1), tags.get(tiff.EXTRASAMPLES, _ALPHA_TYPES)
    has_alpha = bool(extras) and extras[0] in _ALPHA_TYPES
    if bands - has_alpha > _BANDS.get(tags.get(tiff.PHOTOMETRIC_INTERPRETATION, 1), bands):
        raise ValueError(f"it is multiband, with {bands} bands; {_REMEDY}")
    first_size = _size(tags)
    if tags.next:
        file.seek(tags.next)
        tags.load(file)
        if _size(tags) == first_size:  # A smaller page is only a preview.
            raise ValueError(f"it is a stack of several bands or frames; {_REMEDY}")


def _size(tags: tiff.ImageFileDirectory_v2) -> tuple[int, int]:
    return tags.get(tiff.IMAGELENGTH, 0), tags.get(tiff.IMAGEWIDTH, 0)
