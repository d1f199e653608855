"""Removes the trials of a sweep that would train the same model as another trial."""

from collections.abc import Sequence

from plantjax.config import values
from plantjax.core import console
from plantjax.core.errors import UserError
from plantjax.studies.grid import Request, Setting
from plantjax.training.unused_keys import EffectiveConfig


def prune(
    request: Request, settings: Sequence[Setting], effective: Sequence[EffectiveConfig]
) -> list[Setting]:
    """Drops duplicate settings, and extra seeds where the seed has no effect.

    `effective` holds, for each setting, the config values that training would really use.
    """
    for key in request.swept_keys:
        if key != "seed" and (reason := _unused_by_all(key, effective)):
            raise UserError(f"A sweep over {key} would train the same model each time: {reason}.")
    for key in request.overrides:
        if reason := _unused_by_all(key, effective):
            console.say(f"The override {key} has no effect: {reason}.")

    kept: dict[str, Setting] = {}
    for setting, config in zip(settings, effective, strict=True):
        identity = repr(sorted(item for item in config.values.items() if item[0] != "seed"))
        if not (first := kept.get(identity)):
            kept[identity] = _drop_redundant_seeds(setting, config)
            continue
        reason = _duplicate_reason(first, setting, config)
        message = f"{setting.name} would train the same model as {first.name}: {reason}"
        if all(other.values == config.values for other in effective):
            raise UserError(f"This sweep has nothing to compare. {message}.")
        console.say(f"{message}. It is left out.")
    return list(kept.values())


def _unused_by_all(key: str, effective: Sequence[EffectiveConfig]) -> str:
    """Returns why `key` has no effect, or "" if any setting uses it."""
    return effective[0].unused[key] if all(key in config.unused for config in effective) else ""


def _drop_redundant_seeds(setting: Setting, effective: EffectiveConfig) -> Setting:
    seed = setting.trials[0].config.seed
    trials = [trial for trial in setting.trials if trial.config.seed == seed]
    if "seed" not in effective.unused or len(trials) == len(setting.trials):
        return setting
    console.say(
        f"The seed has no effect on {setting.name}, so it runs once: {effective.unused['seed']}."
    )
    return setting._replace(trials=trials)


def _duplicate_reason(first: Setting, second: Setting, effective: EffectiveConfig) -> str:
    changed = values.diff(first.trials[0].config, second.trials[0].config)
    reasons = (
        f"{key} has no effect, since {effective.unused[key]}"
        for key in changed
        if key in effective.unused
    )
    return next(
        reasons, f"here, {' and '.join(changed)} changes neither the training nor the split"
    )
