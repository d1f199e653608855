"""Plants copies among real photos, and measures what the audit finds and what it joins wrongly.

    python benchmarks/copies.py --data PLANTVILLAGE_DIR --leaves LEAVES.csv [--time 50000]

LEAVES.csv has the columns file and leaf. --time audits that many distinct crops of the photos.
"""

import argparse
import csv
import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import launching
import process
from plantjax.data.images import files

KINDS = ("re-encoded", "resized", "flipped", "turned", "all at once")
_FLIPS = (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM)
_TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)


def write_copy(rng: np.random.Generator, original: Path, path: Path, kind: str) -> None:
    """At 0.3 to 1.5 times the size if resized, and always at a JPEG quality from 30 to 95."""
    image = Image.open(original).convert("RGB")
    if kind in ("resized", "all at once"):
        size = (np.array(image.size) * rng.uniform(0.3, 1.5)).astype(int).tolist()
        image = image.resize(size, Image.Resampling(rng.integers(4)))
    if kind in ("flipped", "all at once"):
        image = image.transpose(_FLIPS[rng.integers(2)])
    if kind in ("turned", "all at once"):
        image = image.transpose(_TURNS[rng.integers(3)])
    image.save(path, quality=int(rng.integers(30, 96)))


def plant(photos: Sequence[Path], folder: Path, count: int, seed: int = 1) -> dict[str, str]:
    """Class folders of links to `photos`, with copies. Returns each copy's original, by name."""
    for photo in photos:
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / photo.parent.name / photo.name).symlink_to(photo.absolute())
    rng, originals = np.random.default_rng(seed), {}
    for number, i in enumerate(rng.choice(len(photos), count, replace=False)):
        copy = folder / photos[i].parent.name / f"copy{number}.jpg"
        write_copy(rng, photos[i], copy, KINDS[number % len(KINDS)])
        originals[copy.name] = photos[i].name
    return originals


def rates(
    audit: Path, originals: Mapping[str, str], leaves: Mapping[str, str]
) -> tuple[float, float]:
    """The shares of copies grouped with their original, and of leaves with another leaf."""
    with (audit / "groups.csv").open(encoding="utf-8") as file:
        groups = {Path(row["file"]).name: row["group"] for row in csv.DictReader(file)}
    members: dict[str, set[str]] = {}
    for name, group in groups.items():
        members.setdefault(group, set()).add(leaves[originals.get(name, name)])
    found = sum(groups[copy] == groups[original] for copy, original in originals.items())
    joined = set().union(*(own for own in members.values() if len(own) > 1))
    return found / len(originals), len(joined) / len(set().union(*members.values()))


def read_leaves(path: Path) -> dict[str, str]:
    with path.open(encoding="utf-8") as file:
        return {Path(row["file"]).name: row["leaf"] for row in csv.DictReader(file)}


def write_crops(photos: Sequence[Path], folder: Path, count: int) -> None:
    """Turned by any angle and cropped, so that they are not copies. 256 px, JPEG quality 85."""
    rng = np.random.default_rng(0)
    for number in range(count):
        photo = photos[number % len(photos)]
        image = Image.open(photo).convert("RGB")
        corner, side = rng.uniform(0.05, 0.2, 2) * image.width, rng.uniform(0.6, 0.78) * image.width
        box = (*corner.tolist(), *(corner + side).tolist())
        crop = image.rotate(rng.uniform(0, 360)).resize((256, 256), Image.Resampling.BILINEAR, box)
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        crop.save(folder / photo.parent.name / f"{rng.integers(2**62):x}.jpg", quality=85)


def _audit(data: Path, groups: str = "") -> tuple[Path, dict[str, float]]:
    out = data.with_name(f"{data.name}-audit")
    overrides = {"data.path": data, "data.groups": groups}
    command = launching.command("audit", "--out", out, overrides=overrides)
    env = {"PLANTJAX_CACHE": f"{data}-cache"}
    return out, process.measure(command, env, data.with_name("log"), math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--leaves", type=Path, required=True)
    parser.add_argument("--time", type=int, nargs="*", default=[], metavar="IMAGES")
    args = parser.parse_args()
    photos = list(files.photos_under(args.data))
    with tempfile.TemporaryDirectory() as scratch:
        originals = plant(photos, Path(scratch, "planted"), 200)
        out, _ = _audit(Path(scratch, "planted"), "none")  # By their pixels alone.
        found, joined = rates(out, originals, read_leaves(args.leaves))
        print(f"Of 200 copies {found:.1%} are found; {joined:.2%} of leaves are joined to another.")
        for count in args.time:
            write_crops(photos, Path(scratch, str(count)), count)
            out, used = _audit(Path(scratch, str(count)))
            sets = len(json.loads((out / "audit.json").read_text())["duplicates"])
            seconds, gigabytes = used["wall_seconds"], used["peak_bytes"] / 1e9
            print(f"{count:,} images, cold: {seconds:.0f} s, {gigabytes:.2f} GB, {sets} sets")


if __name__ == "__main__":
    main()
