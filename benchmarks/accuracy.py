#!/usr/bin/env python3
"""Measure what qc's default int8 quantization costs in accuracy, and check the file it writes.

Example:
    benchmarks/accuracy.py --models build/models --data DIR --only resnet18,resnet50

The reference is the float model in ONNX Runtime. Exits with 1 if the quantized file fails the
onnx package's checker or cannot be run.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from harness import cache, catalog, options
from harness.engine import Precision
from harness.engines.onnxruntime import load_onnx
from harness.engines.qc import Qc, quantized_file
from harness.errors import BenchmarkError, one_line
from harness.fidelity import collect_outputs, sqnr_db
from harness.makers import Request
from harness.makers.photos import Photos, Pixels, read_labels
from harness.models import Model
from harness.samples import Split, Tensor
from harness.table import print_table


@dataclass(frozen=True)
class Accuracy:
    """One model's results. Top-1 figures are percentages, and absent for untrained weights."""

    model: str
    samples: int
    float_top1: float | None
    int8_top1: float | None
    agreement: float
    int8_sqnr_db: float
    int8_in_onnxruntime_sqnr_db: float
    float_sqnr_db: float


def parse_arguments() -> argparse.Namespace:
    parser = options.common_parser(__doc__)
    options.add_counts(
        parser,
        ("--threads", 2, "threads for each engine"),
        ("--calibration-samples", None, "photos to calibrate on"),
        ("--evaluation-samples", None, "photos to measure on"),
    )
    return parser.parse_args()


def check_and_run(path: Path, photos: Photos, threads: int) -> Tensor:
    """Check an ONNX file in full, and return its outputs in ONNX Runtime."""
    try:
        onnx.checker.check_model(path, full_check=True)
        return collect_outputs(load_onnx(path, threads), photos)
    except Exception as error:  # Neither package's errors have a common base.
        raise BenchmarkError(f"{path}: {one_line(error)}") from error


def find_photos(data: Path, split: Split, model: Model, limit: int | None) -> Photos:
    pixels = catalog.CATALOG[model.name].make
    assert isinstance(pixels, Pixels)
    return pixels(Request(model, data, split, limit or sys.maxsize))


def measure(model: Model, arguments: argparse.Namespace) -> Accuracy:
    calibration = find_photos(arguments.data, "calibration", model, arguments.calibration_samples)
    evaluation = find_photos(arguments.data, "held-out", model, arguments.evaluation_samples)
    labels = read_labels(arguments.data, evaluation)

    qc = Qc(arguments.bin, arguments.reuse_quantized)
    jobs = {
        mode.precision: cache.plan_job(arguments.work, qc, mode, model, calibration)
        for mode in qc.modes
    }
    outputs: dict[Precision, Tensor] = {}
    for precision, job in jobs.items():
        print(f"{model.name}: qc {precision}", file=sys.stderr)
        qc.build(job)
        outputs[precision] = collect_outputs(qc.load(job, arguments.threads), evaluation)
    print(f"{model.name}: ONNX Runtime", file=sys.stderr)
    reference = check_and_run(model.path, evaluation, arguments.threads)
    exported = check_and_run(quantized_file(jobs["int8"]), evaluation, arguments.threads)

    float_classes, int8_classes = reference.argmax(axis=1), outputs["int8"].argmax(axis=1)
    return Accuracy(
        model=model.name,
        samples=len(evaluation),
        float_top1=100 * float(np.mean(float_classes == labels)) if model.trained else None,
        int8_top1=100 * float(np.mean(int8_classes == labels)) if model.trained else None,
        agreement=100 * float(np.mean(int8_classes == float_classes)),
        int8_sqnr_db=sqnr_db(reference, outputs["int8"]),
        int8_in_onnxruntime_sqnr_db=sqnr_db(reference, exported),
        float_sqnr_db=sqnr_db(reference, outputs["float"]),
    )


def print_results(results: Sequence[Accuracy]) -> None:
    def percent(value: float | None) -> str:
        return "untrained" if value is None else f"{value:.2f}%"

    header = (
        "model",
        "photos",
        "float top-1",
        "int8 top-1",
        "agreement",
        "int8 SQNR, dB",
        "same file in ONNX Runtime, dB",
        "qc's float SQNR, dB",
    )
    rows = [
        (
            result.model,
            str(result.samples),
            percent(result.float_top1),
            percent(result.int8_top1),
            percent(result.agreement),
            f"{result.int8_sqnr_db:.1f}",
            f"{result.int8_in_onnxruntime_sqnr_db:.1f}",
            f"{result.float_sqnr_db:.1f}",
        )
        for result in results
    ]
    print_table(header, rows, text_columns=1)
    print("\nEach of these quantized files passes onnx.checker with full_check.")


def main() -> int:
    arguments = parse_arguments()
    models = list(map(catalog.open_model, options.chosen_models(arguments, catalog.CLASSIFIERS)))
    results = []
    for model in models:
        try:
            results.append(measure(model, arguments))
        except BenchmarkError as error:
            print(f"error: {model.name}: {error}", file=sys.stderr)

    if arguments.json:
        print(json.dumps([dataclasses.asdict(result) for result in results], indent=2))
    elif results:
        print_results(results)
    return 0 if len(results) == len(models) else 1


if __name__ == "__main__":
    options.run_main(main)
