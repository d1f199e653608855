"""PyTorch's side of losses.py: the peer's training step, on plantjax's weights and batches.

python benchmarks/peer_losses.py JOB SETTINGS.json RESULT.json

The settings' folder holds batch-N.npz, and weights-N.npz from before step N, in PyTorch's order.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from peer import Learner
from worker import Settings, serve


class Replay:
    def __init__(self, settings: Settings, dtype: torch.dtype) -> None:
        self.learner, self.dtype = Learner(settings), dtype
        self.folder, self.steps = Path(settings["folder"]), settings["steps"]
        model = self.learner.model.to(dtype)
        for layer in model.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0.0
        self.parameters = list(model.parameters())
        self.statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
        _assign(self.parameters + self.statistics, self.saved("weights", 0))

    def saved(self, kind: str, step: int) -> list[torch.Tensor]:
        with np.load(self.folder / f"{kind}-{step}.npz") as arrays:
            return list(map(torch.from_numpy, arrays.values()))

    def losses(self) -> Iterator[float]:
        for step in range(self.steps):
            images, labels = self.saved("batch", step)
            yield self.learner.step(images.permute(0, 3, 1, 2).to(self.dtype), labels.long()).item()


def free(settings: Settings) -> dict[str, Any]:
    """Every step from the same first weights, in the settings' `dtype`."""
    return {"losses": list(Replay(settings, getattr(torch, settings["dtype"])).losses())}


def synchronised(settings: Settings) -> dict[str, Any]:
    """Each step from plantjax's parameters. Momentum and BatchNorm's statistics stay PyTorch's."""
    # In float32, PyTorch's own rounding can be larger than the error that is looked for.
    replay = Replay(settings, torch.float64)
    count, losses, update_errors = len(replay.parameters), [], []
    before = replay.saved("weights", 0)
    for step, loss in enumerate(replay.losses(), 1):
        after = replay.saved("weights", step)
        losses.append(loss)
        update_errors.append(
            _distance(replay.parameters, after[:count])
            / _distance(replay.parameters, before[:count])
        )
        _assign(replay.parameters, after[:count])
        before = after
    pairs = zip(replay.statistics, before[count:], strict=True)
    return {
        "losses": losses,
        "update_errors": update_errors,
        "statistic_error": max(((ours - own).norm() / own.norm()).item() for own, ours in pairs),
    }


def first_update(settings: Settings) -> dict[str, Any]:
    """Each side's error in the first update, against float64: how much rounding does to one."""
    exact, rounded = Replay(settings, torch.float64), Replay(settings, torch.float32)
    next(exact.losses()), next(rounded.losses())
    before, ours = (exact.saved("weights", step)[: len(exact.parameters)] for step in (0, 1))
    size = _distance(exact.parameters, before)
    return {
        "ours": _distance(exact.parameters, ours) / size,
        "peer": _distance(exact.parameters, rounded.parameters) / size,
    }


@torch.no_grad()
def _assign(tensors: Sequence[torch.Tensor], values: Sequence[torch.Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        assert tensor.shape == value.shape, (tensor.shape, value.shape)
        tensor.copy_(value)


@torch.no_grad()
def _distance(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> float:
    return sum((a - b).square().sum().item() for a, b in zip(first, second, strict=True)) ** 0.5


if __name__ == "__main__":
    serve(free, synchronised, first_update)
