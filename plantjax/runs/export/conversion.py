"""Converts a `Program` to ONNX with jax2onnx, and checks the result against JAX."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnx
from flax import nnx
from onnxruntime.quantization import quant_pre_process

from plantjax.core.errors import UserError, first_line
from plantjax.data.generated import leaves
from plantjax.runs.export import graphs
from plantjax.runs.export.program import Program
from plantjax.runs.export.runtime import INPUT, OnnxModel

_OPSET = 18  # Old enough for the runtimes of small boards.
_POOL_PAD_VALUES = {"max_pool": -np.inf, "avg_pool": 0.0}
_TOLERANCE = 1e-3  # Relative to an output's largest magnitude, or absolute if that is below 1.


def convert(program: Program) -> onnx.ModelProto:
    size = program.preprocessing.image_size
    names: list[str] = []

    def traced(images: jax.Array) -> tuple[jax.Array, ...]:
        # While tracing, jax2onnx has patched the pooling functions. These wrap its versions.
        pools: dict[str, Any] = {
            name: functools.partial(_pool, getattr(nnx, name), _POOL_PAD_VALUES[name])
            for name in _POOL_PAD_VALUES
        }
        with mock.patch.multiple(nnx, **pools), jax.numpy_rank_promotion("allow"):
            outputs = program(images)
        names[:] = outputs
        return tuple(outputs.values())

    try:
        jax.eval_shape(traced, jax.ShapeDtypeStruct((1, size, size, 3), np.uint8))
        model = jax2onnx.to_onnx(
            traced,
            [jax.ShapeDtypeStruct(("batch", size, size, 3), np.uint8)],
            model_name=program.model.manifest.config.model.name,
            opset=_OPSET,
            input_names=[INPUT],
            output_names=names,
        )
    except Exception as error:  # A user's own model can call anything.
        hint = " Write x.shape[0] in place of len(x)." if "_DimExpr" in str(error) else ""
        raise UserError(
            f"jax2onnx cannot convert this model: {first_line(error)[:300]}\n"
            f"It must use operations that ONNX has, and take any batch size.{hint}"
        ) from error
    graphs.drop_unused(model.graph)
    return _optimise(model)


def _pool(
    pool: Callable[..., jax.Array],
    fill: float,
    inputs: jax.Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    **options: Any,
) -> jax.Array:
    """Calls a pooling function of jax2onnx so that it behaves like Flax's.

    jax2onnx's versions take only keywords, have other default strides, and drop explicit padding.
    """
    if not isinstance(padding, str):
        if np.any(padding):
            inputs = jnp.pad(inputs, [(0, 0), *padding, (0, 0)], constant_values=fill)
        padding = "VALID"
    strides = strides or (1,) * len(window_shape)
    return pool(inputs, window_shape=window_shape, strides=strides, padding=padding, **options)


def _optimise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Folds BatchNorm into the convolutions, and removes the transposes between them."""
    with tempfile.TemporaryDirectory() as scratch:
        before, after = Path(scratch, "before.onnx"), Path(scratch, "after.onnx")
        onnx.save(model, before)
        quant_pre_process(before, after, skip_symbolic_shape=True)
        model = onnx.load(after)
    _fuse_padding_into_pools(model.graph)
    # The optimiser lists every operator set that it knows, which other runtimes refuse.
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=_OPSET)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")
    return model


def _fuse_padding_into_pools(graph: onnx.GraphProto) -> None:
    """Merges the -inf padding that `_pool` adds into the MaxPool, since int8 has no infinity."""
    constants = graphs.initializers(graph)
    pads = {node.output[0]: node for node in graph.node if node.op_type == "Pad"}
    for pool in [node for node in graph.node if node.op_type == "MaxPool"]:
        if not (pad := pads.get(pool.input[0])) or len(pad.input) != 3:
            continue
        widths, value = (constants[name] for name in pad.input[1:])
        if onnx.numpy_helper.to_array(value) == -np.inf:
            spatial = onnx.numpy_helper.to_array(widths).reshape(2, -1)[:, 2:].ravel().tolist()
            kept = [
                attribute
                for attribute in pool.attribute
                if attribute.name not in ("pads", "auto_pad")
            ]
            pool.ClearField("attribute")
            pool.attribute.extend([*kept, onnx.helper.make_attribute("pads", spatial)])
            pool.input[0] = pad.input[0]
            graph.node.remove(pad)
    graphs.drop_unused(graph)


def check(program: Program, exported: OnnxModel) -> float:
    """Compares the ONNX model with JAX on generated leaves, at two batch sizes.

    Returns the largest error of any output, and raises if that is above the tolerance.
    """
    size, rng = program.preprocessing.image_size, np.random.default_rng(0)
    generated = [leaves.draw_leaf(rng, name).resize((size, size)) for name in [*leaves.MARKS] * 2]
    images = np.array(generated)
    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(program)
        expected = [jax.device_get(compiled(image[None])) for image in images]
    batches, worst = [exported(images[:1]), exported(images[1:])], 0.0
    for name in batches[0]:
        reference, actual = (
            np.concatenate([batch[name] for batch in outputs]) for outputs in (expected, batches)
        )
        error = _relative_error(actual.astype(float), reference.astype(float))
        if not error <= _TOLERANCE:
            raise UserError(
                f"The ONNX model's `{name}` differs from JAX's by {error:.2g}, so no file was "
                "written. jax2onnx has converted one of the model's operations wrongly."
            )
        worst = max(worst, error)
    return worst


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The relative error of arrays [N, ...]: the median over images of the 99th percentile.

    A wrongly converted operation shows in every image. The maximum would be too strict: where two
    values tie, rounding decides a pixel's class, or in SegNet a pooling index and with it a whole
    region.
    """
    if actual.shape != expected.shape:
        return np.inf
    errors = np.abs(actual - expected).reshape(len(actual), -1) / max(np.abs(expected).max(), 1)
    return float(np.median(np.quantile(errors, 0.99, axis=1, method="higher")))
