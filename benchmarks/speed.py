#!/usr/bin/env python3
"""Time qc beside its peers, in float and int8, on the same models and inputs.

Example:
    benchmarks/speed.py --models build/models --data DIR --peers onnxruntime --only resnet18

Images are 224x224, and texts are 128 tokens long.
Exits with 1 if qc could not run a model. A peer that cannot is listed with the reason.
"""

import argparse
import dataclasses
import functools
import importlib.metadata
import json
import sys
from collections.abc import Sequence

from harness import cache, catalog, options
from harness.engine import PRECISIONS, Engine
from harness.engines import PEERS, load_peers
from harness.engines.onnxruntime import load_onnx
from harness.engines.qc import Qc
from harness.fidelity import collect_outputs
from harness.models import Model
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
    options.add_timing(parser)
    add("--precision", choices=PRECISIONS, help="time only this one (default: both)")
    add("--all-modes", action="store_true", help="report every mode, not each peer's fastest")
    options.add_counts(
        parser,
        ("--calibration-samples", 200, "samples that qc calibrates on"),
        ("--peer-samples", 64, "the same for the peers, whose speed does not depend on it"),
        ("--evaluation-samples", 16, "samples that SQNR is measured on"),
    )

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
    samples = functools.partial(catalog.timed_samples, model, arguments.data, work=arguments.work)
    for_qc = samples("calibration", arguments.calibration_samples)
    for_peers = samples("calibration", arguments.peer_samples)
    evaluation = samples("held-out", arguments.evaluation_samples)
    print(model.name, file=sys.stderr)
    reference = collect_outputs(load_onnx(model.path, threads=1), evaluation)

    entrants = [
        Entrant(engine, cache.plan_job(arguments.work, engine, mode, model, calibration))
        for engine in engines
        for calibration in [for_qc if engine.name == Qc.name else for_peers]
        for mode in engine.modes_for(model)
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
        }
        | {
            engine.name: f"its adapter converts only {engine.scope}"
            for engine in engines
            if not engine.modes_for(model)
        },
    )


def main() -> int:
    arguments = parse_arguments()
    models = map(catalog.open_model, options.chosen_models(arguments, catalog.TIMED))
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
