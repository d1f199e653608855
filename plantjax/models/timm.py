"""timm's safetensors files, by Hugging Face name or path, read into our names and layouts."""

import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

from plantjax.errors import UserError, first_line
from plantjax.preprocessing import NORMALISATIONS, Normalisation

_WEIGHTS, _SETTINGS = "model.safetensors", "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LEAVES = {"running_mean": "mean", "running_var": "var"}


def _resnet_modules() -> dict[str, str]:
    modules = {"conv1": "stem.conv", "bn1": "stem.norm"}
    for stage in range(4):
        for block in range(6):
            theirs, ours = f"layer{stage + 1}.{block}", f"stages.{stage}.layers.{block}"
            modules[f"{theirs}.downsample.0"] = f"{ours}.shortcut.conv"
            modules[f"{theirs}.downsample.1"] = f"{ours}.shortcut.norm"
            for i in range(3):
                modules[f"{theirs}.conv{i + 1}"] = f"{ours}.branch.{i}.conv"
                modules[f"{theirs}.bn{i + 1}"] = f"{ours}.branch.{i}.norm"
    return modules


def _xception_modules() -> dict[str, str]:
    modules = {}

    def separable(conv: str, norm: str, ours: str) -> None:
        modules[f"{conv}.conv1"] = f"{ours}.depthwise"
        modules[f"{conv}.pointwise"] = f"{ours}.pointwise.conv"
        modules[norm] = f"{ours}.pointwise.norm"

    for i in range(2):
        modules[f"conv{i + 1}"] = f"stages.0.layers.{i}.conv"
        modules[f"bn{i + 1}"] = f"stages.0.layers.{i}.norm"
        separable(f"conv{i + 3}", f"bn{i + 3}", f"stages.4.layers.{i + 1}")
    places = [(1, 0), (2, 0), *((3, i) for i in range(9)), (4, 0)]
    for number, (stage, place) in enumerate(places, 1):
        theirs, ours = f"block{number}", f"stages.{stage}.layers.{place}"
        modules[f"{theirs}.skip"] = f"{ours}.shortcut.conv"
        modules[f"{theirs}.skipbn"] = f"{ours}.shortcut.norm"
        for i in range(3):
            at = 3 * i + (number > 1)  # Their ReLUs are numbered too, and block 1 starts with none.
            separable(f"{theirs}.rep.{at}", f"{theirs}.rep.{at + 1}", f"{ours}.branch.{i}")
    return modules


@dataclasses.dataclass(frozen=True)
class Counterpart:
    """What timm has for one of our models."""

    architecture: str
    tag: str  # Of the weights that model.pretrained=imagenet stands for.
    modules: Callable[[], dict[str, str]]  # Our name for each of theirs.
    normalisation: str = "imagenet"  # For a file that comes without its config.json.

    @property
    def imagenet(self) -> str:
        return f"timm/{self.architecture}.{self.tag}"


COUNTERPARTS = {
    "resnet18": Counterpart("resnet18", "a1_in1k", _resnet_modules),
    "resnet34": Counterpart("resnet34", "tv_in1k", _resnet_modules),
    "resnet50": Counterpart("resnet50", "a1_in1k", _resnet_modules),
    "xception": Counterpart("legacy_xception", "tf_in1k", _xception_modules, "symmetric"),
}
_ENCODERS = {f"unet_{name}": name for name in COUNTERPARTS if name.startswith("resnet")}


def full_name(source: str, model: str) -> str:
    """With `imagenet` replaced by the Hugging Face name that it stands for."""
    return counterpart_of(model).imagenet if source == "imagenet" else source


def read(source: str, model: str) -> tuple[dict[str, np.ndarray], Normalisation]:
    """Every array by our name for it, the head's too, and the normalisation that they expect."""
    path = _locate(source)
    normalisation = _normalisation(path.with_name(_SETTINGS), model)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} is not a whole safetensors file ({error}). Convert a .pth or .bin file with "
            "safetensors.torch.save_file; plantjax does not unpickle."
        ) from error
    modules, arrays = counterpart_of(model).modules() | {"fc": "head"}, {}
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        if leaf == "weight":
            leaf = "scale" if tensor.ndim == 1 else "kernel"
            tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        if leaf != "num_batches_tracked":
            ours = f"{modules[module]}.{_LEAVES.get(leaf, leaf)}" if module in modules else name
            arrays[ours] = np.ascontiguousarray(tensor, np.float32)
    return arrays, normalisation


def counterpart_of(model: str) -> Counterpart:
    model = _ENCODERS.get(model, model)
    if model not in COUNTERPARTS:
        raise UserError(
            f"model.name={model} has no pretrained weights but an earlier run's; timm's load into "
            f"{', '.join(COUNTERPARTS | _ENCODERS)}. Choose one of those, or set "
            "model.pretrained=''."
        )
    return COUNTERPARTS[model]


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir() and not (path / _WEIGHTS).exists():
        raise UserError(f"model.pretrained={source} is neither a run folder nor has {_WEIGHTS}.")
    if path.exists():
        return path / _WEIGHTS if path.is_dir() else path
    # A mistyped path, such as runs/frist, is not sent to the hub.
    is_local = path.parent.is_dir() and path.parent.name != "timm"
    if not _HUB_NAME.fullmatch(source) or is_local or path.suffix == ".safetensors":
        raise UserError(
            f"model.pretrained={source} does not exist. Give a run folder, a safetensors file, "
            "`imagenet`, or a Hugging Face name such as timm/resnet18.a1_in1k."
        )
    import huggingface_hub  # Slow to import.

    try:
        huggingface_hub.hf_hub_download(source, _SETTINGS)
        return Path(huggingface_hub.hf_hub_download(source, _WEIGHTS))
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise UserError(
            f"{source} is not on this machine, and could not be downloaded from Hugging Face: "
            f"{first_line(error)}\nCheck the name and the network, or set model.pretrained to a "
            f"copy of its {_WEIGHTS}."
        ) from error


def _normalisation(settings: Path, model: str) -> Normalisation:
    """From timm's config.json, which also tells apart architectures whose arrays look alike."""
    counterpart = counterpart_of(model)
    if not settings.exists():
        return NORMALISATIONS[counterpart.normalisation]
    try:
        stored = json.loads(settings.read_bytes())
        architecture, inputs = stored["architecture"], stored["pretrained_cfg"]
        normalisation = Normalisation(tuple(inputs["mean"]), tuple(inputs["std"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{settings} is not timm's description of the weights beside it. If it belongs to "
            "something else, move the weights to a folder of their own."
        ) from error
    if architecture != counterpart.architecture:
        ours = [name for name, known in COUNTERPARTS.items() if known.architecture == architecture]
        ours = [f"unet_{name}" if model in _ENCODERS else name for name in ours]
        raise UserError(
            f"model.pretrained holds a {architecture}, but model.name={model}. "
            + (f"Set model.name={ours[0]}." if ours else f"Use one of {', '.join(COUNTERPARTS)}.")
        )
    return normalisation
