"""Helpers for ONNX graphs. They rely on the nodes being in topological order."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import numpy_helper


def upstream(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Returns the names of all tensors that any of `nodes` depends on."""
    tensors = {name for node in nodes for name in node.input}
    for node in reversed(graph.node):
        if tensors.intersection(node.output):
            tensors.update(node.input)
    return tensors


def downstream(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Returns the names of all tensors that depend on the values, not just shapes, of `nodes`."""
    tensors = {name for node in nodes for name in node.output}
    for node in graph.node:
        if node.op_type != "Shape" and tensors.intersection(node.input):
            tensors.update(node.output)
    return tensors


def initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for tensor in graph.initializer}


def assign(initializer: onnx.TensorProto, values: np.ndarray) -> None:
    initializer.CopyFrom(numpy_helper.from_array(values.astype(np.float32), initializer.name))


def drop_unused(graph: onnx.GraphProto) -> None:
    """Removes unused initializers, and the shape annotations of intermediate tensors."""
    used = _used_tensors(graph)
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in used:
            del graph.initializer[position]
    graph.ClearField("value_info")


def _used_tensors(graph: onnx.GraphProto) -> set[str]:
    """Returns the names of all tensors in use, including in the bodies of loops and branches."""
    bodies = (attr.g for node in graph.node for attr in node.attribute if attr.HasField("g"))
    names = {name for node in graph.node for name in node.input}
    return names.union((output.name for output in graph.output), *map(_used_tensors, bodies))
