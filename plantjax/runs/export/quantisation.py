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

# Weights use only 7 of the 8 bits, because x86 CPUs without VNNI would overflow.
_LEVELS = 64
_WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_WEIGHTLESS_OPS = ("Relu", "MaxPool", "Add", "Concat")
# Small dense layers are sensitive to rounding. Below this share of all weights, they stay float.
_MIN_DENSE_SHARE = 0.025


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._batches = ({INPUT: batch} for batch in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def quantise(original: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Calibrates the activation ranges on `images`, batches of uint8 [B, S, S, 3]."""
    model = copy.deepcopy(original)
    quantization.quant_utils.add_pre_process_metadata(model)  # Done by `conversion`.
    graph = model.graph
    layers, constants = _int8_layers(graph), graphs.initializers(graph)
    for kernel in (constants[layer.input[1]] for layer in layers if layer.op_type == "Conv"):
        graphs.assign(kernel, rounded(numpy_helper.to_array(kernel)))
    inner = graphs.upstream(graph, layers) & graphs.downstream(graph, layers)
    between = [
        node for node in graph.node if node.op_type in _WEIGHTLESS_OPS and node.output[0] in inner
    ]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            _CalibrationReader(images),
            nodes_to_quantize=[node.name for node in (*layers, *between)],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        model = onnx.load(path)
    # onnxruntime has no fast form of a hidden dense layer whose output is float.
    head = [_head(graph)] if any(layer.op_type != "Conv" for layer in layers) else []
    _leave_last_outputs_float(model.graph, {layer.name for layer in (*layers, *head)})
    _correct_head_bias(model, original, images)
    return model


def rounded(kernel: np.ndarray) -> np.ndarray:
    """Rounds a kernel [O, I, H, W] to the quantiser's grid, with error diffusion.

    Neighbouring inputs are similar and non-negative, so rounding errors that accumulate would bias
    the output. Carrying each error over to the next weight prevents that.
    """
    rows = kernel.reshape(len(kernel), -1).astype(np.float64)
    step = np.abs(rows).max(axis=1, keepdims=True).clip(1e-30) / _LEVELS
    levels = np.diff((rows / step).cumsum(axis=1).round(), prepend=0)
    return (levels * step).reshape(kernel.shape).astype(kernel.dtype)


def _int8_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Returns the layers whose weights become int8."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    min_dense_size = _MIN_DENSE_SHARE * sum(sizes.values())
    return [
        node
        for node in graph.node
        if node.op_type in _WEIGHTED_OPS
        and sizes.get(node.input[1], 0) > (0 if node.op_type.startswith("Conv") else min_dense_size)
    ]


def _head(graph: onnx.GraphProto) -> onnx.NodeProto:
    return [node for node in graph.node if node.op_type in _WEIGHTED_OPS][-1]


def _leave_last_outputs_float(graph: onnx.GraphProto, layer_names: set[str]) -> None:
    """Skips quantising activations that feed no int8 layer: the head would amplify the noise."""
    needed = graphs.upstream(graph, [node for node in graph.node if node.name in layer_names])
    producers = {name: node for node in graph.node for name in node.output}
    for dequantize in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        quantize = producers.get(dequantize.input[0])
        if quantize and dequantize.output[0] not in needed:
            dequantize.op_type = "Identity"
            dequantize.input[:] = quantize.input[:1]
            dequantize.ClearField("attribute")
            graph.node.remove(quantize)
    graphs.drop_unused(graph)


def _correct_head_bias(
    model: onnx.ModelProto, original: onnx.ModelProto, images: Sequence[np.ndarray]
) -> None:
    """Bias correction: subtracts the mean error from the bias of a float dense head."""
    head, original_head = _head(model.graph), _head(original.graph)
    constants = graphs.initializers(model.graph)
    if head.op_type != "Gemm" or head.input[-1] not in constants or len(head.input) < 3:
        return
    error = _mean_activation(model, head.output[0], images) - _mean_activation(
        original, original_head.output[0], images
    )
    graphs.assign(constants[head.input[2]], numpy_helper.to_array(constants[head.input[2]]) - error)


def _mean_activation(
    model: onnx.ModelProto, tensor: str, images: Sequence[np.ndarray]
) -> np.ndarray:
    """Returns the mean [K] over `images` of the intermediate `tensor` [B, K]."""
    exposed = copy.deepcopy(model)
    if tensor not in (output.name for output in model.graph.output):
        exposed.graph.output.add(name=tensor)
    session = runtime.session(exposed.SerializeToString())
    return np.concatenate([session.run([tensor], {INPUT: batch})[0] for batch in images]).mean(0)
