"""The layers that models share, with PyTorch's conventions. Images are [B, H, W, C]."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import kernels

HE_FAN_OUT = nnx.initializers.variance_scaling(2, "fan_out", "normal")
TORCH_DEFAULT = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Conv(nnx.Module):
    """Padded equally on all sides, by default with half the kernel. "SAME" is not, at stride 2."""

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

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.kernel[...].astype(self.dtype)
        x = kernels.in_use().convolve(x.astype(self.dtype), kernel, self.stride, self.pad)
        return x if self.bias is None else x + self.bias[None, None, None].astype(self.dtype)


def dense(inputs: int, outputs: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, kernel_init=TORCH_DEFAULT, dtype=dtype, rngs=rngs)


def head(inputs: int, outputs: int, *, rngs: nnx.Rngs) -> nnx.Linear:
    """An output layer, in float32 whatever the rest of the model computes in."""
    return dense(inputs, outputs, dtype=jnp.float32, rngs=rngs)


class BatchNorm(nnx.BatchNorm):
    """Normalises in float32, and hands on the precision that it was given."""

    def __init__(self, channels: int, *, rngs: nnx.Rngs) -> None:
        # Flax's momentum of 0.99 leaves the statistics far behind the weights in a short run.
        super().__init__(channels, momentum=0.9, dtype=jnp.float32, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:  # type: ignore[override]
        return super().__call__(x).astype(x.dtype)


class ConvNorm(nnx.Module):
    """A convolution, then BatchNorm."""

    def __init__(
        self, inputs: int, filters: int, kernel: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.conv = Conv(inputs, filters, kernel, stride=stride, dtype=dtype, rngs=rngs)
        self.norm = BatchNorm(filters, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(self.conv(x))


def max_pool(x: jax.Array, window: int, *, stride: int, pad: int = 0) -> jax.Array:
    return kernels.in_use().max_pool(x, window, stride, pad)


def global_mean(x: jax.Array) -> jax.Array:
    """[B, H, W, C] -> float32 [B, C]."""
    return x.mean(axis=(1, 2), dtype=jnp.float32)
