"""Self-contained pages, from the templates in this folder. Users' text in them stays text."""

import math
from pathlib import Path
from typing import Any

import jinja2

from plantjax import storage


def write(path: Path, template: str, **context: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["nan"] = lambda cell: isinstance(cell, float) and math.isnan(cell)
    page = templates.get_template(template).render(context)
    with storage.replacing(path) as file:
        # A file name that is not valid UTF-8 must not make the page invalid too.
        file.write(page.encode(errors="replace").decode())
