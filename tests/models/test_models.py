import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from plantjax import UserError
from plantjax.models import MODELS, layers
from plantjax.models.network import Network
from plantjax.models.staged import HeadDesign


def network(name, size=64, outputs=38, dtype=jnp.float32, **options):
    return Network(name, outputs=outputs, image_size=size, dtype=dtype, **options)


@pytest.mark.parametrize(
    ("name", "outputs", "count"),
    [
        ("alexnet", 38, 57_161_830),
        ("resnet34", 38, 21_304_166),
        ("resnet34", 3, 21_286_211),
        ("resnet18", 1000, 11_689_512),  # As torchvision's.
        ("resnet50", 1000, 25_557_032),
        ("xception", 1000, 22_855_952),  # As timm's.
        ("unet", 2, 31_037_698),
    ],
)
def test_parameter_counts_are_the_published_ones(name, outputs, count):
    assert network(name, 224, outputs).parameter_count() == count


@pytest.mark.parametrize(("name", "giga_macs"), [("resnet34", 3.66), ("resnet50", 4.09)])
def test_arithmetic_is_torchvisions(name, giga_macs):
    flops = network(name, 224, 1000).training_flops()
    assert flops / 6e9 == pytest.approx(giga_macs, abs=0.005)


def test_alexnet_stages_have_the_published_sides():
    def sides():
        model = MODELS["alexnet"](outputs=38, image_size=224, dtype=jnp.float32, rngs=nnx.Rngs(0))
        x = jnp.zeros((1, 224, 224, 3))
        return [x := stage(x) for stage in model.stages]

    shapes = [x.shape[2:] for x in jax.eval_shape(sides)]
    assert shapes == [(27, 64), (13, 192), (13, 384), (13, 256), (6, 256)]


def test_alexnet_names_its_smallest_size():
    assert network("alexnet", 63).parameter_count()
    with pytest.raises(UserError, match="use 63 or more"):
        network("alexnet", 62)


@pytest.mark.parametrize("name", [name for name in MODELS if name[-2:] not in ("34", "50")])
def test_bfloat16_keeps_weights_statistics_and_outputs_in_float32(name):
    net = network(name, dtype=jnp.bfloat16)
    images = jax.ShapeDtypeStruct((2, 64, 64, 3), jnp.float32)
    traced = jax.jit(net.train).trace(net.shapes, images, jax.random.key(0))
    assert traced.out_info[0].shape in ((2, 38), (2, 64, 64, 38))
    assert {leaf.dtype for leaf in jax.tree.leaves(traced.out_info)} == {np.dtype("float32")}
    lines = traced.lower().as_text().splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    *inner, last = convolutions + [line for line in lines if "dot_general" in line][-1:]
    assert inner
    assert all(line.endswith("xbf16>") for line in inner)
    assert last.endswith("xf32>")


@pytest.mark.parametrize("size", [55, 69])
@pytest.mark.parametrize("name", ["beans_cnn", "resnet18", "small_cnn", "xception"])
def test_a_flattening_head_fits_any_size(name, size):
    net = network(name, size, head=HeadDesign("flatten", (5,)))
    assert jax.eval_shape(net.infer, net.shapes, net.input_spec()).shape == (1, 38)


@pytest.mark.parametrize("size", [64, 77])
def test_the_beans_net_pads_as_keras_does(size):
    net = network("beans_cnn", size, 3)
    weights = jax.jit(net.init)(jax.random.key(0))
    inputs = x = jax.random.normal(jax.random.key(1), (2, size, size, 3))
    for stage in range(2):
        kernel, layout = weights.params[f"stages.{stage}.conv.kernel"], ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=layout)
        x = nnx.max_pool(nnx.relu(x), (4, 4), (4, 4))
    np.testing.assert_allclose(net.features(weights, inputs), x, atol=1e-5)
    assert np.abs(kernel).max() == pytest.approx(np.sqrt(6 / (2 * 100 * 15)), rel=0.01)  # Glorot.
    assert network("beans_cnn", 500, 3, head=HeadDesign("flatten", (128,))).parameter_count() == (
        (300 + 1) * 15 + (1500 + 1) * 15 + (7 * 7 * 15 + 1) * 128 + (128 + 1) * 3
    )


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_equals_flaxs(training):
    x = 3 + jax.random.normal(jax.random.key(0), (4, 5, 5, 6))
    found = []
    for norm in (
        layers.BatchNorm(6, rngs=nnx.Rngs(0)),
        nnx.BatchNorm(6, momentum=0.9, rngs=nnx.Rngs(0)),
    ):
        norm.scale[...], norm.bias[...], norm.var[...] = (jnp.arange(1.0, 7),) * 3
        norm.set_attributes(use_running_average=not training)
        gradients = nnx.grad(lambda norm, x: jnp.sin(norm(x)).sum(), argnums=(0, 1))(norm, x)
        found.append(jax.tree.leaves((norm(x), gradients, nnx.state(norm))))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


def test_convolutions_start_from_he_fan_out():
    kernel = layers.ConvNorm(64, 256, 3, 1, jnp.float32, nnx.Rngs(0)).conv.kernel[...]
    assert kernel.std() == pytest.approx(np.sqrt(2 / (9 * 256)), rel=0.01)


def test_only_training_drops_out_and_moves_statistics():
    net = network("small_cnn", 16, head=HeadDesign(dropout=0.1))
    weights = jax.jit(net.init)(jax.random.key(0))
    x = jax.random.normal(jax.random.key(1), (4, 16, 16, 3))
    train, infer = jax.jit(net.train), jax.jit(net.infer)
    (first, moved), (again, _), (other, _) = (
        train(weights, x, jax.random.key(seed)) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert np.abs(moved.statistics["stages.0.norm.mean"]).min() > 0
    # In inference an image's output does not depend on the rest of its batch.
    np.testing.assert_allclose(infer(moved, x)[0], infer(moved, x.at[1:].set(9))[0], atol=1e-6)


def test_a_model_that_takes_any_keyword_is_given_the_options(monkeypatch):
    monkeypatch.setitem(MODELS, "wrapped", lambda **keywords: MODELS["unet"](**keywords))
    wrapped, direct = (network(name, 16, 1, width=4, depth=2) for name in ("wrapped", "unet"))
    assert wrapped.parameter_count() == direct.parameter_count()
    assert wrapped.parameter_count() < network("unet", 16, 1).parameter_count()
    with pytest.raises(UserError, match="wrapped has a head of its own"):
        network("wrapped", 16, 1, head=HeadDesign(dropout=0.1))
