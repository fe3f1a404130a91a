"""What the benchmarks ask of an inference engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from harness.models import Model
from harness.samples import Sample, Samples, Tensor

Precision = Literal["float", "int8"]
PRECISIONS: tuple[Precision, ...] = ("float", "int8")

# Runs one inference. The next call may overwrite the result.
Runner = Callable[[Sample], Tensor]

# The seconds that named steps of a build took, where they are worth reporting.
BuildTimes = dict[str, float]


@dataclass(frozen=True)
class Mode:
    """One way to run a model. Of an engine's modes in one precision, the fastest counts."""

    precision: Precision
    name: str = "default"


@dataclass(frozen=True)
class Job:
    """A model to run in one mode, and the folder for the files that this takes."""

    model: Model
    mode: Mode
    calibration: Samples
    folder: Path


class Engine(ABC):
    name: ClassVar[str]
    modes: ClassVar[Sequence[Mode]]
    transformer_modes: ClassVar[Sequence[Mode]] = ()
    # What the adapter converts, if it has no modes for some models.
    scope: ClassVar[str] = "convolutional networks"
    # The installed distributions whose versions the built files depend on.
    packages: ClassVar[Sequence[str]] = ()
    # Whether a finished build serves later runs.
    cacheable: ClassVar[bool] = True

    def modes_for(self, model: Model) -> Sequence[Mode]:
        return self.transformer_modes if model.transformer else self.modes

    @abstractmethod
    def build(self, job: Job) -> BuildTimes:
        """Convert, quantize or compile the model into the job's folder."""

    @abstractmethod
    def load(self, job: Job, threads: int) -> Runner:
        """Load what `build` left. Inputs and outputs have the ONNX model's types and layout."""
