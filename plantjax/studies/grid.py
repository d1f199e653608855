"""Expands --sweep, --seeds, --folds and --baseline into the settings and trials of a sweep.

A setting is one combination of hyperparameters. A trial trains a setting with one seed and fold.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from plantjax.config import files, values
from plantjax.config.schema import Config
from plantjax.core.errors import UserError, suggestion

UNCHANGED = "unchanged"
TRIAL_FOLDERS = "*/seed*/"  # A glob for every `Trial.folder`.
_MAX_TRIALS = 10_000


@dataclasses.dataclass(frozen=True)
class Request:
    config: str
    overrides: Mapping[str, Any]
    sweeps: Sequence[str] = ()  # Each is KEY=A,B or the name of a list in the config file.
    seeds: int = 0
    folds: int = 0
    baseline: Sequence[str] = ()  # A setting's name, or several KEY=VALUE.

    @property
    def swept_keys(self) -> list[str]:
        return [sweep.partition("=")[0].strip() for sweep in self.sweeps]

    def default_workdir(self) -> str:
        """Names the folder by the swept keys only, so that more values extend the same sweep."""
        keys = re.sub(r"[^\w-]+", "_", "".join(f"-{key.split('.')[-1]}" for key in self.swept_keys))
        return f"{files.default_workdir(self.config, self.overrides)}-sweep{keys[:80]}"


class Trial(NamedTuple):
    folder: str  # Relative to the sweep's folder, and independent of the other trials.
    config: Config


class Setting(NamedTuple):
    name: str
    trials: list[Trial]


class _Choice(NamedTuple):
    name: str
    changes: dict[str, Any]


def settings(request: Request) -> list[Setting]:
    """Returns the settings with the baseline first, adding it if it is not in the grid."""
    loaded, lists = files.load_with_sweeps(request.config)
    axes = [_axis(sweep, lists, request.config) for sweep in request.sweeps]
    # `--sweep seed=A,B` gives repeats of each setting, like --seeds, and not new settings.
    seed_axes = [axis for axis, key in zip(axes, request.swept_keys, strict=True) if key == "seed"]
    if len(seed_axes) + bool(request.seeds) > 1:
        raise UserError("Give the seeds once: either --seeds N or --sweep seed=A,B.")
    axes = [axis for axis in axes if axis not in seed_axes]
    seeds = list(dict.fromkeys(choice.changes["seed"] for axis in seed_axes for choice in axis))
    _check_size([*map(len, axes), len(seeds), request.seeds, request.folds])

    def resolved(changes: Mapping[str, Any]) -> Config:
        return values.resolve(loaded, {**request.overrides, **changes})

    choices = [_combined(parts) for parts in itertools.product(*axes)]
    base, baseline = resolved({}), _baseline(request.baseline, choices)
    configs = [resolved(choice.changes) for choice in choices]
    baseline_config = resolved(baseline.changes)
    if baseline_config in configs and baseline not in choices:
        baseline = choices[configs.index(baseline_config)]

    folds = [{"data.folds": request.folds, "data.fold": k} for k in range(request.folds)]
    by_folder: dict[str, Setting] = {}
    for choice, config in [(baseline, baseline_config), *zip(choices, configs, strict=True)]:
        if config.task != base.task:
            raise UserError("A sweep compares settings of one task, so it cannot change `task`.")
        folder = files.folder_name(values.diff(base, config)) or UNCHANGED
        setting_seeds = seeds or range(config.seed, config.seed + (request.seeds or 1))
        trials = [
            Trial(
                f"{folder}/seed{seed}" + (f"-fold{k}of{len(folds)}" if fold else ""),
                resolved(choice.changes | {"seed": seed} | fold),
            )
            for seed in setting_seeds
            for k, fold in enumerate(folds or [{}])
        ]
        by_folder.setdefault(folder, Setting(choice.name, trials))
    return list(by_folder.values())


def split_values(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes.

    For example, "(1,2),(),'a,b'" gives "(1,2)", "()" and "a,b".
    """
    parts, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "'\"" and (depth or not parts[-1].strip()):
            quote = character
        elif character == "," and not depth:
            parts.append("")
            continue
        else:
            depth += (character in "([{") - (character in ")]}")
        parts[-1] += character
    if depth or quote:
        raise UserError(f"The values {text} have a bracket or a quote that is not closed.")
    parts = [part.strip() for part in parts]
    return [part[1:-1] if part.startswith(("'", '"')) else part for part in parts]


def _axis(sweep: str, lists: Mapping[str, Any], file: str) -> list[_Choice]:
    key, equals, text = sweep.partition("=")
    if equals:
        return [_choice({key.strip(): value}) for value in split_values(text)]
    if sweep not in lists:
        known = suggestion(sweep, lists) if lists else "It has no get_sweeps()."
        raise UserError(f"--sweep {sweep} is neither KEY=A,B nor a list of {file}. {known}")
    listed = lists[sweep]
    entries = list(listed.values() if isinstance(listed, Mapping) else listed)
    if not entries or not all(isinstance(entry, Mapping) for entry in entries):
        raise UserError(
            f"In {file}, the sweep {sweep} must be a list of overrides such as "
            '{"augment.crop": 0}, or a dict of them by name.'
        )
    names = list(map(str, listed)) if isinstance(listed, Mapping) else [""] * len(entries)
    return list(map(_choice, entries, names))


def _choice(changes: Mapping[str, Any], name: str = "") -> _Choice:
    checked = values.validate({key.removeprefix("config."): v for key, v in changes.items()})
    return _Choice(name or values.as_text(checked) or UNCHANGED, checked)


def _combined(parts: Sequence[_Choice]) -> _Choice:
    changes: dict[str, Any] = {}
    for part in parts:
        if repeated := changes.keys() & part.changes.keys():
            raise UserError(
                f"Two --sweep options both set {min(repeated)}. List its values in one."
            )
        changes |= part.changes
    return _Choice(" ".join(part.name for part in parts) or UNCHANGED, changes)


def _baseline(named: Sequence[str], choices: Sequence[_Choice]) -> _Choice:
    by_name = {UNCHANGED: _choice({})} | {choice.name: choice for choice in choices}
    if match := by_name.get(" ".join(named) or UNCHANGED):
        return match
    for name in named:
        if "=" not in name:
            raise UserError(f"--baseline {name} is not a setting. {suggestion(name, by_name)}")
    return _choice(dict(name.split("=", 1) for name in named))


def _check_size(counts: Iterable[int]) -> None:
    if (trials := math.prod(filter(None, counts))) > _MAX_TRIALS:
        raise UserError(f"That is {trials:,} trials; a sweep can have {_MAX_TRIALS:,}.")
