"""Runs an audit, and writes its page, audit.json and groups.csv."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plantjax.config.schema import Config
from plantjax.core import console, csv_files, html, outputs, storage
from plantjax.runs.report import thumbnails
from plantjax.studies.audit import findings
from plantjax.studies.audit.findings import Findings
from plantjax.tasks.figures import Table

_FILES = ("audit.html", "audit.json", "groups.csv")
_THUMBNAIL = 128
_SHOWN = {"sets": 60, "photos": 8, "series": 12, "rows": 200}  # The page's limits.


def write(config: Config, folder: Path) -> Findings:
    data = findings.read(config)
    page, json_file, groups = outputs.claim(folder, _FILES, data.index.places)
    found = findings.of(data)
    with json_file.writing() as path:
        storage.write_json(path, found)
    with groups.writing() as path:
        csv_files.write(path, ("file", "group"), findings.group_rows(data.samples))
    with page.writing() as path:
        html.write(
            path,
            "audit.html",
            name=data.index.root.name,
            found=found,
            verdicts=list(verdicts(found)),
            tables=list(_tables(found)),
            shown=_SHOWN,
            split_of={sample.file: sample.split for sample in data.samples},
            evenly=lambda files: [
                files[i]
                for i in np.unique(np.linspace(0, len(files) - 1, _SHOWN["photos"], dtype=int))
            ],
            thumbnail=lambda file: thumbnails.of(data.photos[file].path, data.reading, _THUMBNAIL),
        )
    for line in (*found["notes"], *verdicts(found)):
        console.say(line)
    console.say(f"Audit: {page.path}. To keep these groups, add --config.data.groups={groups.path}")
    return found


def verdicts(found: Findings) -> Iterator[str]:
    splits = ", ".join(f"{count:,} {name}" for name, count in found["splits"].items())
    yield f"{found['images']:,} photos ({splits})."
    if found["unreadable"]:
        yield f"{len(found['unreadable']):,} more files are unreadable, and would stop a run."
    sets = found["duplicates"]
    across, conflicting = (
        sum(own[fault] for own in sets) for fault in ("across_splits", "conflicting_labels")
    )
    yield (
        f"{len(sets):,} sets of duplicates or near-duplicates: {across:,} cross splits, and "
        f"{conflicting:,} have conflicting labels."
        if sets
        else "No duplicates or near-duplicates."
    )
    if crossing := found["groups_across_splits"]:
        yield f"{len(crossing):,} groups cross splits."
    if probe := found["background_probe"]:
        yield (
            f"Eight border pixels alone give {probe['accuracy']:.0%} accuracy, against "
            f"{probe['chance']:.0%} for always guessing the commonest class. "
            + (
                "The background gives the class away, so scores will be lower on other backgrounds."
                if probe["above_chance"]
                else "That is not clearly above chance."
            )
        )


def _tables(found: Findings) -> Iterator[Table]:
    rows: list = [(own["file"], own["error"]) for own in found["unreadable"]]
    yield Table("Unreadable files", ("file", "fault"), rows)
    rows = [
        (own["group"], *(own["splits"].get(part, 0) for part in found["splits"]))
        for own in found["groups_across_splits"]
    ]
    yield Table("Groups that cross splits", ("group", *found["splits"]), rows)
    rows = [(own["file"], own["split"], own["cause"]) for own in found["leaks"]]
    yield Table("Held-out photos that leak", ("file", "split", "through a"), rows)
    rows = [(part, name) for part, names in found["missing_classes"].items() for name in names]
    yield Table("Classes missing from a split", ("split", "class"), rows)
    rows = [(name, *counts.values()) for name, counts in found["counts"].items()]
    yield Table("Photos per class and split", ("class", *found["splits"]), rows)
    sizes = found["sizes"]
    named = [(name, sizes[name]) for name in ("smallest", "median", "largest")]
    named += [(f"{size['images']:,} photos", size) for size in sizes["commonest"]]
    rows = [(name, size["width"], size["height"]) for name, size in named]
    yield Table(f"Sizes: {sizes['distinct']:,} in all", ("", "width", "height"), rows)
