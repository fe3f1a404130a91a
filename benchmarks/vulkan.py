#!/usr/bin/env python3
"""Time qc's Vulkan backend beside ncnn's, on the best Vulkan device of this machine.

Example:
    benchmarks/vulkan.py --models build/models --data DIR --only resnet18,mobilenetv2

ncnn's Python package has no quantizer, so it runs the faster of float32 and float16.
"""

import dataclasses
import json
from pathlib import Path

from harness import catalog, options
from harness.engine import Job, Mode
from harness.engines.ncnn import Ncnn
from harness.engines.qc import Qc
from harness.models import Model
from harness.programs import Run
from harness.settings import Settings
from harness.table import print_table
from speed import benchmark


class QcOnVulkan(Qc):
    modes = transformer_modes = (Mode("int8", "vulkan"),)

    def call(self, tool: str, model: Model, settings: Settings, *arguments: str | Path) -> Run:
        return super().call(tool, model, settings, *arguments, "--backend", "vulkan")


class NcnnOnVulkan(Ncnn):
    modes = (Mode("float", "vulkan"), Mode("float", "vulkan-float16"))

    def settings(self, job: Job) -> dict[str, bool]:
        halves = ("fp16_packed", "fp16_storage", "fp16_arithmetic")
        uses_halves = job.mode.name.endswith("float16")
        return super().settings(job) | dict.fromkeys(halves, uses_halves) | {"vulkan_compute": True}


def main() -> int:
    parser = options.common_parser(__doc__)
    options.add_counts(parser, ("--rounds", 3, "turns that each engine gets"))
    parser.set_defaults(
        threads=[1],
        precision=None,
        all_modes=True,
        calibration_samples=200,
        peer_samples=64,
        evaluation_samples=2,
    )
    arguments = parser.parse_args()
    engines = [QcOnVulkan(arguments.bin, arguments.reuse_quantized), NcnnOnVulkan()]
    reports = [
        benchmark(catalog.open_model(path), engines, arguments)
        for path in options.chosen_models(arguments, catalog.TIMED)
    ]
    if arguments.json:
        print(json.dumps(list(map(dataclasses.asdict, reports)), indent=2))
        return 0
    cells = []
    for report in reports:
        ours = [row.median_ms for row in report.rows if row.engine == Qc.name]
        for row in report.rows:
            speedup = f"{row.median_ms / ours[0]:.2f}x" if ours and row.engine != Qc.name else ""
            figures = f"{row.median_ms:.2f}", speedup, f"{row.sqnr_db:.1f}"
            cells.append((report.model, row.engine, row.mode, *figures))
        for entrant, reason in report.failures.items():
            print(f"- {report.model}: {entrant} cannot run: {reason}")
    print_table(
        ("model", "engine", "mode", "ms", "qc's speed-up", "SQNR, dB"), cells, text_columns=3
    )
    return 0


if __name__ == "__main__":
    options.run_main(main)
