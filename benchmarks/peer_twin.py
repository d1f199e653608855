"""PyTorch's side of twin.py: a whole recipe, scored as plantjax scores it.

python benchmarks/peer_twin.py train SETTINGS.json RESULT.json
"""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.io import decode_image

from peer import Learner
from worker import Settings, serve

Scores = dict[str, float]  # The first chooses the best epoch, and the loss breaks a tie.


def _label_scores(probabilities: torch.Tensor, truth: torch.Tensor) -> Scores:
    predicted, true = (
        nn.functional.one_hot(labels, probabilities.shape[1])
        for labels in (probabilities.argmax(1), truth)
    )
    hits, sizes = (predicted * true).sum(0), (predicted + true).sum(0)
    return {
        "accuracy": (hits.sum() / len(truth)).item(),
        "macro_f1": (2 * hits / sizes).nanmean().item(),
        "loss": nn.functional.nll_loss(probabilities.clamp_min(1e-30).log(), truth).item(),
    }


def _mask_scores(logits: torch.Tensor, masks: list[Path]) -> Scores:
    """The mean over photos, at each mask's own size."""
    scores = []
    for margin, path in zip(logits[:, 1] - logits[:, 0], masks, strict=True):
        true = decode_image(path)[0] > 0
        found = nn.functional.interpolate(margin[None, None], true.shape, mode="bilinear") > 0
        scores.append((found & true).sum() / (found | true).sum())
    return {"iou": torch.stack(scores).nanmean().item()}


def _score(learner: Learner, split: str, batches: Any) -> Scores:
    config = learner.settings["config"]
    outputs, targets = learner.answers(batches)
    if config["task"] == "classify":
        return _label_scores(outputs, targets)
    masks = sorted(Path(config["data"]["path"], split, "masks").iterdir())
    return _mask_scores(outputs, masks) | {"loss": learner.loss(outputs, targets).item()}


def _merit(scores: Scores) -> tuple[float, float]:
    return next(iter(scores.values())), -scores["loss"]


def _learning_rate(optim: dict[str, Any], epoch: int) -> float:
    has_drops = optim["schedule"] == "step" and optim["decay_epochs"]
    drops = epoch // optim["decay_epochs"] if has_drops else 0
    return optim["learning_rate"] * optim["decay_factor"] ** drops


def train(settings: Settings) -> dict[str, Any]:
    learner, checkpoint = Learner(settings), Path(settings["checkpoint"])
    config, model, optimizer = settings["config"], learner.model, learner.optimizer
    batches, val = learner.batches("train"), learner.batches("val")
    epochs, best = [], None
    if checkpoint.exists():
        epochs, best, weights, moments, random = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        torch.set_rng_state(random)
        print(f"Resuming after these epochs: {epochs}", flush=True)
    for epoch in range(len(epochs), config["train"]["epochs"]):
        optimizer.param_groups[0]["lr"] = _learning_rate(config["optim"], epoch)
        epochs.append({"loss": learner.epoch(batches)[0], "val": _score(learner, "val", val)})
        print(f"epoch {epoch + 1}: {epochs[-1]}", flush=True)
        if not best or _merit(epochs[-1]["val"]) > _merit(epochs[best[0]]["val"]):
            best = epoch, copy.deepcopy(model.state_dict())
        state = epochs, best, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()
        torch.save(state, partial := checkpoint.with_suffix(".partial"))
        partial.replace(checkpoint)
    best_epoch, weights = best
    model.load_state_dict(weights)
    return {
        "epochs": epochs,
        "best_epoch": best_epoch + 1,
        "val": epochs[best_epoch]["val"],
        "test": _score(learner, "test", learner.batches("test")),
        "version": torch.__version__,
    }


if __name__ == "__main__":
    serve(train)
