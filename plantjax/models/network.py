"""An NNX model as pure functions of named arrays, split once so that no step walks the module."""

import copy
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.extend.core
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from plantjax.core.errors import UserError
from plantjax.models import MODELS, kernels, stage_maps
from plantjax.models.kernels import XLA_KERNELS, Kernels
from plantjax.models.staged import Features, Staged

FREEZES = ("none", "1", "2", "3", "4", "backbone")
_UNSET = {
    "head": "has a head of its own. Set model.pooling=mean, model.hidden='' and model.dropout=0",
    "channels": "takes only RGB. Set model.segmenter=''",
    "width": "has a fixed width. Set model.width=0",
    "depth": "has a fixed depth. Set model.depth=0",
}


class Weights(NamedTuple):
    params: dict[str, jax.Array]
    statistics: dict[str, jax.Array]  # State that gradients do not train: BatchNorm's.

    def by_name(self) -> dict[str, jax.Array]:
        return self.params | self.statistics

    def replaced(self, arrays: Mapping[str, Any]) -> "Weights":
        return Weights(*({name: arrays.get(name, old) for name, old in p.items()} for p in self))


class Network:
    def __init__(
        self,
        name: str,
        *,
        outputs: int,
        image_size: int,
        dtype: DTypeLike,
        kernels: Kernels = XLA_KERNELS,
        freeze: str = "none",
        keep_statistics: bool = False,
        **options: Any,
    ) -> None:
        """`options` go to the model: any of head, channels, width and depth that it takes."""
        _check_options(name, options)
        self.kernels, self.options = kernels, options
        self._input_shape = 1, image_size, image_size, options.get("channels", 3)
        self._build = lambda key: MODELS[name](
            outputs=outputs,
            image_size=image_size,
            dtype=dtype,
            rngs=nnx.Rngs(key),
            **options,
        )
        model: Any = nnx.eval_shape(lambda: self._build(jax.random.key(0)))
        self.has_top = type(model).__call__ is Staged.__call__  # All goes through the features.
        self._last_grid = model.grid if self.has_top else None
        # Where the cells of `grad_cam` are centred. None spreads them evenly.
        self.grid = None if self.has_top and model.pools_every_stage else self._last_grid
        self.shapes = _weights(model)
        self._takes_features = False

        frozen = _frozen_stages(name, model, freeze)
        self.is_backbone_frozen = self.has_top and frozen == model.backbone()
        prefixes = tuple(f"{_name(at)}." for at, part in nnx.iter_modules(model) if part in frozen)
        self.frozen = {name for name in self.shapes.by_name() if name.startswith(prefixes)}
        model.train()
        if keep_statistics:
            model.set_attributes(use_running_average=True, raise_if_not_found=False)
        for stage in frozen:
            stage.eval()  # BatchNorm then uses its stored statistics, and keeps them.
        self._training_graph, state = nnx.split(model)
        model.eval()
        self._inference_graph = nnx.graphdef(model)
        self._variables = list(nnx.to_flat_state(state))

    def top(self) -> Self:
        """The same network, taking the backbone's features in place of images."""
        top = copy.copy(self)
        top._takes_features = True
        return top

    def with_kernels(self, chosen: Kernels) -> Self:
        network = copy.copy(self)
        network.kernels = chosen
        return network

    def init(self, key: jax.Array) -> Weights:
        return _weights(self._build(key))

    def trained(self, weights: Weights) -> dict[str, jax.Array]:
        """The parameters that are not frozen."""
        return {name: param for name, param in weights.params.items() if name not in self.frozen}

    def train(self, weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
        """Outputs for inputs [B, S, S, 3], and the weights with their statistics updated."""
        model = self._merge(self._training_graph, weights, key)
        return self._call(model, x), _weights(model)

    def infer(self, weights: Weights, x: jax.Array) -> jax.Array:
        """Outputs for inputs [B, S, S, 3], with stored statistics and no dropout."""
        return self._call(self._merge(self._inference_graph, weights, jax.random.key(0)), x)

    def features(self, weights: Weights, x: jax.Array) -> Features:
        """What the backbone makes of inputs [B, S, S, 3], in inference."""
        with kernels.using(self.kernels):
            return self._merge(self._inference_graph, weights, jax.random.key(0)).features(x)

    def pooled_features(self, weights: Weights, x: jax.Array) -> jax.Array:
        """As little of the features as gives the same outputs: float32 [B, ...]."""
        model = self._merge(self._inference_graph, weights, jax.random.key(0))
        return model.pooled_features(self.features(weights, x)).astype(jnp.float32)

    def grad_cam(self, weights: Weights, features: Features, evidence: jax.Array) -> jax.Array:
        """Each cell's share in a sum of outputs that `evidence` [B, K] weights: [B, h, w].

        Under a pooled linear head this is the class activation map itself (Selvaraju et al. 2017).
        """
        _, pull_back = jax.vjp(functools.partial(self.top().infer, weights), features)
        (gradient,) = pull_back(evidence)
        if not isinstance(features, list):
            return jnp.sum(features * gradient.mean(axis=(1, 2), keepdims=True), axis=3)
        # A spread or a maximum has its own gradient in each cell, which a mean would blur.
        shares = [jnp.sum(x * own, axis=3) for x, own in zip(features, gradient, strict=True)]
        cells = stage_maps.summed(shares, self._input_shape[1], self._last_grid)
        return cells - jnp.median(cells, axis=(1, 2), keepdims=True)

    def parameter_count(self) -> int:
        return sum(param.size for param in self.shapes.params.values())

    def trained_count(self) -> int:
        return sum(param.size for param in self.trained(self.shapes).values())

    def example(self) -> jax.ShapeDtypeStruct:
        """The inputs of one image."""
        return jax.ShapeDtypeStruct(self._input_shape, jnp.float32)

    def training_flops(self) -> int:
        """Per image, with direct convolutions, counting the backward pass as two forward passes."""
        forward = self.with_kernels(XLA_KERNELS).infer
        return 3 * _product_flops(jax.make_jaxpr(forward)(self.shapes, self.example()).jaxpr)

    def _call(self, model: Any, x: jax.Array) -> jax.Array:
        with kernels.using(self.kernels):
            return (model.top(x) if self._takes_features else model(x)).astype(jnp.float32)

    def _merge(self, graph: nnx.GraphDef, weights: Weights, key: jax.Array) -> Any:
        arrays = weights.by_name()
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


def _check_options(name: str, options: Mapping[str, Any]) -> None:
    build: Any = getattr(MODELS[name], "func", MODELS[name])  # Within any partial.
    takes = inspect.signature(build.__init__ if inspect.isclass(build) else build).parameters
    for option in options.keys() - takes:
        raise UserError(f"{name} {_UNSET[option]}.")


def _frozen_stages(name: str, model: Any, freeze: str) -> list[nnx.Module]:
    if freeze == "none":
        return []
    if not isinstance(model, Staged):
        raise UserError(f"model.freeze needs stages. Derive {name} from models.staged.Staged.")
    stages = model.backbone()
    if freeze == "backbone":
        return stages
    if int(freeze) > len(stages):
        raise UserError(f"model.freeze={freeze}, but {name} has {len(stages)} stages.")
    return stages[: int(freeze)]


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
