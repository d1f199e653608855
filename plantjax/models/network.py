"""Wraps an NNX model as pure functions of named arrays.

The model is split once, so that no training step has to traverse its modules.
"""

import copy
import functools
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
_UNSUPPORTED_OPTION = {
    "head": "has a head of its own. Set model.pooling=mean, model.hidden='' and model.dropout=0",
    "channels": "takes only RGB. Set model.segmenter=''",
    "width": "has a fixed width. Set model.width=0",
    "depth": "has a fixed depth. Set model.depth=0",
}


class Weights(NamedTuple):
    params: dict[str, jax.Array]
    statistics: dict[str, jax.Array]  # State that gradients do not train, such as BatchNorm's.

    def by_name(self) -> dict[str, jax.Array]:
        return self.params | self.statistics

    def replaced(self, arrays: Mapping[str, Any]) -> "Weights":
        """Returns a copy that takes each array from `arrays`, if that has one of its name."""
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
        """`options` are passed on to the model, and may be head, channels, width and depth."""
        self.kernels, self.options, self.dtype = kernels, options, dtype
        self._input_shape = 1, image_size, image_size, options.get("channels", 3)
        self._build = lambda key: MODELS[name](
            outputs=outputs,
            image_size=image_size,
            dtype=dtype,
            rngs=nnx.Rngs(key),
            **options,
        )
        try:
            model: Any = nnx.eval_shape(lambda: self._build(jax.random.key(0)))
        except TypeError as error:  # A signature would not show what `**keywords` accepts.
            for option in options:
                if f"unexpected keyword argument '{option}'" in str(error):
                    raise UserError(f"{name} {_UNSUPPORTED_OPTION[option]}.") from error
            raise
        # Whether the model is `top(features(x))`, as feature caching and Grad-CAM require.
        self.has_separate_head = type(model).__call__ is Staged.__call__
        self._last_grid = model.grid if self.has_separate_head else None
        # Where the cells of `grad_cam` are centred. None spreads them evenly.
        self.grid = None if self.has_separate_head and model.pools_every_stage else self._last_grid
        self.shapes = _weights(model)
        self._takes_features = False

        frozen = _frozen_stages(name, model, freeze)
        self.is_backbone_frozen = self.has_separate_head and frozen == model.backbone()
        modules = nnx.iter_modules(model)
        prefixes = tuple(f"{_name(path)}." for path, module in modules if module in frozen)
        self.frozen = {name for name in self.shapes.by_name() if name.startswith(prefixes)}
        model.train()
        if keep_statistics:
            model.set_attributes(use_running_average=True, raise_if_not_found=False)
        for stage in frozen:
            stage.eval()  # BatchNorm then uses its running statistics without updating them.
        self._training_graph, state = nnx.split(model)
        model.eval()
        self._inference_graph = nnx.graphdef(model)
        self._variables = list(nnx.to_flat_state(state))

    def top(self) -> Self:
        """Returns a copy of the network that takes backbone features instead of images."""
        top = copy.copy(self)
        top._takes_features = True
        return top

    def with_kernels(self, kernels: Kernels) -> Self:
        network = copy.copy(self)
        network.kernels = kernels
        return network

    def init(self, key: jax.Array) -> Weights:
        return _weights(self._build(key))

    def trainable_params(self, weights: Weights) -> dict[str, jax.Array]:
        """Returns the trainable parameters: those that are not frozen."""
        return {name: param for name, param in weights.params.items() if name not in self.frozen}

    def train(self, weights: Weights, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Weights]:
        """Runs inputs [B, S, S, 3] in training mode. Also returns the updated statistics."""
        model = self._merge(self._training_graph, weights, key)
        return self._call(model, x), _weights(model)

    def infer(self, weights: Weights, x: jax.Array) -> jax.Array:
        """Runs inputs [B, S, S, 3] in evaluation mode: running statistics and no dropout."""
        return self._call(self._for_inference(weights), x)

    def features(self, weights: Weights, x: jax.Array) -> Features:
        """Returns the backbone's features for inputs [B, S, S, 3], in evaluation mode."""
        with kernels.using(self.kernels):
            return self._for_inference(weights).features(x)

    def pooled_features(self, weights: Weights, x: jax.Array) -> jax.Array:
        """Returns the features after any pooling by the head, for caching: float32 [B, ...]."""
        model = self._for_inference(weights)
        with kernels.using(self.kernels):
            return model.pooled_features(model.features(x)).astype(jnp.float32)

    def grad_cam(
        self, weights: Weights, features: Features, output_weights: jax.Array
    ) -> jax.Array:
        """Returns Grad-CAM maps [B, h, w] for the outputs summed with `output_weights` [B, K].

        With average pooling and a linear head, this equals CAM (Selvaraju et al. 2017).
        """
        _, vjp = jax.vjp(functools.partial(self.top().infer, weights), features)
        (gradient,) = vjp(output_weights)
        if not isinstance(features, list):
            return jnp.sum(features * gradient.mean(axis=(1, 2), keepdims=True), axis=3)
        # The gradients of std and max pooling vary by cell, so they are not averaged here.
        maps = [jnp.sum(x * grad, axis=3) for x, grad in zip(features, gradient, strict=True)]
        # Each map is then 0 on its background, which is what it fades to at the edges.
        maps = [own - jnp.median(own, axis=(1, 2), keepdims=True) for own in maps]
        cells = stage_maps.sum_on_grid(maps, self._input_shape[1], self._last_grid)
        return cells - jnp.median(cells, axis=(1, 2), keepdims=True)

    def parameter_count(self) -> int:
        return sum(param.size for param in self.shapes.params.values())

    def trainable_count(self) -> int:
        return sum(param.size for param in self.trainable_params(self.shapes).values())

    def input_spec(self) -> jax.ShapeDtypeStruct:
        """Returns the shape and dtype of an input batch of one image."""
        return jax.ShapeDtypeStruct(self._input_shape, jnp.float32)

    def training_flops(self) -> int:
        """Estimates FLOPs per image, counting the backward pass as two forward passes."""
        forward = self.with_kernels(XLA_KERNELS).infer
        return 3 * _matmul_flops(jax.make_jaxpr(forward)(self.shapes, self.input_spec()).jaxpr)

    def _call(self, model: Any, x: jax.Array) -> jax.Array:
        with kernels.using(self.kernels):
            return (model.top(x) if self._takes_features else model(x)).astype(jnp.float32)

    def _for_inference(self, weights: Weights) -> Any:
        return self._merge(self._inference_graph, weights, jax.random.key(0))

    def _merge(self, graph: nnx.GraphDef, weights: Weights, key: jax.Array) -> Any:
        arrays = weights.by_name()
        state = {}
        for i, (path, variable) in enumerate(self._variables):
            # RNG streams restart from `key`, so checkpoints need no random state.
            if isinstance(variable, nnx.RngKey):
                value = jax.random.fold_in(key, i)
            elif isinstance(variable, nnx.RngCount):
                value = jnp.zeros((), jnp.uint32)
            else:
                value = arrays[_name(path)]
            state[path] = variable.replace(value)
        return nnx.merge(graph, nnx.from_flat_state(state))


def _frozen_stages(name: str, model: Any, freeze: str) -> list[nnx.Module]:
    if freeze == "none":
        return []
    if not isinstance(model, Staged):
        raise UserError(f"To use model.freeze, derive {name} from plantjax.models.staged.Staged.")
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


def _matmul_flops(jaxpr: Any) -> int:
    """Counts the FLOPs of a jaxpr's convolutions and matrix multiplications."""
    flops = sum(map(_matmul_flops, jax.extend.core.subjaxprs(jaxpr)))
    for equation in jaxpr.eqns:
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
