"""The layers that models share, with PyTorch's conventions. Images are [B, H, W, C]."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import kernels
from plantjax.models.initializers import icnr, variance_scaling
from plantjax.models.kernels.windows import barrier, depth_to_space

HE_FAN_OUT = variance_scaling(2, "fan_out", "normal")
TORCH_DEFAULT = variance_scaling(1 / 3, "fan_in", "uniform")
GLOROT = variance_scaling(1, "fan_avg", "uniform")
EPSILON = 1e-5
MOMENTS = 3  # Statistics per channel that `moments` returns.


class Conv(nnx.Module):
    """A convolution with symmetric padding, by default of half the kernel, as in PyTorch.

    Flax's "SAME" padding is asymmetric at stride 2, so it would not match pretrained weights.
    """

    def __init__(
        self,
        inputs: int,
        filters: int,
        kernel: int,
        *,
        stride: int = 1,
        pad: int | None = None,
        bias: bool = False,
        init: nnx.Initializer = HE_FAN_OUT,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.kernel = nnx.Param(init(rngs.params(), (kernel, kernel, inputs, filters)))
        self.bias = nnx.Param(jnp.zeros(filters)) if bias else None
        self.stride, self.pad, self.dtype = stride, kernel // 2 if pad is None else pad, dtype

    def __call__(self, x: jax.Array, *, pool: int = 1) -> jax.Array:
        """Convolves, and then max-pools with a window and stride of `pool`."""
        ops = kernels.in_use()
        arguments = x.astype(self.dtype), self.kernel[...].astype(self.dtype), self.stride, self.pad
        if pool == 1:
            x = ops.convolve(*arguments)
        elif ops.convolve_and_pool:
            x = ops.convolve_and_pool(*arguments, pool)
        else:
            x = max_pool(ops.convolve(*arguments), pool, stride=pool)
        return x if self.bias is None else x + self.bias[None, None, None].astype(self.dtype)


class Depthwise(nnx.Module):
    """A depthwise convolution at stride 1, padded to keep the height and width."""

    def __init__(self, channels: int, kernel: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(HE_FAN_OUT(rngs.params(), (kernel, kernel, 1, channels)))
        self.dtype = dtype

    def __call__(self, x: jax.Array) -> jax.Array:
        return kernels.in_use().depthwise(x.astype(self.dtype), self.kernel[...].astype(self.dtype))


class _Dense(nnx.Linear):
    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        assert self.bias is not None
        y = kernels.in_use().multiply(x.astype(self.dtype), self.kernel[...])
        return y + jnp.broadcast_to(self.bias[...].astype(self.dtype), y.shape)


def dense(
    inputs: int,
    outputs: int,
    *,
    init: nnx.Initializer = TORCH_DEFAULT,
    dtype: DTypeLike,
    rngs: nnx.Rngs,
) -> nnx.Linear:
    return _Dense(inputs, outputs, kernel_init=init, dtype=dtype, rngs=rngs)


def head(inputs: int, outputs: int, *, rngs: nnx.Rngs) -> nnx.Linear:
    """Returns a linear output layer, which computes in float32 even under mixed precision."""
    return dense(inputs, outputs, dtype=jnp.float32, rngs=rngs)


class BatchNorm(nnx.BatchNorm):
    """BatchNorm that computes in float32 and returns the dtype of its input."""

    scale: nnx.Param[jax.Array]
    bias: nnx.Param[jax.Array]

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        # With Flax's momentum of 0.99, the running statistics lag far behind in a short run.
        super().__init__(channels, momentum=0.9, epsilon=EPSILON, dtype=jnp.float32, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        x32, axes = x.astype(jnp.float32), tuple(range(x.ndim - 1))
        mean, var = self.mean[...], self.var[...]
        if not self.use_running_average:
            mean = x32.mean(axes)
            var = jnp.maximum(jnp.square(x32).mean(axes) - jnp.square(mean), 0)
            for running, batch in ((self.mean, mean), (self.var, var)):
                running[...] += (1 - self.momentum) * (jax.lax.stop_gradient(batch) - running[...])
        # Fold everything into one multiply-add. Flax subtracts the mean first, and keeps that copy.
        factor = self.scale[...] * jax.lax.rsqrt(var + self.epsilon)
        offset = self.bias[...] - mean * factor
        y = x32 * jnp.expand_dims(factor, axes) + jnp.expand_dims(offset, axes)
        return y.astype(x.dtype)


class ConvNorm(nnx.Module):
    """A convolution, BatchNorm and an optional ReLU."""

    def __init__(
        self,
        inputs: int,
        filters: int,
        kernel: int,
        stride: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        *,
        pad: int | None = None,
        relu: bool = False,
    ) -> None:
        self.conv = Conv(inputs, filters, kernel, stride=stride, pad=pad, dtype=dtype, rngs=rngs)
        self.norm = BatchNorm(filters, rngs=rngs)
        self.relu = relu

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.norm(self.conv(x))
        return nnx.relu(x) if self.relu else x


def conv_stack(
    widths: Sequence[int], kernel: int, dtype: DTypeLike, rngs: nnx.Rngs
) -> nnx.Sequential:
    """Returns a Conv-BatchNorm-ReLU layer for each consecutive pair of `widths`."""
    pairs = itertools.pairwise(widths)
    return nnx.Sequential(*(ConvNorm(*pair, kernel, 1, dtype, rngs, relu=True) for pair in pairs))


class Doubling(Conv):
    """2x upsampling by a 2x2 transposed convolution, computed as 1x1 conv and pixel shuffle."""

    def __init__(self, inputs: int, filters: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        init = variance_scaling(1, "fan_in", "uniform")
        super().__init__(inputs, 4 * filters, 1, init=icnr(init), dtype=dtype, rngs=rngs)
        self.offset = nnx.Param(jnp.zeros(filters))

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        x = super().__call__(x) + jnp.tile(self.offset[...], 4)[None, None, None].astype(self.dtype)
        return depth_to_space(x, 2)


def max_pool(x: jax.Array, window: int, *, stride: int, pad: int = 0) -> jax.Array:
    return kernels.in_use().max_pool(x, window, stride, pad)


def global_mean(x: jax.Array) -> jax.Array:
    """Global average pooling: [B, H, W, C] -> float32 [B, C]."""
    return x.mean(axis=(1, 2), dtype=jnp.float32)


def moments(x: jax.Array) -> jax.Array:
    """Each channel's mean, standard deviation and maximum: [B, H, W, C] -> float32 [B, 3 * C]."""
    x = x.astype(jnp.float32).reshape(x.shape[0], -1, x.shape[-1])
    mean = x.mean(axis=1)
    variance = jnp.maximum(jnp.square(x).mean(axis=1) - jnp.square(mean), 0)
    stacked = jnp.stack([mean, jnp.sqrt(variance + EPSILON), _maximum(x)], axis=2)
    return stacked.reshape(x.shape[0], -1)


@jax.custom_jvp
def _maximum(x: jax.Array) -> jax.Array:
    """Over axis 1."""
    return x.max(axis=1)


@_maximum.defjvp
def _maximum_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # The derivative divides by the number of values that equal the maximum. Without the barrier,
    # XLA may compute the input twice with different rounding, and find none.
    return jax.jvp(_maximum.fun, barrier(primals), tangents)
