"""The order in which names are listed."""

import re
from collections.abc import Iterable


def _natural_key(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def naturally_sorted(names: Iterable[str]) -> list[str]:
    """Sorted with numbers as numbers: c_2 before c_10."""
    return sorted(names, key=_natural_key)
