"""Every config key, with its default and meaning. docs/config.md is generated from here."""

import dataclasses
import inspect
import math
from collections.abc import Collection, Iterator
from typing import Any

from plantjax.augment import AUGMENTATIONS, CLAMP
from plantjax.augment.preprocessing import FITS, NORMALISATIONS, VIEWS
from plantjax.data.masks.alignment import ORIENTATIONS
from plantjax.data.masks.infer_encoding import KINDS
from plantjax.models import MODELS
from plantjax.models.network import FREEZES
from plantjax.models.staged import POOLINGS
from plantjax.tasks import TASKS
from plantjax.tasks.losses import MASK_LOSSES

OPTIMIZERS = ("sgd", "adam", "adamw", "muon")
SCHEDULES = ("step", "constant", "cosine", "one_cycle", "plateau")


@dataclasses.dataclass(frozen=True)
class Key:
    default: bool | int | float | str | tuple[()]  # Its type is the key's type.
    meaning: str
    item: type = str  # Of a list.
    choices: Collection[str] = ()
    least: float = 0
    most: float = math.inf
    # "recipe" keys define the run. "data" keys say where to find the data, which a resume
    # compares by content. "machine" keys change how it is computed, but not the result.
    role: str = "recipe"


def key(default: Any, meaning: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"key": Key(default, meaning, **limits)})


@dataclasses.dataclass(frozen=True)
class Data:
    path: str = key(
        "",
        "A folder, a table, `tfds:NAME`, `release:plantvillage` or `generated:NAME`.",
        role="data",
    )
    table: str = key("", "The table of photos, if it is not `labels.*` in the folder.", role="data")
    folders: tuple[str, ...] = key(
        (), "A folder for each class, named as the class; relative to any `data.path`.", role="data"
    )
    classes: tuple[str, ...] = key(
        (),
        "Use only the photos of these classes, even if they look like numbers or lists.",
        role="data",
    )
    file_column: str = key("", "The table's column of files; empty finds it.", role="data")
    target_column: str = key(
        "", "The table's column of labels, counts or masks; empty finds it.", role="data"
    )
    split_column: str = key("", "The table's column of splits; empty takes `split`.", role="data")
    groups: str = key(
        "",
        "What keeps photos on one side of a split: a table, a column, a pattern or a leaf map. "
        "Empty infers it, and `none` splits photo by photo.",
        role="data",
    )
    mask_kind: str = key(
        "auto", "Whether a mask's 0 is background or plant, or each value a class.", choices=KINDS
    )
    mask_classes: tuple[str, ...] = key(
        (), "Classes and their values, the background first: `soil=0,crop=1,weed=#ff0000`."
    )
    mask_ignore: tuple[str, ...] = key((), "Mask values that mark unlabelled pixels.")
    mask_orientation: str = key(
        "auto",
        "Whether masks were drawn on photos turned by their EXIF tag; `auto` compares the two.",
        choices=ORIENTATIONS,
    )
    skip_unreadable: bool = key(
        False, "Leave out damaged photos and masks, and list them in `skipped.csv`.", role="data"
    )
    val_fraction: float = key(
        0.1, "Share held out for validation, if the data has none.", least=0.001, most=0.5
    )
    test_fraction: float = key(0.1, "Share held out for testing, if the data has none.", most=0.5)
    val_per_class: int = key(0, "Hold out this many of each class for validation, not a share.")
    test_per_class: int = key(
        0, "Hold out this many of each class for testing; a share is then of the rest."
    )
    split_seed: int = key(0, "Seeds the split, so that repeats over `seed` share a test set.")
    folds: int = key(0, "Deal the training photos into this many folds, and score on one of them.")
    fold: int = key(0, "The fold that is scored and not trained on, from 0.")
    find_copies: bool = key(
        True, "Look for near-duplicates and fixed-camera series, and keep them from leaking."
    )
    image_size: int = key(224, "Side of the model's square input, in pixels; 0 chooses.", most=4096)
    fit: str = key(
        "auto",
        "How a photo becomes square; `auto` is `crop` for labels, and `squash` for the rest.",
        choices=FITS,
    )
    view_fraction: float = key(
        0.875, "Share of a photo's short side that a `crop` covers: 224 of 256.", least=0.1, most=1
    )
    test_views: str = key(
        "centre", "Views averaged for test scores and predictions.", choices=VIEWS
    )
    augment_on: str = key(
        "auto",
        "Where augmentation runs; `auto` is the host on a CPU and the device on a GPU.",
        choices=("auto", "host", "device"),
        role="machine",
    )
    placement: str = key(
        "auto",
        "Whether photos stay on the device; `auto` keeps them on a GPU when they fit.",
        choices=("auto", "resident", "streamed"),
        role="machine",
    )


@dataclasses.dataclass(frozen=True)
class Model:
    name: str = key("resnet18", "The architecture.", choices=MODELS)
    pretrained: str = key(
        "",
        "`imagenet`, a timm name on Hugging Face, a safetensors file or a run; empty is random.",
    )
    segmenter: str = key(
        "", "A segmenter's run, or a config to train first. Its masks are a fourth input channel."
    )
    width: int = key(
        0,
        "First stage's channels in a U-Net, SegNet, `leaf_counter` or `leafnet`; 0 is its own.",
    )
    depth: int = key(
        0, "How often a U-Net, `leafnet` or ResNet halves the image; 0 is 4, 4 and 5.", most=8
    )
    freeze: str = key("none", "How many early stages keep their weights.", choices=FREEZES)
    keep_statistics: bool = key(
        False, "BatchNorm uses its pretrained statistics in trained layers too, not the batch's."
    )
    normalisation: str = key(
        "imagenet",
        "Pixels are standardised, in [-1, 1] or in [0, 1]. Pretrained weights bring their own.",
        choices=NORMALISATIONS,
    )
    pooling: str = key(
        "mean",
        "What the head takes: the last map's mean, all of it, or every stage's moments.",
        choices=POOLINGS,
    )
    hidden: tuple[int, ...] = key((), "Widths of the head's hidden layers.", item=int, least=1)
    dropout: float = key(0.0, "Dropout before the output layer.", most=0.99)


@dataclasses.dataclass(frozen=True)
class Train:
    epochs: int = key(90, "Passes over the training photos; 0 chooses.")
    effort: float = key(
        1.0,
        "Trades time for accuracy: it scales the epochs, or what a 0 chooses.",
        least=0.01,
        most=1000,
    )
    solve_head: bool = key(False, "The first epoch solves for a `moments` head in closed form.")
    least_steps: int = key(
        0,
        "Epochs are added to make this many steps, unless you override `train.epochs`.",
    )
    batch_size: int = key(32, "Images per step, over all devices and hosts; 0 chooses.")
    precision: str = key(
        "auto",
        "What layers compute in; `auto` is bfloat16 on a GPU that has it.",
        choices=("auto", "float32", "bfloat16"),
    )
    mask_loss: str = key("both", "A segmenter's loss.", choices=MASK_LOSSES)
    label_smoothing: float = key(0.0, "Share of each label spread over all classes.", most=0.99)
    class_weighting: float = key(
        0.0, "Weights a class by its size to the minus this power; 1 makes classes equal.", most=1
    )
    select_by: str = key(
        "", "The validation metric that picks the best epoch; empty takes the task's own."
    )
    watch: str = key("loss", "The validation metric that early stopping and `plateau` follow.")
    patience_epochs: int = key(0, "Stop after this many epochs without a better one; 0 never does.")
    keep_best: int = key(3, "How many of the best epochs' weights to keep.", least=1)
    devices: int = key(0, "Devices to use; 0 takes as many as are worthwhile.", role="machine")
    checkpoint_seconds: float = key(300.0, "Time between saves within an epoch.", role="machine")
    deterministic: bool = key(False, "Make GPU runs repeat exactly, but slower.", role="machine")
    tensorboard: bool = key(False, "Write scalars to the run's `tensorboard/`.", role="machine")


@dataclasses.dataclass(frozen=True)
class Optim:
    name: str = key("sgd", "The optimizer.", choices=OPTIMIZERS)
    learning_rate: float = key(0.01, "The rate after warm-up and before any decay.")
    momentum: float = key(0.9, "The momentum of SGD or Muon, and Adam's first beta.", most=0.9999)
    nesterov: bool = key(True, "Use Nesterov's form of SGD's momentum.")
    weight_decay: float = key(
        0.0,
        "L2 penalty on kernels, decoupled in `adamw` and `muon`; biases and BatchNorm are spared.",
    )
    schedule: str = key("step", "How the rate falls.", choices=SCHEDULES)
    warmup_epochs: float = key(0.0, "Epochs over which the rate rises; `one_cycle` takes 0 as 30%.")
    decay_epochs: int = key(30, "Epochs between the drops of `step`; 0 makes none.", most=10**6)
    decay_factor: float = key(0.1, "What a drop of `step` or `plateau` multiplies by.", most=1)
    plateau_epochs: int = key(5, "`plateau` drops after this many without a better one.", least=1)
    least_learning_rate: float = key(0.0, "`plateau` drops no lower.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: str = key("classify", "What the model predicts.", choices=TASKS)
    seed: int = key(0, "Seeds weights, order, augmentation and dropout.", most=2**32 - 1)
    data: Data
    model: Model
    train: Train
    optim: Optim
    augment: dict[str, float]  # A strength for each of AUGMENTATIONS, and CLAMP.
    segmenter: dict[str, Any]  # Nested like a config: changes to that of `model.segmenter`.


def keys() -> dict[str, Key]:
    """Every key by its dotted name, with the augmentations that a config file has added."""
    augment = {
        f"augment.{name}": Key(
            0.0, (inspect.getdoc(entry.apply) or "").partition("\n")[0], most=entry.max_strength
        )
        for name, entry in AUGMENTATIONS.items()
    }
    clamp = Key(False, "Clamp to [0, 1] after each colour change, and make them in random order.")
    return dict(_keys(Config, "")) | augment | {f"augment.{CLAMP}": clamp}


def _keys(section: Any, prefix: str) -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        if field.metadata:
            yield prefix + field.name, field.metadata["key"]
        elif dataclasses.is_dataclass(field.type):
            yield from _keys(field.type, f"{field.name}.")
