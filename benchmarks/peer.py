"""The peer: the same recipe in PyTorch, written for speed. It does not import plantjax.

python benchmarks/peer.py JOB SETTINGS.json RESULT.json
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from worker import Settings, rates, serve

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None]
GREY = torch.tensor([[0.299, 0.587, 0.114]])
# Eigenvectors of ImageNet's colours, times their eigenvalues.
LIGHTING = torch.tensor(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * torch.tensor([0.2175, 0.0188, 0.0045])


def alexnet(num_classes: int) -> nn.Module:
    """torchvision's, with the recipe's order: convolution, pool, ReLU, BatchNorm."""
    model = torchvision.models.alexnet(num_classes=num_classes)
    convolutions = [layer for layer in model.features if isinstance(layer, nn.Conv2d)]
    model.features, model.avgpool = nn.Sequential(), nn.Identity()
    for conv, pooled in zip(convolutions, (True, True, False, False, True), strict=True):
        pool = nn.MaxPool2d(3, 2) if pooled else nn.Identity()
        model.features.extend(
            [conv, pool, nn.ReLU(inplace=True), nn.BatchNorm2d(conv.out_channels)]
        )
    return model


MODELS = {"alexnet": alexnet, "resnet34": torchvision.models.resnet34}


class Recolour(nn.Module):
    """The recipe's unclamped jitter, lighting and normalisation, for whole batches on the device.

    As one matrix, like plantjax's, this is faster than ColorJitter, and workers hand over uint8.
    """

    def __init__(self, augment: dict[str, float]) -> None:
        super().__init__()
        jitter = torch.tensor([augment[name] for name in ("brightness", "contrast", "saturation")])
        self.jitter, self.lighting = nn.Buffer(jitter), nn.Buffer(augment["lighting"] * LIGHTING)
        self.mean, self.std, self.grey, self.eye = map(nn.Buffer, (MEAN, STD, GREY, torch.eye(3)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """uint8 [B, 3, S, S] -> float32, channels last."""
        count, _, side, _ = images.shape
        planes, on = images.flatten(2).float(), float(self.training)
        draws = 1 + on * self.jitter * (2 * torch.rand(count, 3, device=images.device) - 1)
        brightness, contrast, saturation = draws.T[..., None, None]
        matrix = brightness * contrast * (saturation * self.eye + (1 - saturation) * self.grey)
        offset = brightness * (1 - contrast) * (self.grey @ planes.mean(2, keepdim=True)) / 255
        offset = offset + on * self.lighting @ torch.randn(count, 3, 1, device=images.device)
        planes = torch.baddbmm((offset - self.mean) / self.std, matrix / (255 * self.std), planes)
        return planes.view(count, 3, side, side).contiguous(memory_format=torch.channels_last)


def photos(settings: Settings, split: str) -> Dataset:
    size, augment = settings["config"]["data"]["image_size"], settings["config"]["augment"]
    resize = v2.Resize(round(size / settings["config"]["data"]["view_fraction"]))
    steps = {
        "train": [
            v2.RandomResizedCrop(size, scale=(1 - augment["crop"], 1)),
            v2.RandomHorizontalFlip(augment["horizontal_flip"]),
            v2.ToImage(),
        ],
        "val": [resize, v2.CenterCrop(size), v2.ToImage()],
        "test": [resize, v2.ToImage(), v2.TenCrop(size), torch.stack],
    }
    readers = {
        "pillow": torchvision.datasets.folder.pil_loader,
        "torchvision": lambda path: torchvision.io.decode_image(path, "RGB"),
    }
    return torchvision.datasets.ImageFolder(
        Path(settings["config"]["data"]["path"], split),
        v2.Compose(steps[split]),
        loader=readers[settings["decoder"]],
        allow_empty=True,
    )


def loader(settings: Settings, split: str) -> DataLoader:
    batch_size, workers = settings["config"]["train"]["batch_size"], settings["workers"]
    return DataLoader(
        photos(settings, split),
        max(batch_size // 10, 4) if split == "test" else batch_size,
        shuffle=split == "train",
        drop_last=split == "train",  # A second shape would be compiled again.
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
        multiprocessing_context="fork" if workers else None,
    )


class Learner:
    def __init__(self, settings: Settings) -> None:
        config = settings["config"]
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high" if settings["device"] == "cuda" else "highest")
        self.device = torch.device(settings["device"])
        self.model = MODELS[config["model"]["name"]](num_classes=settings["classes"])
        self.model.to(self.device, memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(
            self.model.parameters(),
            config["optim"]["learning_rate"],
            config["optim"]["momentum"],
            nesterov=config["optim"]["nesterov"],
            fused=True,
        )
        self.recolour = Recolour(config["augment"]).to(self.device)
        self.autocast = torch.autocast(
            self.device.type, torch.bfloat16, enabled=config["train"]["precision"] == "bfloat16"
        )
        mode = settings["compile"]
        self.forward = torch.compile(self.model, mode=mode) if mode else self.model

    def put(self, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        images = images.to(self.device, non_blocking=True).flatten(0, -4)
        labels = labels.to(self.device, non_blocking=True)
        return self.recolour.train(self.model.training)(images), labels

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        with self.autocast:
            loss = nn.functional.cross_entropy(self.forward(images), labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    @torch.inference_mode()
    def accuracy(self, batches: DataLoader) -> float:
        self.model.eval()
        hits = []
        for images, labels in itertools.starmap(self.put, batches):
            with self.autocast:
                views = self.model(images).softmax(1).unflatten(0, (len(labels), -1))
            hits.append(views.mean(1).argmax(1) == labels)
        self.model.train()
        return torch.cat(hits).float().mean().item()


def train(settings: Settings) -> dict[str, Any]:
    """The whole command: epochs with validation and checkpoints, then the best on ten crops."""
    learner, folder = Learner(settings), Path(settings["workdir"])
    folder.mkdir(parents=True)
    batches, val = loader(settings, "train"), loader(settings, "val")
    epochs, best = [], -1.0
    for _ in range(settings["config"]["train"]["epochs"]):
        started = time.monotonic()
        loss = sum(learner.step(*learner.put(*batch)) for batch in batches) / len(batches)
        print(f"loss {loss:.4f}")  # Waits for the device.
        epochs.append(len(batches) * batches.batch_size / (time.monotonic() - started))
        if (accuracy := learner.accuracy(val)) > best:
            best = accuracy
            torch.save(learner.model.state_dict(), folder / "best.pt")
        torch.save(
            (learner.model.state_dict(), learner.optimizer.state_dict()), folder / "latest.pt"
        )
    learner.model.load_state_dict(torch.load(folder / "best.pt"))
    return {
        "epochs": epochs,
        "val_accuracy": best,
        "test_accuracy": learner.accuracy(loader(settings, "test")),
        "peak_device_bytes": torch.cuda.max_memory_allocated()
        if torch.cuda.is_available()
        else None,
    }


def step(settings: Settings) -> dict[str, Any]:
    """The step alone, on a batch that is already on the device."""
    learner = Learner(settings)
    batch = learner.put(*next(iter(loader(settings | {"workers": 0}, "train"))))
    return {
        "rates": rates(lambda: learner.step(*batch), float, len(batch[1]), settings["seconds"]),
        "parameters": sum(parameter.numel() for parameter in learner.model.parameters()),
    }


def _endless(batches: DataLoader) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(batches))


def pipeline(settings: Settings) -> dict[str, Any]:
    """The loader alone, in this process, with each decoder."""
    batch_size = settings["config"]["train"]["batch_size"]
    recolour, found = Recolour(settings["config"]["augment"]), {}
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


def peak(settings: Settings) -> dict[str, Any]:
    side, dtype = settings["matrix_side"], getattr(torch, settings["config"]["train"]["precision"])
    a = torch.randn(side, side, dtype=dtype, device=settings["device"])
    return {
        "rates": rates(lambda: a @ a, lambda c: float(c[0, 0]), 2 * side**3, settings["seconds"]),
        "version": f"torch {torch.__version__}, torchvision {torchvision.__version__}",
    }


if __name__ == "__main__":
    serve(train, step, pipeline, workers, peak)
