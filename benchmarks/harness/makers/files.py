"""Inputs of Magika, which tells a file's type from the bytes at its two ends."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.makers import Request
from harness.samples import SPLITS, Sample

END_BYTES = 1024
PADDING = 256


def file_ends(request: Request) -> Iterator[Sample]:
    """The data folder's own files, taking each extension in turn so that no type dominates."""
    paths = sorted(path for path in request.data.rglob("*") if path.is_file())
    by_extension: dict[str, list[Path]] = {}
    for path in paths:
        by_extension.setdefault(path.suffix, []).append(path)
    halves = (group[SPLITS.index(request.split) :: 2] for group in by_extension.values())
    turns = itertools.chain.from_iterable(itertools.zip_longest(*halves))
    for path in itertools.islice(filter(None, turns), request.count):
        content = path.read_bytes()
        start, end = content.lstrip()[:END_BYTES], content.rstrip()[-END_BYTES:]
        gap = [PADDING] * (2 * END_BYTES - len(start) - len(end))
        yield {request.model.input_name: np.array([[*start, *gap, *end]], np.int32)}
