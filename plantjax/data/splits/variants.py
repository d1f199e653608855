"""Recognises augmented copies of one source photo by the file names that tools give them."""

import collections
import re

from plantjax.data.index import Index

_ROBOFLOW = re.compile(r"(.+?)(?:[_.](?:jpe?g|png|bmp|tiff?|webp|heic))?\.rf\.\w+")
_AUGMENTOR = re.compile(r".+?_original_(.+)\.\w+_[0-9a-f-]{36}")
_TAG = (
    r"(?:orig(?:inal)?|aug(?:mented)?|rot(?:ated?)?|[hv]?flip(?:ped|lr|tb|ud)?|mirror(?:ed)?|copy|"
    r"crop(?:ped)?|blur(?:red)?|noisy?e?|zoom(?:ed)?|bright(?:ness|er)?|(?:new)?\d+deg[a-z]*)"
)
_TAGS = re.compile(rf"^(?:{_TAG}\d*[ _-])+|(?:[ _-]+{_TAG}(?:[ _-]?(?:\d+|\(\d+\)))?)+$")
_NUMBERED = re.compile(r"[^\W\d]\D*\d+")  # Such as img_7, but not a date.


def sources(index: Index) -> list[str]:
    """Each photo's source name, or "" if it neither is a variant nor has any."""
    # Each class or directory may number its photos from 1.
    scopes = [index.class_of(sample) or sample.subset for sample in index.samples]
    stems = [_stem(sample.file) for sample in index.samples]
    stem_counts = collections.Counter(zip(scopes, stems, strict=True))
    names, with_variants = [], set()
    for sample, scope, stem in zip(index.samples, scopes, stems, strict=True):
        exported = _ROBOFLOW.fullmatch(stem) or _AUGMENTOR.fullmatch(stem)
        name = exported[1] if exported else stem
        # Tags can be ordinary words, as in black_rot_12, so the remainder must name a photo.
        original = _TAGS.sub("", name)
        if stem_counts[scope, original] or _NUMBERED.fullmatch(original):
            name = original
        if stem_counts[scope, name] > 1:  # The name repeats, so it is unique only in its folder.
            scope = sample.file.rpartition("/")[0]
        names.append((scope, name))
        if name != stem:
            with_variants.add((scope, name))
    return ["/".join(filter(None, name)) if name in with_variants else "" for name in names]


def _stem(file: str) -> str:
    name = file.rpartition("/")[2].casefold()
    return name.rpartition(".")[0] or name
