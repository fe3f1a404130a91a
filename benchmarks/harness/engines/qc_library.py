"""A model that qc-compile has made into a libnet.so, called through its C interface."""

import ctypes
import itertools
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import BenchmarkError
from harness.models import Model
from harness.samples import Sample, Tensor
from harness.settings import Settings
from harness.streams import Player

MAX_RANK = 12


class NetTensor(ctypes.Structure):
    """The first fields of net_tensor."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


class CompiledModel:
    """Each run overwrites `outputs`. Inputs must be dense, and of the model's types."""

    def __init__(self, path: Path, threads: int) -> None:
        self._library = library = ctypes.CDLL(str(path))
        library.net_create.restype = ctypes.c_void_p
        library.net_failure.restype = ctypes.c_char_p
        library.net_input.restype = library.net_output.restype = ctypes.POINTER(NetTensor)
        self._context = ctypes.c_void_p(library.net_create(threads))
        if not self._context:
            raise BenchmarkError(f"net_create({threads}) failed in {path}")
        weakref.finalize(self, library.net_destroy, self._context)
        self._input_names = [tensor.name.decode() for tensor in self._tensors(library.net_input)]
        self._inputs = (ctypes.c_void_p * len(self._input_names))()
        self.resize({})

    def resize(self, dims: Mapping[str, int]) -> None:
        for name, size in dims.items():
            status = self._library.net_set_dim(self._context, name.encode(), ctypes.c_int64(size))
            if status != 0:
                raise BenchmarkError(f"net_set_dim({name}, {size}) returned status {status}")
        # An extent is -1 until its dimension is set, and until then the library refuses to run.
        self.outputs: Sample = {
            tensor.name.decode(): np.empty(
                [max(0, extent) for extent in tensor.shape[: tensor.rank]], tensor.type.decode()
            )
            for tensor in self._tensors(self._library.net_output)
        }
        arrays = list(self.outputs.values())
        self._first_output = arrays[0]
        self._outputs = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    def reset(self) -> None:
        self._library.net_reset(self._context)

    def __call__(self, sample: Sample) -> Tensor:
        """Run, and return the first output."""
        self._inputs[:] = [sample[name].ctypes.data for name in self._input_names]
        if self._library.net_run(self._context, self._inputs, self._outputs) != 0:
            raise BenchmarkError(f"net_run: {self._library.net_failure(self._context).decode()}")
        return self._first_output

    def _tensors(self, describe: Any) -> Iterator[NetTensor]:  # noqa: ANN401
        pointers = (describe(self._context, index) for index in itertools.count())
        return (pointer.contents for pointer in itertools.takewhile(bool, pointers))


class CompiledPlayer(Player):
    """Sets the ranged dimensions from the shapes of each step's inputs."""

    def __init__(self, library: CompiledModel, model: Model, settings: Settings) -> None:
        super().__init__(settings)
        self._library = library
        self._ranged_axes = {
            dim: (name, axis)
            for name, shape in model.inputs.items()
            if name not in settings.state.values()
            for axis, dim in enumerate(shape)
            if isinstance(dim, str) and isinstance(settings.dims.get(dim), tuple)
        }

    def restart(self) -> None:
        self._library.reset()

    def step(self, inputs: Sample) -> Sample:
        if self._ranged_axes:
            self._library.resize(
                {dim: inputs[name].shape[axis] for dim, (name, axis) in self._ranged_axes.items()}
            )
        self._library({name: np.ascontiguousarray(array) for name, array in inputs.items()})
        return {name: array.copy() for name, array in self._library.outputs.items()}
