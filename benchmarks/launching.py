"""The command that runs this checkout's plantjax."""

import sys
from collections.abc import Mapping
from pathlib import Path


def command(*arguments: object, overrides: Mapping[str, object] | None = None) -> list[str]:
    """`python launch.py`, the `arguments`, and a `--config.KEY=VALUE` for each override."""
    launch = Path(__file__).parents[1] / "launch.py"
    options = (f"--config.{key}={value}" for key, value in (overrides or {}).items())
    return list(map(str, [sys.executable, launch, *arguments, *options]))
