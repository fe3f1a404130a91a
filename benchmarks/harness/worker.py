"""A process for one engine, frozen whenever it has nothing to do.

Thread pools spin after a run, which would slow whichever engine is timed next, and turning the
spinning off would slow the engine itself. A stopped process takes no time from anyone. It also
keeps each engine's OpenMP runtime, chatter and crashes away from the others.
"""

import ctypes
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar, cast

from harness import cache
from harness.engine import BuildTimes, Engine, Job, Runner
from harness.errors import BenchmarkError, one_line
from harness.fidelity import collect_outputs
from harness.samples import Sample, Samples, Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

PR_SET_PDEATHSIG = 1
MIN_RUNS_PER_ROUND = 3
SHUTDOWN_SECONDS = 5


class Session:
    """The worker's own side: the methods that `Worker.call` can run."""

    run: Runner
    sample: Sample

    def __init__(self, engine: Engine, job: Job) -> None:
        self.engine = engine
        self.job = job

    def build(self) -> BuildTimes:
        return cache.build(self.engine, self.job)

    def load(self, threads: int, samples: Samples) -> Tensor:
        """Load the model and return its outputs for the samples, which also warms it up."""
        self.run = self.engine.load(self.job, threads)
        self.sample = next(iter(samples))
        return collect_outputs(self.run, samples)

    def time_round(self, seconds: float) -> list[float]:
        """The milliseconds of each run in a round about `seconds` long."""
        self.run(self.sample)  # Untimed: refills the caches and wakes the threads.
        milliseconds: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(milliseconds) < MIN_RUNS_PER_ROUND or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.run(self.sample)
            milliseconds.append(1000 * (time.perf_counter() - start))
        return milliseconds


def serve(connection: Connection, session: Session, log: Path) -> None:
    # A stopped process could not notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL.value)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    while True:
        try:
            method, arguments, keywords = connection.recv()
        except EOFError:
            return
        try:
            connection.send(method(session, *arguments, **keywords))
        except Exception as error:
            traceback.print_exc()
            hint = "" if isinstance(error, BenchmarkError) else f" (see {log})"
            connection.send(BenchmarkError(one_line(error) + hint))


class Worker:
    def __init__(self, engine: Engine, job: Job) -> None:
        # A forked child would inherit the locks of the parent's thread pools.
        context = multiprocessing.get_context("spawn")
        self._log = job.folder / "log.txt"
        self._connection, far_end = context.Pipe()
        session = Session(engine, job)
        self._process = context.Process(target=serve, args=(far_end, session, self._log))
        self._process.start()
        self._pid = cast(int, self._process.pid)
        far_end.close()

    def call(
        self,
        method: Callable[Concatenate[Session, Parameters], Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        """Thaw the process, run a method of its Session, and freeze it again."""
        self._thaw()
        try:
            self._connection.send((method, arguments, keywords))
            reply = self._connection.recv()
        except (EOFError, OSError) as error:
            self._process.join()
            status = self._process.exitcode
            raise BenchmarkError(f"crashed with status {status} (see {self._log})") from error
        self._freeze()
        if isinstance(reply, BenchmarkError):
            raise reply
        return cast(Result, reply)

    def close(self) -> None:
        """Let the engine shut down in its own way, unless that takes too long."""
        self._connection.close()
        self._thaw()
        self._process.join(SHUTDOWN_SECONDS)
        self._process.kill()
        self._process.join()

    def _thaw(self) -> None:
        if self._process.is_alive():
            os.kill(self._pid, signal.SIGCONT)

    def _freeze(self) -> None:
        os.kill(self._pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
