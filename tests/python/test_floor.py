"""The floor on fidelity through qc-quantize, checked in ONNX Runtime and NumPy."""

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers import fail, report, run_onnxruntime, sqnr, succeed
from onnx import numpy_helper

RANDOM = np.random.default_rng(1)


def save(path, text, **constants):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, path)
    return path


@pytest.fixture
def detector(tmp_path):
    """Its scores come from the small difference of large inputs, and its boxes are large."""
    scoring = np.zeros((8, 1))
    scoring[:2, 0] = 1, -1
    model = save(
        tmp_path / "float.onnx",
        """g (float[1, 50, 8] x) => (float[1, 50, 5] y) {
            mean = ReduceMean <axes = [2]> (x)
            offset = Mul(mean, gain)
            loud = Add(x, offset)
            logits = MatMul(loud, scoring)
            scores = Sigmoid(logits)
            product = MatMul(x, placing)
            boxes = Add(product, centres)
            y = Concat <axis = 2> (boxes, scores)
        }""",
        gain=300,
        scoring=scoring,
        placing=RANDOM.normal(0, 100, (8, 4)),
        centres=[300] * 4,
    )
    np.save(tmp_path / "samples.npy", np.float32(RANDOM.normal(size=(60, 1, 50, 8))))
    return model, "--data", tmp_path / "samples.npy", "-o", tmp_path / "quantized.onnx"


def fidelity_of_scores(arguments):
    x = {"x": np.float32(RANDOM.normal(size=(1, 50, 8)))}
    ours, right = (run_onnxruntime(path, x)[0][..., 4] for path in (arguments[-1], arguments[0]))
    return sqnr(ours - right.mean(), right - right.mean())


def test_a_dead_detector_is_caught_and_the_mixed_file_runs_in_onnxruntime(detector):
    assert report("qc-quantize", *detector, "--min-sqnr=-50")["sqnr_db"]["y"] > 35
    assert fidelity_of_scores(detector) < 15
    summary = report("qc-quantize", *detector)
    assert summary["multiply_add_shares"] == pytest.approx({"int8": 0.8, "int16": 0.2, "float": 0})
    assert summary["samples_set_aside"] == 12
    assert fidelity_of_scores(detector) > 20


def test_a_floor_out_of_reach_writes_nothing(detector):
    assert "reaches only" in fail("qc-quantize", *detector, "--require-all", "--min-sqnr=120")
    assert not detector[-1].exists()


def test_a_profile_alone_is_not_checked(detector, tmp_path):
    succeed("qc-profile", *detector[:3], "-o", tmp_path / "profile.yaml")
    summary = report(
        "qc-quantize", detector[0], "--profile", tmp_path / "profile.yaml", *detector[3:]
    )
    assert summary["fidelity_checked"] is False
    assert "sqnr_db" not in summary


def test_few_samples_need_a_wider_margin(tmp_path):
    model = save(
        tmp_path / "float.onnx",
        "g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, weights) }",
        weights=RANDOM.normal(size=(64, 64)),
    )
    margins = []
    for count in 20, 1000:
        np.save(tmp_path / "samples.npy", np.float32(RANDOM.uniform(-1, 1, (count, 1, 64))))
        arguments = model, "--data", tmp_path / "samples.npy", "-o", tmp_path / "quantized.onnx"
        plain = report("qc-quantize", *arguments)
        assert plain["multiply_add_shares"]["int8"] == 1
        judged = plain["judged_sqnr_db"]["y"]
        margins.append(judged - plain["assured_sqnr_db"]["y"])
        tight = report("qc-quantize", *arguments, f"--min-sqnr={judged - 1.5}")
        assert tight["assured_sqnr_db"]["y"] >= judged - 1.5
    assert margins[0] > 3
    assert 0 < margins[1] < 1


def test_a_gate_that_opens_past_what_the_samples_showed(tmp_path):
    model = save(
        tmp_path / "float.onnx",
        """g (float[1, 32, 16, 16] x, float[1, 32, 1, 1] gate) => (float[1, 256, 16, 16] y) {
            gated = Mul(x, gate)
            y = Conv(gated, weights)
        }""",
        weights=RANDOM.normal(size=(256, 32, 1, 1)),
    )

    def samples(count, widest):
        return {
            "x": np.float32(RANDOM.normal(size=(count, 32, 16, 16))),
            "gate": np.float32(RANDOM.uniform(0, widest, (count, 32, 1, 1))),
        }

    (tmp_path / "in").mkdir()
    for index in range(30):
        np.savez(tmp_path / "in" / f"{index}.npz", **samples(1, 0.04))
    succeed("qc-quantize", model, "--data", tmp_path / "in", "-o", tmp_path / "quantized.onnx")
    rare = samples(1, 1)
    ours, right = (run_onnxruntime(path, rare)[0] for path in (tmp_path / "quantized.onnx", model))
    assert sqnr(ours, right) > 20


def test_drift_late_in_a_single_stream_is_seen(tmp_path):
    model = save(
        tmp_path / "float.onnx",
        """g (float[1, 8] x, float[1, 8] total) => (float[1, 8] next) {
            step = MatMul(x, weights)
            next = Add(total, step)
        }""",
        weights=RANDOM.normal(size=(8, 8)),
    )
    np.savez(tmp_path / "stream.npz", x=np.float32(RANDOM.normal(size=(3000, 1, 8))))
    stream = ("--data", tmp_path / "stream.npz", "--state", "next=total")
    summary = report("qc-quantize", model, *stream, "-o", tmp_path / "quantized.onnx")
    assert summary["fidelity_samples"] == 3000
