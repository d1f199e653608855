"""Sorts, lists and compares names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def natural_key(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """Sorts digits by their numeric value, so that c_2 comes before c_10."""
    return sorted(names, key=natural_key)


def short_list(names: Sequence[str], limit: int = 5) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return " | ".join(names[:limit]) + rest  # Names may hold commas.


def normalise_name(name: str) -> str:
    """Normalises a name for comparison: macOS decomposes accents, and Windows ignores case."""
    return unicodedata.normalize("NFKC", name).casefold()
