#!/usr/bin/env python3
"""Take every kind of model through qc, and compare each step with ONNX Runtime.

Example:
    benchmarks/coverage.py --models build/models --data DIR --only minilm,silero-vad

A model passes if it matches ONNX Runtime in float, quantizes to a file that passes the onnx
package's checker and runs in ONNX Runtime, gives the same bytes on the interpreter and the CPU
backend, and is at most 1 dB below ONNX Runtime's static quantizer, in the better of two settings,
on the same samples. Exits with 1 if any model fails.
"""

import argparse
import dataclasses
import json
import logging
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import onnx

from harness import cache, catalog, options
from harness.engine import Job, Mode
from harness.engines.onnxruntime import PRODUCTS, OnnxRuntime, Static, open_session, quantize_static
from harness.engines.qc import Qc, quantized_file
from harness.errors import BenchmarkError, one_line
from harness.fidelity import worst_sqnr_db
from harness.models import Model, read_model
from harness.samples import SPLITS, Sample, SampleFolder, write_samples
from harness.streams import Player
from harness.table import print_table

MIN_FLOAT_SQNR_DB = 80
ALLOWED_LOSS_DB = 1
# The interpreter is slow, so it gets one sample, or this much of one stream.
INTERPRETED_STEPS = 3
PEER_QUANTIZERS = {"all": Static("QDQ", True), "products": Static("QDQ", True, PRODUCTS)}


@dataclass
class Row:
    """One model's results. Figures are SQNR in dB, and absent where a step failed."""

    model: str
    float_db: float | None = None
    checker: bool | None = None
    same_bytes: bool | None = None
    int8_db: float | None = None
    in_onnxruntime_exact_db: float | None = None
    in_onnxruntime_default_db: float | None = None
    peer_db: dict[str, float] = field(default_factory=dict)
    # Why the peer has no figure, which is no fault of qc's.
    peer_failures: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        print(f"{self.model}: {name}", file=sys.stderr)
        try:
            yield
        except Exception as error:  # The errors of onnx and onnxruntime have no common base.
            self.failures[name] = one_line(error)


class Trial:
    """One model with its samples, and the ways to run it."""

    def __init__(self, model: Model, arguments: argparse.Namespace, scratch: Path) -> None:
        self.model, self.scratch = model, scratch
        self.work, self.threads = arguments.work, arguments.threads
        self.settings = catalog.CATALOG[model.name].settings
        self.qc = Qc(arguments.bin, arguments.reuse_quantized)
        folder = arguments.samples / model.name if arguments.samples else scratch
        if not arguments.samples:
            catalog.write_splits(model, arguments.data, folder)
        self.calibration, self.held_out = (SampleFolder(folder / split) for split in SPLITS)
        if not self.calibration or not self.held_out:
            raise BenchmarkError(f"no samples in {folder}; run benchmarks/samples.py")
        self.reference = self._reference()

    def player(self, path: Path, exact: bool = False) -> Player:
        return Player(open_session(path, self.threads, exact=exact), self.model, self.settings)

    def onnxruntime_db(self, path: Path, exact: bool) -> float:
        return worst_sqnr_db(self.reference, map(self.player(path, exact).results, self.held_out))

    def qc_results(self, model: Model, samples: SampleFolder, backend: str) -> list[Sample]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as results:
            running = ("--backend", backend, "--threads", str(self.threads))
            self.qc.call(
                "qc-run", model, self.settings, *running, "--data", samples.path, "-o", results
            )
            return list(SampleFolder(Path(results)))

    def qc_db(self, model: Model) -> float:
        return worst_sqnr_db(self.reference, self.qc_results(model, self.held_out, "cpu"))

    def quantize(self) -> Model:
        job = cache.plan_job(
            self.work, self.qc, Mode("int8", "coverage"), self.model, self.calibration
        )
        if self.qc.must_quantize(job):
            flags = ("--threads", str(self.threads))
            self.qc.quantize(job, self.settings, *flags, "--data", self.calibration.path)
        return read_model(quantized_file(job))

    def same_bytes(self, model: Model) -> bool:
        sample = next(iter(self.held_out))
        if self.settings.state:
            sample = {name: array[:INTERPRETED_STEPS] for name, array in sample.items()}
        samples = write_samples(self.scratch / "interpreted", [sample])
        interpreted, compiled = (
            [
                {name: array.tobytes() for name, array in result.items()}
                for result in self.qc_results(model, samples, backend)
            ]
            for backend in ("interpreter", "cpu")
        )
        return bool(compiled) and interpreted == compiled

    def peer(self, name: str) -> float | str:
        """The SQNR of one of ONNX Runtime's quantizers, or the reason that it has none."""
        file = self._peer_job(Mode("int8", f"coverage-{name}")).folder / "result.json"
        if not file.exists():
            print(f"{self.model.name}: ONNX Runtime's quantizer, {name}", file=sys.stderr)
            try:
                result: float | str = self._quantize_with_peer(PEER_QUANTIZERS[name])
            except (OSError, MemoryError):
                raise  # These say nothing of the peer, so they must not be kept.
            except Exception as error:
                result = one_line(error)
            file.write_text(json.dumps(result))
        return cast(float | str, json.loads(file.read_text()))

    def _quantize_with_peer(self, static: Static) -> float:
        output = self.scratch / "peer.onnx"
        feeds = self.player(self.model.path).feeds(self.calibration)
        quantize_static(self.model.path, output, feeds, static)
        if all(node.op_type != "DequantizeLinear" for node in onnx.load(output).graph.node):
            raise BenchmarkError("it leaves the whole model in float")
        return self.onnxruntime_db(output, exact=True)

    def _peer_job(self, mode: Mode) -> Job:
        return cache.plan_job(
            self.work, OnnxRuntime(), mode, self.model, self.calibration, self.held_out
        )

    def _reference(self) -> SampleFolder:
        job = self._peer_job(Mode("float", "coverage"))
        if not cache.is_built(job):
            write_samples(job.folder, map(self.player(self.model.path).results, self.held_out))
            cache.mark_built(job)
        return SampleFolder(job.folder)


def check_peer(trial: Trial, row: Row) -> None:
    for name in PEER_QUANTIZERS:
        result = trial.peer(name)
        if isinstance(result, str):
            row.peer_failures[name] = result
        else:
            row.peer_db[name] = result


def check_qc(trial: Trial, row: Row) -> None:
    with row.step("float"):
        row.float_db = trial.qc_db(trial.model)
        if row.float_db < MIN_FLOAT_SQNR_DB:
            raise BenchmarkError(f"under {MIN_FLOAT_SQNR_DB} dB")
    with row.step("quantize"):
        quantized = trial.quantize()
    if "quantize" in row.failures:
        return
    with row.step("checker"):
        row.checker = False
        onnx.checker.check_model(quantized.path, full_check=True)
        row.checker = True
    with row.step("same bytes"):
        row.same_bytes = trial.same_bytes(quantized)
        if not row.same_bytes:
            raise BenchmarkError("the backends differ")
    with row.step("int8"):
        row.int8_db = trial.qc_db(quantized)
        # On all operators the peer scores about 0 dB on transformers, as an output of zeros would.
        bar = max(row.peer_db.values(), default=None)
        if bar is not None and row.int8_db < bar - ALLOWED_LOSS_DB:
            raise BenchmarkError(f"{bar - row.int8_db:.1f} dB below ONNX Runtime's quantizer")
    with row.step("in ONNX Runtime"):
        row.in_onnxruntime_exact_db = trial.onnxruntime_db(quantized.path, exact=True)
        row.in_onnxruntime_default_db = trial.onnxruntime_db(quantized.path, exact=False)


def measure(path: Path, arguments: argparse.Namespace) -> Row:
    row = Row(path.stem)
    arguments.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch, row.step("reference"):
        trial = Trial(catalog.open_model(path), arguments, Path(scratch))
        check_peer(trial, row)
        if not arguments.peer_only:
            check_qc(trial, row)
    return row


def print_rows(rows: Sequence[Row], peer_only: bool) -> None:
    def cell(value: float | bool | None) -> str:
        if isinstance(value, bool):
            return "yes" if value else "NO"
        return "-" if value is None else f"{value:.1f}"

    header = (
        "model",
        "result",
        "float",
        "checker",
        "same bytes",
        "qc int8",
        "peer, all",
        "peer, products",
        "in ORT, exact",
        "in ORT, default",
    )
    passed = "" if peer_only else "pass"
    cells = [
        (
            row.model,
            f"FAIL: {', '.join(row.failures)}" if row.failures else passed,
            *map(cell, (row.float_db, row.checker, row.same_bytes, row.int8_db)),
            *(cell(row.peer_db.get(name)) for name in PEER_QUANTIZERS),
            *map(cell, (row.in_onnxruntime_exact_db, row.in_onnxruntime_default_db)),
        )
        for row in rows
    ]
    print_table(header, cells, text_columns=2)
    print(
        "\nSQNR in dB of the worst output on held-out samples, against ONNX Runtime (ORT) in float."
        "\nThe peer is ORT's static quantizer, per channel and in exact arithmetic, on all the"
        "\noperators that it knows or on products alone. 'In ORT' is qc's file run there.\n"
    )
    for row in rows:
        for step, reason in row.failures.items():
            print(f"- {row.model}, {step}: {reason}")
        for name, reason in row.peer_failures.items():
            print(f"- {row.model} has no 'peer, {name}': {reason}")


def main() -> int:
    parser = options.common_parser(__doc__)
    options.add_counts(parser, ("--threads", 2, "threads for each engine"))
    add = parser.add_argument
    add("--samples", type=Path, metavar="DIR", help="made by samples.py (default: make them)")
    add("--peer-only", action="store_true", help="only measure and keep ONNX Runtime's figures")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # The peer's quantizer warns about each normalization.

    rows = [measure(path, arguments) for path in options.chosen_models(arguments, catalog.CATALOG)]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
    else:
        print_rows(rows, arguments.peer_only)
    return 1 if any(row.failures for row in rows) else 0


if __name__ == "__main__":
    options.run_main(main)
