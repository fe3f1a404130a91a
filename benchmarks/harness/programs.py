"""Runs other programs, and says what they cost."""

import contextlib
import re
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BenchmarkError

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    peak_bytes: int


def peak_bytes_so_far(process: int) -> int:
    """The figure that wait4 gives would be at least this script's own."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def run_program(program: Path, *arguments: str | Path, folder: Path | None = None) -> Run:
    """Run a program quietly, and raise its last words if it fails."""
    if not shutil.which(program):
        raise BenchmarkError(f"{program} is missing")
    start, peak, pipe = time.perf_counter(), 0, subprocess.PIPE
    with subprocess.Popen(
        [program, *arguments], cwd=folder, stdout=pipe, stderr=pipe, text=True, errors="replace"
    ) as process:
        while process.returncode is None:
            peak = max(peak, peak_bytes_so_far(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=POLL_SECONDS)
    if process.returncode != 0:
        last_line = errors.strip().rpartition("\n")[2]
        raise BenchmarkError(f"{program.name} ended with status {process.returncode}: {last_line}")
    return Run(output, time.perf_counter() - start, peak)
