#!/usr/bin/env python3
"""Time qc beside its peers, in float and int8, on the same models and inputs.

Example:
    benchmarks/speed.py --models build/models --data DIR --peers onnxruntime --only resnet18

Exits with 1 if qc could not run a model. A peer that cannot is listed with the reason.
"""

import argparse
import dataclasses
import importlib.metadata
import json
import sys
from collections.abc import Sequence

from harness import cache, options
from harness.engine import PRECISIONS, Engine
from harness.engines import PEERS, load_peers
from harness.engines.onnxruntime import load_onnx
from harness.engines.qc import Qc
from harness.fidelity import collect_outputs
from harness.models import Model, find_models
from harness.photos import find_photos
from harness.race import Entrant, race
from harness.speed_report import (
    ModelReport,
    SpeedReport,
    print_model,
    print_preamble,
    processor_name,
    rows_of,
)


def parse_arguments() -> argparse.Namespace:
    parser = options.common_parser(__doc__)
    add = parser.add_argument
    add(
        "--peers",
        type=options.names,
        default=["onnxruntime"],
        metavar="PEER,...",
        help=f"'all', 'none', or any of {', '.join(PEERS)} (default: onnxruntime)",
    )
    add(
        "--threads",
        type=lambda text: [options.positive(count) for count in text.split(",")],
        default=[1, 2],
        metavar="N,...",
        help="thread counts (default: 1,2)",
    )
    add("--precision", choices=PRECISIONS, help="time only this one (default: both)")
    add("--all-modes", action="store_true", help="report every mode, not each peer's fastest")
    for option, default, meaning in (
        ("--rounds", 20, "turns that each engine gets"),
        ("--calibration-samples", 64, "photos that each engine calibrates on"),
        ("--evaluation-samples", 16, "photos that SQNR is measured on"),
    ):
        text = f"{meaning} (default: {default})"
        add(option, type=options.positive, default=default, metavar="N", help=text)

    arguments = parser.parse_args()
    if arguments.peers == ["all"]:
        arguments.peers = list(PEERS)
    elif arguments.peers == ["none"]:
        arguments.peers = []
    for peer in arguments.peers:
        if peer not in PEERS:
            parser.error(f"unknown peer '{peer}'; choose from {', '.join(PEERS)}")
    return arguments


def benchmark(
    model: Model, engines: Sequence[Engine], arguments: argparse.Namespace
) -> ModelReport:
    calibration = find_photos(arguments.data, "calibration", model, arguments.calibration_samples)
    evaluation = find_photos(arguments.data, "evaluation", model, arguments.evaluation_samples)
    print(model.name, file=sys.stderr)
    reference = collect_outputs(load_onnx(model.path, threads=1), evaluation)

    entrants = [
        Entrant(engine, cache.plan_job(arguments.work, engine, mode, model, calibration))
        for engine in engines
        for mode in engine.modes
        if arguments.precision in (None, mode.precision)
    ]
    for entrant in entrants:
        entrant.build()

    rows = []
    for threads in arguments.threads:
        print(f"  timing at {threads} thread{'s' if threads > 1 else ''}", file=sys.stderr)
        lanes = race(
            entrants,
            evaluation,
            reference,
            threads=threads,
            rounds=arguments.rounds,
            all_modes=arguments.all_modes,
        )
        rows += rows_of(lanes, threads)

    return ModelReport(
        model=model.name,
        trained=model.trained,
        rows=rows,
        qc_build_seconds={
            entrant.job.mode.precision: entrant.build_times
            for entrant in entrants
            if entrant.engine.name == Qc.name and entrant.build_times
        },
        failures={
            " ".join((*entrant.category, entrant.job.mode.name)): entrant.failure
            for entrant in entrants
            if entrant.failure
        },
    )


def main() -> int:
    arguments = parse_arguments()
    models = find_models(arguments.models, arguments.only)
    peers, absent_peers = load_peers(arguments.peers)
    versions = {name: importlib.metadata.version(name) for peer in peers for name in peer.packages}
    engines = [Qc(arguments.bin, arguments.reuse_quantized), *peers]

    report = SpeedReport(processor_name(), versions, absent_peers, models=[])
    if not arguments.json:
        print_preamble(report)
    for model in models:
        report.models.append(benchmark(model, engines, arguments))
        if not arguments.json:
            print_model(report.models[-1])
    if arguments.json:
        print(json.dumps(dataclasses.asdict(report), indent=2))

    failed_engines = {name.split()[0] for result in report.models for name in result.failures}
    return 1 if Qc.name in failed_engines else 0


if __name__ == "__main__":
    options.run_main(main)
