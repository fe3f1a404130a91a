"""A free length that strided convolutions shorten, with the formulas that PyTorch exports."""

import numpy as np
import onnx
import pytest
from helpers import fail, load_results, report, run_onnxruntime, sqnr, succeed

# The frames are samples // 10 - 3, halved toward zero, plus 1. The windows fit from 30 samples on.
SPEECH = """
<ir_version: 8, opset_import: ["" : 17]>
speech (float[batch, 1, samples] x) => (float[batch, frames, 3, 4] y)
<int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] ten = {10},
 int64[2] heads = {-1, 4}> {
  a = Conv <strides = [5]> (x, first)
  even = InstanceNormalization (a, gains, shifts)
  b = Conv <strides = [2]> (even, second)
  c = Conv <strides = [2]> (b, third)
  rows = Transpose <perm = [0, 2, 1]> (c)
  count = Shape <end = 1> (x)
  length = Shape <start = 2> (x)
  tenth = Div (length, ten)
  room = Sub (tenth, three)
  steps = Div (room, two)
  total = Add (steps, one)
  shape = Concat <axis = 0> (count, total, heads)
  split = Reshape (rows, shape)
  y = MatMul (split, mix)
}
"""
LENGTHS = (30, 31, 49, 50, 69, 70, 80, 85, 90, 333, 1000)


@pytest.fixture(name="samples")
def speech_model_and_samples(scratch, rng):
    model = onnx.parser.parse_model(SPEECH)
    shapes = {"first": (20, 1, 10), "second": (8, 20, 3), "third": (12, 8, 2), "mix": (4, 4)}
    shapes |= {"gains": 20, "shifts": 20}
    for name, shape in shapes.items():
        weights = rng.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, "speech.onnx")
    (scratch / "samples").mkdir()
    samples = [rng.normal(size=(2, 1, length)).astype(np.float32) for length in LENGTHS]
    for sample in samples:
        np.save(f"samples/{sample.shape[2]:04}.npy", sample)
    return samples


def test_one_piece_of_code_serves_every_length(samples, scratch):
    succeed("qc-quantize", "speech.onnx", "--data", "samples", "-o", "int8.onnx")
    for model, least_db in (("speech.onnx", 100), ("int8.onnx", 25)):
        frames = "[batch, floorDiv(samples + 10, 20) - 1, 3, 4]"
        assert frames in succeed("qc-run", model, "--dump", "text")
        ranges = ("--dim", "batch=1..2", "--dim", "samples=1..160000")
        succeed("qc-run", model, *ranges, "--data", "samples", "-o", f"{model}.out")
        results = load_results(scratch / f"{model}.out").values()
        for sample, result in zip(samples, results, strict=True):
            for reference in {"speech.onnx", model}:
                with np.errstate(divide="ignore"):
                    assert (
                        sqnr(result["y"], run_onnxruntime(reference, {"x": sample})[0]) > least_db
                    )
    compiling = (*ranges, "--cpu", "native", "-o", "compiled")
    succeed("qc-compile", "int8.onnx", *compiling)
    left = report("qc-compile", "speech.onnx", *compiling)["ranges"]
    assert left == {"batch": [1, 2], "samples": [LENGTHS[0], 160000]}


def test_channels_are_summed_together_over_a_length_that_varies(samples, scratch):
    succeed("qc-quantize", "speech.onnx", "--data", "samples", "-o", "int8.onnx")
    run = ("qc-run", "int8.onnx", "--data", "samples", "--dim", "samples=1..1000")
    forms = [kernel["algorithm"] for kernel in report(*run, "--per-kernel")["kernels"]]
    assert "reduction" in str(forms)
    assert "along rows" not in str(forms)
    succeed(*run, "-o", "cpu")
    succeed(*run, "-o", "plain", "--backend", "interpreter")
    ours, plain = (load_results(scratch / name).values() for name in ("cpu", "plain"))
    for _, result, expected in zip(samples, ours, plain, strict=True):
        assert result["y"].tobytes() == expected["y"].tobytes()


def test_a_length_that_no_window_fits_is_refused(samples):
    np.save("short.npy", samples[0][..., 1:])
    assert "needs at least 30" in fail("qc-run", "speech.onnx", "--data", "short.npy")
