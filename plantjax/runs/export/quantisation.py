"""Post-training quantisation to int8, with onnxruntime's static quantiser."""

import copy
import math
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization

from plantjax.runs.export import graphs, runtime
from plantjax.runs.export.runtime import INPUT

# Weights take 7 bits of the 8, since x86 CPUs without VNNI overflow on more.
_LEVELS = 64
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_BETWEEN = ("Relu", "MaxPool", "Add", "Concat")
_SMALL_SHARE = 0.025  # A dense layer with less of the weights stays float: it is sensitive.


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._batches = ({INPUT: batch} for batch in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def quantised(original: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Activations get the ranges that they have on `images`, batches of uint8 [B, S, S, 3]."""
    model = copy.deepcopy(original)
    quantization.quant_utils.add_pre_process_metadata(model)  # `conversion` has seen to that.
    graph = model.graph
    layers, constants = _layers(graph), graphs.constants(graph)
    for kernel in (constants[layer.input[1]] for layer in layers if layer.op_type == "Conv"):
        graphs.assign(kernel, rounded(numpy_helper.to_array(kernel)))
    inner = graphs.leading_to(graph, layers) & graphs.following(graph, layers)
    between = [node for node in graph.node if node.op_type in _BETWEEN and node.output[0] in inner]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            _Reader(images),
            nodes_to_quantize=[node.name for node in (*layers, *between)],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        model = onnx.load(path)
    # onnxruntime has no fast form of a hidden dense layer whose output is float.
    head = [_head(graph)] if any(layer.op_type != "Conv" for layer in layers) else []
    _leave_last_outputs_float(model.graph, {layer.name for layer in (*layers, *head)})
    _centre_head(model, original, images)
    return model


def rounded(kernel: np.ndarray) -> np.ndarray:
    """A kernel [O, I, H, W] on the quantiser's grid, with each rounding error carried to the next.

    Neighbouring inputs are alike and never negative, so errors that add up would shift the output.
    """
    rows = kernel.reshape(len(kernel), -1).astype(np.float64)
    step = np.abs(rows).max(axis=1, keepdims=True).clip(1e-30) / _LEVELS
    levels = np.diff((rows / step).cumsum(axis=1).round(), prepend=0)
    return (levels * step).reshape(kernel.shape).astype(kernel.dtype)


def _layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those whose weights become int8."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    least = _SMALL_SHARE * sum(sizes.values())
    return [
        node
        for node in graph.node
        if node.op_type in _WEIGHTED
        and sizes.get(node.input[1], 0) > (0 if node.op_type.startswith("Conv") else least)
    ]


def _head(graph: onnx.GraphProto) -> onnx.NodeProto:
    return [node for node in graph.node if node.op_type in _WEIGHTED][-1]


def _leave_last_outputs_float(graph: onnx.GraphProto, layer_names: set[str]) -> None:
    """What no further int8 layer takes is not rounded, since a head magnifies that noise."""
    needed = graphs.leading_to(graph, [node for node in graph.node if node.name in layer_names])
    made_by = {name: node for node in graph.node for name in node.output}
    for restoring in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        rounding = made_by.get(restoring.input[0])
        if rounding and restoring.output[0] not in needed:
            restoring.op_type = "Identity"
            restoring.input[:] = rounding.input[:1]
            restoring.ClearField("attribute")
            graph.node.remove(rounding)
    graphs.drop_unused(graph)


def _centre_head(
    model: onnx.ModelProto, original: onnx.ModelProto, images: Sequence[np.ndarray]
) -> None:
    """Takes the mean error out of the bias of a last dense layer that has stayed float."""
    ours, theirs = _head(model.graph), _head(original.graph)
    constants = graphs.constants(model.graph)
    if ours.op_type != "Gemm" or ours.input[-1] not in constants or len(ours.input) < 3:
        return
    error = _mean(model, ours.output[0], images) - _mean(original, theirs.output[0], images)
    graphs.assign(constants[ours.input[2]], numpy_helper.to_array(constants[ours.input[2]]) - error)


def _mean(model: onnx.ModelProto, tensor: str, images: Sequence[np.ndarray]) -> np.ndarray:
    """Over the rows of that inner tensor [B, K]."""
    opened = copy.deepcopy(model)
    if tensor not in (output.name for output in model.graph.output):
        opened.graph.output.add(name=tensor)
    session = runtime.session(opened.SerializeToString())
    return np.concatenate([session.run([tensor], {INPUT: batch})[0] for batch in images]).mean(0)
