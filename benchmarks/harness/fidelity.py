"""How close one engine's outputs are to another's."""

from collections.abc import Iterable

import numpy as np

from harness.engine import Runner
from harness.photos import Tensor

# Stands for "no error at all", since JSON has no infinity.
MAX_SQNR_DB = 200.0


def collect_outputs(run: Runner, samples: Iterable[Tensor]) -> Tensor:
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
