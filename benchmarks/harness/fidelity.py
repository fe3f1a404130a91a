"""How close one engine's outputs are to another's."""

from collections.abc import Iterable, Sequence

import numpy as np

from harness.engine import Runner
from harness.errors import BenchmarkError
from harness.samples import Sample, Tensor

# Stands for "no error at all", since JSON has no infinity.
MAX_SQNR_DB = 200.0


def collect_outputs(run: Runner, samples: Iterable[Sample]) -> Tensor:
    """One row for each sample."""
    return np.stack([run(sample).flatten() for sample in samples])


def sqnr_db(reference: Tensor, actual: Tensor) -> float:
    """Signal power over error power. Outputs that are not finite get the lowest score."""
    signal = np.square(reference, dtype=np.float64).sum()
    noise = np.square(reference - actual, dtype=np.float64).sum()
    if not np.isfinite(noise):
        return -MAX_SQNR_DB
    if noise == 0:
        return MAX_SQNR_DB
    return float(np.clip(10 * np.log10(signal / noise), -MAX_SQNR_DB, MAX_SQNR_DB))


def worst_sqnr_db(reference: Iterable[Sample], actual: Iterable[Sample]) -> float:
    """The SQNR of the reference's worst output, over all the samples."""
    expected, results = list(reference), list(actual)
    if len(results) != len(expected):
        raise BenchmarkError(f"{len(results)} results for {len(expected)} samples")
    scores = []
    for name in expected[0]:
        theirs, mine = joined(expected, name), joined(results, name)
        if mine.size != theirs.size:
            raise BenchmarkError(f"output {name} has {mine.size} values, not {theirs.size}")
        scores.append(sqnr_db(theirs, mine))
    return min(scores)


def joined(results: Sequence[Sample], name: str) -> Tensor:
    if any(name not in result for result in results):
        raise BenchmarkError(f"output {name} is missing")
    return np.concatenate([result[name].ravel() for result in results])
