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
_THUMBNAIL_SIZE = 128
_LIMITS = {"sets": 60, "photos": 8, "series": 12, "rows": 200}  # The most that the page shows.


def write(config: Config, folder: Path) -> Findings:
    data = findings.read(config)
    page, json_file, groups = outputs.claim(folder, _FILES, data.index.places)
    audit = findings.collect(data)
    with json_file.writing() as path:
        storage.write_json(path, audit)
    with groups.writing() as path:
        csv_files.write(path, ("file", "group"), findings.group_rows(data.samples))
    with page.writing() as path:
        html.write(
            path,
            "audit.html",
            name=data.index.root.name,
            audit=audit,
            summary=list(_summary(audit)),
            tables=list(_tables(audit)),
            limits=_LIMITS,
            split_of={sample.file: sample.split for sample in data.samples},
            evenly_spaced=lambda files: [
                files[i]
                for i in np.unique(np.linspace(0, len(files) - 1, _LIMITS["photos"], dtype=int))
            ],
            thumbnail=lambda file: thumbnails.from_source(
                data.photos[file].path, data.reading, _THUMBNAIL_SIZE
            ),
        )
    for line in (*audit["notes"], *_summary(audit)):
        console.say(line)
    console.say(f"Audit: {page.path}. To keep these groups, add --config.data.groups={groups.path}")
    return audit


def _summary(audit: Findings) -> Iterator[str]:
    splits = ", ".join(f"{count:,} {name}" for name, count in audit["splits"].items())
    yield f"{audit['images']:,} photos ({splits})."
    if audit["unreadable"]:
        yield f"{len(audit['unreadable']):,} more files are unreadable, and would stop a run."
    sets = audit["duplicates"]
    across, conflicting = (
        sum(duplicates[fault] for duplicates in sets)
        for fault in ("across_splits", "conflicting_labels")
    )
    yield (
        f"{len(sets):,} sets of duplicates or near-duplicates: {across:,} cross splits, and "
        f"{conflicting:,} have conflicting labels."
        if sets
        else "No duplicates or near-duplicates."
    )
    if crossing := audit["groups_across_splits"]:
        yield f"{len(crossing):,} groups cross splits."
    if probe := audit["background_probe"]:
        yield (
            f"Eight border pixels alone give {probe['accuracy']:.0%} accuracy, against "
            f"{probe['chance']:.0%} for always guessing the commonest class. "
            + (
                "The background gives the class away, so scores will be lower on other backgrounds."
                if probe["above_chance"]
                else "That is not clearly above chance."
            )
        )


def _tables(audit: Findings) -> Iterator[Table]:
    rows: list = [(entry["file"], entry["error"]) for entry in audit["unreadable"]]
    yield Table("Unreadable files", ("file", "error"), rows)
    rows = [
        (entry["group"], *(entry["splits"].get(split, 0) for split in audit["splits"]))
        for entry in audit["groups_across_splits"]
    ]
    yield Table("Groups that cross splits", ("group", *audit["splits"]), rows)
    rows = [(entry["file"], entry["split"], entry["cause"]) for entry in audit["leaks"]]
    yield Table("Held-out photos that leak", ("file", "split", "cause"), rows)
    rows = [(split, name) for split, names in audit["missing_classes"].items() for name in names]
    yield Table("Classes missing from a split", ("split", "class"), rows)
    rows = [(name, *counts.values()) for name, counts in audit["counts"].items()]
    yield Table("Photos per class and split", ("class", *audit["splits"]), rows)
    sizes = audit["sizes"]
    named = [(name, sizes[name]) for name in ("smallest", "median", "largest")]
    named += [(f"{size['images']:,} photos", size) for size in sizes["commonest"]]
    rows = [(name, size["width"], size["height"]) for name, size in named]
    yield Table(f"Sizes: {sizes['distinct']:,} in all", ("", "width", "height"), rows)
