#!/usr/bin/env python3
"""Time the tools on graphs of two sizes, to show that their cost grows with the graph.

Example:
    benchmarks/scaling.py --shapes chain,residual --jobs profile,data

Each graph has tensors of 8 values, so the time goes to its nodes and not to arithmetic. The time
is CPU time at one thread, from the start of the process to its end.
"""

import argparse
import dataclasses
import json
import resource
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import options
from harness.errors import BenchmarkError
from harness.programs import run_program
from harness.speed_report import processor_name
from harness.table import print_table

WIDTH = 8
SAMPLES = 32


class Network:
    """A graph with the input x, and the range that a profile would give each tensor."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def has_room(self) -> bool:
        return len(self.nodes) < self.size

    def add(self, op: str, *inputs: str, axis: int | None = None) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], f"{op}{name}", axis=axis))
        return name

    def constant(self, values: np.ndarray) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def product(self, x: str, gain: float = 1) -> str:
        rotation = np.linalg.qr(self.rng.normal(size=(WIDTH, WIDTH)))[0]
        return self.add("MatMul", x, self.constant(gain * rotation))

    def layer(self, x: str, gain: float = 1) -> str:
        bias = self.constant(self.rng.normal(size=WIDTH) / 2)
        return self.add("Relu", self.add("Add", self.product(x, gain), bias))


def chain(net: Network) -> list[str]:
    """Each layer forgets some of its input, so one more path keeps the output alive."""
    x = "x"
    while net.has_room():
        x = net.layer(x)
    return [net.add("Add", x, net.product("x"))]


def residual(net: Network) -> list[str]:
    x = "x"
    while net.has_room():
        x = net.add("Tanh", net.add("Add", x, net.product(net.layer(x), 0.1)))
    return [net.add("Add", x, net.product("x"))]


def outputs(net: Network) -> list[str]:
    return [net.layer("x") for _ in range(net.size // 3)]


def concat(net: Network) -> list[str]:
    return [net.add("Concat", *outputs(net), axis=1)]


def elementwise(net: Network) -> list[str]:
    x = net.product("x")
    while net.has_room():
        x = net.add("Mul", x, net.constant(net.rng.uniform(0.9, 1.1, WIDTH)))
        x = net.add("Tanh", net.add("Add", x, "x"))
    return [net.product(x)]


def same_names(net: Network) -> list[str]:
    results = chain(net)
    for index, node in enumerate(net.nodes):
        node.name = "" if index % 2 else "layer"
    return results


SHAPES: dict[str, Callable[[Network], list[str]]] = {
    "chain": chain,
    "residual": residual,
    "concat": concat,
    "outputs": outputs,
    "elementwise": elementwise,
    "same-names": same_names,
}

# In order, since the later ones read q.onnx.
JOBS = {
    "profile": "qc-quantize model.onnx --profile profile.yaml -o q.onnx",
    "data": "qc-quantize model.onnx --data x.npy -o tuned.onnx",
    "run": "qc-run q.onnx --data x.npy -o results",
    "compile": "qc-compile q.onnx --cpu native -o compiled",
    "compare": "qc-compare model.onnx q.onnx --data x.npy --html report.html",
}


@dataclass(frozen=True)
class Row:
    shape: str
    job: str
    nodes: int
    seconds: float
    peak_mb: float


def write_inputs(shape: str, size: int, folder: Path) -> None:
    net = Network(size)
    results = SHAPES[shape](net)
    x, *ys = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)
        for name, dims in [("x", [1, WIDTH]), *((name, None) for name in results)]
    )
    graph = helper.make_graph(net.nodes, shape, [x], ys, net.weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / "model.onnx")
    np.save(folder / "x.npy", net.rng.uniform(-1, 1, (SAMPLES, WIDTH)).astype(np.float32))
    names = ["x", *(node.output[0] for node in net.nodes)]
    ranges = (f"  {name}: {{min: -4, max: {4 + i / size:.6f}}}\n" for i, name in enumerate(names))
    (folder / "profile.yaml").write_text("tensors:\n" + "".join(ranges))


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(arguments: argparse.Namespace, shape: str, size: int) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as work:
        write_inputs(shape, size, Path(work))
        for job in (job for job in JOBS if job == "profile" or job in arguments.jobs):
            tool, *rest = JOBS[job].split()
            start = children_seconds()
            run = run_program(
                arguments.bin.resolve() / tool, *rest, "--threads", "1", folder=Path(work)
            )
            rows.append(Row(shape, job, size, children_seconds() - start, run.peak_bytes / 1e6))
    return [row for row in rows if row.job in arguments.jobs]


def cells(small: Row, large: Row) -> list[str]:
    seconds = [f"{row.seconds:.2f}" for row in (small, large)]
    peaks = [f"{row.peak_mb:.0f}" for row in (small, large)]
    return [small.shape, small.job, *seconds, f"{large.seconds / small.seconds:.1f}", *peaks]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--shapes", type=options.names, default=[*SHAPES], help=f"of {','.join(SHAPES)}")
    add("--jobs", type=options.names, default=["profile", "data"], help=f"of {','.join(JOBS)}")
    add("--bin", type=Path, default=options.BUILD_FOLDER / "bin", metavar="DIR")
    add("--json", action="store_true", help="print the results as JSON")
    options.add_counts(parser, ("--nodes", 10_000, "the smaller size; the larger is ten times it"))
    arguments = parser.parse_args()
    if unknown := {*arguments.shapes} - {*SHAPES} | {*arguments.jobs} - {*JOBS}:
        raise BenchmarkError(f"there is no shape or job named {', '.join(sorted(unknown))}")
    sizes = (arguments.nodes, 10 * arguments.nodes)
    pairs = [
        pair
        for shape in arguments.shapes
        for pair in zip(*(measure(arguments, shape, size) for size in sizes), strict=True)
    ]
    if arguments.json:
        rows = [dataclasses.asdict(row) for pair in pairs for row in pair]
        print(json.dumps({"processor": processor_name(), "rows": rows}))
        return 0
    print(f"CPU seconds and peak MB for so many nodes, on {processor_name()}\n")
    print_table(
        ["graph", "job", *(f"{n:,}: s" for n in sizes), "ratio", *(f"{n:,}: MB" for n in sizes)],
        [cells(*pair) for pair in pairs],
        text_columns=2,
    )
    return 0


if __name__ == "__main__":
    options.run_main(main)
