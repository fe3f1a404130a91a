"""Samples in memory and on disk."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.float32]

# Arrays keyed by the names of a model's inputs or outputs. In a stream, axis 0 counts the steps.
Sample = dict[str, NDArray[Any]]

Split = Literal["calibration", "held-out"]
SPLITS: tuple[Split, ...] = ("calibration", "held-out")


class Samples(Protocol):
    """Samples that can be read again and again, one at a time."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Sample]: ...

    def digest(self) -> str: ...


def digest_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class SampleFolder:
    """A folder of .npz files, as qc's tools read and write them."""

    path: Path

    def files(self) -> list[Path]:
        return sorted(self.path.glob("*.npz"))

    def __len__(self) -> int:
        return len(self.files())

    def __iter__(self) -> Iterator[Sample]:
        for path in self.files():
            with np.load(path) as archive:
                yield dict(archive)

    def digest(self) -> str:
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return digest_files(self.files())


def write_samples(folder: Path, samples: Iterable[Sample]) -> SampleFolder:
    """Replace the numbered samples that the folder holds."""
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob(f"{'[0-9]' * 6}.npz"):
        stale.unlink()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index:06}.npz", allow_pickle=False, **sample)
    return SampleFolder(folder)
