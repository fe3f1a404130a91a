"""Writes an ONNX network as a float .tflite file, as the usual converters would.

Those converters need TensorFlow and pin older versions of the other peers.
"""

from collections import Counter
from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from harness.layers import Layer, read_layers
from harness.models import Model

SIGNATURE = "serving_default"
INPUT = "image"

UNARY_OPS = {"HardSwish": "HARD_SWISH", "Relu": "RELU", "Relu6": "RELU6", "Sigmoid": "LOGISTIC"}
FUSES_ACTIVATION = {"Add", "Conv", "Linear"}


def channels_last(shape: Sequence[int]) -> list[int]:
    return [shape[0], *shape[2:], shape[1]]


class Writer:
    """A flatbuffer under construction. Tensors are known by their indices."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.buffers = [schema.BufferT()]
        self.op_names: list[str] = []

    def shape(self, tensor: int) -> list[int]:
        return list(self.graph.tensors[tensor].shape)

    def variable(self, shape: Sequence[int]) -> int:
        index = len(self.graph.tensors)
        self.graph.tensors.append(schema.TensorT(shape=list(shape), name=f"tensor{index}"))
        return index

    def constant(self, array: NDArray[np.float32 | np.int32]) -> int:
        index = self.variable(array.shape)
        self.graph.tensors[index].type = getattr(schema.TensorType, array.dtype.name.upper())
        self.graph.tensors[index].buffer = len(self.buffers)
        self.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def integers(self, values: Sequence[object]) -> int:
        return self.constant(np.array(values, np.int32))

    def op(self, name: str, inputs: list[int], shape: Sequence[int], options: object = None) -> int:
        if name not in self.op_names:
            self.op_names.append(name)
        output = self.variable(shape)
        operator = schema.OperatorT(self.op_names.index(name), inputs, [output])
        if options is not None:
            kind = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = options
        self.graph.operators.append(operator)
        return output

    def serialize(self, image: int, result: int) -> bytes:
        self.graph.inputs, self.graph.outputs = [image], [result]
        codes = [getattr(schema.BuiltinOperator, name) for name in self.op_names]
        signature = schema.SignatureDefT(
            [schema.TensorMapT(INPUT, image)], [schema.TensorMapT("result", result)], SIGNATURE
        )
        model = schema.ModelT(
            version=3,
            operatorCodes=[schema.OperatorCodeT(min(code, 127), None, 1, code) for code in codes],
            subgraphs=[self.graph],
            buffers=self.buffers,
            signatureDefs=[signature],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def write_window(writer: Writer, layer: Layer, source: int, activation: int) -> int:
    """A convolution or a max pool."""
    layer.require(layer.attributes.get("dilations", [1, 1]) == [1, 1])
    layer.require(not layer.attributes.get("ceil_mode"))
    kernel, (rows, columns) = layer.attributes["kernel_shape"], layer.padding()
    common = {
        "padding": schema.Padding.VALID,
        "strideH": layer.strides()[0],
        "strideW": layer.strides()[1],
        "fusedActivationFunction": activation,
    }
    batch, height, width, channels = writer.shape(source)
    if layer.strides() == [1, 1] and kernel == [2 * rows + 1, 2 * columns + 1]:
        common["padding"] = schema.Padding.SAME
    elif rows or columns:
        # SAME pads a strided window unevenly. Zeros suit a max pool too, as it follows a ReLU.
        amounts = writer.integers([[0, 0], [rows, rows], [columns, columns], [0, 0]])
        padded = [batch, height + 2 * rows, width + 2 * columns, channels]
        source = writer.op("PAD", [source, amounts], padded)

    shape = channels_last(layer.shape)
    if layer.op == "MaxPool":
        options = schema.Pool2DOptionsT(filterHeight=kernel[0], filterWidth=kernel[1], **common)
        return writer.op("MAX_POOL_2D", [source], shape, options)

    layer.require(len(layer.constants) == 2)
    weight, bias = layer.constants
    if layer.attributes.get("group", 1) == channels == len(weight):
        name, axes = "DEPTHWISE_CONV_2D", (1, 2, 3, 0)
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **common)
    else:
        name, axes = "CONV_2D", (0, 2, 3, 1)
        options = schema.Conv2DOptionsT(**common)
    operands = [source, writer.constant(weight.transpose(axes)), writer.constant(bias)]
    return writer.op(name, operands, shape, options)


def write_layer(writer: Writer, layer: Layer, inputs: list[int], activation: int) -> int:
    shape = channels_last(layer.shape)
    match layer.op:
        case "Conv" | "MaxPool":
            return write_window(writer, layer, inputs[0], activation)
        case "Linear":
            operands = [*inputs, *map(writer.constant, layer.constants)]
            options = schema.FullyConnectedOptionsT(activation)
            return writer.op("FULLY_CONNECTED", operands, shape, options)
        case "Add" if not layer.constants:
            return writer.op("ADD", inputs, shape, schema.AddOptionsT(activation))
        case "Mul" if not layer.constants:
            return writer.op("MUL", inputs, shape, schema.MulOptionsT())
        case "GlobalAveragePool":
            operands = [*inputs, writer.integers([1, 2])]
            return writer.op("MEAN", operands, shape, schema.ReducerOptionsT(keepDims=True))
        case "Flatten" if writer.shape(inputs[0])[1:3] == [1, 1]:
            return writer.op("RESHAPE", [*inputs, writer.integers(shape)], shape)
        case "HardSigmoid6":
            three, sixth = (writer.constant(np.array([x], np.float32)) for x in (3, 1 / 6))
            relu6 = schema.AddOptionsT(schema.ActivationFunctionType.RELU6)
            clamped = writer.op("ADD", [*inputs, three], shape, relu6)
            return writer.op("MUL", [clamped, sixth], shape, schema.MulOptionsT())
        case op if op in UNARY_OPS:
            return writer.op(UNARY_OPS[op], inputs, shape)
    raise layer.unsupported()


def convert(model: Model) -> bytes:
    layers = read_layers(model.path)
    readers = Counter(name for layer in layers for name in layer.inputs)
    fusable = {layer.output for layer in layers if layer.op in FUSES_ACTIVATION}
    fused_relus = {
        layer.inputs[0]: layer
        for layer in layers
        if layer.op in ("Relu", "Relu6")
        and layer.inputs[0] in fusable
        and readers[layer.inputs[0]] == 1
    }

    writer = Writer()
    image = writer.variable(model.input_shape)
    operands = [image, writer.integers([0, 2, 3, 1])]
    tensors = {model.input_name: writer.op("TRANSPOSE", operands, channels_last(model.input_shape))}
    for layer in layers:
        if layer.output not in tensors:
            relu = fused_relus.get(layer.output)
            activation = getattr(schema.ActivationFunctionType, relu.op.upper() if relu else "NONE")
            inputs = [tensors[name] for name in layer.inputs]
            tensors[(relu or layer).output] = write_layer(writer, layer, inputs, activation)
    return writer.serialize(image, tensors[layers[-1].output])
