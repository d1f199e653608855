"""Synthetic data sets, for trying plantjax with no data.

python -m plantjax.data.generated rosettes NEW_FOLDER
"""

import functools
from collections.abc import Callable
from pathlib import Path

from plantjax.core import storage
from plantjax.core.errors import UserError, suggestion
from plantjax.data.generated import leaves, rosettes

SETS: dict[str, Callable[..., None]] = {"leaves": leaves.write, "rosettes": rosettes.write}
_MARKER = "GENERATED.txt"


def fetch(name: str) -> Path:
    if name not in SETS:
        raise UserError(f"There is no generated:{name}. {suggestion(name, SETS)}")
    return storage.cached(f"data/generated-{name}-1", functools.partial(write, name))


def write(name: str, root: Path, *images_per_folder: int) -> None:
    SETS[name](root, *images_per_folder)
    (root / _MARKER).write_text(f"These {name} were drawn by plantjax. They are not photos.\n")


def is_generated(root: Path) -> bool:
    return (root / _MARKER).is_file() or (root.parent / _MARKER).is_file()
