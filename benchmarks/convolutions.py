#!/usr/bin/env python3
"""Time single int8 convolutions in qc and in PyTorch's FBGEMM engine.

Example:
    benchmarks/convolutions.py --threads 1

Both take and give uint8 tensors with channels last, and have the same weights, with a scale for
each channel. The codes are qc-quantize's at default settings, or with --full-range the nearest ones
up to 127, as other quantizers make them. qc is always exact. FBGEMM saturates on those, so the
table says how far the two differ. Times include each engine's call from Python.
"""

import argparse
import dataclasses
import functools
import json
import math
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from harness import options
from harness.engines.qc_library import CompiledModel
from harness.errors import BenchmarkError
from harness.programs import run_program
from harness.samples import Tensor, write_samples
from harness.speed_report import processor_name
from harness.table import print_table

INPUT_OFFSET, OUTPUT_OFFSET = 43, 128
ROUND_SECONDS = 0.01
REACH = 127
CALIBRATION_SAMPLES = 20


@dataclass(frozen=True)
class Layer:
    batch: int
    inputs: int
    outputs: int
    size: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]  # At the start of each axis, then at the end of each.
    groups: int = 1

    def __str__(self) -> str:
        size, kernel, strides = (
            "x".join(map(str, part)) for part in dataclasses.astuple(self)[3:6]
        )
        pads = "".join(map(str, self.pads))
        return (
            f"{self.batch}x{size}, {self.inputs} to {self.outputs}, kernel {kernel},"
            f" stride {strides}, pads {pads}, groups {self.groups}"
        )


def all_layers() -> list[Layer]:
    square, ones, none, around, start = (3, 3), (1, 1), (0,) * 4, (1,) * 4, (1, 1, 0, 0)
    dense = [
        *(
            Layer(batch, 32, 32, size, square, ones, pads)
            for batch, size in ((1, (14, 14)), (2, (28, 14)))
            for pads in (none, around, start)
        ),
        Layer(1, 32, 16, (12, 14), square, ones, none),
        Layer(2, 32, 16, (16, 14), square, ones, none),
        Layer(1, 544, 544, (14, 14), square, (2, 2), around),
        Layer(1, 8, 8, (4, 4), square, ones, start),
        Layer(1, 3, 64, (224, 224), (7, 7), (2, 2), (3,) * 4),
        Layer(1, 3, 4, (32, 112, 112), (3, 7, 7), (1, 2, 2), (1, 3, 3) * 2),
        Layer(1, 3, 4, (32, 112, 112), (3, 7, 7), (1, 2, 2), (1, 3, 3, 1, 1, 0)),
        Layer(1, 8, 16, (4, 7, 7), (1, 1, 1), (1, 1, 1), (0,) * 6),
        Layer(1, 8, 16, (8, 14, 14), (1, 1, 1), (2, 2, 2), (0,) * 6),
    ]
    return dense + [dataclasses.replace(one, groups=4) for one in dense if one.inputs % 4 == 0]


@dataclass(frozen=True)
class Operands:
    image: Tensor
    weights: Tensor
    scales: Tensor
    bias: Tensor


def random_operands(layer: Layer) -> Operands:
    """The input and the output have a scale of 1. The weights' scales keep the output in range."""
    random = np.random.default_rng(0)
    shape = (layer.outputs, layer.inputs // layer.groups, *layer.kernel)
    weights = np.clip(np.rint(random.normal(0, REACH / 3.5, shape)), -REACH, REACH)
    scale = 1 / (REACH * math.sqrt(math.prod(shape[1:])))
    return Operands(
        random.integers(0, 256, (layer.batch, *layer.size, layer.inputs), np.uint8),
        weights.astype(np.int8),
        (scale * random.uniform(0.5, 1, layer.outputs)).astype(np.float32),
        random.integers(-1000, 1000, layer.outputs, np.int32),
    )


def rounded_by_qc(layer: Layer, operands: Operands, tools: Path, folder: Path) -> Operands:
    """With the codes and scales that qc-quantize gives the same layer in float."""
    random = np.random.default_rng(1)
    shape = (layer.batch, layer.inputs, *layer.size)
    real = operands.weights * operands.scales.reshape(-1, *[1] * (len(layer.size) + 1))
    node = helper.make_node(
        "Conv", ["x", "w"], ["y"], strides=layer.strides, pads=layer.pads, group=layer.groups
    )
    graph = helper.make_graph(
        [node],
        "convolution",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(real, "w")],
    )
    source, samples, result = folder / "float.onnx", folder / "samples", folder / "int8.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), source)
    images = (random.integers(0, 256, shape) - INPUT_OFFSET for _ in range(CALIBRATION_SAMPLES))
    write_samples(samples, ({"x": image.astype(np.float32)} for image in images))
    run_program(tools / "qc-quantize", source, "--data", samples, "-o", result)

    quantized = onnx.load(result).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in quantized.initializer}
    weights = next(node.input[1] for node in quantized.node if node.op_type == "Conv")
    codes, scales = next(node.input[:2] for node in quantized.node if weights in node.output)
    if constants[codes].dtype != np.int8:
        raise BenchmarkError(f"qc-quantize did not choose 8-bit weights for {layer}")
    return dataclasses.replace(
        operands, weights=constants[codes].copy(), scales=constants[scales].copy()
    )


def channels_first(layer: Layer) -> list[int]:
    return [0, len(layer.size) + 1, *range(1, len(layer.size) + 1)]


def as_onnx(layer: Layer, operands: Operands) -> onnx.ModelProto:
    constants: dict[str, Tensor] = {
        "one": np.array(1, np.float32),
        "input_offset": np.array(INPUT_OFFSET, np.uint8),
        "weights": operands.weights,
        "scales": operands.scales,
        "offsets": np.zeros(layer.outputs, np.int8),
        "output_offset": np.array(OUTPUT_OFFSET, np.uint8),
        "bias": operands.bias,
    }
    order = channels_first(layer)
    nodes = [
        helper.make_node("Transpose", ["image"], ["x"], perm=order),
        helper.make_node(
            "QLinearConv",
            [
                "x",
                "one",
                "input_offset",
                "weights",
                "scales",
                "offsets",
                "one",
                "output_offset",
                "bias",
            ],
            ["y"],
            strides=layer.strides,
            pads=layer.pads,
            group=layer.groups,
        ),
        helper.make_node("Transpose", ["y"], ["result"], perm=np.argsort(order).tolist()),
    ]
    graph = helper.make_graph(
        nodes,
        "convolution",
        [helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, operands.image.shape)],
        [helper.make_tensor_value_info("result", onnx.TensorProto.UINT8, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def load_fbgemm(layer: Layer, operands: Operands) -> Callable[[], torch.Tensor]:
    """PyTorch pads both ends alike, so any other padding is put into its input beforehand."""
    rank = len(layer.size)
    ends = list(zip(layer.pads[:rank], layer.pads[rank:], strict=True))
    extra = [(before - min(before, after), after - min(before, after)) for before, after in ends]
    padded = np.pad(operands.image, [(0, 0), *extra, (0, 0)], constant_values=INPUT_OFFSET)
    real = torch.from_numpy(padded.astype(np.float32) - INPUT_OFFSET)
    image = torch.quantize_per_tensor(real, 1, INPUT_OFFSET, torch.quint8).permute(
        channels_first(layer)
    )
    scales = torch.from_numpy(operands.scales)
    weights = torch.quantize_per_channel(
        torch.from_numpy(operands.weights) * scales.reshape(-1, *[1] * (rank + 1)),
        scales,
        torch.zeros(layer.outputs, dtype=torch.int64),
        0,
        torch.qint8,
    )
    packed = getattr(torch.ops.quantized, f"conv{rank}d_prepack")(
        weights,
        torch.from_numpy(operands.bias) * scales,
        layer.strides,
        [min(pair) for pair in ends],
        [1] * rank,
        layer.groups,
    )
    convolve = getattr(torch.ops.quantized, f"conv{rank}d").new
    return lambda: convolve(image, packed, 1.0, OUTPUT_OFFSET)


def median_microseconds(engines: list[Callable[[], object]], rounds: int) -> list[float]:
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(rounds):
        for engine, own in zip(engines, times, strict=True):
            engine()
            deadline = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < deadline:
                engine()
                own.append(time.perf_counter() - start)
    return [1e6 * statistics.median(own) for own in times]


@dataclass(frozen=True)
class Row:
    layer: str
    threads: int
    qc_us: float
    fbgemm_us: float
    largest_difference: int


def measure(layer: Layer, folder: Path, arguments: argparse.Namespace) -> list[Row]:
    print(layer, file=sys.stderr)
    operands = random_operands(layer)
    folder.mkdir()
    if not arguments.full_range:
        operands = rounded_by_qc(layer, operands, arguments.bin, folder)
    onnx.save(as_onnx(layer, operands), folder / "model.onnx")
    run_program(
        arguments.bin / "qc-compile", folder / "model.onnx", "--cpu", "native", "-o", folder
    )
    rows = []
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        fbgemm = load_fbgemm(layer, operands)
        ours = functools.partial(
            CompiledModel(folder / "libnet.so", threads), {"image": operands.image}
        )
        difference = (
            ours().transpose(channels_first(layer)).astype(int) - fbgemm().int_repr().numpy()
        )
        qc_us, fbgemm_us = median_microseconds([ours, fbgemm], arguments.rounds)
        rows.append(Row(str(layer), threads, qc_us, fbgemm_us, int(np.abs(difference).max())))
    return rows


def print_report(rows: list[Row]) -> None:
    print(f"## int8 convolutions, on {processor_name()}\n")
    header = ("layer", "threads", "qc, µs", "FBGEMM, µs", "speed-up", "largest difference")
    cells = [
        (
            row.layer,
            str(row.threads),
            f"{row.qc_us:.1f}",
            f"{row.fbgemm_us:.1f}",
            f"{row.fbgemm_us / row.qc_us:.2f}",
            str(row.largest_difference),
        )
        for row in rows
    ]
    print_table(header, cells, text_columns=1)
    print()
    for threads in sorted({row.threads for row in rows}):
        ratios = [row.fbgemm_us / row.qc_us for row in rows if row.threads == threads]
        mean = statistics.geometric_mean(ratios)
        print(f"- Threads: {threads}. Geometric mean {mean:.2f}, lowest {min(ratios):.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--bin",
        type=Path,
        default=options.BUILD_FOLDER / "bin",
        metavar="DIR",
        help="where qc's tools are (default: build/bin)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options.add_timing(parser)
    parser.add_argument(
        "--full-range", action="store_true", help="use weights that qc did not round"
    )
    arguments = parser.parse_args()
    torch.backends.quantized.engine = "fbgemm"
    warnings.filterwarnings("ignore", message="torch.quantize_per_tensor")
    with tempfile.TemporaryDirectory() as work:
        rows = [
            row
            for number, layer in enumerate(all_layers())
            for row in measure(layer, Path(work) / str(number), arguments)
        ]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
        print_report(rows)
    return 0


if __name__ == "__main__":
    options.run_main(main)
