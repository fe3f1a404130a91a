"""qc as its users meet it: the tools at default settings, then the compiled shared library."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.engines.qc_library import CompiledModel
from harness.models import Model, read_model
from harness.programs import Run, run_program
from harness.samples import write_samples
from harness.settings import Settings


def quantized_file(job: Job) -> Path:
    return job.folder / "quantized.onnx"


class Prebuilt(Engine):
    """Libraries that are already in the jobs' folders."""

    name = "qc"

    def build(self, job: Job) -> BuildTimes:
        return {}


class Qc(Engine):
    name = "qc"
    modes: ClassVar[Sequence[Mode]] = (Mode("float"), Mode("int8"))
    transformer_modes: ClassVar[Sequence[Mode]] = modes
    cacheable = False  # The tools are what changes between runs.

    def __init__(self, tools: Path, reuse_quantized: bool) -> None:
        self.tools = tools.resolve()
        self.reuse_quantized = reuse_quantized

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
        return CompiledModel(job.folder / "libnet.so", threads)

    def must_quantize(self, job: Job) -> bool:
        return not (self.reuse_quantized and quantized_file(job).exists())

    def quantize(self, job: Job, settings: Settings, *arguments: str | Path) -> float:
        output = ("-o", quantized_file(job))
        return self.call("qc-quantize", job.model, settings, *arguments, *output).seconds

    def compile(self, source: Path, settings: Settings, folder: Path) -> float:
        output = ("-o", folder, "--name", "net")
        return self.call("qc-compile", read_model(source), settings, *output).seconds

    def call(self, tool: str, model: Model, settings: Settings, *arguments: str | Path) -> Run:
        return run_program(self.tools / tool, model.path, *settings.flags(model), *arguments)
