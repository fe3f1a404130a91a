#!/usr/bin/env python3
"""Write small random transformers as each exporter spells them.

Example:
    tests/Transforms/spellings/make.py torch    # needs torch and onnxscript
    tests/Transforms/spellings/make.py keras    # needs tensorflow-cpu and tf2onnx

README.md says what each file holds.
"""

import argparse
import io
import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import onnx

HIDDEN = 32
HEADS = 2
# Attention and the feed-forward layer are narrower than in real models, to keep the files small.
INNER = 16
HEAD_SIZE = INNER // HEADS
EPSILON = 1e-5


@dataclass(frozen=True)
class Layer:
    norm: str
    attention: str
    activation: str


@dataclass(frozen=True)
class Network:
    causal: bool
    layers: tuple[Layer, ...]


# "Written" is the formula in plain arithmetic, as many published models have it. The rest call the
# framework's own function.
NETWORKS = {
    "encoder": Network(
        causal=False,
        layers=(Layer("layer", "written", "gelu"), Layer("layer", "library", "hardswish")),
    ),
    "decoder": Network(
        causal=True,
        layers=(Layer("rms-written", "written", "silu"), Layer("rms", "library", "gelu-tanh")),
    ),
    "formulas": Network(
        causal=False,
        layers=(
            Layer("layer-written", "unmasked", "gelu-written"),
            Layer("rms-written", "filled", "gelu-tanh-written"),
        ),
    ),
}


def written_activations(erf, tanh, power):
    root = math.sqrt(2 / math.pi)
    return {
        "gelu-written": lambda x: x * 0.5 * (1.0 + erf(x / math.sqrt(2))),
        "gelu-tanh-written": lambda x: (
            0.5 * x * (1.0 + tanh(root * (x + 0.044715 * power(x, 3.0))))
        ),
    }


def torch_network(network):
    import torch
    from torch import nn
    from torch.nn import functional

    activations = written_activations(torch.erf, torch.tanh, torch.pow) | {
        "gelu": functional.gelu,
        "gelu-tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "silu": functional.silu,
        "hardswish": functional.hardswish,
    }

    class Norm(nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.kind = kind
            self.weight = nn.Parameter(0.5 + torch.rand(HIDDEN))
            self.bias = nn.Parameter(0.1 * torch.randn(HIDDEN))

        def forward(self, x):
            if self.kind == "layer":
                return functional.layer_norm(x, (HIDDEN,), self.weight, self.bias, EPSILON)
            if self.kind == "layer-written":
                mean = x.mean(-1, keepdim=True)
                variance = (x - mean).pow(2).mean(-1, keepdim=True)
                return self.weight * ((x - mean) / torch.sqrt(variance + EPSILON)) + self.bias
            # TorchScript's exporter has no rule for rms_norm.
            if self.kind == "rms" and not torch.jit.is_tracing():
                return functional.rms_norm(x, (HIDDEN,), self.weight, EPSILON)
            return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPSILON))

    def attend(kind, query, key, value, mask):
        if kind == "library":
            # Expanded, because ONNX Runtime's Attention does not broadcast a mask over queries.
            shape = (-1, -1, query.shape[2], -1)
            kept = None if mask is None else mask[:, None, None, :].bool().expand(shape)
            return functional.scaled_dot_product_attention(
                query, key, value, kept, is_causal=mask is None
            )
        scores = query @ key.transpose(-1, -2)
        scores = scores / math.sqrt(HEAD_SIZE) if kind == "written" else scores * HEAD_SIZE**-0.5
        lowest = torch.finfo(scores.dtype).min
        if mask is None:
            past = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
            scores = torch.where(past, scores, lowest)
        elif kind == "written":
            scores = scores + (1.0 - mask[:, None, None, :].float()) * lowest
        elif kind == "filled":
            scores = scores.masked_fill(mask[:, None, None, :] == 0, -math.inf)
        return scores.softmax(-1) @ value

    class Block(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer
            self.norm1, self.norm2 = Norm(layer.norm), Norm(layer.norm)
            self.projections = nn.ModuleList(nn.Linear(HIDDEN, INNER) for _ in range(3))
            self.out = nn.Linear(INNER, HIDDEN)
            self.up, self.down = nn.Linear(HIDDEN, INNER), nn.Linear(INNER, HIDDEN)

        def forward(self, x, mask):
            batch, length, _ = x.shape
            normal = self.norm1(x)
            heads = (
                project(normal).view(batch, length, HEADS, HEAD_SIZE).transpose(1, 2)
                for project in self.projections
            )
            mixed = attend(self.layer.attention, *heads, mask)
            x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, INNER))
            return x + self.down(activations[self.layer.activation](self.up(self.norm2(x))))

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(map(Block, network.layers))

        def forward(self, x, mask=None):
            for block in self.blocks:
                x = block(x, mask)
            return x

    torch.manual_seed(0)
    stack = Stack().eval()
    for module in stack.modules():
        if isinstance(module, nn.Linear):
            # The default weights are so small that attention is nearly uniform.
            nn.init.normal_(module.weight, std=1.5 / math.sqrt(module.in_features))
    return stack


def export_torch(network):
    import torch

    module = torch_network(network)
    inputs = {"x": torch.randn(2, 5, HIDDEN)}
    if not network.causal:
        inputs["mask"] = torch.ones(2, 5, dtype=torch.int64)
    examples = tuple(inputs.values())
    names = {"input_names": list(inputs), "output_names": ["y"]}
    free = {0: "batch", 1: "sequence"}
    # The two opsets differ only in having LayerNormalization.
    for opset in (14, 17) if any(layer.norm == "layer" for layer in network.layers) else (17,):
        file = io.BytesIO()
        axes = dict.fromkeys([*inputs, "y"], free)
        torch.onnx.export(
            module, examples, file, dynamo=False, opset_version=opset, dynamic_axes=axes, **names
        )
        yield f"torchscript{opset}", onnx.load_from_string(file.getvalue())
    shapes = dict.fromkeys(inputs, free)
    for label, opset in (("dynamo", None), ("dynamo23", 23)):
        program = torch.onnx.export(
            module, examples, opset_version=opset, dynamic_shapes=shapes, verbose=False, **names
        )
        yield label, program.model_proto


def keras_network(network):
    import keras
    from keras import layers, ops

    activations = written_activations(ops.erf, ops.tanh, ops.power) | {
        # As older TensorFlow had it. Now it uses Erfc, which tf2onnx cannot convert.
        "gelu": lambda x: 0.5 * x * (1.0 + ops.erf(x / 1.4142135623730951)),
        "gelu-tanh": lambda x: keras.activations.gelu(x, approximate=True),
        "silu": keras.activations.silu,
        "hardswish": keras.activations.hard_swish,
    }

    def normalize(kind, x):
        if kind.startswith("layer"):
            return layers.LayerNormalization(epsilon=EPSILON)(x)
        return layers.RMSNormalization(epsilon=EPSILON)(x)

    def hide_future(scores):
        positions = ops.arange(ops.shape(scores)[-1])
        return ops.where(positions[:, None] >= positions, scores, -1e9)

    def attend(kind, x, mask):
        if kind == "library":
            kept = None if mask is None else ops.cast(mask[:, None, :], "bool")
            attention = layers.MultiHeadAttention(HEADS, HEAD_SIZE)
            return attention(x, x, attention_mask=kept, use_causal_mask=mask is None)
        query, key, value = (
            layers.Permute((2, 1, 3))(
                layers.Reshape((-1, HEADS, HEAD_SIZE))(layers.Dense(INNER)(x))
            )
            for _ in range(3)
        )
        scores = ops.matmul(query, ops.transpose(key, (0, 1, 3, 2))) / math.sqrt(HEAD_SIZE)
        if mask is None:
            scores = layers.Lambda(hide_future, output_shape=scores.shape[1:])(scores)
        elif kind == "written":
            scores = scores + (1.0 - ops.cast(mask[:, None, None, :], "float32")) * -1e9
        elif kind == "filled":
            scores = ops.where(ops.equal(mask[:, None, None, :], 0), -1e9, scores)
        mixed = layers.Permute((2, 1, 3))(ops.matmul(ops.softmax(scores), value))
        return layers.Dense(HIDDEN)(layers.Reshape((-1, INNER))(mixed))

    keras.utils.set_random_seed(0)
    first = x = keras.Input((None, HIDDEN), name="x")
    mask = None if network.causal else keras.Input((None,), dtype="int64", name="mask")
    for layer in network.layers:
        x = x + attend(layer.attention, normalize(layer.norm, x), mask)
        inner = layers.Dense(INNER)(normalize(layer.norm, x))
        x = x + layers.Dense(HIDDEN)(layers.Activation(activations[layer.activation])(inner))
    model = keras.Model([first] if mask is None else [first, mask], x)
    # Biases of 0 and scales of 1 would be optimized away.
    for weight in model.weights:
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.1))
    return model


def export_keras(network):
    import tensorflow as tf
    import tf2onnx

    model = keras_network(network)
    signature = [tf.TensorSpec(value.shape, value.dtype, value.name) for value in model.inputs]
    function = tf.function(lambda *inputs: {"y": model(list(inputs))}, autograph=False)
    proto, _ = tf2onnx.convert.from_function(function, signature)
    # tf2onnx numbers each free dimension anew.
    for value in (*proto.graph.input, *proto.graph.output):
        batch, sequence, *_ = value.type.tensor_type.shape.dim
        batch.dim_param, sequence.dim_param = "batch", "sequence"
    yield "tf2onnx", proto


def strip_notes(model):
    """Drop the stack traces, which are large and hold the paths of whoever ran this."""
    graph = model.graph
    for item in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")


def main():
    exporters = {"torch": export_torch, "keras": export_keras}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("framework", choices=exporters)
    export = exporters[parser.parse_args().framework]
    warnings.simplefilter("ignore")
    for name, network in NETWORKS.items():
        for exporter, model in export(network):
            strip_notes(model)
            onnx.checker.check_model(model, full_check=True)
            path = Path(__file__).with_name(f"{name}-{exporter}.onnx")
            onnx.save(model, path)
            print(path)


if __name__ == "__main__":
    main()
