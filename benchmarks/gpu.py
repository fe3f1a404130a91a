#!/usr/bin/env python3
"""Time qc's Vulkan backend beside PyTorch's CUDA one, on a machine with an NVIDIA GPU.

Example:
    benchmarks/gpu.py --resnet50 resnet50-int8.onnx

ResNet-50 runs at batch 1. qc's time includes moving the image to the device and the logits back,
and eager PyTorch's in float16 does not. Both time the int8 product on the device alone.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision
from onnx import helper, numpy_helper

from harness import options
from harness.errors import BenchmarkError
from harness.programs import run_program
from harness.table import print_table

SIDE = 4096
Timer = Callable[[], float]


def torch_timer(run: Callable[[], object]) -> Timer:
    """Calls are queued five at a time, which hides some of their launch time."""

    def once() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(5):
            run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 5

    return lambda: statistics.median([once() for _ in range(30)])


def qc_timer(tools: Path, *arguments: str | Path, only_products: bool = False) -> Timer:
    def measure() -> float:
        timing = "--per-kernel" if only_products else "--bench"
        run = run_program(tools / "qc-run", *arguments, "--backend", "vulkan", timing, "--json")
        report = json.loads(run.output)
        if not only_products:
            return float(report["median_ms"])
        return float(sum(each["median_ms"] for each in report["kernels"] if each["multiply_adds"]))

    return measure


def product_timers(tools: Path, folder: Path) -> dict[str, Timer]:
    left, right = np.random.default_rng(0).integers(-128, 128, (2, SIDE, SIDE), np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["y"])],
        "product",
        [helper.make_tensor_value_info("a", onnx.TensorProto.INT8, left.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.INT32, left.shape)],
        [numpy_helper.from_array(right, "b")],
    )
    model, sample, results = folder / "product.onnx", folder / "sample.npy", folder / "results"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), model)
    np.save(sample, left)
    a, b = torch.from_numpy(left).cuda(), torch.from_numpy(right).cuda()
    run_program(tools / "qc-run", model, "--data", sample, "--backend", "vulkan", "-o", results)
    if not np.array_equal(np.load(results / "sample.npz")["y"], torch._int_mm(a, b).cpu().numpy()):
        raise BenchmarkError("the products differ")
    by_columns = b.t().contiguous().t()
    return {
        "qc": qc_timer(tools, model, "--data", sample, only_products=True),
        "torch._int_mm, weights by columns": torch_timer(lambda: torch._int_mm(a, by_columns)),
        "torch._int_mm, weights by rows": torch_timer(lambda: torch._int_mm(a, b)),
    }


def resnet_timers(tools: Path, model: Path) -> dict[str, Timer]:
    network = torchvision.models.resnet50().eval().half().cuda()
    image = torch.randn(1, 3, 224, 224).half().cuda()
    return {"qc": qc_timer(tools, model), "PyTorch, float16": torch_timer(lambda: network(image))}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--resnet50", type=Path, required=True, metavar="FILE", help="made by qc-quantize")
    add("--bin", type=Path, default=options.BUILD_FOLDER / "bin", metavar="DIR", help="qc's tools")
    options.add_counts(parser, ("--rounds", 3, "turns that each engine gets"))
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    cells = []
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        for job, timers in {
            "ResNet-50": resnet_timers(arguments.bin, arguments.resnet50),
            f"{SIDE}-cubed product": product_timers(arguments.bin, Path(folder)),
        }.items():
            rounds = [[timer() for timer in timers.values()] for _ in range(arguments.rounds)]
            times = dict(zip(timers, np.median(rounds, axis=0), strict=True))
            for engine, ms in times.items():
                speedup = "" if engine == "qc" else f"{ms / times['qc']:.2f}x"
                cells.append((job, engine, f"{ms:.3f}", speedup))
    print_table(("job", "engine", "ms", "qc's speed-up"), cells, text_columns=2)
    return 0


if __name__ == "__main__":
    options.run_main(main)
