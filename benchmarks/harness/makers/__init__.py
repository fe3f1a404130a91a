"""Makers of samples from the data folder, one module for each kind of input."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import BenchmarkError
from harness.models import Model
from harness.samples import Sample, Split


@dataclass(frozen=True)
class Request:
    model: Model
    data: Path
    split: Split
    # At most this many samples are made.
    count: int


# Equal requests give equal samples, and the two splits have none in common.
Maker = Callable[[Request], Iterable[Sample]]


def list_files(folder: Path, *suffixes: str) -> list[Path]:
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in suffixes)
    if not paths:
        raise BenchmarkError(f"no {' or '.join(suffixes)} file in {folder}")
    return paths
