"""Reads data.groups, which says which photos show the same leaf, plant or plot."""

import collections
import dataclasses
import os
import re
from pathlib import Path

from plantjax.core.errors import UserError
from plantjax.core.naming import normalise_name
from plantjax.data.index import Index
from plantjax.data.layouts import sheet
from plantjax.data.splits import leaf_map

NONE = "none"


def assign(index: Index, source: str) -> Index:
    """Sets each sample's group from `source` (data.groups), or else from the layout's default."""
    source = source or index.groups
    if source.lower() in ("", NONE):
        return dataclasses.replace(index, groups="")
    groups = ["" if group in sheet.FORMULA_ERRORS else group for group in _read(index, source)]
    matched = sum(map(bool, groups))
    if not matched:
        raise UserError(
            f"data.groups={source} matches none of the {len(groups):,} photos, "
            f"whose paths look like {index.samples[0].file}."
        )
    note = (
        f"Groups matched {matched:,} of {len(groups):,} photos, "
        f"in {len(set(groups) - {''}):,} groups."
    )
    if is_leaf_map(source):
        groups = [
            g or leaf_map.original_photo(s) for s, g in zip(index.samples, groups, strict=True)
        ]
    samples = [
        dataclasses.replace(s, group=g, inferred="")
        for s, g in zip(index.samples, groups, strict=True)
    ]
    return dataclasses.replace(
        index, samples=samples, groups=str(file_of(index, source) or source)
    ).with_note(note)


def too_few_matched(index: Index, source: str) -> list[str]:
    """Returns an error message if `source` misses most photos. Only a leaf map may do that."""
    missed, photos = [s.file for s in index.samples if not s.group], len(index.samples)
    if source.lower() in ("", NONE) or is_leaf_map(source) or 2 * len(missed) <= photos:
        return []
    return [
        f"data.groups={source} matches only {photos - len(missed):,} of {photos:,} photos. "
        f"It misses {missed[0]}, for example. Make it match at least half of them; a photo that "
        "is unrelated to the others can have a group of its own."
    ]


def file_of(index: Index, source: str) -> Path | None:
    paths = index.root / source, Path(os.path.expanduser(source)).absolute()
    return next(filter(os.path.isfile, paths), None)


def is_leaf_map(source: str) -> bool:
    return source.lower().endswith(".json")


def _read(index: Index, source: str) -> list[str]:
    if path := file_of(index, source):
        if is_leaf_map(source):
            return leaf_map.leaves(leaf_map.read(path), index)
        return _from_table(index, path)
    for title, cells in index.columns.items():
        if sheet.column_key(title) == sheet.column_key(source):
            return cells
    try:
        pattern = re.compile(source)
    except re.error as error:
        raise UserError(f"data.groups={source} is no file, column or pattern: {error}.") from error
    if not pattern.groups:
        columns = f" ({', '.join(index.columns)})" if index.columns else ""
        raise UserError(
            f"data.groups={source} is not a file, a column of the table{columns}, or a pattern "
            "with parentheses around the group's name, such as 'plant(\\d+)_'."
        )
    matches = (pattern.search(sample.file) for sample in index.samples)
    return ["/".join(match.groups("")) if match else "" for match in matches]


def _from_table(index: Index, path: Path) -> list[str]:
    table = sheet.read(path, sheet.FILE_COLUMNS)
    file_title = table.require(sheet.FILE_COLUMNS, "data.groups")
    others = [title for title in table.header if title and title != file_title]
    group_title = others[0] if len(others) == 1 else table.find(["group"])
    if not group_title:
        raise UserError(
            f"{path} has the columns {', '.join(table.header)}. Name one of them group."
        )

    # A row matches a photo if either path is a suffix of the other.
    by_name, by_path, by_suffix = (collections.defaultdict(set) for _ in range(3))
    for name, group in zip(table.cells(file_title), table.cells(group_title), strict=True):
        suffixes = _path_suffixes(name)
        by_name[name].add(group)
        by_path[suffixes[0]].add(group)
        for suffix in suffixes:
            by_suffix[suffix].add(group)

    groups = []
    for sample in index.samples:
        paths, stems = _path_suffixes(sample.file), _path_suffixes(os.path.splitext(sample.file)[0])
        matches = next((by_path[suffix] for suffix in paths + stems if suffix in by_path), set())
        matches = by_name[sample.file] or matches or by_suffix[paths[0]] or by_suffix[stems[0]]
        if len(matches) > 1:
            raise UserError(
                f"{path} puts {sample.file} in several groups: {', '.join(sorted(matches))}. "
                "Give each photo one row, and include its folders if its name is not unique."
            )
        groups.append(next(iter(matches), ""))
    return groups


def _path_suffixes(path: str) -> list[str]:
    """For a/b/c, returns a/b/c, b/c and c."""
    parts = [part for part in re.split(r"[\\/]", normalise_name(path)) if part != "."]
    return ["/".join(parts[i:]) for i in range(len(parts))] or [""]
