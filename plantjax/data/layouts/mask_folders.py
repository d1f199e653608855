"""Photos and masks in folders side by side: DIR/[split/]images/x.* and DIR/[split/]masks/x.*."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path

from plantjax.core.errors import UserError, indented_list
from plantjax.core.naming import normalise_name
from plantjax.data.images import files
from plantjax.data.index import Index, Sample
from plantjax.data.request import Request
from plantjax.data.targets import Format

IMAGES = ("images", "image", "imgs", "img", "photos", "rgb")
_MASKS = ("masks", "mask", "labels", "label", "annotations")
_AFFIX_WORDS = "rgb|img|image|mask|label|fg|seg|gt"
_AFFIXES = re.compile(rf"^({_AFFIX_WORDS})[ _-]|[ _.-]({_AFFIX_WORDS})$")
_MAX_DEPTH = 3


def read(root: Path, request: Request) -> Index | None:
    if Format.MASK not in request.target.formats:
        return None
    index, problems = Index(root, [], has_masks=True), []
    for images, masks in pairs(root):
        if not masks:
            index.notes.append(f"Left out {images}, which has no masks beside it.")
            continue
        exact, loose = collections.defaultdict(list), collections.defaultdict(list)
        for mask in files.photos_under(masks):
            exact[_match_key(mask, masks)].append(mask)
            loose[_match_key(mask, masks, bare=True)].append(mask)
        for photo in files.photos_under(images):
            matches = (
                exact[_match_key(photo, images)] or loose[_match_key(photo, images, bare=True)]
            )
            # A mask may be named after the whole file name, as in x.jpg.png.
            matches = matches or exact[normalise_name(files.relative(photo, images))]
            if len(matches) == 1:
                index.samples.append(Sample(*(files.relative(p, root) for p in (photo, *matches))))
            else:
                problems.append(
                    f"{photo} has {' and '.join(map(str, matches)) or f'none in {masks}'}"
                )
    uses = collections.Counter(sample.target for sample in index.samples)
    problems += [f"{root / mask} matches {n} photos" for mask, n in uses.items() if n > 1]
    if problems:
        raise UserError(f"Each photo needs one mask of its name:{indented_list(problems)}")
    return index if index.samples else None


def pairs(folder: Path, depth: int = 0) -> Iterator[tuple[Path, Path | None]]:
    """Yields each folder of photos with its folder of masks, or with None if it has none."""
    subfolders = files.contents(folder)[1]
    by_name = {sub.name.lower(): sub for sub in subfolders}
    images, masks = ([by_name[n] for n in names if n in by_name] for names in (IMAGES, _MASKS))
    if images:
        yield images[0], next(iter(masks), None)
    elif depth < _MAX_DEPTH:
        for sub in subfolders:
            yield from pairs(sub, depth + 1)


def _match_key(path: Path, folder: Path, *, bare: bool = False) -> str:
    """Returns the key that pairs a photo with a mask. `bare` strips affixes such as _mask."""
    stem = normalise_name(path.stem)
    parent = normalise_name(files.relative(path, folder)).rpartition("/")[0]
    return f"{parent}/{_AFFIXES.sub('', stem) if bare else stem}".lstrip("/")
