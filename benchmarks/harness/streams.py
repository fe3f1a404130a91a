"""Runs ONNX Runtime on samples and streams, as qc's tools do with --state and --const."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnxruntime

from harness.models import Model
from harness.samples import Sample
from harness.settings import Settings


class Player:
    def __init__(
        self, session: onnxruntime.InferenceSession, model: Model, settings: Settings
    ) -> None:
        self._session = session
        self._state = settings.state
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

    def feeds(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """All the inputs of each run, with the state that the runs before it left."""
        return (feed for sample in samples for feed, _ in self._steps(sample))

    def results(self, sample: Sample) -> Sample:
        """The outputs that are not state, along a leading axis of steps."""
        kept = [name for name in self._outputs if name not in self._state]
        steps = [[outputs[name] for name in kept] for _, outputs in self._steps(sample)]
        return dict(zip(kept, map(np.stack, zip(*steps, strict=True)), strict=True))

    def _steps(self, sample: Sample) -> Iterator[tuple[Sample, Sample]]:
        rows = zip(*sample.values(), strict=True) if self._state else [tuple(sample.values())]
        carried = dict(self._first)
        for row in rows:
            feed = carried | dict(zip(sample, row, strict=True))
            outputs = dict(zip(self._outputs, self._session.run(None, feed), strict=True))
            yield feed, outputs
            carried |= {name: outputs[output] for output, name in self._state.items()}
