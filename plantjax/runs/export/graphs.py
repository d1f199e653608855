"""Questions about an ONNX graph, whose nodes are in the order in which they run."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import numpy_helper


def leading_to(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """The tensors that any of `nodes` is computed from."""
    found = {name for node in nodes for name in node.input}
    for node in reversed(graph.node):
        found.update(node.input if found.intersection(node.output) else ())
    return found


def following(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """The tensors that are computed from the values, not just the shapes, of any of `nodes`."""
    found = {name for node in nodes for name in node.output}
    for node in graph.node:
        is_reached = node.op_type != "Shape" and found.intersection(node.input)
        found.update(node.output if is_reached else ())
    return found


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for tensor in graph.initializer}


def assign(constant: onnx.TensorProto, values: np.ndarray) -> None:
    constant.CopyFrom(numpy_helper.from_array(values.astype(np.float32), constant.name))


def drop_unused(graph: onnx.GraphProto) -> None:
    """Constants that no node takes, and the shapes noted for inner tensors."""
    used = _taken(graph)
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in used:
            del graph.initializer[position]
    graph.ClearField("value_info")


def _taken(graph: onnx.GraphProto) -> set[str]:
    """Also within the bodies of loops and branches."""
    bodies = (own.g for node in graph.node for own in node.attribute if own.HasField("g"))
    names = {name for node in graph.node for name in node.input}
    return names.union((output.name for output in graph.output), *map(_taken, bodies))
