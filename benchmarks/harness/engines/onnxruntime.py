"""ONNX Runtime's CPU provider, with its own static quantizer.

Every int8 mode has unsigned activations and full-range signed weights. That is its fastest pairing
on x86, although it can saturate on processors without VNNI.
"""

from pathlib import Path

import onnxruntime

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.photos import Tensor

# Each mode's QuantFormat, and whether its weights are quantized per channel.
INT8_MODES = {
    "qdq-per-channel": ("QDQ", True),
    "qdq-per-tensor": ("QDQ", False),
    "qoperator-per-channel": ("QOperator", True),
    "qoperator-per-tensor": ("QOperator", False),
}


def load_onnx(path: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    input_name = session.get_inputs()[0].name

    def run(sample: Tensor) -> Tensor:
        output: Tensor = session.run(None, {input_name: sample})[0]
        return output

    return run


class CalibrationReader:
    def __init__(self, job: Job) -> None:
        self._feeds = ({job.model.input_name: sample} for sample in job.calibration)

    def get_next(self) -> dict[str, Tensor] | None:
        return next(self._feeds, None)


class OnnxRuntime(Engine):
    name = "onnxruntime"
    packages = ("onnxruntime",)
    modes = (Mode("float"), *(Mode("int8", name) for name in INT8_MODES))

    def build(self, job: Job) -> BuildTimes:
        if job.mode.precision == "float":
            return {}
        # Imported late because it is slow, and only a build needs it.
        from onnxruntime import quantization

        file_format, per_channel = INT8_MODES[job.mode.name]
        prepared = job.folder / "prepared.onnx"
        quantization.quant_pre_process(job.model.path, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            job.folder / "quantized.onnx",
            CalibrationReader(job),
            quant_format=quantization.QuantFormat[file_format],
            per_channel=per_channel,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        prepared.unlink()
        return {}

    def load(self, job: Job, threads: int) -> Runner:
        if job.mode.precision == "float":
            return load_onnx(job.model.path, threads)
        return load_onnx(job.folder / "quantized.onnx", threads)
