#!/usr/bin/env python3
"""Time per-channel quantize and dequantize through qc's C++ API beside PyTorch's.

Example:
    benchmarks/quantize.py

Both sides make a new uint8 tensor in each call. PyTorch may use all its threads; qc uses one.
"Channels last" is the same tensor in that memory order. The largest case needs 4 GB.
"""

import argparse
import ctypes
import dataclasses
import functools
import json
import statistics
import timeit
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from harness import options
from harness.errors import BenchmarkError
from harness.speed_report import processor_name
from harness.table import print_table

MATRICES = [(side, side) for side in (4, 8, 16, 32, 64, 128, 256)]
IMAGES = [(16, 4, 4, 4), (16, 16, 16, 16), (16, 3, 56, 56), (32, 32, 32, 32), (64, 64, 64, 64)]
LARGEST = (128, 128, 128, 128)
ELEMENTS_PER_ROUND = 2_000_000
MOST_REPEATS = 2000


@dataclass(frozen=True)
class Row:
    shape: str
    channels: str
    qc_quantize_us: float
    torch_quantize_us: float
    qc_dequantize_us: float
    torch_dequantize_us: float

    def ratios(self) -> tuple[float, float]:
        return (
            self.torch_quantize_us / self.qc_quantize_us,
            self.torch_dequantize_us / self.qc_dequantize_us,
        )


def measure(timer: ctypes.CDLL, shape: tuple[int, ...], last: bool, rounds: int) -> Row:
    """The best of several rounds, in which the two sides take turns."""
    rng = np.random.default_rng(0)
    stored = (shape[0], *shape[2:], shape[1]) if last else shape
    real = rng.random(stored, np.float32)
    real -= 0.5
    tensor, axis = torch.from_numpy(real), 1
    if len(shape) == 2 and not last:
        axis = 0
    elif last:
        tensor = tensor.movedim(-1, 1)
    scales = rng.uniform(0.002, 0.008, shape[axis]).astype(np.float32)
    offsets = rng.integers(100, 156, shape[axis], np.int32)
    parameters = torch.from_numpy(scales).double(), torch.from_numpy(offsets).long()
    quantize = functools.partial(
        torch.quantize_per_channel, tensor, *parameters, axis, torch.quint8
    )
    theirs = quantize()

    repeats = min(max(ELEMENTS_PER_ROUND // real.size, 1), MOST_REPEATS)
    codes, seconds, times = np.empty(stored, np.uint8), np.empty(2), []
    extents, our_axis = np.array(stored), len(shape) - 1 if last else axis
    for _ in range(rounds if repeats > 1 else min(rounds, 2)):
        timer.timeCodes(
            *(real.ctypes, extents.ctypes, ctypes.c_int64(len(shape)), ctypes.c_int64(our_axis)),
            *(scales.ctypes, offsets.ctypes, ctypes.c_int64(repeats), codes.ctypes, seconds.ctypes),
        )
        peer = [timeit.timeit(work, number=repeats) for work in (quantize, theirs.dequantize)]
        times.append([seconds[0], peer[0] / repeats, seconds[1], peer[1] / repeats])

    expected = theirs.int_repr().movedim(1, -1) if last else theirs.int_repr()
    if np.abs(expected[-1].numpy().astype(int) - codes[-1]).max() > 1:
        raise BenchmarkError(f"the codes for {shape} differ from PyTorch's")
    return Row("x".join(map(str, shape)), "last" if last else "first", *np.min(times, 0) * 1e6)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=options.BUILD_FOLDER, metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="leave out the largest case")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options.add_counts(parser, ("--rounds", 7, "turns that each side gets"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # PyTorch deprecates its quantized tensors.

    timer = ctypes.CDLL(arguments.build.resolve() / "tests" / "libquantize-timer.so")
    shapes = [*MATRICES, *IMAGES, *([] if arguments.quick else [LARGEST])]
    rows = [measure(timer, s, last, arguments.rounds) for s in shapes for last in (False, True)]
    if arguments.json:
        print(json.dumps({"processor": processor_name(), "rows": [*map(dataclasses.asdict, rows)]}))
        return 0
    print(f"{processor_name()}, PyTorch {torch.__version__}; microseconds for one call\n")
    print_table(
        ["shape", "channels", "quantize", "PyTorch", "dequantize", "PyTorch", "ratios"],
        [
            [row.shape, row.channels]
            + [f"{time:.2f}" for time in dataclasses.astuple(row)[2:]]
            + ["{:.1f}x, {:.1f}x".format(*row.ratios())]
            for row in rows
        ],
        text_columns=2,
    )
    print()
    for index, name in enumerate(("quantize", "dequantize")):
        ratios = [row.ratios()[index] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"{name}: {mean:.1f}x in geometric mean, and at least {min(ratios):.1f}x")
    return 0


if __name__ == "__main__":
    options.run_main(main)
