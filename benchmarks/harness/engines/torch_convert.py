"""Rebuilds an ONNX network from the torch.nn layers that PyTorch's quantizer knows how to fuse."""

import operator

import torch
from torch import fx, nn

from harness.layers import Layer, read_layers
from harness.models import Model

BINARY_FUNCTIONS = {"Add": operator.add, "Mul": operator.mul}
PLAIN_MODULES = {
    "Flatten": nn.Flatten,
    "GlobalAveragePool": lambda: nn.AdaptiveAvgPool2d(1),
    "HardSigmoid6": nn.Hardsigmoid,
    "HardSwish": nn.Hardswish,
    "Relu": nn.ReLU,
    "Relu6": nn.ReLU6,
    "Sigmoid": nn.Sigmoid,
}


def with_weights(module: nn.Module, layer: Layer) -> nn.Module:
    weight, *bias = (nn.Parameter(torch.tensor(constant)) for constant in layer.constants)
    module.weight = weight
    module.bias = bias[0] if bias else None
    return module


def module_for(layer: Layer) -> nn.Module:
    if layer.op in PLAIN_MODULES:
        return PLAIN_MODULES[layer.op]()
    if layer.op == "Linear":
        outputs, inputs = layer.constants[0].shape
        return with_weights(nn.Linear(inputs, outputs), layer)

    window = (layer.strides(), layer.padding(), layer.attributes.get("dilations", 1))
    if layer.op == "Conv":
        outputs, inputs, *kernel = layer.constants[0].shape
        groups = layer.attributes.get("group", 1)
        return with_weights(nn.Conv2d(inputs * groups, outputs, kernel, *window, groups), layer)
    if layer.op == "MaxPool":
        ceil_mode = bool(layer.attributes.get("ceil_mode"))
        return nn.MaxPool2d(layer.attributes["kernel_shape"], *window, ceil_mode=ceil_mode)
    raise layer.unsupported()


def convert(model: Model) -> fx.GraphModule:
    graph = fx.Graph()
    modules = {}
    values = {model.input_name: graph.placeholder("image")}
    layers = read_layers(model.path)
    for index, layer in enumerate(layers):
        inputs = tuple(values[name] for name in layer.inputs)
        if layer.op in BINARY_FUNCTIONS:
            layer.require(not layer.constants)
            values[layer.output] = graph.call_function(BINARY_FUNCTIONS[layer.op], inputs)
        else:
            modules[f"layer{index}"] = module_for(layer)
            values[layer.output] = graph.call_module(f"layer{index}", inputs)
    graph.output(values[layers[-1].output])
    return fx.GraphModule(modules, graph).eval()
