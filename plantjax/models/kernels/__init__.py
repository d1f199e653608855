"""The operations behind `layers`: XLA's own, or equivalent ones that run faster on a CPU."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import jax

from plantjax.core.hardware import Platform
from plantjax.models.kernels import convolution, dense, depthwise, pooled, pooling, stock, winograd


@dataclasses.dataclass(frozen=True, eq=False)
class Kernels:
    convolve: Callable[[jax.Array, jax.Array, int, int], jax.Array]
    depthwise: Callable[[jax.Array, jax.Array], jax.Array]
    multiply: Callable[[jax.Array, jax.Array], jax.Array]
    max_pool: Callable[[jax.Array, int, int, int], jax.Array]
    # A fused convolution and non-overlapping max-pool, or None to run them separately.
    convolve_and_pool: Callable[[jax.Array, jax.Array, int, int, int], jax.Array] | None
    compiler_options: Mapping[str, str | bool | int]  # Needed by any jit that uses these kernels.


def _cpu_options(*for_ynnpack: str) -> dict[str, str]:
    """XLA gives these kinds of operation to the library YNNPACK, and the others to Eigen."""
    return {
        # This pass drops barriers before fusion, which makes the kernels ten times slower.
        "xla_disable_hlo_passes": "cse_barrier_expander",
        "xla_cpu_experimental_ynn_fusion_type": ",".join(
            f"LIBRARY_FUSION_TYPE_{kind}" for kind in for_ynnpack
        ),
    }


XLA_KERNELS = Kernels(stock.convolve, stock.depthwise, stock.multiply, stock.max_pool, None, {})
CPU_KERNELS = Kernels(
    convolution.convolve,
    depthwise.convolve,
    dense.multiply,
    pooling.max_pool,
    pooled.convolve,
    # YNNPACK's convolution is slow for a kernel's gradient.
    _cpu_options("REDUCE", "INDIVIDUAL_DOT"),
)
# Eigen's matrix products are mostly the faster where they have been compared, which is with AVX2.
AVX2_KERNELS = dataclasses.replace(CPU_KERNELS, compiler_options=_cpu_options("REDUCE"))

KERNELS = {"xla": XLA_KERNELS, "cpu": CPU_KERNELS, "avx2": AVX2_KERNELS}  # By `Platform.kernels`.

_in_use = contextvars.ContextVar("kernels", default=XLA_KERNELS)
in_use = _in_use.get


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    """Selects the kernels for all layers that are called or traced inside the block."""
    token = _in_use.set(kernels)
    try:
        yield
    finally:
        _in_use.reset(token)


def with_filter_hook(hook: winograd.FilterHook) -> Kernels:
    """Returns CPU kernels for inference that pass each Winograd-transformed filter to `hook`."""
    convolve = functools.partial(convolution.fastest, hook=hook)
    return dataclasses.replace(CPU_KERNELS, convolve=convolve)


def for_head(kernels: Kernels) -> Kernels:
    """For training a head alone. Its products have few rows, and there Eigen is the slower."""
    return CPU_KERNELS if kernels is AVX2_KERNELS else kernels


def for_platform(platform: Platform) -> Kernels:
    """Deterministic kernels are reproducible on a GPU, unlike XLA's max-pool gradient."""
    kernels = KERNELS[platform.kernels]
    if not platform.deterministic:
        return kernels
    options = {**kernels.compiler_options, "xla_gpu_deterministic_ops": True}
    return dataclasses.replace(kernels, max_pool=pooling.max_pool, compiler_options=options)
