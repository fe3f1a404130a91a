"""OpenVINO's CPU plug-in, quantized by NNCF."""

import openvino

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.samples import Sample, Tensor


class OpenVino(Engine):
    name = "openvino"
    packages = ("openvino", "nncf")
    modes = (Mode("float"), Mode("int8", "performance"))
    transformer_modes = modes

    def build(self, job: Job) -> BuildTimes:
        model = openvino.Core().read_model(job.model.path)
        model.reshape({name: job.model.timed_shape(name) for name in job.model.inputs})
        if job.mode.precision == "int8":
            # Imported late because it is slow, and only a build needs it.
            import nncf

            model = nncf.quantize(
                model,
                nncf.Dataset(job.calibration),
                preset=nncf.QuantizationPreset.PERFORMANCE,
                model_type=nncf.ModelType.TRANSFORMER if job.model.transformer else None,
                subset_size=len(job.calibration),
            )
        openvino.save_model(model, job.folder / "model.xml", compress_to_fp16=False)
        return {}

    def load(self, job: Job, threads: int) -> Runner:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
        }
        if job.mode.precision == "float":
            settings["INFERENCE_PRECISION_HINT"] = "f32"  # The default is bfloat16 where it exists.
        compiled = openvino.Core().compile_model(job.folder / "model.xml", "CPU", settings)
        request = compiled.create_infer_request()

        def run(sample: Sample) -> Tensor:
            output: Tensor = request.infer(sample, share_inputs=True, share_outputs=True)[0]
            return output

        return run
