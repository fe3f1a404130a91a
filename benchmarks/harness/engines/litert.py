"""LiteRT with its XNNPACK delegate, quantized by ai-edge-quantizer."""

from ai_edge_litert.interpreter import Interpreter

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.engines.litert_convert import INPUT, SIGNATURE, convert
from harness.samples import Sample, Tensor


class LiteRt(Engine):
    name = "litert"
    packages = ("ai-edge-litert", "ai-edge-quantizer")
    modes = (Mode("float", "xnnpack"), Mode("int8", "xnnpack"))

    def build(self, job: Job) -> BuildTimes:
        content = convert(job.model)
        if job.mode.precision == "int8":
            # Imported late because it is slow, and only a build needs it.
            from ai_edge_quantizer import quantizer, recipe

            session = quantizer.Quantizer(bytearray(content), recipe.static_wi8_ai8())
            for boundary in ("INPUT", "OUTPUT"):  # Float, as for every other engine.
                session.update_quantization_recipe(".*", boundary, algorithm_key="no_quantize")
            # A list, because it is read twice.
            feeds = [{INPUT: sample[job.model.input_name]} for sample in job.calibration]
            ranges = session.calibrate({SIGNATURE: feeds}, num_threads=1)
            content = session.quantize(ranges).quantized_model
        (job.folder / "model.tflite").write_bytes(content)
        return {}

    def load(self, job: Job, threads: int) -> Runner:
        interpreter = Interpreter(str(job.folder / "model.tflite"), num_threads=threads)
        interpreter.allocate_tensors()
        input_index = interpreter.get_input_details()[0]["index"]
        output_index = interpreter.get_output_details()[0]["index"]

        def run(sample: Sample) -> Tensor:
            interpreter.set_tensor(input_index, sample[job.model.input_name])
            interpreter.invoke()
            output: Tensor = interpreter.get_tensor(output_index)
            return output

        return run
