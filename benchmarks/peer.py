"""The peer: the same recipe in PyTorch, written for speed. It does not import plantjax.

python benchmarks/peer.py JOB SETTINGS.json RESULT.json
"""

import copy
import ctypes
import itertools
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

import peer_models
from peer_data import Batch, InMemory, Recolour, loader
from worker import Settings, rates, serve

_LONG_EPOCH_SECONDS = 5  # After one, freed memory is returned, as at plantjax's checkpoints.
LOSSES = {
    "classify": nn.functional.cross_entropy,
    "segment": lambda logits, masks: peer_models.dice_loss(logits.softmax(1)[:, 1:], masks),
    "count": nn.functional.mse_loss,
}


class Learner:
    def __init__(self, settings: Settings) -> None:
        self.settings, config = settings, settings["config"]
        torch.manual_seed(config["seed"])
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if settings["device"] == "cuda" else "highest")
        self.device = torch.device(settings["device"])
        self.frozen, self.model = (
            part.to(self.device, memory_format=torch.channels_last)
            for part in peer_models.build(config, settings["classes"])
        )
        optim, parameters = config["optim"], self.model.parameters()
        self.optimizer = (
            torch.optim.SGD(
                parameters,
                optim["learning_rate"],
                optim["momentum"],
                nesterov=optim["nesterov"],
                fused=True,
            )
            if optim["name"] == "sgd"
            else torch.optim.Adam(parameters, optim["learning_rate"], fused=True)
        )
        if optim["name"] == "sgd" and optim["momentum"]:
            # Fused SGD would leave these uninitialised if float16's first step were skipped.
            for parameter in self.model.parameters():
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.loss = LOSSES[config["task"]]
        self.recolour = Recolour(settings).to(self.device)
        dtype = getattr(torch, config["train"]["precision"])
        self.autocast = torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self.is_augmented = any(config["augment"].values())
        self.on_features = config["model"]["freeze"] == "backbone" and not self.is_augmented
        whole = self.model if self.on_features else nn.Sequential(self.frozen, self.model)
        self.eager, mode = whole, settings["compile"]
        self.forward = torch.compile(whole, mode=mode) if mode else whole

    def batches(self, split: str) -> Any:
        """Unaugmented photos are decoded once, and go through a frozen backbone once."""
        if self.is_augmented:
            return loader(self.settings, split)
        batch_size = self.settings["config"]["train"]["batch_size"]
        once = (
            (x.to(self.device), y.to(self.device))
            for x, y in loader(self.settings, split, once=True)
        )
        if self.on_features:
            once = ((self.features(x), y) for x, y in once)
        return InMemory(once, batch_size, shuffle=split == "train")

    def features(self, images: torch.Tensor) -> torch.Tensor:
        size = self.settings["feature_batch_size"]
        with self.autocast:
            return torch.cat([self.frozen(self.recolour(part)) for part in images.split(size)])

    def put(self, images: torch.Tensor, labels: torch.Tensor) -> Batch:
        images = images.to(self.device, non_blocking=True).flatten(0, -4)
        labels = labels.to(self.device, non_blocking=True)
        if self.on_features:
            return images, labels
        return self.recolour.train(self.model.training)(images), labels

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        with self.autocast:
            loss = self.loss(self.forward(images), labels)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def epoch(self, batches: Any) -> tuple[float, int]:
        """The mean loss, and the number of images."""
        loss, images = 0, 0
        for batch in batches:
            loss += self.step(*self.put(*batch)) / len(batches)
            images += len(batch[1])
        return float(loss), images  # Waits for the device.

    @torch.inference_mode()
    def answers(self, batches: Any) -> Batch:
        """The outputs [N, ...], as probabilities over all views for labels, and the targets."""
        self.model.eval()
        found = []
        for images, labels in itertools.starmap(self.put, batches):
            with self.autocast:
                outputs = self.eager(images).float()
            if not labels.is_floating_point():
                outputs = outputs.softmax(1).unflatten(0, (len(labels), -1)).mean(1)
            found.append((outputs, labels))
        self.model.train()
        return tuple(map(torch.cat, zip(*found, strict=True)))

    def merit(self, batches: Any) -> float:
        """Accuracy for labels, and otherwise minus the loss."""
        outputs, labels = self.answers(batches)
        if labels.is_floating_point():
            return -self.loss(outputs, labels).item()
        return (outputs.argmax(1) == labels).float().mean().item()


def train(settings: Settings) -> dict[str, Any]:
    """The whole command: epochs with validation, a checkpoint, then the test."""
    learner, folder = Learner(settings), Path(settings["workdir"])
    folder.mkdir(parents=True)
    batches, val = learner.batches("train"), learner.batches("val")
    epochs, best = [], -torch.inf
    for _ in range(settings["config"]["train"]["epochs"]):
        started = time.monotonic()
        loss, images = learner.epoch(batches)
        print(f"loss {loss:.4f}")
        epochs.append(images / (time.monotonic() - started))
        if (accuracy := learner.merit(val)) > best:
            best, weights = accuracy, copy.deepcopy(learner.model.state_dict())
        if platform.libc_ver()[0] == "glibc" and time.monotonic() - started > _LONG_EPOCH_SECONDS:
            ctypes.CDLL(None).malloc_trim(0)
    # plantjax skips some saves, so the peer makes only the last.
    torch.save(weights, folder / "best.pt")
    torch.save((learner.model.state_dict(), learner.optimizer.state_dict()), folder / "latest.pt")
    learner.model.load_state_dict(weights)
    test, is_labelled = (
        learner.merit(learner.batches("test")),
        settings["config"]["task"] == "classify",
    )
    return {
        "epochs": epochs,
        "val_accuracy": best if is_labelled else None,
        "test_accuracy": test if is_labelled else None,
        "peak_device_bytes": torch.cuda.max_memory_allocated()
        if torch.cuda.is_available()
        else None,
    }


def answers(settings: Settings) -> dict[str, Any]:
    """Each photo's label and loss after every epoch, so that any subset can be scored later.

    The test photos too, because the best epoch depends on which validation photos count.
    """
    learner, root = Learner(settings), settings["config"]["data"]["path"]
    batches, epochs = learner.batches("train"), []
    held_out = {split: loader(settings, split) for split in ("val", "test")}
    classes = batches.dataset.classes
    if any(own.dataset.classes != classes for own in held_out.values()):
        raise SystemExit("torchvision numbers classes by folder, so each split needs every folder.")
    for _ in range(settings["config"]["train"]["epochs"]):
        epochs.append({"train_loss": learner.epoch(batches)[0]})
        print(f"loss {epochs[-1]['train_loss']:.4f}", flush=True)
        for split, own in held_out.items():
            probabilities, labels = learner.answers(own)
            epochs[-1][split] = {
                "labels": [classes[i] for i in probabilities.argmax(1).tolist()],
                "losses": nn.functional.nll_loss(
                    probabilities.log(), labels, reduction="none"
                ).tolist(),
            }
    files = {
        split: [Path(path).relative_to(root).as_posix() for path, _ in own.dataset.samples]
        for split, own in held_out.items()
    }
    return {"files": files, "epochs": epochs, "version": torch.__version__}


def last_epoch(settings: Settings) -> dict[str, Any]:
    """Validation accuracy every few steps of the last epoch, counted back from its end."""
    learner = Learner(settings)
    batches, val, accuracies = learner.batches("train"), list(loader(settings, "val")), []
    for _ in range(settings["config"]["train"]["epochs"] - 1):
        learner.epoch(batches)
    for steps_left, batch in zip(itertools.count(len(batches) - 1, -1), batches):
        learner.step(*learner.put(*batch))
        if not steps_left % settings["steps_between_scores"]:
            accuracies.append(learner.merit(val))
    return {"accuracies": accuracies}


def step(settings: Settings) -> dict[str, Any]:
    """The step alone, on a batch that is already on the device."""
    learner = Learner(settings)
    images, labels = next(iter(loader(settings | {"workers": 0}, "train")))
    batch = learner.put(
        learner.features(images.to(learner.device)) if learner.on_features else images, labels
    )
    return {
        "rates": rates(lambda: learner.step(*batch), float, len(batch[1]), settings["seconds"]),
        "parameters": sum(
            parameter.numel()
            for part in (learner.frozen, learner.model)
            for parameter in part.parameters()
        ),
    }


def _endless(batches: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(batches))


def pipeline(settings: Settings) -> dict[str, Any]:
    """The loader alone, in this process, with each decoder."""
    batch_size = settings["config"]["train"]["batch_size"]
    recolour, found = Recolour(settings), {}
    for decoder in ("pillow", "torchvision"):
        batches = _endless(loader(settings | {"workers": 0, "decoder": decoder}, "train"))
        found[decoder] = rates(
            lambda batches=batches: recolour(next(batches)[0]),
            len,
            batch_size,
            settings["seconds"],
        )
    best = max(found, key=lambda decoder: sum(found[decoder]))
    return {"rates": found[best], "decoder": best}


def workers(settings: Settings) -> dict[str, Any]:
    """The number of loader workers with which the uncompiled model trains fastest."""
    learner, found = Learner(settings | {"compile": None}), {}
    for count in settings["worker_counts"]:
        batches = _endless(loader(settings | {"workers": count}, "train"))
        found[count] = rates(
            lambda batches=batches: learner.step(*learner.put(*next(batches))),
            float,
            settings["config"]["train"]["batch_size"],
            max(settings["seconds"], 3),  # Many times what the queue holds.
        )
    return {"rates": found, "workers": max(found, key=lambda count: sum(found[count]))}


def random_weights(settings: Settings) -> dict[str, Any]:
    """Stands in for weights that cannot be downloaded; the arithmetic is the same."""
    import safetensors.torch
    import timm

    import timm_logits

    model = timm.create_model(settings["architecture"])
    timm_logits.randomise(model, torch.randn(4, 3, 224, 224))
    safetensors.torch.save_file(model.state_dict(), settings["config"]["model"]["pretrained"])
    return {}


def peak(settings: Settings) -> dict[str, Any]:
    side, dtype = settings["matrix_side"], getattr(torch, settings["config"]["train"]["precision"])
    a = torch.randn(side, side, dtype=dtype, device=settings["device"])
    return {
        "rates": rates(lambda: a @ a, lambda c: float(c[0, 0]), 2 * side**3, settings["seconds"]),
        "version": f"torch {torch.__version__}, torchvision {torchvision.__version__}",
    }


if __name__ == "__main__":
    serve(train, answers, last_epoch, step, pipeline, workers, random_weights, peak)
