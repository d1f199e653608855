"""Turns a program into an ONNX graph with jax2onnx, and checks that it computes the same."""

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
from plantjax.runs.export.runtime import INPUT, Exported

_OPSET = 18  # Old enough for the runtimes of small boards.
_FILLS = {"max_pool": -np.inf, "avg_pool": 0.0}
_TOLERANCE = 1e-3  # Of an output's largest value, or of 1.


def convert(program: Program) -> onnx.ModelProto:
    size = program.preprocessing.image_size
    names: list[str] = []

    def traced(images: jax.Array) -> tuple[jax.Array, ...]:
        # jax2onnx has put its own pools in place by now.
        pools: dict[str, Any] = {
            name: functools.partial(_pool, getattr(nnx, name), _FILLS[name]) for name in _FILLS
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
        hint = " Write x.shape[0] in place of len(x)." * ("_DimExpr" in str(error))
        raise UserError(
            f"jax2onnx cannot convert this model: {first_line(error)[:300]}\n"
            f"It must use operations that ONNX has, and take any batch size.{hint}"
        ) from error
    graphs.drop_unused(model.graph)
    return _folded(model)


def _pool(
    theirs: Callable[..., jax.Array],
    fill: float,
    inputs: jax.Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    **options: Any,
) -> jax.Array:
    """jax2onnx's take only keywords, differ in their default strides, and drop explicit padding."""
    if not isinstance(padding, str):
        if np.any(padding):
            inputs = jnp.pad(inputs, [(0, 0), *padding, (0, 0)], constant_values=fill)
        padding = "VALID"
    strides = strides or (1,) * len(window_shape)
    return theirs(inputs, window_shape=window_shape, strides=strides, padding=padding, **options)


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With BatchNorm inside the convolutions, and no transposes between them."""
    with tempfile.TemporaryDirectory() as scratch:
        before, after = Path(scratch, "before.onnx"), Path(scratch, "after.onnx")
        onnx.save(model, before)
        quant_pre_process(before, after, skip_symbolic_shape=True)
        model = onnx.load(after)
    _pad_within_pools(model.graph)
    # The optimiser lists every operator set that it knows, which other runtimes refuse.
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=_OPSET)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")
    return model


def _pad_within_pools(graph: onnx.GraphProto) -> None:
    """Gives `_pool`'s padding back to a max-pool, since int8 has no infinity."""
    constants = graphs.constants(graph)
    pads = {node.output[0]: node for node in graph.node if node.op_type == "Pad"}
    for pool in [node for node in graph.node if node.op_type == "MaxPool"]:
        if not (pad := pads.get(pool.input[0])) or len(pad.input) != 3:
            continue
        widths, value = (constants[name] for name in pad.input[1:])
        if onnx.numpy_helper.to_array(value) == -np.inf:
            spatial = onnx.numpy_helper.to_array(widths).reshape(2, -1)[:, 2:].ravel().tolist()
            kept = [own for own in pool.attribute if own.name not in ("pads", "auto_pad")]
            pool.ClearField("attribute")
            pool.attribute.extend([*kept, onnx.helper.make_attribute("pads", spatial)])
            pool.input[0] = pad.input[0]
            graph.node.remove(pad)
    graphs.drop_unused(graph)


def check(program: Program, exported: Exported) -> float:
    """The typical difference from JAX's outputs, on drawn leaves in two batch sizes."""
    size, rng = program.preprocessing.image_size, np.random.default_rng(0)
    drawn = [leaves.draw_leaf(rng, name).resize((size, size)) for name in [*leaves.MARKS] * 2]
    images = np.array(drawn)
    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(program)
        expected = [jax.device_get(compiled(image[None])) for image in images]
    parts, worst = [exported(images[:1]), exported(images[1:])], 0.0
    for name in parts[0]:
        wanted, found = (np.concatenate([p[name] for p in side]) for side in (expected, parts))
        error = _difference(found.astype(float), wanted.astype(float))
        if not error <= _TOLERANCE:
            raise UserError(
                f"The ONNX model's `{name}` differs from JAX's by {error:.2g}, so no file was "
                "written. jax2onnx has converted one of the model's operations wrongly."
            )
        worst = max(worst, error)
    return worst


def _difference(found: np.ndarray, wanted: np.ndarray) -> float:
    """Of arrays [N, ...]. A wrong operation shows in every image.

    Where two values tie, rounding picks a pixel's class, or in SegNet a pool's winner and with it
    a whole region. So a hundredth of the pixels and a few of the images do not count.
    """
    if found.shape != wanted.shape:
        return np.inf
    errors = np.abs(found - wanted).reshape(len(found), -1) / max(np.abs(wanted).max(), 1)
    return float(np.median(np.quantile(errors, 0.99, axis=1, method="higher")))
