#!/usr/bin/env python3
"""Time the small trained models beside ONNX Runtime's best, whether that is float or int8.

Example:
    benchmarks/small.py --models build/models --data DIR --only fastestdet

A streaming model's time is that of one step. Both engines are called from Python.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
from dataclasses import dataclass
from pathlib import Path

from harness import cache, catalog, options
from harness.engine import BuildTimes, Job, Mode, Runner
from harness.engines import onnxruntime as ort
from harness.engines.qc import Prebuilt, Qc
from harness.engines.qc_library import CompiledModel, CompiledPlayer
from harness.race import Entrant, race, raise_failure
from harness.samples import write_samples
from harness.speed_report import processor_name
from harness.streams import OnnxPlayer, Player
from harness.subject import Subject
from harness.table import print_table
from harness.trial import Trial

PEER_CALIBRATION_RUNS = 32


@dataclass(frozen=True)
class Row:
    model: str
    threads: int
    qc_ms: float
    onnxruntime_ms: float
    onnxruntime_mode: str

    @property
    def speed_up(self) -> float:
        return self.onnxruntime_ms / self.qc_ms


def stepping(player: Player) -> Runner:
    return lambda sample: next(iter(player.step(sample).values()))


def onnx_player(path: Path, job: Job, threads: int) -> OnnxPlayer:
    session = ort.open_session(path, threads, sizes=job.model.sizes)
    return OnnxPlayer(session, job.model, catalog.CATALOG[job.model.name].settings)


class QcSteps(Prebuilt):
    def load(self, job: Job, threads: int) -> Runner:
        library = CompiledModel(job.folder / "libnet.so", threads)
        settings = catalog.CATALOG[job.model.name].settings
        return stepping(CompiledPlayer(library, job.model, settings))


class PeerSteps(ort.OnnxRuntime):
    modes = (*ort.CNN_RECIPES, Mode("int8", "dynamic-per-tensor"))

    def build(self, job: Job) -> BuildTimes:
        feeds = onnx_player(job.model.path, job, 1).feeds(job.calibration)
        whole = write_samples(job.folder / "feeds", itertools.islice(feeds, PEER_CALIBRATION_RUNS))
        return super().build(dataclasses.replace(job, calibration=whole))

    def load(self, job: Job, threads: int) -> Runner:
        return stepping(onnx_player(ort.built_file(job), job, threads))


def measure(path: Path, arguments: argparse.Namespace) -> list[Row]:
    model = catalog.open_model(path)
    trial = Trial(model, arguments.data, arguments.work, max(arguments.threads))
    subject = Subject(trial, Qc(arguments.bin, arguments.reuse_quantized))
    first = next(iter(trial.held_out))
    if trial.settings.state:
        first = {name: steps[len(steps) // 2] for name, steps in first.items()}
    step = write_samples(trial.folder("step"), [first])
    ours = Entrant(QcSteps(), Job(model, Mode("int8"), step, subject.library.parent))
    theirs = [
        Entrant(
            PeerSteps(), cache.plan_job(arguments.work, PeerSteps(), mode, model, trial.calibration)
        )
        for mode in PeerSteps.modes
    ]
    for entrant in theirs:
        entrant.build()
    rows = []
    for threads in arguments.threads:
        lanes = race(
            [ours, *theirs], step, None, threads=threads, rounds=arguments.rounds, all_modes=False
        )
        # A mode that cannot quantize the model drops out, but float always runs.
        raise_failure([ours, theirs[0]])
        best = min(lanes[1:], key=lambda lane: lane.median_ms)
        mode = best.entrant.job.mode
        name = mode.precision if mode.precision == "float" else mode.name
        rows.append(Row(model.name, threads, lanes[0].median_ms, best.median_ms, name))
    return rows


def main() -> int:
    parser = options.common_parser(__doc__)
    options.add_timing(parser, rounds=3)
    arguments = parser.parse_args()
    names = [path.stem for path in sorted((arguments.data / "models").glob("*.onnx"))]
    paths = options.chosen_models(arguments, [name for name in names if name in catalog.CATALOG])
    rows = [row for path in paths for row in measure(path, arguments)]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
        return 0
    print(f"Processor: {processor_name()}\nMedians, in ms.\n")
    cells = [
        (
            row.model,
            row.onnxruntime_mode,
            str(row.threads),
            f"{row.qc_ms:.3f}",
            f"{row.onnxruntime_ms:.3f}",
            f"{row.speed_up:.2f}x",
        )
        for row in rows
    ]
    print_table(
        ("model", "best mode", "threads", "qc", "ONNX Runtime", "qc's speed-up"),
        cells,
        text_columns=2,
    )
    for threads in arguments.threads:
        mean = statistics.geometric_mean(row.speed_up for row in rows if row.threads == threads)
        print(f"- geometric mean at {threads}: {mean:.2f}x")
    return 0


if __name__ == "__main__":
    options.run_main(main)
