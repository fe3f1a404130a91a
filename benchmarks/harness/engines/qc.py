"""qc as its users meet it: the tools at default settings, then the compiled shared library."""

import ctypes
import tempfile
import time
import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from harness.engine import BuildTimes, Engine, Job, Mode, Runner, run_program
from harness.errors import BenchmarkError
from harness.models import Model, read_model
from harness.samples import Sample, Tensor, write_samples
from harness.settings import Settings


class CompiledModel:
    """A libnet.so with one float32 output."""

    def __init__(self, path: Path, threads: int, model: Model) -> None:
        self._library = library = ctypes.CDLL(str(path))
        library.net_create.argtypes = [ctypes.c_int]
        library.net_create.restype = ctypes.c_void_p
        self._context = ctypes.c_void_p(library.net_create(threads))
        if not self._context:
            raise BenchmarkError(f"net_create({threads}) failed in {path}")
        weakref.finalize(self, library.net_destroy, self._context)
        self._input_names = list(model.inputs)
        self._inputs = (ctypes.c_void_p * len(model.inputs))()
        self._allocate(model.output_shape)

    def resize(self, dims: Mapping[str, int], output_shape: tuple[int, ...]) -> None:
        for name, size in dims.items():
            status = self._library.net_set_dim(self._context, name.encode(), ctypes.c_int64(size))
            if status != 0:
                raise BenchmarkError(f"net_set_dim({name}, {size}) returned status {status}")
        self._allocate(output_shape)

    def __call__(self, sample: Sample) -> Tensor:
        self._inputs[:] = [sample[name].ctypes.data for name in self._input_names]
        status = self._library.net_run(self._context, self._inputs, self._outputs)
        if status != 0:
            raise BenchmarkError(f"net_run returned status {status}")
        return self._output

    def _allocate(self, output_shape: tuple[int, ...]) -> None:
        self._output = np.empty(output_shape, np.float32)
        self._outputs = (ctypes.c_void_p * 1)(self._output.ctypes.data)


def quantized_file(job: Job) -> Path:
    return job.folder / "quantized.onnx"


class Qc(Engine):
    name = "qc"
    modes = transformer_modes = (Mode("float"), Mode("int8"))
    cacheable = False  # The tools are what changes between runs.

    def __init__(self, tools: Path, reuse_quantized: bool) -> None:
        self._tools = tools.resolve()
        self._reuse_quantized = reuse_quantized

    def build(self, job: Job) -> BuildTimes:
        times = {}
        source, settings = job.model.path, Settings(dict(job.model.sizes))
        if job.mode.precision == "int8":
            source = quantized_file(job)
            if self.must_quantize(job):
                with tempfile.TemporaryDirectory(dir=job.folder) as samples:
                    write_samples(Path(samples), job.calibration)
                    times["quantize"] = self.quantize(job, settings, "--data", samples)
        times["compile"] = self.compile(source, settings, job.folder)
        return times

    def load(self, job: Job, threads: int) -> Runner:
        return CompiledModel(job.folder / "libnet.so", threads, job.model)

    def must_quantize(self, job: Job) -> bool:
        return not (self._reuse_quantized and quantized_file(job).exists())

    def quantize(self, job: Job, settings: Settings, *arguments: str | Path) -> float:
        return self.call("qc-quantize", job.model, settings, *arguments, "-o", quantized_file(job))

    def compile(self, source: Path, settings: Settings, folder: Path) -> float:
        return self.call("qc-compile", read_model(source), settings, "-o", folder, "--name", "net")

    def call(self, tool: str, model: Model, settings: Settings, *arguments: str | Path) -> float:
        """Run a tool on a model, and return the seconds that it took."""
        start = time.perf_counter()
        run_program(self._tools / tool, model.path, *settings.flags(model), *arguments)
        return time.perf_counter() - start
