"""What is measured, on each kind of machine."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import machine

SIDES = ("ours", "peer")


@dataclasses.dataclass(frozen=True)
class Case:
    config: str
    batch_size: int
    images: int  # Per epoch. The photos are repeated, or thinned, to this many.
    overrides: dict[str, Any] = dataclasses.field(default_factory=dict)
    held_out: int = 0  # In place of the mode's.
    random_weights: bool = False  # From a timm file, for pretrained ones that cannot be had.
    tries_options: bool = False


@dataclasses.dataclass(frozen=True)
class Mode:
    device: str
    cases: dict[str, Case]
    overrides: dict[str, Any]
    peer_precision: str
    held_out: int  # Validation images; the ten-crop test set is a quarter of that.
    compile: str | None  # The peer's torch.compile mode.
    seconds: float  # For each timing of a step.
    matrix_side: int
    on_gpu_path: bool  # Also run the checks and the candidate options.
    minutes: float  # No job runs past this.


_SCAB = {"data.image_size": 256}
_XCEPTION = {
    "model.pretrained": "",
    "model.freeze": "none",
    "model.pooling": "mean",
    "model.hidden": "",
}
_EDEN = {"train.epochs": 20, "train.patience_epochs": 0, "optim.schedule": "constant"}
_BEANS = {"data.fit": "squash"}  # The photos are smaller than 500 px.
_SMALL = {"data.image_size": 128}
_NO_MASKS = {"model.segmenter": ""}
_GPU_PATH = {"data.placement": "resident", "train.devices": 1}
_PLANTVILLAGE_IMAGES = 54_000
_FULL_SIZE_GIGABYTES = 40  # An estimate: JAX takes 75%, for 11 GB of photos and a step of 15 GB.


def cpu(precision: str, peer_precision: str) -> Mode:
    return Mode(
        "cpu",
        {
            "alexnet-32": Case("plantvillage_alexnet", 32, images=3712, tries_options=True),
            "resnet34-32": Case("plantvillage_resnet34", 32, images=960, tries_options=True),
            "fine-tuning-16": Case("apple_scab_resnet34", 16, 256, _SCAB, held_out=48),
            "late-stages-16": Case(
                "apple_scab_resnet34", 16, 256, _SCAB | {"model.freeze": 3}, held_out=48
            ),
            "xception-16": Case("eden_xception", 16, 256, _XCEPTION, held_out=40),
            "eden-48": Case("eden_xception", 48, 240, _EDEN, held_out=48, random_weights=True),
            "beans-32": Case("beans_cnn", 32, 1024, _BEANS, held_out=128),
            "unet-8": Case("cvppp_unet", 8, 48, _SMALL, held_out=16),
            "segnet-8": Case("cvppp_segnet", 8, 48, _SMALL, held_out=16),
            "counter-8": Case("cvppp_counter", 8, 48, _SMALL | _NO_MASKS, held_out=16),
        },
        {"train.epochs": 3, "train.precision": precision},
        peer_precision,
        held_out=256,
        compile=None,
        seconds=15,
        matrix_side=2048,
        on_gpu_path=False,
        minutes=120,
    )


def gpu(gigabytes: float, precision: str) -> Mode:
    """For a smaller card, the photos and the large batches are halved until they fit."""
    divisor = 2 ** max(math.ceil(math.log2(_FULL_SIZE_GIGABYTES / gigabytes)), 0)
    images = _PLANTVILLAGE_IMAGES // divisor

    def published(batch_size: int) -> int:
        return batch_size // max(divisor // 2, 1)  # These steps need about half as much.

    cases = (
        ("alexnet", Case("plantvillage_alexnet", 32, images, tries_options=True)),
        ("resnet34", Case("plantvillage_resnet34", 256 // divisor, images)),
        ("alexnet", Case("plantvillage_alexnet", max(512 // divisor, 64), images)),
        ("fine-tuning", Case("apple_scab_resnet34", published(16), 2048, random_weights=True)),
        ("xception", Case("eden_xception", published(48), 2016, _XCEPTION)),
        ("beans", Case("beans_cnn", published(32), 2048, _BEANS)),
        ("unet", Case("cvppp_unet", published(8), 256, held_out=16)),
        ("segnet", Case("cvppp_segnet", published(8), 256, held_out=16)),
        ("counter", Case("cvppp_counter", published(8), 256, _NO_MASKS, held_out=16)),
    )
    return Mode(
        "cuda",
        {f"{name}-{case.batch_size}": case for name, case in cases},
        _GPU_PATH | {"train.epochs": 3, "train.precision": precision},
        precision,
        held_out=256,
        compile="reduce-overhead",
        seconds=1,
        matrix_side=8192,
        on_gpu_path=True,
        minutes=9.5,
    )


def rehearsal() -> Mode:
    """Every job of the GPU mode, small and on the CPU. Its timings mean nothing."""
    return Mode(
        "cpu",
        {"alexnet-8": Case("plantvillage_alexnet", 8, images=64, tries_options=True)},
        _GPU_PATH | {"train.epochs": 2, "train.precision": "bfloat16"},
        "bfloat16",
        held_out=40,
        compile="reduce-overhead",
        seconds=0.2,
        matrix_side=256,
        on_gpu_path=True,
        minutes=30,
    )


MODES: dict[str, Callable[[], Mode]] = {
    "cpu": lambda: cpu(*machine.cpu_precisions()),
    "gpu": lambda: gpu(*machine.first_gpu()),
    "rehearsal": rehearsal,
}
