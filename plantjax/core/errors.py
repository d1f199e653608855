"""Mistakes that a user can fix."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Names the file or key at fault and the remedy. The command line shows no traceback."""


class Diverged(UserError):
    """The training loss has diverged. A retry with the same settings would diverge too."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise UserError(
            f"{purpose} needs the extra `{extra}`. In plantjax's folder, run:\n"
            f'  pip install ".[{extra}]"'
        )


def indented_list(lines: Sequence[str], limit: int = 10) -> str:
    """Formats the first `limit` lines as an indented list, to follow a colon in a message."""
    shown = list(lines[:limit])
    if len(lines) > limit:
        shown.append(f"... and {len(lines) - limit:,} more")
    return "".join(f"\n  {line}" for line in shown)


def first_line(error: Exception | str) -> str:
    """Returns the first line of a library's error message, which can run to pages."""
    return str(error).strip().partition("\n")[0]


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest match in `known`, or else lists them all."""
    known = list(known)
    if close := difflib.get_close_matches(typed, known, n=1, cutoff=0.7):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}."
