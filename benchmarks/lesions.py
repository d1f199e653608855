"""Writes 12-megapixel photos, half of them with one small planted lesion. They are generated.

    python benchmarks/lesions.py PHOTOS NEW_FOLDER

Each is one of PHOTOS, enlarged to 4000 x 3000. The lesion is 32 px across, and can lie anywhere.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from plantjax.data.images import files, photos


def write(sources: list[Path], folder: Path, size: tuple[int, int], radius: float) -> None:
    for name in ("clean", "marked"):
        (folder / name).mkdir(parents=True)
    (folder / "GENERATED.txt").write_text("The lesions in these photos were drawn by plantjax.\n")

    def one(i: int) -> None:
        photo = Image.open(sources[i]).convert("RGB").resize(size, Image.Resampling.BILINEAR)
        if i % 2:
            place = np.random.default_rng(i).uniform(radius, np.array(size) - radius).tolist()
            ImageDraw.Draw(photo).circle(place, radius, (200, 170, 40))
            ImageDraw.Draw(photo).circle(place, 0.7 * radius, (70, 35, 20))
        photo.save(folder / ("marked" if i % 2 else "clean") / f"{i}.jpg", quality=85)

    photos.for_each("drawing", sources, one, range(len(sources)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    write(list(files.photos_under(args.photos)), args.folder, (4000, 3000), radius=16)
