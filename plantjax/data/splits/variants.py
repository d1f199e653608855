"""Which files are variants of one source photo, by the names that tools give them."""

import collections
import re

from plantjax.data.index import Index

_ROBOFLOW = re.compile(r"(.+?)(?:[_.](?:jpe?g|png|bmp|tiff?|webp|heic))?\.rf\.\w+")
_AUGMENTOR = re.compile(r".+?_original_(.+)\.\w+_[0-9a-f-]{36}")
_CHANGE = (
    r"(?:orig(?:inal)?|aug(?:mented)?|rot(?:ated?)?|[hv]?flip(?:ped|lr|tb|ud)?|mirror(?:ed)?|copy|"
    r"crop(?:ped)?|blur(?:red)?|noisy?e?|zoom(?:ed)?|bright(?:ness|er)?|(?:new)?\d+deg[a-z]*)"
)
_CHANGES = re.compile(rf"^(?:{_CHANGE}\d*[ _-])+|(?:[ _-]+{_CHANGE}(?:[ _-]?(?:\d+|\(\d+\)))?)+$")
_NUMBERED = re.compile(r"[^\W\d]\D*\d+")  # Such as img_7, but not a date.


def sources(index: Index) -> list[str]:
    """For each photo, the name of its source if it is a variant or has one, and else ""."""
    # Each class or directory may number its photos from 1.
    scopes = [index.class_of(sample) or sample.subset for sample in index.samples]
    stems = [_stem(sample.file) for sample in index.samples]
    present, varied, names = collections.Counter(zip(scopes, stems, strict=True)), set(), []
    for sample, scope, stem in zip(index.samples, scopes, stems, strict=True):
        exported = _ROBOFLOW.fullmatch(stem) or _AUGMENTOR.fullmatch(stem)
        name = exported[1] if exported else stem
        # Such endings are also words, as in black_rot_12, so what is left has to name a photo.
        if present[scope, original := _CHANGES.sub("", name)] or _NUMBERED.fullmatch(original):
            name = original
        if present[scope, name] > 1:  # Then each folder numbers its own.
            scope = sample.file.rpartition("/")[0]
        names.append((scope, name))
        if name != stem:
            varied.add((scope, name))
    return ["/".join(filter(None, name)) if name in varied else "" for name in names]


def _stem(file: str) -> str:
    name = file.rpartition("/")[2].casefold()
    return name.rpartition(".")[0] or name
