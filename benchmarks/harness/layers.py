"""A convolutional ONNX graph as a plain list, for the peers that cannot read ONNX themselves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from harness.errors import BenchmarkError
from harness.models import shape_of
from harness.samples import Tensor


@dataclass(frozen=True)
class Layer:
    op: str
    inputs: list[str]
    constants: list[Tensor]
    attributes: dict[str, Any]
    output: str
    shape: tuple[int, ...]

    def unsupported(self) -> BenchmarkError:
        return BenchmarkError(f"the benchmark cannot convert the {self.op} at '{self.output}'")

    def require(self, condition: bool) -> None:
        if not condition:
            raise self.unsupported()

    def padding(self) -> list[int]:
        """The rows and columns of padding, which must be the same on both sides."""
        pads: list[int] = self.attributes.get("pads", [0] * 4)
        self.require(pads[:2] == pads[2:] and "auto_pad" not in self.attributes)
        return pads[:2]

    def strides(self) -> list[int]:
        strides: list[int] = self.attributes.get("strides", [1, 1])
        return strides


def plain_name(op: str, attributes: dict[str, Any], constants: list[Tensor]) -> str:
    """Name the special cases of general ops that the peers have their own layers for."""
    if op == "Clip" and [float(bound) for bound in constants] == [0, 6]:
        return "Relu6"
    if op == "HardSigmoid" and round(1 / attributes.get("alpha", 0.2), 3) == 6:
        return "HardSigmoid6" if attributes.get("beta", 0.5) == 0.5 else op
    if op == "ReduceMean" and attributes.get("axes") == [2, 3] and attributes.get("keepdims", 1):
        return "GlobalAveragePool"
    if op == "Gemm" and attributes.get("transB") and not attributes.get("transA"):
        return "Linear" if attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 else op
    return op


def read_layers(path: Path) -> list[Layer]:
    """The nodes in order. The last one gives the model's output."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    shapes = {value.name: shape_of(value) for value in (*graph.value_info, *graph.output)}
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = []
    for node in graph.node:
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        output = node.output[0]
        if node.op_type == "Constant":
            constants[output] = onnx.numpy_helper.to_array(attributes["value"])
        elif node.op_type == "Identity" and node.input[0] in constants:
            constants[output] = constants[node.input[0]]
        else:
            inputs = [name for name in node.input if name not in constants]
            operands = [constants[name] for name in node.input if name in constants]
            op = plain_name(node.op_type, attributes, operands)
            layers.append(Layer(op, inputs, operands, attributes, output, shapes[output]))
    return layers
