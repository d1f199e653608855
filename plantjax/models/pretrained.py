"""Finds and reads timm's safetensors files, by Hugging Face name or by path."""

import json
import re
from pathlib import Path

import safetensors.numpy

from plantjax.augment.preprocessing import NORMALISATIONS, Normalisation
from plantjax.core import storage
from plantjax.core.errors import UserError, first_line
from plantjax.models import MODELS
from plantjax.models.timm_conversion import Arrays, TimmWeights

_WEIGHTS_FILE, _CONFIG_FILE = "model.safetensors", "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def loadable() -> dict[str, TimmWeights]:
    """Returns the `TimmWeights` of each model that has them, by model name."""
    by_model = {name: getattr(model, "timm_weights", None) for name, model in MODELS.items()}
    return {name: weights for name, weights in by_model.items() if weights}


def timm_weights(model: str) -> TimmWeights:
    if model not in (known := loadable()):
        raise UserError(
            f"model.name={model} has no pretrained weights from timm. These models do: "
            f"{', '.join(known)}. Choose one of them, or set model.pretrained to an earlier run's "
            "folder or to ''."
        )
    return known[model]


def full_name(source: str, model: str) -> str:
    """Returns `source`, with `imagenet` replaced by the model's Hugging Face name."""
    return timm_weights(model).hub_name if source == "imagenet" else source


def read(source: str, model: str) -> tuple[Arrays, Normalisation]:
    """Returns all weights under plantjax's names, and the input normalisation they expect."""
    path = _locate(source)
    normalisation = _read_normalisation(path.with_name(_CONFIG_FILE), model)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} is not a whole safetensors file ({error}). Convert a .pth or .bin file with "
            "safetensors.torch.save_file; plantjax does not unpickle."
        ) from error
    return timm_weights(model).convert(tensors), normalisation


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir() and not storage.exists(path / _WEIGHTS_FILE):
        raise UserError(
            f"model.pretrained={source} is neither a run folder nor has {_WEIGHTS_FILE}."
        )
    if storage.exists(path):
        return path / _WEIGHTS_FILE if path.is_dir() else path
    # A mistyped path, such as runs/frist, is not sent to the hub.
    is_local = path.parent.is_dir() and path.parent.name != "timm"
    if not _HUB_NAME.fullmatch(source) or is_local or path.suffix == ".safetensors":
        raise UserError(
            f"model.pretrained={source} does not exist. Give a run folder, a safetensors file, "
            "`imagenet`, or a Hugging Face name such as timm/resnet18.a1_in1k."
        )
    import huggingface_hub  # Slow to import.

    try:
        huggingface_hub.hf_hub_download(source, _CONFIG_FILE)
        return Path(huggingface_hub.hf_hub_download(source, _WEIGHTS_FILE))
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise UserError(
            f"{source} is not on this machine, and could not be downloaded from Hugging Face: "
            f"{first_line(error)}\nCheck the name and the network, or set model.pretrained to a "
            f"copy of its {_WEIGHTS_FILE}."
        ) from error


def _read_normalisation(config_path: Path, model: str) -> Normalisation:
    """Reads the normalisation from timm's config.json, and checks the architecture it names.

    Weight shapes alone cannot tell some architectures apart.
    """
    expected = timm_weights(model)
    if not config_path.exists():
        return NORMALISATIONS[expected.normalisation]
    try:
        stored = json.loads(config_path.read_bytes())
        architecture, inputs = stored["architecture"], stored["pretrained_cfg"]
        normalisation = Normalisation(tuple(inputs["mean"]), tuple(inputs["std"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{config_path} is not a timm config for the weights beside it. If it belongs to "
            "something else, move the weights to a folder of their own."
        ) from error
    if architecture != expected.architecture:
        matching = [name for name, w in loadable().items() if w.architecture == architecture]
        if matching:
            raise UserError(
                f"model.pretrained holds a {architecture}, but model.name={model}. "
                f"Set model.name={' or '.join(matching)}."
            )
        raise UserError(
            f"model.pretrained holds a {architecture}, which plantjax has no model for. "
            f"It can load the weights of {', '.join(loadable())}."
        )
    return normalisation
