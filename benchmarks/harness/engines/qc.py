"""qc as its users meet it: the tools at default settings, then the compiled shared library."""

import ctypes
import tempfile
import time
import weakref
from pathlib import Path

import numpy as np

from harness.engine import BuildTimes, Engine, Job, Mode, Runner, run_program
from harness.errors import BenchmarkError
from harness.photos import Tensor

OnePointer = ctypes.c_void_p * 1


class CompiledModel:
    """A libnet.so with one float32 input and one float32 output."""

    def __init__(self, path: Path, threads: int, output_shape: tuple[int, ...]) -> None:
        library = ctypes.CDLL(str(path))
        library.net_create.argtypes = [ctypes.c_int]
        library.net_create.restype = ctypes.c_void_p
        library.net_run.argtypes = [ctypes.c_void_p, OnePointer, OnePointer]
        library.net_run.restype = ctypes.c_int
        library.net_destroy.argtypes = [ctypes.c_void_p]
        library.net_destroy.restype = None

        self._context = library.net_create(threads)
        if not self._context:
            raise BenchmarkError(f"net_create({threads}) failed in {path}")
        weakref.finalize(self, library.net_destroy, self._context)
        self._run = library.net_run
        self._output = np.empty(output_shape, np.float32)
        self._outputs = OnePointer(self._output.ctypes.data)

    def __call__(self, sample: Tensor) -> Tensor:
        status = self._run(self._context, OnePointer(sample.ctypes.data), self._outputs)
        if status != 0:
            raise BenchmarkError(f"net_run returned status {status}")
        return self._output


def quantized_file(job: Job) -> Path:
    return job.folder / "quantized.onnx"


class Qc(Engine):
    name = "qc"
    modes = (Mode("float"), Mode("int8"))
    cacheable = False  # The tools are what changes between runs.

    def __init__(self, tools: Path, reuse_quantized: bool) -> None:
        self._tools = tools.resolve()
        self._reuse_quantized = reuse_quantized

    def build(self, job: Job) -> BuildTimes:
        times = {}
        source = job.model.path
        if job.mode.precision == "int8":
            source = quantized_file(job)
            if not (self._reuse_quantized and source.exists()):
                times["quantize"] = self._quantize(job)
        times["compile"] = self._time("qc-compile", source, "-o", job.folder, "--name", "net")
        return times

    def load(self, job: Job, threads: int) -> Runner:
        return CompiledModel(job.folder / "libnet.so", threads, job.model.output_shape)

    def _quantize(self, job: Job) -> float:
        with tempfile.TemporaryDirectory(dir=job.folder) as samples:
            for index, sample in enumerate(job.calibration):
                np.save(Path(samples, f"{index:06}.npy"), sample)
            output = quantized_file(job)
            return self._time("qc-quantize", job.model.path, "--data", samples, "-o", output)

    def _time(self, tool: str, *arguments: str | Path) -> float:
        start = time.perf_counter()
        run_program(self._tools / tool, *arguments)
        return time.perf_counter() - start
