#!/usr/bin/env python3
"""Time a C program from its start to its first result, on qc's library and on ONNX Runtime.

Example:
    benchmarks/startup.py qc-int8.onnx ort-int8.onnx --headers onnxruntime/include

The models have one float input of a fixed shape. The library of ONNX Runtime is that of its Python
package, which lacks onnxruntime_c_api.h: take that from any of its releases up to this one.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from harness import options
from harness.programs import run_program
from harness.table import print_table

SOURCES = Path(__file__).with_name("first_result")
CC = Path("clang-19")
MB = 1e6

Command = Sequence[str | Path]


def build_for_qc(arguments: argparse.Namespace, work: Path) -> Path:
    compiling = run_program(arguments.bin / "qc-compile", arguments.qc_model, "-o", work)
    library = work / "libnet.a"
    print(f"qc-compile: {compiling.seconds:.1f} s, {library.stat().st_size / MB:.1f} MB")
    for line in run_program(Path("llvm-size-19"), "-A", library).output.splitlines():
        if "(ex " in line:
            member = line.split()[0]
        elif line.startswith(".text "):
            print(f"machine code in {member}: {int(line.split()[1]) / 1e3:.0f} kB")
    run_program(CC, "-O2", "-I", work, SOURCES / "qc.c", library, "-o", work / "qc")
    return work / "qc"


def build_for_onnxruntime(arguments: argparse.Namespace, work: Path) -> tuple[Path, Path]:
    """Returns the program and its library."""
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (work / "libonnxruntime.so.1").symlink_to(library)
    flags = "-O2", "-I", arguments.headers, f"-Wl,-rpath,{work}"
    run_program(CC, *flags, SOURCES / "onnxruntime.c", library, "-o", work / "onnxruntime")
    return work / "onnxruntime", library


def optimize_ahead(model: Path, output: Path) -> Path:
    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = str(output)
    settings.log_severity_level = 3
    onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    return output


def reports_of(command: Command) -> list[list[float]]:
    """Each has the time, the peak of resident memory and the heap in use."""
    output = run_program(Path(command[0]), *command[1:]).output
    return [list(map(float, line.split())) for line in output.splitlines()]


def first_result(command: Command, uncached: Sequence[Path]) -> tuple[float, float]:
    for path in uncached:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.monotonic()
    end, peak, _ = reports_of(command)[0]
    return end - start, peak


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("qc_model", type=Path)
    parser.add_argument("onnxruntime_model", type=Path)
    parser.add_argument("--headers", type=Path, required=True, metavar="DIR")
    parser.add_argument("--bin", type=Path, default=options.BUILD_FOLDER / "bin", metavar="DIR")
    parser.add_argument("--cold", action="store_true", help="read all files from the disk")
    options.add_timing(parser, rounds=11)
    options.add_counts(parser, ("--runs", 10_000, "runs that must leak nothing"))
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        ours = build_for_qc(arguments, work)
        theirs, library = build_for_onnxruntime(arguments, work)
        plain = arguments.onnxruntime_model
        optimized = optimize_ahead(plain, work / "model.ort")
        uncached = [ours, library, plain, optimized] if arguments.cold else []
        cells = []
        for threads in map(str, arguments.threads):
            commands: dict[str, Command] = {
                "qc": [ours, threads, "1", "1"],
                "ONNX Runtime": [theirs, threads, plain],
                "ONNX Runtime, optimized ahead": [theirs, threads, optimized],
            }
            rounds = [
                [first_result(command, uncached) for command in commands.values()]
                for _ in range(arguments.rounds)
            ]
            for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
                seconds, peak = map(statistics.median, zip(*results, strict=True))
                cells.append((name, threads, f"{1e3 * seconds:.0f}", f"{peak / MB:.0f}"))
        print_table(("engine", "threads", "first result, ms", "peak, MB"), cells, text_columns=1)

        contexts = min(arguments.runs, 100)
        # glibc counts what it keeps in a thread's cache as in use.
        os.environ["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
        _, first, *later = reports_of([ours, "0", str(contexts), str(arguments.runs // contexts)])
        _, peak, heap = (later or [first])[-1]
        print(
            f"Over {arguments.runs} runs in {contexts} contexts, after the first context the heap "
            f"grew by {heap - first[2]:.0f} bytes and the peak by {peak - first[1]:.0f}."
        )
    return 0


if __name__ == "__main__":
    options.run_main(main)
