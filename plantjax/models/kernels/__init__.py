"""The operations behind `layers`: XLA's own, or equal ones that run faster on a CPU."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import jax

from plantjax.models.kernels import convolution, depthwise, pooled, pooling, stock, winograd


@dataclasses.dataclass(frozen=True, eq=False)
class Kernels:
    convolve: Callable[[jax.Array, jax.Array, int, int], jax.Array]
    depthwise: Callable[[jax.Array, jax.Array], jax.Array]
    max_pool: Callable[[jax.Array, int, int, int], jax.Array]
    # A faster form of a convolution and then a pool whose windows do not overlap, if there is one.
    convolve_and_pool: Callable[[jax.Array, jax.Array, int, int, int], jax.Array] | None
    compiler_options: Mapping[str, str | bool | int]  # For any program that uses them.


XLA_KERNELS = Kernels(stock.convolve, stock.depthwise, stock.max_pool, None, {})
CPU_KERNELS = Kernels(
    convolution.convolve,
    depthwise.convolve,
    pooling.max_pool,
    pooled.convolve,
    # In jax 0.10 this pass drops barriers before fusion, which makes the kernels ten times slower.
    {"xla_disable_hlo_passes": "cse_barrier_expander"},
)

KERNELS = {"xla": XLA_KERNELS, "cpu": CPU_KERNELS}  # By `Platform.kernels`.

_in_use = contextvars.ContextVar("kernels", default=XLA_KERNELS)
in_use = _in_use.get


@contextlib.contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    """For the layers that are called, or traced, within."""
    token = _in_use.set(kernels)
    try:
        yield
    finally:
        _in_use.reset(token)


def exchanging(exchange: winograd.Exchange) -> Kernels:
    """The CPU's, for inference, with each transformed kernel passed through `exchange`."""
    convolve = functools.partial(convolution.fastest, exchange=exchange)
    return dataclasses.replace(CPU_KERNELS, convolve=convolve)


def deterministic(kernels: Kernels) -> Kernels:
    """Kernels that repeat exactly on a GPU, where XLA's max-pool gradient adds in any order."""
    options = {**kernels.compiler_options, "xla_gpu_deterministic_ops": True}
    return dataclasses.replace(kernels, max_pool=pooling.max_pool, compiler_options=options)
