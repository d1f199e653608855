"""Keeps a sweep from training one model several times, and calling the results a comparison."""

from collections.abc import Sequence

from plantjax.config import values
from plantjax.core import console
from plantjax.core.errors import UserError
from plantjax.studies.grid import Request, Setting
from plantjax.training.unused_keys import EffectiveConfig


def pruned(
    request: Request, settings: Sequence[Setting], effective: Sequence[EffectiveConfig]
) -> list[Setting]:
    """Without repeated settings and idle seeds. `effective` is what each setting comes to."""
    for key in request.swept:
        if key != "seed" and (reason := _unused_by_all(key, effective)):
            raise UserError(f"A sweep over {key} would train the same model each time: {reason}.")
    for key in request.overrides:
        if reason := _unused_by_all(key, effective):
            console.say(f"The override {key} has no effect: {reason}.")

    kept: dict[str, Setting] = {}
    for setting, own in zip(settings, effective, strict=True):
        identity = repr(sorted(item for item in own.values.items() if item[0] != "seed"))
        if not (first := kept.get(identity)):
            kept[identity] = _without_idle_seeds(setting, own)
            continue
        reason = _why(first, setting, own)
        same = f"{setting.name} would train the same model as {first.name}: {reason}"
        if all(other.values == own.values for other in effective):
            raise UserError(f"This sweep has nothing to compare. {same}.")
        console.say(f"{same}. It is left out.")
    return list(kept.values())


def _unused_by_all(key: str, effective: Sequence[EffectiveConfig]) -> str:
    return effective[0].unused[key] if all(key in own.unused for own in effective) else ""


def _without_idle_seeds(setting: Setting, own: EffectiveConfig) -> Setting:
    seed = setting.trials[0].config.seed
    trials = [trial for trial in setting.trials if trial.config.seed == seed]
    if "seed" not in own.unused or len(trials) == len(setting.trials):
        return setting
    console.say(f"The seed has no effect on {setting.name}, so it runs once: {own.unused['seed']}.")
    return setting._replace(trials=trials)


def _why(first: Setting, second: Setting, own: EffectiveConfig) -> str:
    changed = values.changes(first.trials[0].config, second.trials[0].config)
    reasons = (
        f"{key} has no effect, since {own.unused[key]}" for key in changed if key in own.unused
    )
    return next(
        reasons, f"here, {' and '.join(changed)} changes neither the training nor the split"
    )
