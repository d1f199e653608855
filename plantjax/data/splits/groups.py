"""Which photos belong together: those of one leaf, plant or plot."""

import collections
import dataclasses
import os
import re
from pathlib import Path

from plantjax.core.errors import UserError
from plantjax.core.naming import loose_name
from plantjax.data.index import Index
from plantjax.data.layouts import sheet
from plantjax.data.splits import leaf_map

NONE = "none"


def assign(index: Index, source: str) -> Index:
    """Groups from `source`, the value of data.groups, or if that is empty from the layout's own."""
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
    """A refusal, if `source` has missed most photos. A leaf map is known to miss many."""
    missed, photos = [s.file for s in index.samples if not s.group], len(index.samples)
    if source.lower() in ("", NONE) or is_leaf_map(source) or 2 * len(missed) <= photos:
        return []
    return [
        f"data.groups={source} matches only {photos - len(missed):,} of {photos:,} photos. "
        f"It misses {missed[0]}, for one. Make it match half of them or more; a photo that "
        "stands alone can have a group of its own."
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

    # A row and a photo match where the path of one ends the path of the other.
    exact, whole, ending = (collections.defaultdict(set) for _ in range(3))
    for name, group in zip(table.cells(file_title), table.cells(group_title), strict=True):
        tails = _tails(name)
        exact[name].add(group)
        whole[tails[0]].add(group)
        for tail in tails:
            ending[tail].add(group)

    groups = []
    for sample in index.samples:
        named, bare = _tails(sample.file), _tails(os.path.splitext(sample.file)[0])
        found = next((whole[tail] for tail in named + bare if tail in whole), set())
        found = exact[sample.file] or found or ending[named[0]] or ending[bare[0]]
        if len(found) > 1:
            raise UserError(
                f"{path} puts {sample.file} in several groups: {', '.join(sorted(found))}. "
                "Give each photo one row, with its folders if its name recurs."
            )
        groups.append(next(iter(found), ""))
    return groups


def _tails(path: str) -> list[str]:
    """a/b/c, b/c, c."""
    parts = [part for part in re.split(r"[\\/]", loose_name(path)) if part != "."]
    return ["/".join(parts[i:]) for i in range(len(parts))] or [""]
