"""Runs a model on samples and streams, as qc's tools do with --state and --const."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
import onnxruntime

from harness.models import Model
from harness.samples import Sample
from harness.settings import Settings


class Player(ABC):
    """A loaded model that holds its own state."""

    def __init__(self, settings: Settings) -> None:
        self._state = settings.state

    @abstractmethod
    def restart(self) -> None:
        """Forget the steps so far."""

    @abstractmethod
    def step(self, inputs: Sample) -> Sample:
        """Run once. State and constants are neither among the inputs nor among the outputs."""

    def results(self, sample: Sample) -> Sample:
        """The outputs for a sample or a whole stream, along a leading axis of steps."""
        self.restart()
        steps = list(map(self.step, self._steps(sample)))
        return {name: np.stack([outputs[name] for outputs in steps]) for name in steps[0]}

    def _steps(self, sample: Sample) -> Iterable[Sample]:
        if not self._state:
            return [sample]
        return (dict(zip(sample, row, strict=True)) for row in zip(*sample.values(), strict=True))


class OnnxPlayer(Player):
    def __init__(
        self, session: onnxruntime.InferenceSession, model: Model, settings: Settings
    ) -> None:
        super().__init__(settings)
        self._session = session
        self._outputs = [value.name for value in session.get_outputs()]
        inputs = {value.name for value in session.get_inputs()}
        self._first: Sample = {
            name: np.zeros(settings.initial_shape(model, name), np.float32)
            for name in settings.state.values()
        }
        self._first |= {
            name: np.array(value, np.int64)
            for name, value in settings.consts.items()
            if name in inputs
        }
        self.restart()

    def restart(self) -> None:
        self._carried = dict(self._first)

    def step(self, inputs: Sample) -> Sample:
        arrays = self._session.run(None, self._carried | inputs)
        outputs = dict(zip(self._outputs, arrays, strict=True))
        self._carried |= {name: outputs.pop(output) for output, name in self._state.items()}
        return outputs

    def feeds(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """All the inputs of each run, with the state that the runs before it left."""
        for sample in samples:
            self.restart()
            for inputs in self._steps(sample):
                yield self._carried | inputs
                if self._state:
                    self.step(inputs)
