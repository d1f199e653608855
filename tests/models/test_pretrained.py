"""timm's weights: the same logits, and never a silent random start."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import timm_reference
from support import make_trainer, refusal, tiny_arguments

from plantjax.config import files, values
from plantjax.models import pretrained
from plantjax.models.kernels import CPU_KERNELS
from plantjax.models.network import Network
from plantjax.training import initial_weights


def saved(folder, tensors, **settings):
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    if settings:
        (folder / "config.json").write_text(json.dumps(settings))
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def resnet18():
    return timm_reference.read("resnet18")[0]


@pytest.mark.parametrize("model", timm_reference.ARCHITECTURES)
def test_logits_equal_timms(tmp_path, model):
    tensors, expected = timm_reference.read(model)
    arrays, _ = pretrained.read(str(saved(tmp_path, tensors)), model)
    network = Network(model, outputs=4, image_size=75, dtype=jnp.float32, kernels=CPU_KERNELS)
    assert arrays.keys() == network.shapes.by_name().keys()
    infer = jax.jit(network.infer, compiler_options=dict(CPU_KERNELS.compiler_options))
    logits = infer(network.shapes.replaced(arrays), timm_reference.inputs())
    tolerance = 1e-5 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 100 * tolerance  # The inputs matter.
    np.testing.assert_allclose(logits, expected, rtol=0, atol=tolerance)


def test_training_starts_from_the_backbone_with_a_new_head_and_its_normalisation(
    leaves, tmp_path, resnet18
):
    own = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    half = {name: tensor.astype(jnp.bfloat16) for name, tensor in resnet18.items()}
    saved(tmp_path, half, architecture="resnet18", pretrained_cfg=own)
    settings = {"model.name": "resnet18", "model.pretrained": tmp_path}
    trainer = make_trainer(leaves, settings | {"model.normalisation": "unit"})
    preprocessing, weights = trainer.plan.augmenter.preprocessing, trainer.initial_state().weights
    assert (list(preprocessing.mean), list(preprocessing.std)) == (own["mean"], own["std"])
    np.testing.assert_array_equal(weights.statistics["stem.norm.var"], half["bn1.running_var"])
    np.testing.assert_array_equal(
        weights.params["stem.conv.kernel"][1, 2], half["conv1.weight"][..., 1, 2].T
    )
    assert not weights.params["head.bias"].any()  # Though the file's head has four outputs too.


@pytest.mark.parametrize("task", ["segment", "count"])
def test_the_same_weights_serve_a_u_net_and_a_counter_with_masks(
    rosettes, segmenter, tmp_path, resnet18, task
):
    settings = {
        "task": task,
        "model.name": "unet_resnet18",
        "model.pretrained": saved(tmp_path, resnet18),
    }
    if task == "count":
        settings |= {"model.name": "resnet18", "model.segmenter": segmenter}
    trainer = make_trainer(rosettes, settings, segmenter=settings.get("model.segmenter"))
    kernel = trainer.plan.pretrained["stem.conv.kernel"]
    np.testing.assert_array_equal(kernel[:, :, :3], resnet18["conv1.weight"].transpose(2, 3, 1, 0))
    assert kernel.shape[2] == 3 + (task == "count")
    assert not kernel[:, :, 3:].any()
    fresh = trainer.plan.network.shapes.by_name().keys() - trainer.plan.pretrained.keys()
    assert {name.split(".")[0] for name in fresh} <= {"head", "decoder"}


def test_a_bare_xception_file_gets_xceptions_normalisation(tmp_path):
    path = saved(tmp_path, {"conv1.weight": np.ones((32, 3, 3, 3), np.float32)})
    assert pretrained.read(str(path), "xception")[1] == ((0.5,) * 3, (0.5,) * 3)


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("apple_scab_resnet34", "timm/resnet34.tv_in1k"),
        ("eden_xception", "timm/legacy_xception.tf_in1k"),
    ],
)
def test_the_recipes_name_the_published_weights(name, weights):
    model = values.resolve(files.load_config(name)).model
    assert pretrained.full_name(model.pretrained, model.name) == weights


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn1.running_var": None}, "stem.norm.var: the model has (64,), the weights None"),
        (
            {"layer1.2.bn1.bias": np.ones(64)},
            "stages.0.layers.2.branch.0.norm.bias",
        ),  # ResNet-34's.
        ({"layer1.0.se.fc1.bias": np.ones(4)}, "layer1.0.se.fc1.bias: the model has None"),
        ({"conv1.weight": np.ones((64, 1, 7, 7))}, "the weights (7, 7, 1, 64)"),
        ({"bn1.bias": np.full(64, np.nan)}, "not all finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused(leaves, tmp_path, capsys, resnet18, change, message):
    tensors = {name: tensor for name, tensor in (resnet18 | change).items() if tensor is not None}
    settings = {"model.name": "resnet18", "model.pretrained": saved(tmp_path, tensors)}
    assert message in refusal(capsys, tiny_arguments(leaves, tmp_path / "run", settings))
    assert not (tmp_path / "run").exists()


def test_other_mistakes_name_their_remedy(leaves, tmp_path, capsys, monkeypatch):
    def message(pretrained, name="resnet18", **model):
        settings = {"name": name, "pretrained": pretrained} | model
        overrides = {f"model.{key}": value for key, value in settings.items()}
        return refusal(capsys, tiny_arguments(leaves, tmp_path / "run", overrides))

    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for missing in ("runs/frist", "weights/mine.safetensors", "resnet18"):
        assert f"{missing} does not exist" in message(missing)
    (tmp_path / "cut.safetensors").write_bytes(b"\x40" + bytes(20))
    assert "not a whole safetensors file" in message("cut.safetensors")
    assert "neither a run folder nor" in message("runs")
    assert "has no pretrained weights" in message("imagenet", "alexnet")
    assert "would freeze random weights" in message("", freeze="backbone")
    inputs = {"mean": [0] * 3, "std": [1] * 3}
    saved(tmp_path, {}, architecture="resnet34", pretrained_cfg=inputs)
    assert "Set model.name=resnet34" in message(tmp_path)
    saved(tmp_path, {})
    (tmp_path / "config.json").unlink()
    assert "do not fit" in message(tmp_path)


def test_random_weights_take_the_configs_normalisation():
    config = values.resolve(files.load_config("beans_cnn"))
    assert initial_weights.read(config.model).normalisation == ((0, 0, 0), (1, 1, 1))
