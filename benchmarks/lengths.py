#!/usr/bin/env python3
"""Compare a text model compiled once for all lengths with builds for single lengths.

Example:
    benchmarks/lengths.py --models build/models --data DIR

The model (MiniLM, unless --only names others) is profiled on sentences of mixed length and
quantized once. The library for lengths 1..256 is checked at each of them against ONNX Runtime in
float, then timed beside the fixed builds.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import cache, catalog, options
from harness.engine import BuildTimes, Job, Mode, Runner
from harness.engines.onnxruntime import load_onnx
from harness.engines.qc import Prebuilt, Qc, quantized_file
from harness.engines.qc_library import CompiledModel
from harness.fidelity import collect_outputs, sqnr_db
from harness.makers import Request
from harness.makers.text import MAX_TOKENS, Text
from harness.models import Model
from harness.race import Entrant, race, raise_failure
from harness.samples import write_samples
from harness.settings import Settings
from harness.speed_report import processor_name
from harness.table import print_table

TEXT_MODELS = ("minilm", "distilbert-sst2", "bert-base")
TIMED_LENGTHS = (16, 64, 128)
FIXED, RANGED = Mode("int8", "fixed"), Mode("int8", "ranged")


@dataclass(frozen=True)
class Row:
    tokens: int
    threads: int
    fixed_ms: float
    ranged_ms: float
    fixed_sqnr_db: float
    ranged_sqnr_db: float


@dataclass(frozen=True)
class Report:
    model: str
    processor: str
    sentences: int
    distinct_lengths: int
    build_seconds: BuildTimes
    worst_length: int
    worst_sqnr_db: float
    rows: list[Row]


def at_length(model: Model, tokens: int) -> Model:
    return dataclasses.replace(model, sizes=catalog.timed_sizes(model.name, tokens))


def ranged_sizes(model: Model) -> dict[str, int]:
    dims = catalog.CATALOG[model.name].settings.dims
    return {name: model.sizes[name] for name, size in dims.items() if isinstance(size, tuple)}


class Compiled(Prebuilt):
    def load(self, job: Job, threads: int) -> Runner:
        library = CompiledModel(job.folder / "libnet.so", threads)
        if job.mode == RANGED:
            library.resize(ranged_sizes(job.model))
        return library


def build_ranged(qc: Qc, job: Job, samples: Path) -> BuildTimes:
    settings, times = catalog.CATALOG[job.model.name].settings, {}
    if qc.must_quantize(job):
        profile = job.folder / "profile.yaml"
        times["profile"] = qc.call(
            "qc-profile", job.model, settings, "--data", samples, "-o", profile
        ).seconds
        times["quantize"] = qc.quantize(job, settings, "--profile", profile)
    times["compile"] = qc.compile(quantized_file(job), settings, job.folder)
    return times


def sweep(ranged: Job, data: Path) -> dict[int, float]:
    """The SQNR at every length, from one context."""
    text = catalog.CATALOG[ranged.model.name].make
    assert isinstance(text, Text)
    passage = next(text.passages(Request(ranged.model, data, "held-out", 1), MAX_TOKENS))
    reference = load_onnx(ranged.model.path, threads=1)
    library = CompiledModel(ranged.folder / "libnet.so", 1)
    scores = {}
    for tokens in range(1, MAX_TOKENS + 1):
        model = at_length(ranged.model, tokens)
        library.resize(ranged_sizes(model))
        sample = {name: array[:, :tokens] for name, array in passage.items()}
        scores[tokens] = sqnr_db(reference(sample), library(sample))
    return scores


def compare(qc: Qc, ranged: Job, tokens: int, arguments: argparse.Namespace) -> list[Row]:
    print(f"  timing {tokens} tokens", file=sys.stderr)
    model = at_length(ranged.model, tokens)
    fixed = Job(model, FIXED, ranged.calibration, ranged.folder / f"fixed-{tokens}")
    qc.compile(quantized_file(ranged), Settings(dict(model.sizes)), fixed.folder)
    samples = catalog.timed_samples(model, arguments.data, "held-out", 4, arguments.work)
    reference = collect_outputs(load_onnx(model.path, threads=1), samples)
    entrants = [
        Entrant(Compiled(), job) for job in (fixed, dataclasses.replace(ranged, model=model))
    ]
    rows = []
    for threads in arguments.threads:
        lanes = race(
            entrants, samples, reference, threads=threads, rounds=arguments.rounds, all_modes=True
        )
        raise_failure(entrants)
        one, every = lanes
        rows.append(
            Row(tokens, threads, one.median_ms, every.median_ms, one.sqnr_db, every.sqnr_db)
        )
    return rows


def measure(model: Model, arguments: argparse.Namespace) -> Report:
    print(model.name, file=sys.stderr)
    qc = Qc(arguments.bin, arguments.reuse_quantized)
    request = Request(model, arguments.data, "calibration", arguments.calibration_samples)
    with tempfile.TemporaryDirectory() as folder:
        sentences = write_samples(Path(folder), catalog.CATALOG[model.name].make(request))
        lengths = [sample["input_ids"].size for sample in sentences]
        ranged = cache.plan_job(arguments.work, qc, RANGED, model, sentences)
        times = build_ranged(qc, ranged, sentences.path)
    rows = [row for tokens in TIMED_LENGTHS for row in compare(qc, ranged, tokens, arguments)]
    print("  checking every length", file=sys.stderr)
    worst = min(sweep(ranged, arguments.data).items(), key=lambda item: item[1])
    return Report(
        model.name, processor_name(), len(lengths), len(set(lengths)), times, *worst, rows
    )


def print_report(report: Report) -> None:
    print(f"## {report.model} in int8, on {report.processor}\n")
    header = (
        "tokens",
        "threads",
        "fixed, ms",
        "ranged, ms",
        "ranged over fixed",
        "fixed SQNR, dB",
        "ranged SQNR, dB",
    )
    cells = [
        (
            str(row.tokens),
            str(row.threads),
            f"{row.fixed_ms:.2f}",
            f"{row.ranged_ms:.2f}",
            f"{row.ranged_ms / row.fixed_ms - 1:+.1%}",
            f"{row.fixed_sqnr_db:.1f}",
            f"{row.ranged_sqnr_db:.1f}",
        )
        for row in report.rows
    ]
    print_table(header, cells, text_columns=0)
    steps = ", ".join(f"{step} {seconds:.1f} s" for step, seconds in report.build_seconds.items())
    print(f"\n- {report.sentences} sentences of {report.distinct_lengths} lengths: {steps}")
    worst = f"{report.worst_sqnr_db:.1f} dB, at {report.worst_length}"
    print(f"- Lowest SQNR over lengths 1..{MAX_TOKENS}: {worst}\n")


def main() -> int:
    parser = options.common_parser(__doc__)
    parser.set_defaults(only=["minilm"])
    options.add_timing(parser)
    options.add_counts(parser, ("--calibration-samples", 1000, "sentences to profile"))
    arguments = parser.parse_args()
    paths = options.chosen_models(arguments, TEXT_MODELS)
    reports = [measure(catalog.open_model(path), arguments) for path in paths]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(report) for report in reports], indent=2))
    else:
        for report in reports:
            print_report(report)
    return 0


if __name__ == "__main__":
    options.run_main(main)
