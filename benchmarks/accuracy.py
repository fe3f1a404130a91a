#!/usr/bin/env python3
"""Measure what qc's default quantization costs in accuracy, beside ONNX Runtime and NNCF.

Example:
    benchmarks/accuracy.py --models build/models --data DIR --only resnet18 --parts fidelity,tasks

Parts:
    fidelity  SQNR beside the other quantizers', and the shares of integer multiply-adds
    tasks     top-1, perplexity, word error rate and so on, against the float model
    export    the SQNR of qc's file in ONNX Runtime, with its optimizer on and off
    cost      the time and memory of qc-quantize, and whether it writes the same bytes twice

All that does not depend on qc is kept in the work folder, so only the first run is long.
Exits with 1 if a target is missed.
"""

import argparse
import dataclasses
import functools
import json
import shlex
from collections.abc import Callable, Sequence

from harness import catalog, options
from harness.engines.qc import Qc
from harness.errors import BenchmarkError, one_line
from harness.parts import Part, Row
from harness.parts.cost import Cost
from harness.parts.export import Export
from harness.parts.fidelity import Fidelity
from harness.parts.scores import Scores
from harness.subject import Subject
from harness.trial import Trial

PARTS = ("fidelity", "tasks", "export", "cost")


def parse_arguments() -> argparse.Namespace:
    parser = options.common_parser(__doc__)
    add = parser.add_argument
    add("--parts", type=options.names, default=PARTS, metavar="PART,...", help="(default: all)")
    add("--all-peers", action="store_true", help="also run the peers on models with no target")
    add(
        "--quantize-options",
        type=shlex.split,
        default=[],
        metavar="TEXT",
        help="more options for qc-quantize, as in --quantize-options='--schema symmetric'",
    )
    options.add_counts(
        parser,
        ("--threads", 2, "threads for each engine"),
        ("--task-items", None, "photos, sentences, passages or clips that a task is scored on"),
    )
    add(
        "--export-samples",
        type=options.positive,
        metavar="N",
        help="held-out samples that ONNX Runtime runs qc's file on (default: mostly a quarter)",
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part not in PARTS:
            parser.error(f"unknown part '{part}'; choose from {', '.join(PARTS)}")
    return arguments


def subjects_by_name(arguments: argparse.Namespace) -> Callable[[str], Subject]:
    """A model is quantized once, however many parts and tasks use it."""
    qc = Qc(arguments.bin, arguments.reuse_quantized)

    @functools.cache
    def subject_named(name: str) -> Subject:
        (path,) = catalog.find_models(arguments.models, arguments.data, catalog.CATALOG, [name])
        trial = Trial(catalog.open_model(path), arguments.data, arguments.work, arguments.threads)
        return Subject(trial, qc, arguments.quantize_options)

    return subject_named


def measure(part: Part, subject: Subject) -> Row:
    try:
        row = part.measure(subject)
    except Exception as error:  # The errors of onnx and onnxruntime have no common base.
        row = Row(subject.trial.model.name, misses=["error"], note=one_line(error))
    subject.trial.say(" | ".join(filter(None, (*part.cells(row)[1:], row.note))))
    return row


def as_json(part: Part, rows: Sequence[Row]) -> dict[str, object]:
    medians = part.medians(rows)
    return {
        "rows": [dataclasses.asdict(row) for row in rows],
        "medians": [dataclasses.asdict(median) | {"passed": median.passed} for median in medians],
    }


def main() -> int:
    arguments = parse_arguments()
    subject_named = subjects_by_name(arguments)
    known = (
        Fidelity(arguments.all_peers),
        Scores(subject_named, arguments.task_items),
        Export(arguments.export_samples),
        Cost(),
    )
    parts = {name: part for name, part in zip(PARTS, known, strict=True) if name in arguments.parts}

    results: dict[Part, list[Row]] = {part: [] for part in parts.values()}
    for path in options.chosen_models(arguments, catalog.CATALOG):
        for part, rows in results.items():
            if part.covers(path.stem):
                rows.append(measure(part, subject_named(path.stem)))
    if not any(results.values()):
        raise BenchmarkError("none of these parts covers any of these models")

    if arguments.json:
        print(json.dumps({name: as_json(p, results[p]) for name, p in parts.items()}, indent=2))
    else:
        for part, rows in results.items():
            if rows:
                part.print(rows)

    medians = (median for part, rows in results.items() for median in part.medians(rows))
    missed = any(row.misses for rows in results.values() for row in rows)
    return 1 if missed or any(m.models == m.of and not m.passed for m in medians) else 0


if __name__ == "__main__":
    options.run_main(main)
