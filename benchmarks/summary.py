"""The benchmark's results as Markdown: medians, their range, and plantjax over the peer."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from cases import SIDES, Mode

Results = dict[str, dict[str, Any]]


def text(mode: Mode, results: Results) -> str:
    done = {name: result for name, result in results.items() if result.keys() != {"error"}}
    lines = [done[name]["version"] for name in ("peak/ours", "peak/peer") if name in done]
    titles = f"plantjax, {mode.overrides['train.precision']} | PyTorch, {mode.peer_precision}"
    lines += ["", f"| | {titles} | ratio |", "|---|---|---|---|"]
    peaks = _rates(done, "peak")
    lines.append(_row("matrix product, GFLOP/s", [[rate / 1e9 for rate in side] for side in peaks]))
    lines.append(_row("loader on one core, images/s", _rates(done, "pipeline")))
    peak = [median(side) if side else 0 for side in peaks]
    if mode.overrides["train.precision"] == mode.peer_precision:  # Then they share one peak.
        peak = [max(peak)] * len(SIDES)
    for name in mode.cases:
        lines += _compared(name, mode, done, peak)
    lines.append("")
    for name in mode.cases:
        lines += (f"- {name}: {line}" for line in _ours_alone(name, mode, done))
    for name, result in done.items():
        if name.startswith("streaming/"):
            gigabytes = result["anonymous_bytes"] / 1e9
            lines.append(f"- streaming {result['images']:,} photos: {gigabytes:.2f} GB anonymous")
    lines += [f"- check, {name}: {outcome}" for name, outcome in _checks(done)]
    return "\n".join(
        [
            *filter(lambda line: line is not None, lines),
            *(f"FAILED {line}" for line in failures(results)),
        ]
    )


def failures(results: Results) -> list[str]:
    errors = [f"{name}: {result['error']}" for name, result in results.items() if "error" in result]
    for name, ours in results.items():
        peer = results.get(name.removesuffix("ours") + "peer", {})
        if len({side["parameters"] for side in (ours, peer) if "parameters" in side}) > 1:
            errors.append(f"{name}: the two sides' models differ in size")
    return errors + [name for name, outcome in _checks(results) if not outcome["passed"]]


def _checks(results: Results) -> Iterator[tuple[str, dict[str, Any]]]:
    for job, result in results.items():
        if job.startswith("checks/"):
            yield from ((name, found) for name, found in result.items() if isinstance(found, dict))


def _compared(name: str, mode: Mode, done: Results, peaks: Sequence[float]) -> Iterator[str | None]:
    def from_commands(key: str, caches: Sequence[str], unit: float = 1) -> list[list[float]]:
        found = (
            [done.get(f"{name}/{kind}/{side}", {}).get(key) for kind in caches] for side in SIDES
        )
        return [[value / unit for value in side if value] for side in found]

    steps = _rates(done, f"{name}/step")
    yield f"| **{name}** | | | |"
    yield _row("whole epochs, images/s", [_epochs(done, name, side) for side in SIDES])
    yield _row("step alone, images/s", steps)
    if all(peaks) and steps[0] and done[f"{name}/step/ours"]["flops_per_image"]:
        flops = done[f"{name}/step/ours"]["flops_per_image"]
        yield _row(
            "step, % of the matrix peak, as direct convolution",
            [[100 * r * flops / peak for r in s] for s, peak in zip(steps, peaks, strict=True)],
        )
    cold, warm = (from_commands("wall_seconds", [caches]) for caches in ("cold", "warm"))
    yield _row("whole command, cold, s", cold, less_is_more=True)
    yield _row(
        "whole command, warm, s", warm if mode.compile else [warm[0], cold[1]], less_is_more=True
    )
    yield _row("validation accuracy, %", from_commands("val_accuracy", ["cold", "warm"], 0.01))
    for key, title in (("peak_bytes", "host"), ("peak_device_bytes", "GPU")):
        yield _row(
            f"peak {title} memory, GB", from_commands(key, ["cold", "warm"], 1e9), less_is_more=True
        )


def _ours_alone(name: str, mode: Mode, done: Results) -> Iterator[str]:
    step, epochs = done.get(f"{name}/step/ours"), _epochs(done, name, "ours")
    if step and epochs:
        yield f"whole epochs reach {median(epochs) / median(step['rates']):.2f} of the step alone"
    if step and (warm := done.get(f"{name}/warm/ours")):
        seconds = warm["seconds"]
        arithmetic = (
            len(warm["epochs"])
            * (mode.cases[name].held_out or mode.held_out)
            / median(step["validation_rates"])
        )
        held_up = max(seconds["validate"] - arithmetic, 0) + seconds["checkpoint"]
        yield f"validation and checkpoints hold up {held_up / seconds['total']:.1%} of the run"
        start = warm["wall_seconds"] - seconds["total"] + seconds["prepare"] + seconds["compile"]
        yield f"a warm start reaches the first step within {start:.1f} s"
    if workers := done.get(f"{name}/workers"):
        yield f"the peer is fastest with {workers['workers']} workers"
    for option, rates in done.get(f"{name}/options", {"rates": {}})["rates"].items():
        yield f"{option}: {_spread(rates)} images/s"


def _rates(done: Results, job: str) -> list[list[float]]:
    return [done.get(f"{job}/{side}", {}).get("rates", []) for side in SIDES]


def _epochs(done: Results, name: str, side: str) -> list[float]:
    """Without each command's first, in which the peer compiles."""
    commands = (done.get(f"{name}/{caches}/{side}", {}) for caches in ("cold", "warm"))
    return [rate for command in commands for rate in command.get("epochs", [])[1:]]


def _row(title: str, sides: list[list[float]], *, less_is_more: bool = False) -> str | None:
    ours, peer = sides
    if not ours and not peer:
        return None
    ratio = (
        f"{(median(ours) / median(peer)) ** (-1 if less_is_more else 1):.2f}"
        if ours and peer
        else ""
    )
    return f"| {title} | {_spread(ours)} | {_spread(peer)} | {ratio} |"


def _spread(samples: list[float]) -> str:
    if not samples:
        return "not run"
    form = ",.0f" if median(samples) >= 200 else ".1f"
    spread = f" ({min(samples):{form}} to {max(samples):{form}})" if len(samples) > 1 else ""
    return f"{median(samples):{form}}{spread}"
