"""Config files: Python modules with a `get_config()`."""

import hashlib
import os
import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from plantjax.config import schema, values
from plantjax.core.errors import UserError, suggestion

_PACKAGE = Path(__file__).parents[1]


def shipped() -> dict[str, Path]:
    # A wheel holds the configs inside the package, a checkout beside it.
    folder = next(f for f in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if f.is_dir())
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def find(name: str | os.PathLike[str]) -> Path:
    """Returns the path `name` if it is a file, or else the shipped config of that name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if shipped_path := shipped().get(os.fspath(name).removesuffix(".py")):
        return shipped_path
    raise UserError(
        f"There is no config file {name}, nor a shipped config of that name. "
        + suggestion(path.stem, shipped())
    )


def load_config(name: str | os.PathLike[str]) -> ConfigDict:
    """Runs a config file, given by path or by a shipped config's name, and returns its config."""
    return load_with_sweeps(name)[0]


def load_with_sweeps(name: str | os.PathLike[str]) -> tuple[ConfigDict, dict[str, Any]]:
    """Returns a file's config, and the sweeps from its `get_sweeps()` if it defines one."""
    path = find(name)
    try:
        module = runpy.run_path(str(path))
        config = module["get_config"]() if "get_config" in module else None
        sweeps = module.get("get_sweeps", dict)()
    except UserError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise UserError(f"{path}{line}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(
            f"{path} needs a function get_config() that changes plantjax.default_config() "
            "and returns it."
        )
    if not isinstance(sweeps, Mapping):
        raise UserError(f"In {path}, get_sweeps() must return a dict of lists of overrides.")
    return values.with_snapshot(config), dict(sweeps)


def default_workdir(name: str | os.PathLike[str], overrides: Mapping[str, Any]) -> Path:
    """Returns a folder under runs/ that is the same for the same command on any hardware."""
    keys = schema.keys()
    identifying = {
        key: os.path.normpath(value) if key == "data.path" else value
        for key, value in values.validate(overrides).items()
        if keys[key.removeprefix("segmenter.")].role != "machine"
    }
    return Path("runs", "-".join(filter(None, (find(name).stem, folder_name(identifying)))))


def folder_name(overrides: Mapping[str, Any]) -> str:
    """Returns a readable name that is unique to these overrides, or "" if there are none."""
    items = sorted(overrides.items())
    joined = "-".join(f"{key.split('.')[-1]}={Path(str(value)).name}" for key, value in items)
    readable = re.sub(r"[^\w.=-]+", "_", joined, flags=re.ASCII)[:80]
    digest = hashlib.sha256(repr(items).encode()).hexdigest()[:8]
    return f"{readable}-{digest}" if readable else ""
