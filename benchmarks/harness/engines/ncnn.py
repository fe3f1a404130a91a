"""ncnn, converted by pnnx."""

import importlib.metadata
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import ncnn
import numpy as np

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.errors import BenchmarkError
from harness.programs import run_program
from harness.samples import Sample, Tensor


class Ncnn(Engine):
    name = "ncnn"
    packages = ("ncnn", "pnnx")
    modes: ClassVar[Sequence[Mode]] = (Mode("float"), Mode("int8"))

    def build(self, job: Job) -> BuildTimes:
        if job.mode.precision == "int8":
            raise BenchmarkError("its Python package lacks the quantizer (ncnn2table, ncnn2int8)")
        # pnnx writes beside its input, and leaves several copies of the weights.
        link = job.folder / "model.onnx"
        link.unlink(missing_ok=True)
        link.symlink_to(job.model.path)
        pnnx = Path(str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx")))
        run_program(pnnx, link.name, "fp16=0", folder=job.folder)
        for leftover in job.folder.glob("model*"):
            if ".ncnn." not in leftover.name:
                leftover.unlink()
        return {}

    def settings(self, job: Job) -> dict[str, bool]:
        shortcuts = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage")
        return dict.fromkeys(("vulkan_compute", *shortcuts), False)

    def load(self, job: Job, threads: int) -> Runner:
        net = ncnn.Net()
        net.opt.num_threads = threads
        for name, is_used in self.settings(job).items():
            setattr(net.opt, f"use_{name}", is_used)
        if net.opt.use_vulkan_compute:
            net.set_vulkan_device(ncnn.get_default_gpu_index())
        stem = job.folder / "model.ncnn"
        if net.load_param(f"{stem}.param") != 0 or net.load_model(f"{stem}.bin") != 0:
            raise BenchmarkError("ncnn cannot load the converted model")

        def run(sample: Sample) -> Tensor:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(sample[job.model.input_name][0]))
                status, output = extractor.extract("out0")
                if status != 0:
                    raise BenchmarkError(f"ncnn returned status {status}")
                return np.array(output, np.float32)

        return run
