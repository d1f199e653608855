"""Renders self-contained HTML from the files in templates/, escaping the user's text."""

import functools
import math
from pathlib import Path
from typing import Any

import jinja2

from plantjax.core import storage


def render(template: str, **context: Any) -> str:
    page = _environment().get_template(template).render(context)
    # A file name that is not valid UTF-8 must not make the page invalid too.
    return page.encode(errors="replace").decode()


def write(path: Path, template: str, **context: Any) -> None:
    with storage.atomic_write(path) as file:
        file.write(render(template, **context))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("plantjax"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["nan"] = lambda cell: isinstance(cell, float) and math.isnan(cell)
    return environment
