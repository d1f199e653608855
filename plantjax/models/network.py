"""An NNX model as pure functions of named arrays, split once so that no step walks the module."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.models import MODELS, kernels
from plantjax.models.kernels import STOCK, Kernels


class Weights(NamedTuple):
    params: dict[str, jax.Array]
    statistics: dict[str, jax.Array]  # State that gradients do not train: BatchNorm's.


class Network:
    def __init__(
        self,
        name: str,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        kernels: Kernels = STOCK,
    ) -> None:
        self.kernels = kernels
        self._image_size = image_size
        self._build = lambda key: MODELS[name](
            outputs=outputs, image_size=image_size, dtype=dtype, rngs=nnx.Rngs(key)
        )
        model = nnx.eval_shape(lambda: self._build(jax.random.key(0)))
        model.train()
        self._training_graph, state = nnx.split(model)
        model.eval()
        self._inference_graph = nnx.graphdef(model)
        self._variables = list(nnx.to_flat_state(state))
        self.shapes = _weights(model)

    def init(self, key: jax.Array) -> Weights:
        return _weights(self._build(key))

    def train(self, weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
        """Outputs for inputs [B, S, S, 3], and the weights with their statistics updated."""
        model = self._merge(self._training_graph, weights, key)
        return _call(model, x, self.kernels), _weights(model)

    def infer(self, weights: Weights, x: jax.Array) -> jax.Array:
        """Outputs for inputs [B, S, S, 3], with stored statistics and no dropout."""
        return self._infer(self.kernels, weights, x)

    def parameter_count(self) -> int:
        return sum(param.size for param in self.shapes.params.values())

    def training_flops(self) -> int:
        """Per image, with direct convolutions, counting the backward pass as two forward passes."""
        image = jax.ShapeDtypeStruct((1, self._image_size, self._image_size, 3), jnp.float32)
        forward = functools.partial(self._infer, STOCK)
        return 3 * _product_flops(jax.make_jaxpr(forward)(self.shapes, image).jaxpr)

    def _infer(self, chosen: Kernels, weights: Weights, x: jax.Array) -> jax.Array:
        return _call(self._merge(self._inference_graph, weights, jax.random.key(0)), x, chosen)

    def _merge(self, graph: nnx.GraphDef, weights: Weights, key: jax.Array) -> Any:
        arrays = weights.params | weights.statistics
        state = {}
        for i, (path, variable) in enumerate(self._variables):
            # Random streams start afresh from `key`: randomness is derived, never carried.
            if isinstance(variable, nnx.RngKey):
                value = jax.random.fold_in(key, i)
            elif isinstance(variable, nnx.RngCount):
                value = jnp.zeros((), jnp.uint32)
            else:
                value = arrays[_name(path)]
            state[path] = variable.replace(value)
        return nnx.merge(graph, nnx.from_flat_state(state))


def _call(model: Any, x: jax.Array, chosen: Kernels) -> jax.Array:
    with kernels.using(chosen):
        return model(x).astype(jnp.float32)


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _weights(model: nnx.Module) -> Weights:
    params, _, statistics = nnx.state(model, nnx.Param, nnx.RngState, ...)
    return Weights(
        *(
            {_name(path): variable.get_value() for path, variable in nnx.to_flat_state(state)}
            for state in (params, statistics)
        )
    )


def _product_flops(program: Any) -> int:
    """Operations in a jaxpr's convolutions and matrix products."""
    flops = sum(map(_product_flops, jax.extend.core.subjaxprs(program)))
    for equation in program.eqns:
        if equation.primitive.name == "conv_general_dilated":
            kernel = equation.invars[1].aval.shape
            terms = math.prod(kernel) // kernel[equation.params["dimension_numbers"].rhs_spec[0]]
        elif equation.primitive.name == "dot_general":
            (axes, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
        else:
            continue
        flops += 2 * terms * equation.outvars[0].aval.size
    return flops
