"""U-Net (Ronneberger et al. 2015) with padding and BatchNorm, plain or with a ResNet encoder."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import layers, resnet
from plantjax.models.staged import Staged, require_multiple


class Up(nnx.Module):
    """A decoder block: upsamples 2x, concatenates the skip connection, and convolves."""

    def __init__(
        self, inputs: int, skip: int, widths: Sequence[int], dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.grow = layers.Doubling(inputs, widths[0], dtype=dtype, rngs=rngs)
        self.convs = layers.conv_stack([widths[0] + skip, *widths], 3, dtype, rngs)

    def __call__(self, x: jax.Array, skip: jax.Array) -> jax.Array:
        return self.convs(jnp.concatenate([skip, self.grow(x)], axis=3))


class UNet(Staged):
    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        width: int = 64,
        depth: int = 4,
    ) -> None:
        require_multiple(image_size, 2**depth)
        widths = [width * 2**level for level in range(depth + 1)]
        self.stages = nnx.List(
            layers.conv_stack([inputs, filters, filters], 3, dtype, rngs)
            for inputs, filters in zip([3, *widths], widths, strict=False)
        )
        self.decoder = nnx.List(Up(2 * w, w, [w, w], dtype, rngs) for w in reversed(widths[:-1]))
        self.head = layers.head(width, outputs, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, S, S, 3] -> float32 [B, S, S, outputs]."""
        skips = []
        for stage in self.stages[:-1]:
            skips.append(stage(x))
            x = layers.max_pool(skips[-1], 2, stride=2)
        x = self.stages[-1](x)
        for up in self.decoder:
            x = up(x, skips.pop())
        return self.head(x)


class ResNetUNet(Staged):
    """A ResNet with a light decoder, which ends at half resolution. The head upsamples 2x."""

    encoder_type: ClassVar[type[resnet.ResNet]]

    def __init__(
        self,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        width: int = 32,
        depth: int = 5,
    ) -> None:
        require_multiple(image_size, 2**depth)
        self.stem, self.stages, (*skips, inputs) = self.encoder_type.encoder(depth, 3, dtype, rngs)
        self.decoder = nnx.List[Up]()
        for skip, factor in reversed(list(zip(skips, (1, 1, 2, 4), strict=False))):
            self.decoder.append(Up(inputs, skip, [factor * width], dtype, rngs))
            inputs = factor * width
        self.head = layers.Doubling(inputs, outputs, dtype=jnp.float32, rngs=rngs)

    def backbone(self) -> list[nnx.Module]:
        return [self.stem, *self.stages]

    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, S, S, 3] -> float32 [B, S, S, outputs]."""
        skips = [self.stem.unpooled(x)]
        x = self.stem.pool(skips[0])
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        skips.pop()
        for up in self.decoder:
            x = up(x, skips.pop())
        return self.head(x)


class ResNet18UNet(ResNetUNet):
    encoder_type, timm_weights = resnet.ResNet18, resnet.ResNet18.timm_weights


class ResNet34UNet(ResNetUNet):
    encoder_type, timm_weights = resnet.ResNet34, resnet.ResNet34.timm_weights


class ResNet50UNet(ResNetUNet):
    encoder_type, timm_weights = resnet.ResNet50, resnet.ResNet50.timm_weights
