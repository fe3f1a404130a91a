#!/usr/bin/env python3
"""Take every kind of model through qc, and check each step.

Example:
    benchmarks/coverage.py --models build/models --data DIR --only minilm,silero-vad

A model passes if it matches ONNX Runtime in float, and quantizes to a file that passes the onnx
package's checker and gives the same bytes on the interpreter and the CPU backend. accuracy.py says
how good that file is. Exits with 1 if any model fails.
"""

import argparse
import dataclasses
import itertools
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from harness import catalog, options
from harness.engines.qc import Qc
from harness.errors import BenchmarkError, one_line
from harness.fidelity import worst_sqnr_db
from harness.models import Model, read_model
from harness.samples import Sample, SampleFolder, write_samples
from harness.subject import Subject
from harness.table import print_table
from harness.trial import Trial

MIN_FLOAT_SQNR_DB = 80
FLOAT_SAMPLES = 8
# The interpreter is slow, so it gets one sample, or this much of one stream.
INTERPRETED_STEPS = 3


@dataclass
class Row:
    """One model's results, which are absent where a step failed."""

    model: str
    float_db: float | None = None
    checker: bool | None = None
    same_bytes: bool | None = None
    failures: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        print(f"{self.model}: {name}", file=sys.stderr)
        try:
            yield
        except Exception as error:  # The errors of onnx and onnxruntime have no common base.
            self.failures[name] = one_line(error)


def qc_results(
    subject: Subject, model: Model, samples: Iterable[Sample], backend: str
) -> list[Sample]:
    trial = subject.trial
    with tempfile.TemporaryDirectory(dir=trial.work) as scratch:
        data, results = write_samples(Path(scratch, "in"), samples), Path(scratch, "out")
        running = ("--backend", backend, "--threads", str(trial.threads))
        subject.qc.call(
            "qc-run", model, trial.settings, *running, "--data", data.path, "-o", results
        )
        return list(SampleFolder(results))


def float_db(subject: Subject) -> float:
    trial = subject.trial
    results = qc_results(
        subject, trial.model, itertools.islice(trial.held_out, FLOAT_SAMPLES), "cpu"
    )
    return worst_sqnr_db(itertools.islice(trial.reference, FLOAT_SAMPLES), results)


def same_bytes(subject: Subject, model: Model) -> bool:
    sample = next(iter(subject.trial.held_out))
    if subject.trial.settings.state:
        sample = {name: array[:INTERPRETED_STEPS] for name, array in sample.items()}
    interpreted, compiled = (
        [
            {name: array.tobytes() for name, array in result.items()}
            for result in qc_results(subject, model, [sample], backend)
        ]
        for backend in ("interpreter", "cpu")
    )
    return bool(compiled) and interpreted == compiled


def measure(path: Path, arguments: argparse.Namespace) -> Row:
    row = Row(path.stem)
    trial = Trial(catalog.open_model(path), arguments.data, arguments.work, arguments.threads)
    subject = Subject(trial, Qc(arguments.bin, arguments.reuse_quantized))
    with row.step("float"):
        row.float_db = float_db(subject)
        if row.float_db < MIN_FLOAT_SQNR_DB:
            raise BenchmarkError(f"under {MIN_FLOAT_SQNR_DB} dB")
    with row.step("quantize"):
        quantized = read_model(subject.file)
    if "quantize" in row.failures:
        return row
    with row.step("checker"):
        row.checker = False
        onnx.checker.check_model(quantized.path, full_check=True)
        row.checker = True
    with row.step("same bytes"):
        row.same_bytes = same_bytes(subject, quantized)
        if not row.same_bytes:
            raise BenchmarkError("the backends differ")
    return row


def print_rows(rows: Sequence[Row]) -> None:
    def cell(value: float | bool | None) -> str:
        if isinstance(value, bool):
            return "yes" if value else "NO"
        return "-" if value is None else f"{value:.1f}"

    header = ("model", "result", "SQNR in float, dB", "checker", "same bytes")
    cells = [
        (
            row.model,
            f"FAIL: {', '.join(row.failures)}" if row.failures else "pass",
            *map(cell, (row.float_db, row.checker, row.same_bytes)),
        )
        for row in rows
    ]
    print_table(header, cells, text_columns=2)
    print()
    for row in rows:
        for step, reason in row.failures.items():
            print(f"- {row.model}, {step}: {reason}")


def main() -> int:
    parser = options.common_parser(__doc__)
    options.add_counts(parser, ("--threads", 2, "threads for each engine"))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    rows = [measure(path, arguments) for path in options.chosen_models(arguments, catalog.CATALOG)]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
        print_rows(rows)
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    options.run_main(main)
