"""CTranslate2. It does not read ONNX, so it converts the checkpoint that the file was made from."""

from collections.abc import Sequence

import ctranslate2
import numpy as np

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.models import Model
from harness.samples import Sample, Tensor

CHECKPOINTS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert-base": "google-bert/bert-base-uncased",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper-tiny-decoder": "openai/whisper-tiny",
}
COMPUTE_TYPES = {"float": "float32", "int8": "int8"}


def loading_options(job: Job, threads: int) -> dict[str, object]:
    return {
        "model_path": str(job.folder / "model"),
        "compute_type": COMPUTE_TYPES[job.mode.precision],
        "intra_threads": threads,
    }


class CTranslate2(Engine):
    name = "ctranslate2"
    packages = ("ctranslate2",)
    modes = (Mode("float"), Mode("int8"))
    scope = "text and speech models"

    def modes_for(self, model: Model) -> Sequence[Mode]:
        return self.modes if model.name in CHECKPOINTS else ()

    def build(self, job: Job) -> BuildTimes:
        converter = ctranslate2.converters.TransformersConverter(CHECKPOINTS[job.model.name])
        quantization = COMPUTE_TYPES[job.mode.precision]
        converter.convert(str(job.folder / "model"), quantization=quantization, force=True)
        return {}

    def load(self, job: Job, threads: int) -> Runner:
        encoder = ctranslate2.Encoder(**loading_options(job, threads))

        def run(sample: Sample) -> Tensor:
            return np.asarray(encoder.forward_batch(sample["input_ids"].tolist()).last_hidden_state)

        return run
