"""The CPU's fast operations, and the GPU's candidates, against XLA's own: values and gradients."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import make_trainer

from gpu_kernels import GPU_KERNELS
from plantjax.core import hardware
from plantjax.core.devices import Devices
from plantjax.models.kernels import AVX2_KERNELS, CPU_KERNELS, XLA_KERNELS
from plantjax.models.network import Network


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_gradients(kernels, operation, devices, x, *rest):
    """The output, and the gradient of each argument for one fixed cotangent."""

    def run(*arguments):
        y, pull_back = jax.vjp(lambda *arguments: operation(kernels, *arguments), *arguments)
        return operation(kernels, *arguments), y, pull_back(jnp.asarray(normal(*y.shape), y.dtype))

    mesh = Devices(jax.devices()[:devices])
    compiled = jax.jit(run, compiler_options=dict(kernels.compiler_options))
    return jax.tree.leaves(compiled(mesh.shard(x), *mesh.replicate(rest)))


def assert_equal_to_stock(operation, devices, tolerance, *arguments, kernels=CPU_KERNELS):
    """`tolerance` is a share of each array's largest value."""
    ours = with_gradients(kernels, operation, devices, *arguments)
    for actual, expected in zip(
        ours, with_gradients(XLA_KERNELS, operation, 1, *arguments), strict=True
    ):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=tolerance * np.abs(expected).max()
        )


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize(
    ("size", "channels", "kernel", "stride", "pad", "form"),
    [
        ((13, 13), 32, 3, 1, 1, "winograd"),
        ((16, 12), 40, 3, 1, 1, "winograd"),
        ((19, 11), 32, 3, 1, 0, "winograd"),
        ((1, 130), 32, 3, 1, 1, "winograd"),
        ((12, 13), 32, 4, 1, 3, "winograd"),
        ((27, 10), 32, 5, 1, 2, "winograd"),
        ((63, 70), 3, 11, 4, 2, "winograd"),
        ((25, 28), 8, 5, 2, 2, "winograd"),
        ((25, 22), 4, 9, 1, 4, "winograd"),
        ((23, 24), 16, 5, 1, 2, "winograd"),
        ((30, 29), 32, 6, 1, 0, "winograd"),
        ((31, 34), 3, 7, 2, 3, "direct"),
        ((15, 14), 32, 3, 2, 1, "direct"),
        ((15, 14), 32, 1, 2, 0, "product"),
        ((10, 11), 1, 2, 3, 0, "direct"),
        ((2, 3), 32, 3, 1, 1, "product"),
        ((4, 3), 32, 3, 2, 1, "product"),
        ((3, 3), 32, 3, 1, 1, "direct"),
        ((9, 9), 32, 3, 1, 1, "winograd"),
    ],
)
def test_convolutions_equal_xlas(size, channels, kernel, stride, pad, form, devices):
    arguments = normal(4, *size, channels), normal(kernel, kernel, channels, 33)

    def convolve(kernels, x, weights):
        return kernels.convolve(x, weights, stride, pad)

    program = str(jax.make_jaxpr(convolve, static_argnums=0)(CPU_KERNELS, *arguments))
    assert ("conv_general_dilated" in program) == (form == "direct")
    assert_equal_to_stock(convolve, devices, 3e-5, *arguments)


@pytest.mark.parametrize("devices", [1, 4])
def test_a_dense_layers_product_in_blocks_equals_xlas(devices):
    arguments = normal(32, 4096), normal(4096, 4096)
    assert "barrier" in str(jax.make_jaxpr(CPU_KERNELS.multiply)(*arguments))
    assert_equal_to_stock(lambda kernels, *both: kernels.multiply(*both), devices, 3e-5, *arguments)


@pytest.mark.parametrize(
    ("size", "channels", "kernel", "stride", "pad", "devices", "folded_channels"),
    [
        ((63, 70), 3, 11, 4, 2, 4, 48),
        ((31, 34), 3, 7, 2, 3, 1, 16),
        ((15, 14), 4, 3, 2, 0, 1, 16),
        ((10, 11), 1, 2, 3, 0, 1, 16),
        ((15, 14), 8, 3, 2, 1, 1, 8),
    ],
)
def test_the_gpus_convolutions_equal_xlas(
    size, channels, kernel, stride, pad, devices, folded_channels
):
    arguments = normal(4, *size, channels), normal(kernel, kernel, channels, 33)

    def convolve(kernels, x, weights):
        return kernels.convolve(x, weights, stride, pad)

    last = jax.make_jaxpr(convolve, static_argnums=0)(GPU_KERNELS, *arguments).eqns[-1]
    assert last.invars[0].aval.shape[-1] == folded_channels
    assert_equal_to_stock(convolve, devices, 3e-5, *arguments, kernels=GPU_KERNELS)


@pytest.mark.parametrize(
    ("kernels", "devices", "ties"),
    [
        (CPU_KERNELS, 1, True),
        (CPU_KERNELS, 4, False),
        (GPU_KERNELS, 1, True),
        (GPU_KERNELS, 4, False),
    ],
)
@pytest.mark.parametrize(
    ("size", "window", "stride", "pad"),
    [
        ((13, 14), 3, 2, 0),
        ((12, 7), 3, 2, 1),
        ((9, 8), 2, 2, 0),
        ((5, 6), 3, 1, 1),
        ((11, 9), 2, 3, 0),
        ((20, 19), 17, 2, 0),
    ],
)
def test_max_pooling_equals_xlas(size, window, stride, pad, kernels, devices, ties):
    x = normal(4, *size, 5) - 2  # Mostly below zero, which padding must not beat.
    x = np.round(x) if ties else x
    assert_equal_to_stock(
        lambda own, x: own.max_pool(x, window, stride, pad), devices, 1e-6, x, kernels=kernels
    )


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize(("size", "kernel"), [((9, 6), 3), ((1, 1), 3), ((7, 8), 5)])
def test_depthwise_convolutions_equal_xlas(size, kernel, devices):
    arguments = normal(4, *size, 20), normal(kernel, kernel, 1, 20)
    assert_equal_to_stock(lambda kernels, *a: kernels.depthwise(*a), devices, 1e-6, *arguments)


@pytest.mark.parametrize(
    ("size", "channels", "kernel", "stride", "pad", "window", "devices"),
    [
        ((62, 70), 3, 10, 2, 4, 4, 1),
        ((16, 9), 15, 10, 2, 4, 4, 4),
        ((260, 270), 8, 10, 2, 4, 4, 4),  # Past the cache, so an image at a time.
        ((13, 12), 4, 3, 1, 1, 2, 1),
        ((29, 31), 2, 5, 2, 0, 3, 1),
        ((20, 20), 2, 9, 1, 4, 2, 1),  # Too wide for a tile.
    ],
)
def test_pooled_convolutions_equal_xlas(size, channels, kernel, stride, pad, window, devices):
    arguments = normal(4, *size, channels), normal(kernel, kernel, channels, 15)
    assert_equal_to_stock(_pooled(stride, pad, window), devices, 3e-5, *arguments)


def _convolve(stride, pad):
    return lambda kernels, x, weights: kernels.convolve(x, weights, stride, pad)


def _pooled(stride, pad, window):
    def pooled(kernels, x, weights):
        if kernels.convolve_and_pool:
            return kernels.convolve_and_pool(x, weights, stride, pad, window)
        return kernels.max_pool(kernels.convolve(x, weights, stride, pad), window, window, 0)

    return pooled


@pytest.mark.parametrize(
    ("operation", "shapes", "error", "bfloat16_products"),
    [
        (_convolve(1, 1), [(8, 28, 28, 64), (3, 3, 64, 64)], 0.013, 3),
        (_convolve(1, 1), [(8, 15, 15, 64), (3, 3, 64, 64)], 0.013, 3),
        (_convolve(4, 2), [(8, 63, 63, 3), (11, 11, 3, 64)], 0.013, 3),
        (_convolve(1, 2), [(8, 12, 12, 64), (5, 5, 64, 64)], 0.002, 0),
        (_convolve(1, 0), [(8, 14, 14, 128), (1, 1, 128, 128)], 0.002, 3),
        (_convolve(2, 1), [(8, 14, 14, 32), (3, 3, 32, 32)], 0.002, 0),
        (lambda kernels, *a: kernels.depthwise(*a), [(8, 9, 9, 20), (3, 3, 1, 20)], 0.002, 0),
        (_pooled(2, 4, 4), [(2, 62, 62, 3), (10, 10, 3, 15)], 0.002, 0),
    ],
)
def test_bfloat16_is_close_to_float32(operation, shapes, error, bfloat16_products):
    """Rounding a result to bfloat16 alone gives a relative error of 0.0017."""
    rounded = [normal(*shape).astype(jnp.bfloat16) for shape in shapes]
    exact = [array.astype(np.float32) for array in rounded]
    cotangent = normal(*jax.eval_shape(lambda: operation(XLA_KERNELS, *exact)).shape)

    def program(kernels, arguments):
        def run(*arguments):
            y, pull_back = jax.vjp(lambda *arguments: operation(kernels, *arguments), *arguments)
            return y, *pull_back(cotangent.astype(jnp.bfloat16).astype(y.dtype))

        options = dict(kernels.compiler_options)
        return jax.jit(run, compiler_options=options).lower(*arguments).compile()

    ours = program(CPU_KERNELS, rounded)
    for actual, expected in zip(ours(*rounded), program(XLA_KERNELS, exact)(*exact), strict=True):
        assert actual.dtype == jnp.bfloat16
        difference = np.asarray(actual, np.float32) - expected
        assert np.linalg.norm(difference) < error * np.linalg.norm(expected)
    # XLA widens the operands of a product that it has no bfloat16 kernel for.
    text = ours.as_text()
    operands = re.findall(r" dot\((\S+),", text)
    assert sum(f"{name} = bf16[" in text for name in operands) == bfloat16_products


@pytest.mark.parametrize(
    ("flags", "precision", "kernels"),
    [
        ("avx2", "float32", "avx2"),
        ("avx2 avx512f", "float32", "cpu"),
        ("avx2 avx512f avx512_bf16", "bfloat16", "cpu"),
        ("asimd bf16", "float32", "cpu"),
        ("", "float32", "cpu"),
    ],
)
def test_a_cpus_flags_decide_its_precision_and_kernels(flags, precision, kernels):
    platform = hardware.for_cpu(set(flags.split()))
    assert (platform.precision, platform.kernels) == (precision, kernels)


@pytest.mark.parametrize("own", [CPU_KERNELS, AVX2_KERNELS])
def test_a_whole_model_has_the_same_outputs_with_either(own):
    x = normal(4, 96, 96, 3)
    fast, stock = (
        Network("resnet18", outputs=5, image_size=96, dtype=jnp.float32, kernels=kernels)
        for kernels in (own, XLA_KERNELS)
    )
    weights = jax.tree.map(lambda leaf: 0.05 * np.abs(normal(*leaf.shape)), stock.shapes)
    weights = weights._replace(
        params=jax.tree.map(lambda p: 0.05 * normal(*p.shape), weights.params)
    )
    actual, expected = (
        jax.jit(net.infer, compiler_options=dict(net.kernels.compiler_options))(weights, x)
        for net in (fast, stock)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_the_platform_chooses_and_the_default_is_stock(leaves):
    for platform, fast in ((hardware.CPU, True), (hardware.GPU, False)):
        program = make_trainer(leaves, platform=platform).trace_train().lower().as_text()
        assert ("@fastest" in program) == fast
    assert Network("small_cnn", outputs=2, image_size=16, dtype=jnp.float32).kernels is XLA_KERNELS


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_mode_avoids_xlas_max_pool_gradient(leaves, deterministic):
    settings = {
        "model.name": "alexnet",
        "data.image_size": 64,
        "train.deterministic": deterministic,
    }
    traced = make_trainer(leaves, settings, hardware.GPU).trace_train()
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert ("select_and_scatter" in program) != deterministic
