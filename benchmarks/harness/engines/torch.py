"""PyTorch without torch.compile: channels-last float, and each of its quantized engines."""

from collections.abc import Iterable

import torch
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.engines.torch_convert import convert
from harness.samples import Sample, Tensor

QUANTIZED_ENGINES = [name for name in torch.backends.quantized.supported_engines if name != "none"]


def quantize(job: Job, samples: Iterable[Sample]) -> torch.nn.Module:
    torch.backends.quantized.engine = job.mode.name
    settings = get_default_qconfig_mapping(job.mode.name)
    example = (torch.zeros(job.model.input_shape),)
    observed = quantize_fx.prepare_fx(convert(job.model), settings, example)
    with torch.no_grad():
        for sample in samples:
            observed(torch.from_numpy(sample[job.model.input_name]))
    return quantize_fx.convert_fx(observed)


class Torch(Engine):
    name = "torch"
    packages = ("torch",)
    modes = (Mode("float", "eager"), *(Mode("int8", name) for name in QUANTIZED_ENGINES))

    def build(self, job: Job) -> BuildTimes:
        if job.mode.precision == "int8":
            torch.save(quantize(job, job.calibration).state_dict(), job.folder / "state.pt")
        return {}

    def load(self, job: Job, threads: int) -> Runner:
        torch.set_num_threads(threads)
        if job.mode.precision == "int8":
            # Only a quantized network's state can be saved, so its structure is made again.
            network = quantize(job, samples=())
            network.load_state_dict(torch.load(job.folder / "state.pt"))
        else:
            network = convert(job.model).to(memory_format=torch.channels_last)

        def run(sample: Sample) -> Tensor:
            with torch.inference_mode():
                image = torch.from_numpy(sample[job.model.input_name]).contiguous(
                    memory_format=torch.channels_last
                )
                output: Tensor = network(image).numpy()
            return output

        return run
