"""Runs ONNX models in qc and in ONNX Runtime, for the tests of import and export."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from helpers import BIN, call

REEXPORT = BIN.parent / "tests" / "onnx-reexport"
BACKENDS = ("interpreter", "cpu", "vulkan")

Arrays = dict[str, np.ndarray]


class RefusedError(Exception):
    """qc declined the model as it should: with exit status 1 and one line."""


def succeed_or_refuse(*command: str | Path) -> None:
    done = call(*command)
    if done.returncode == 1 and len(done.stderr.splitlines()) == 1:
        assert "internal error" not in done.stderr, done.stderr
        raise RefusedError(done.stderr.strip())
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr}"


def run_qc(model: onnx.ModelProto, inputs: Arrays, folder: Path, backend: str) -> list[np.ndarray]:
    path, sample = folder / "model.onnx", folder / "sample.npz"
    onnx.save(model, path)
    np.savez(sample, **inputs)
    succeed_or_refuse("qc-run", path, "--data", sample, "-o", folder / "out", "--backend", backend)
    with np.load(folder / "out" / "sample.npz") as outputs:
        return [outputs[output.name] for output in model.graph.output]


def reexport(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """The model as qc writes it, once it has passed ONNX's checker."""
    onnx.save(model, folder / "model.onnx")
    succeed_or_refuse(REEXPORT, folder / "model.onnx", folder / "again.onnx")
    again = onnx.load(folder / "again.onnx")
    onnx.checker.check_model(again, full_check=True)
    return again


def run_ort(model: onnx.ModelProto, inputs: Arrays, *, optimize: bool = False) -> list[np.ndarray]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Without this, its integer kernels saturate on processors that have AVX2 and no VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(
    actual: list[np.ndarray], expected: list[np.ndarray], rtol: float = 1e-4, atol: float = 1e-5
) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(got, wanted)
