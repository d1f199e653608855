"""Every config key, with its default and description. docs/config.md is generated from here."""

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
    default: bool | int | float | str | tuple[()]  # Also fixes the key's type.
    description: str
    item_type: type = str  # The type of each item, if the key is a list.
    choices: Collection[str] = ()
    minimum: float = 0
    maximum: float = math.inf
    # "recipe" keys define the run. "data" keys locate the data, which a resumed run compares by
    # content. "machine" keys change how the run is computed, but not its result.
    role: str = "recipe"


def key(default: Any, description: str, **options: Any) -> Any:
    return dataclasses.field(
        default=default, metadata={"key": Key(default, description, **options)}
    )


@dataclasses.dataclass(frozen=True)
class Data:
    path: str = key(
        "",
        "Where the data is: a folder, a table, `tfds:NAME`, `release:plantvillage` or "
        "`generated:NAME`.",
        role="data",
    )
    table: str = key(
        "",
        "The table that lists the photos. Empty looks for `labels.*` in the data folder.",
        role="data",
    )
    folders: tuple[str, ...] = key(
        (),
        "One folder per class, each named after its class. They are relative to `data.path` if "
        "that is a folder.",
        role="data",
    )
    classes: tuple[str, ...] = key(
        (),
        "Use only these classes, even if their names look like numbers or lists. Empty uses all "
        "classes.",
        role="data",
    )
    file_column: str = key(
        "",
        "The table column that holds the file names. Empty detects it by its header.",
        role="data",
    )
    target_column: str = key(
        "",
        "The table column that holds the labels, counts or mask files. Empty detects it by its "
        "header.",
        role="data",
    )
    split_column: str = key(
        "",
        "The table column that assigns photos to train, val or test. Empty takes the column "
        "`split`, or one that holds only split names.",
        role="data",
    )
    groups: str = key(
        "",
        "Groups, such as the photos of one plant, that must stay in the same split. Give a table, "
        "a column name, a regular expression over the path, or PlantVillage's leaf map. Empty "
        "infers the groups, and `none` splits photo by photo.",
        role="data",
    )
    mask_kind: str = key(
        "auto",
        "How to read mask values. With `plant`, 0 is background and the rest is plant; "
        "`black_plant` is the reverse; with `classes`, each value is a class. `auto` infers it "
        "from the masks.",
        choices=KINDS,
    )
    mask_classes: tuple[str, ...] = key(
        (),
        "Class names and their mask values, background first, as in `soil=0,crop=1,weed=#ff0000`. "
        "Empty follows `data.mask_kind`.",
    )
    mask_ignore: tuple[str, ...] = key(
        (), "Mask values that mark unlabelled pixels, which count in neither loss nor scores."
    )
    mask_orientation: str = key(
        "auto",
        "Whether masks match the photos after EXIF rotation (`upright`) or before it (`stored`). "
        "`auto` compares each mask with its photo both ways.",
        choices=ORIENTATIONS,
    )
    skip_unreadable: bool = key(
        False,
        "Skip damaged photos and masks instead of stopping, and list them in `skipped.csv`.",
        role="data",
    )
    val_fraction: float = key(
        0.1,
        "Fraction of the photos held out for validation, if the data has no validation split.",
        minimum=0.001,
        maximum=0.5,
    )
    test_fraction: float = key(
        0.1,
        "Fraction of the photos held out for testing, if the data has no test split. 0 holds out "
        "none.",
        maximum=0.5,
    )
    val_per_class: int = key(
        0, "Validation photos to hold out per class. 0 uses `data.val_fraction` instead."
    )
    test_per_class: int = key(
        0,
        "Test photos to hold out per class; `data.val_fraction` then applies to the remaining "
        "photos. 0 uses `data.test_fraction` instead.",
    )
    split_seed: int = key(
        0,
        "Random seed of the split. It is separate from `seed`, so that repeated runs share one "
        "test set.",
    )
    folds: int = key(
        0,
        "Number of cross-validation folds into which the training photos are divided. 0 turns "
        "cross-validation off.",
    )
    fold: int = key(0, "The fold that this run holds out and scores, counted from 0.")
    find_copies: bool = key(
        True,
        "Detect near-duplicate photos and fixed-camera series, so that they do not leak between "
        "splits.",
    )
    image_size: int = key(
        224,
        "Side of the model's square input, in pixels. 0 chooses it from the data, the device and "
        "`train.effort`.",
        maximum=4096,
    )
    fit: str = key(
        "auto",
        "How a photo is made square. `crop` takes a centre crop, `squash` resizes the whole photo, "
        "and `crop_or_pad` crops or pads without resizing. `auto` is `crop` for classification, "
        "and `squash` for masks, counts or with `model.segmenter`.",
        choices=FITS,
    )
    view_fraction: float = key(
        0.875,
        "Centre-crop fraction for `data.fit=crop`: the part of the photo's short side that is "
        "kept. The default is the usual 224 of 256.",
        minimum=0.1,
        maximum=1,
    )
    test_views: str = key(
        "centre",
        "Test-time augmentation: the views that are averaged for test scores and predictions. "
        "`centre` is one view, `flips` its four flips, and `ten_crop` the centre and corners with "
        "their mirror images.",
        choices=VIEWS,
    )
    augment_on: str = key(
        "auto",
        "Whether augmentation runs in the data loader (`host`) or in the training step (`device`). "
        "`auto` is `host` on a CPU and `device` on a GPU.",
        choices=("auto", "host", "device"),
        role="machine",
    )
    placement: str = key(
        "auto",
        "Whether the decoded photos stay in device memory (`resident`) or are sent batch by batch "
        "(`streamed`). `auto` keeps them on a GPU if they fit.",
        choices=("auto", "resident", "streamed"),
        role="machine",
    )


@dataclasses.dataclass(frozen=True)
class Model:
    name: str = key("resnet18", "The model architecture.", choices=MODELS)
    pretrained: str = key(
        "",
        "Initial weights: `imagenet`, a timm model's name on Hugging Face, a safetensors file or a "
        "run folder. Empty trains from scratch.",
    )
    segmenter: str = key(
        "",
        "A segmenter whose predicted masks become a fourth input channel: a run folder, or a "
        "config to train first. Empty uses RGB only.",
    )
    width: int = key(
        0,
        "Base number of channels. 0 takes the model's default: 64 for `unet` and `segnet`, 48 for "
        "`leafnet`, and 32 for `leaf_counter` and the decoder of a ResNet U-Net. Other models have "
        "a fixed width.",
    )
    depth: int = key(
        0,
        "How many times the model halves the image. 0 takes the model's default: 4 for `unet` and "
        "`leafnet`, and 5 for ResNets and ResNet U-Nets. Other models have a fixed depth.",
        maximum=8,
    )
    freeze: str = key(
        "none",
        "How many of the backbone's first stages are frozen, that is, not trained. A ResNet's stem "
        "counts as one stage, and `backbone` freezes them all.",
        choices=FREEZES,
    )
    keep_statistics: bool = key(
        False,
        "Freeze the BatchNorm statistics: trained layers, too, use the pretrained running mean and "
        "variance instead of each batch's.",
    )
    normalisation: str = key(
        "imagenet",
        "Input normalisation: `imagenet` standardises with ImageNet's mean and standard deviation, "
        "`symmetric` scales to [-1, 1], and `unit` to [0, 1]. Pretrained weights override it with "
        "their own.",
        choices=NORMALISATIONS,
    )
    pooling: str = key(
        "mean",
        "How features are pooled for the head. `mean` is global average pooling, `flatten` keeps "
        "the whole last feature map, and `moments` takes each channel's mean, standard deviation "
        "and maximum at every stage.",
        choices=POOLINGS,
    )
    hidden: tuple[int, ...] = key(
        (),
        "Sizes of the head's hidden layers. Empty gives a linear head.",
        item_type=int,
        minimum=1,
    )
    dropout: float = key(0.0, "Dropout rate before the output layer.", maximum=0.99)


@dataclasses.dataclass(frozen=True)
class Train:
    epochs: int = key(
        90,
        "Number of epochs, or passes over the training photos. 0 chooses it from the data, the "
        "device and `train.effort`.",
    )
    effort: float = key(
        1.0,
        "Trades time for accuracy. It scales the number of epochs and `train.least_steps`, and the "
        "image size where that is automatic.",
        minimum=0.01,
        maximum=1000,
    )
    solve_head: bool = key(
        False,
        "Fit a classifier's head in closed form on pretrained features, as the first epoch. Any "
        "later epochs fine-tune. It needs `model.pooling=moments`.",
    )
    least_steps: int = key(
        0,
        "Minimum number of training steps; epochs are added to reach it. 0 sets no minimum, and "
        "overriding `train.epochs` resets it to 0.",
    )
    batch_size: int = key(
        32,
        "Images per training step, in total over all devices and hosts. 0 chooses it from the "
        "image size, the number of photos and the device.",
    )
    accumulation_steps: int = key(
        1,
        "Gradient accumulation: the number of batches whose mean gradient makes one update.",
        minimum=1,
        maximum=10**6,
    )
    image_sizes: tuple[int, ...] = key(
        (),
        "Progressive resizing: smaller image sizes to train at first, in order. Each of them, and "
        "then `data.image_size`, gets an equal part of the run.",
        item_type=int,
        minimum=8,
    )
    ema_decay: float = key(
        0.0,
        "Decay, for each update, of an exponential moving average (EMA) of the weights, which is "
        "then what is validated, kept and scored. 0 keeps no average.",
        maximum=0.99999,
    )
    precision: str = key(
        "auto",
        "The number format that layers compute in. Both 16-bit formats are mixed precision, and "
        "`float16` scales the loss. `auto` is `bfloat16` on a GPU that supports it and on a CPU "
        "with AVX-512 bfloat16, `float16` on a T4 or V100, and otherwise `float32`.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    mask_loss: str = key(
        "both",
        "The segmentation loss; `both` adds the Dice loss and cross-entropy.",
        choices=MASK_LOSSES,
    )
    label_smoothing: float = key(
        0.0,
        "Label smoothing: the fraction of each label that is spread evenly over all classes.",
        maximum=0.99,
    )
    class_weighting: float = key(
        0.0,
        "Class weights for imbalanced data: the loss weights each class by its size to the power "
        "of minus this value. 0 is unweighted, and 1 gives every class the same total weight.",
        maximum=1,
    )
    select_by: str = key(
        "",
        "The validation metric that selects the best epoch. Empty takes the task's main metric, "
        "such as `accuracy`.",
    )
    watch: str = key(
        "loss", "The validation metric that early stopping and the `plateau` schedule monitor."
    )
    patience_epochs: int = key(
        0,
        "Early stopping: stop after this many epochs with no improvement in `train.watch`. 0 never "
        "stops early.",
    )
    keep_best: int = key(3, "Number of best epochs whose weights are kept.", minimum=1)
    devices: int = key(
        0,
        "Number of devices, such as GPUs, to train on. 0 uses as many as are estimated to speed "
        "the run up.",
        role="machine",
    )
    checkpoint_seconds: float = key(
        300.0, "Minimum time between checkpoints within an epoch, in seconds.", role="machine"
    )
    deterministic: bool = key(
        False, "Make GPU runs exactly reproducible, at some cost in speed.", role="machine"
    )
    tensorboard: bool = key(
        False, "Write TensorBoard logs to the run's `tensorboard/` folder.", role="machine"
    )


@dataclasses.dataclass(frozen=True)
class Optim:
    name: str = key("sgd", "The optimizer.", choices=OPTIMIZERS)
    learning_rate: float = key(
        0.01, "Peak learning rate: its value after warm-up and before any decay."
    )
    momentum: float = key(
        0.9, "Momentum of SGD and Muon, and beta1 of Adam and AdamW.", maximum=0.9999
    )
    nesterov: bool = key(True, "Use Nesterov momentum. It applies only to `sgd`.")
    muon_dense: bool = key(
        True,
        "Whether `muon` takes the hidden dense layers as well as the convolutions. A dense "
        "output layer and all other weights take AdamW.",
    )
    clip_norm: float = key(
        0.0, "Gradient clipping: the largest global L2 norm of a gradient. 0 does not clip."
    )
    weight_decay: float = key(
        0.0,
        "Weight decay: an L2 penalty in `sgd` and `adam`, and decoupled in `adamw` and `muon`. "
        "Biases and BatchNorm parameters are not decayed.",
    )
    schedule: str = key(
        "step",
        "The learning-rate schedule. `step` lowers the rate at fixed intervals, `plateau` lowers "
        "it when `train.watch` stops improving, and `cosine` and `one_cycle` anneal it to 0.",
        choices=SCHEDULES,
    )
    warmup_epochs: float = key(
        0.0,
        "Epochs of learning-rate warm-up. 0 means none, except with `one_cycle`, which then warms "
        "up for 30% of the run.",
    )
    decay_epochs: int = key(
        30,
        "Epochs between learning-rate drops in the `step` schedule. 0 never lowers the rate.",
        maximum=10**6,
    )
    decay_factor: float = key(
        0.1,
        "The factor by which `step` and `plateau` multiply the learning rate at each drop.",
        maximum=1,
    )
    plateau_epochs: int = key(
        5,
        "Patience of `plateau`: epochs with no improvement before the learning rate drops.",
        minimum=1,
    )
    least_learning_rate: float = key(0.0, "Minimum learning rate of the `plateau` schedule.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    task: str = key("classify", "What the model learns to predict.", choices=TASKS)
    seed: int = key(
        0,
        "Random seed for initial weights, batch order, augmentation and dropout.",
        maximum=2**32 - 1,
    )
    data: Data
    model: Model
    train: Train
    optim: Optim
    augment: dict[str, float]  # A strength for each of AUGMENTATIONS, and CLAMP.
    segmenter: dict[str, Any]  # Nested overrides for the config in `model.segmenter`.


def keys() -> dict[str, Key]:
    """Returns every key by its dotted name, including augmentations that a user registered."""
    augment = {
        f"augment.{name}": Key(
            0.0, (inspect.getdoc(entry.apply) or "").partition("\n")[0], maximum=entry.max_strength
        )
        for name, entry in AUGMENTATIONS.items()
    }
    clamp = Key(
        False,
        "Apply the colour augmentations in random order, and clamp to [0, 1] after each, "
        "as torchvision's ColorJitter does.",
    )
    return dict(_keys(Config, "")) | augment | {f"augment.{CLAMP}": clamp}


def _keys(section: Any, prefix: str) -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        if field.metadata:
            yield prefix + field.name, field.metadata["key"]
        elif dataclasses.is_dataclass(field.type):
            yield from _keys(field.type, f"{field.name}.")
