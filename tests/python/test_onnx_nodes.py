"""ONNX's own node tests: qc gives the right answer or refuses, and never anything else."""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase as NodeTest
from onnx.backend.test.loader import load_model_tests
from onnx_support import BACKENDS, Arrays, RefusedError, assert_same, reexport, run_ort, run_qc

LEAST_PASSING = 780

# Its stored answer counts taps beyond the padding. ONNX Runtime does not, and is the oracle here.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}

# The inputs whose values qc needs when it loads a model.
SETTINGS = {
    "ConstantOfShape": [0],
    "DequantizeLinear": [1, 2],
    "Dropout": [2],
    "Expand": [1],
    "Gather": [1],
    "Pad": [1, 2, 3],
    "QuantizeLinear": [1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def as_array(value: object) -> object:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def with_settings_fixed(test: NodeTest) -> tuple[onnx.ModelProto, Arrays]:
    """The model with its settings as initializers, and the other inputs that NumPy can store."""
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    settings = {
        name
        for node in model.graph.node
        for position, name in enumerate(node.input)
        if position in SETTINGS.get(node.op_type, [1] if node.op_type.startswith("Reduce") else [])
    }
    inputs = {}
    for port, value in zip(model.graph.input, map(as_array, test.data_sets[0][0]), strict=False):
        if isinstance(value, np.ndarray) and port.name in settings:
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            inputs[port.name] = value
    return model, inputs


def passes(test: NodeTest, folder: Path) -> bool:
    model, inputs = with_settings_fixed(test)
    try:
        results = [run_qc(model, inputs, folder, BACKENDS[0])]
    except RefusedError:
        return False
    results += [run_qc(model, inputs, folder, backend) for backend in BACKENDS[1:]]
    results.append(run_qc(reexport(model, folder), inputs, folder, BACKENDS[0]))
    expected = [as_array(value) for value in test.data_sets[0][1]]
    if test.name in DISPUTED:
        expected = run_ort(model, inputs)
    for result in results:
        assert_same(result, expected, rtol=test.rtol, atol=max(test.atol, 1e-6))
    return True


def test_node_tests(tmp_path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some of them divide by zero on purpose.
        tests = load_model_tests(kind="node")
    passing = 0
    wrong = []
    for test in tests:
        try:
            passing += passes(test, tmp_path)
        except Exception as error:  # Gathered, so that one run shows them all.
            wrong.append(f"{test.name}: {' '.join(str(error).split())[:300]}")
    print(f"{passing} of {len(tests)} node tests pass")
    assert not wrong, "\n".join(wrong)
    assert passing >= LEAST_PASSING
