"""Times engines against each other on one model, in short interleaved rounds."""

import math
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from harness import cache
from harness.engine import BuildTimes, Engine, Job, Precision
from harness.errors import BenchmarkError
from harness.fidelity import sqnr_db
from harness.samples import Samples, Tensor
from harness.worker import Session, Worker

ROUND_SECONDS = 0.06
# Rounds in which all of an engine's modes run, to find its fastest.
TRIAL_ROUNDS = 5


@dataclass
class Entrant:
    """One engine in one mode. Once it has a failure, it takes no further part."""

    engine: Engine
    job: Job
    build_times: BuildTimes = field(default_factory=dict)
    failure: str | None = None

    @property
    def category(self) -> tuple[str, Precision]:
        return self.engine.name, self.job.mode.precision

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except BenchmarkError as error:
            self.failure = str(error)

    def build(self) -> None:
        if cache.is_built(self.job.folder):
            return
        print("  building", *self.category, self.job.mode.name, file=sys.stderr)
        with self.recording_failure(), closing(Worker(self.engine, self.job)) as worker:
            self.build_times = worker.call(Session.build)


def raise_failure(entrants: Sequence[Entrant]) -> None:
    for entrant in entrants:
        if entrant.failure:
            name = f"{entrant.engine.name} {entrant.job.mode.name}"
            raise BenchmarkError(f"{name}: {entrant.failure}")


@dataclass
class Lane:
    """An entrant that is loaded at one thread count, and what has been measured of it."""

    entrant: Entrant
    worker: Worker
    sqnr_db: float
    milliseconds: list[float] = field(default_factory=list)

    @property
    def median_ms(self) -> float:
        return statistics.median(self.milliseconds)


def time_interleaved(lanes: Sequence[Lane], rounds: int) -> list[Lane]:
    """Time the lanes afresh, and return those that did not fail."""
    for lane in lanes:
        lane.milliseconds.clear()
    for number in range(rounds):
        # Alternating the order cancels a steady drift in the machine's speed.
        for lane in reversed(lanes) if number % 2 else lanes:
            if lane.entrant.failure is None:
                with lane.entrant.recording_failure():
                    lane.milliseconds += lane.worker.call(Session.time_round, ROUND_SECONDS)
    return [lane for lane in lanes if lane.entrant.failure is None]


def fastest_modes(lanes: Sequence[Lane], trial_rounds: int) -> list[Lane]:
    """Keep one lane for each engine and precision."""
    finalists = []
    for category in dict.fromkeys(lane.entrant.category for lane in lanes):
        rivals = [lane for lane in lanes if lane.entrant.category == category]
        if len(rivals) > 1:
            rivals = sorted(time_interleaved(rivals, trial_rounds), key=lambda lane: lane.median_ms)
        finalists += rivals[:1]
    return finalists


def race(
    entrants: Sequence[Entrant],
    samples: Samples,
    reference: Tensor | None,
    *,
    threads: int,
    rounds: int,
    all_modes: bool,
) -> list[Lane]:
    """Measure speed, and fidelity on `samples` if there is a `reference` of float outputs."""
    with ExitStack() as workers:
        lanes = []
        for entrant in entrants:
            if entrant.failure is None:
                worker = workers.enter_context(closing(Worker(entrant.engine, entrant.job)))
                with entrant.recording_failure():
                    outputs = worker.call(Session.load, threads, samples)
                    db = math.nan if reference is None else sqnr_db(reference, outputs)
                    lanes.append(Lane(entrant, worker, db))
        if not all_modes:
            lanes = fastest_modes(lanes, min(rounds, TRIAL_ROUNDS))
        return time_interleaved(lanes, rounds)
