#!/usr/bin/env python3
"""Time qc-profile beside ONNX Runtime's entropy calibration, and compare their peak memory.

Example:
    benchmarks/profiling.py build/models/resnet50.onnx --samples samples/resnet50/calibration

The samples are .npz files, as samples.py makes them. They are used again where there are too few.
Each side runs in a process of its own, with every core, and its time includes loading the model.
qc then runs on ten times as many samples. ONNX Runtime needs about 8 GB for ResNet-50.
"""

import argparse
import dataclasses
import itertools
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from onnxruntime.quantization.calibrate import CalibrationMethod, create_calibrator

from harness import options
from harness.engines.onnxruntime import CalibrationReader
from harness.errors import BenchmarkError
from harness.samples import SampleFolder
from harness.speed_report import processor_name
from harness.table import print_table

# A child starts with its parent's peak, so a small process stands between.
PEAK_OF = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Row:
    tool: str
    samples: int
    seconds: float
    peak_mb: float


def calibrate_with_peer(model: Path, samples: Path) -> None:
    """Leaves the seconds that it took in a file, so that starting Python does not count."""
    start = time.perf_counter()
    calibrator = create_calibrator(
        model,
        augmented_model_path=str(samples / "augmented.onnx"),
        calibrate_method=CalibrationMethod.Entropy,
    )
    calibrator.collect_data(CalibrationReader(SampleFolder(samples)))
    calibrator.compute_data()
    (samples / "seconds").write_text(str(time.perf_counter() - start))


def measure(tool: str, count: int, *command: str | Path) -> Row:
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-S", "-c", PEAK_OF, *command], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise BenchmarkError(f"{tool} failed: {result.stderr}")
    return Row(tool, count, time.perf_counter() - start, int(result.stdout) * 1024 / 1e6)


def linked(files: list[Path], count: int, work: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=work))
    for index, file in enumerate(itertools.islice(itertools.cycle(files), count)):
        (folder / f"{index:06}.npz").symlink_to(file.resolve())
    return folder


def compare(arguments: argparse.Namespace, work: Path) -> list[Row]:
    files = SampleFolder(arguments.samples).files()
    if not files:
        raise BenchmarkError(f"{arguments.samples} holds no .npz file")
    count, folder = arguments.count, linked(files, arguments.count, work)
    command = [sys.executable, __file__, arguments.model, "--samples", folder, "--as-peer"]
    peer = measure("ONNX Runtime", count, *command)
    rows = [dataclasses.replace(peer, seconds=float((folder / "seconds").read_text()))]
    command = [arguments.bin / "qc-profile", arguments.model, "-o", work / "profile.yaml", "--data"]
    return rows + [measure("qc", n, *command, linked(files, n, work)) for n in (count, 10 * count)]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--samples", type=Path, required=True, metavar="DIR")
    parser.add_argument("--bin", type=Path, default=options.BUILD_FOLDER / "bin", metavar="DIR")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options.add_counts(parser, ("--count", 64, "how many samples"))
    arguments = parser.parse_args()
    if arguments.as_peer:
        calibrate_with_peer(arguments.model, arguments.samples)
        return 0
    with tempfile.TemporaryDirectory() as work:
        rows = compare(arguments, Path(work))
    if arguments.json:
        print(json.dumps({"processor": processor_name(), "rows": [*map(dataclasses.asdict, rows)]}))
        return 0
    print(f"{arguments.model.stem} on {processor_name()}\n")
    print_table(
        ["tool", "samples", "seconds", "peak MB"],
        [[r.tool, str(r.samples), f"{r.seconds:.1f}", f"{r.peak_mb:.0f}"] for r in rows],
        text_columns=1,
    )
    peer, ours = rows[:2]
    print(
        f"\nqc is {peer.seconds / ours.seconds:.1f}x as fast, "
        f"in 1/{peer.peak_mb / ours.peak_mb:.1f} of the memory"
    )
    return 0


if __name__ == "__main__":
    options.run_main(main)
