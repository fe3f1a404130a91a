"""Small models of the kinds that break quantizers, at default settings.

Every product must be quantized, and every output must be within 3% of its largest float value, in
qc and in ONNX Runtime with its optimizer on (which may saturate) and off.
"""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hard_models import numerics, structures
from helpers import load_results, report, succeed

MODELS = numerics.MODELS | structures.MODELS


def run_all(path, samples, level):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = level
    session = ort.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, sample), strict=True)) for sample in samples]


def channels_of(results, name, axis):
    arrays = [result[name].astype(np.float64) for result in results if result[name].size]
    if axis is None:
        return np.concatenate([array.reshape(1, -1) for array in arrays], 1)
    return np.concatenate([np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in arrays], 1)


@pytest.mark.parametrize("name", MODELS)
def test_hard_model(name, scratch):
    case = MODELS[name]
    onnx.save(case.build(), "float.onnx")
    (scratch / "samples").mkdir()
    samples = case.samples()
    for index, sample in enumerate(samples):
        np.savez(scratch / "samples" / f"{index}.npz", **sample)
    common = ("--data", "samples", "--threads", 1)
    summary = report("qc-quantize", "float.onnx", *common, "-o", "int8.onnx", *case.flags)
    assert summary["left_in_float"] == []
    onnx.checker.check_model("int8.onnx", full_check=True)
    succeed("qc-run", "int8.onnx", *common, "-o", "results")

    levels = ort.GraphOptimizationLevel
    expected = run_all("float.onnx", samples, levels.ORT_DISABLE_ALL)
    for runner, results in {
        "qc": list(load_results(scratch / "results").values()),
        "plain": run_all("int8.onnx", samples, levels.ORT_DISABLE_ALL),
        "optimized": run_all("int8.onnx", samples, levels.ORT_ENABLE_ALL),
    }.items():
        for output in expected[0]:
            ours, right = (channels_of(r, output, case.channel_axis) for r in (results, expected))
            error = np.max(np.abs(ours - right).max(1) / np.abs(right).max(1))
            assert error <= 0.03, f"{output} in {runner}"
