"""QDQ files pass between qc and ONNX Runtime in both directions."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import fail, sqnr, succeed
from onnx_support import BACKENDS, Arrays, reexport, run_ort, run_qc
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)
from test_onnx_ops import Case

NETWORK = Case(
    17,
    "float[n,3,8,8] x, float[8,3,3,3] W, float[8] B, float[8,1,3,3] D,float[128,10] F, float[10] C",
    "c = Conv<pads=[1,1,1,1]>(x, W, B); r = Relu(c); d = Conv<pads=[1,1,1,1], group=8>(r, D);"
    "a = Add(d, r); p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a); f = Flatten(p);"
    "y = Gemm(f, F, C)",
)

# Layers that take more than one ONNX node to spell.
SPELLED_OUT = Case(
    17,
    "float[n,3,8,8] x, float[3,4,2,2] W, float[16,12] F, float[12] B, float[12,5] G",
    "t = ConvTranspose<strides=[2,2]>(x, W); s = Sigmoid(t); w = Mul(s, t); m = MatMul(w, F);"
    "a = Add(m, B); r = Relu(a); y = MatMul(r, G)",
)


class OneSample(CalibrationDataReader):
    def __init__(self, sample: Arrays) -> None:
        self.samples = iter([sample])

    def get_next(self) -> Arrays | None:
        return next(self.samples, None)


@pytest.mark.filterwarnings("ignore:divide by zero")  # No error at all is an infinite SQNR.
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations"),
    [
        (QuantFormat.QDQ, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8),
        (QuantFormat.QOperator, QuantType.QUInt8),
    ],
)
def test_file_from_onnxruntime(
    form: QuantFormat, activations: QuantType, per_channel: bool, tmp_path: Path
) -> None:
    model, inputs = NETWORK.build()
    del model.graph.input[1:]  # The quantizer leaves alone weights that are also inputs.
    path = tmp_path / "qdq.onnx"
    quantize_static(
        model, path, OneSample(inputs), form, per_channel=per_channel, activation_type=activations
    )
    quantized = onnx.load(path)
    # Its QLinear kernels saturate unless its optimizer has made the weights unsigned.
    (expected,) = run_ort(quantized, inputs, optimize=form == QuantFormat.QOperator)

    results = [run_qc(quantized, inputs, tmp_path, backend)[0] for backend in BACKENDS]
    assert len({result.tobytes() for result in results}) == 1
    assert sqnr(results[0], expected) > 40

    exported = reexport(quantized, tmp_path)
    assert run_qc(exported, inputs, tmp_path, BACKENDS[0])[0].tobytes() == results[0].tobytes()
    for optimize in (False, True):
        assert sqnr(run_ort(exported, inputs, optimize=optimize)[0], expected) > 40
    weights = [tensor for tensor in exported.graph.initializer if len(tensor.dims) > 1]
    assert [tensor.data_type for tensor in weights] == [onnx.TensorProto.INT8] * 3


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_file_from_onnxruntime(per_channel: bool, tmp_path: Path) -> None:
    model, inputs = NETWORK.build()
    del model.graph.input[1:]
    path = tmp_path / "dynamic.onnx"
    quantize_dynamic(model, path, per_channel=per_channel, weight_type=QuantType.QUInt8)
    quantized = onnx.load(path)
    (expected,) = run_ort(quantized, inputs)
    results = [run_qc(quantized, inputs, tmp_path, backend)[0] for backend in BACKENDS]
    results.append(run_ort(reexport(quantized, tmp_path), inputs)[0])
    assert min(sqnr(result, expected) for result in results) > 50
    text = succeed("qc-run", path, "--dump", "text")
    assert "ConvInteger" in text
    assert "MatMulInteger" in text


def test_a_profile_is_tied_to_external_weights(tmp_path: Path) -> None:
    model, inputs = NETWORK.build()
    source, profile, data = tmp_path / "float.onnx", tmp_path / "p.yaml", tmp_path / "weights"
    onnx.save(model, source, save_as_external_data=True, location=data.name)
    np.savez(tmp_path / "x.npz", **inputs)
    succeed("qc-profile", source, "--data", tmp_path / "x.npz", "-o", profile)
    arguments = (source, "--profile", profile, "-o", tmp_path / "qdq.onnx")
    succeed("qc-quantize", *arguments)
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert "another model" in fail("qc-quantize", *arguments)


@pytest.mark.parametrize("schema", ["asymmetric", "symmetric-unsigned", "power-of-two"])
@pytest.mark.parametrize("network", [NETWORK, SPELLED_OUT], ids=str)
def test_file_from_qc(network: Case, schema: str, tmp_path: Path) -> None:
    model, inputs = network.build()
    source, sample, path = tmp_path / "float.onnx", tmp_path / "x.npz", tmp_path / "qdq.onnx"
    onnx.save(model, source)
    np.savez(sample, **inputs)
    succeed(
        "qc-quantize",
        source,
        "--data",
        sample,
        "--schema",
        schema,
        "-o",
        path,
        "--backend",
        BACKENDS[0],
    )
    quantized = onnx.load(path)
    onnx.checker.check_model(quantized, full_check=True)

    (expected,) = run_ort(model, inputs)
    fidelity = sqnr(run_qc(quantized, inputs, tmp_path, BACKENDS[0])[0], expected)
    assert 20 < fidelity < 70
    for optimize in (False, True):
        (result,) = run_ort(quantized, inputs, optimize=optimize)
        assert sqnr(result, expected) == pytest.approx(fidelity, abs=1)
