"""ONNX's own node tests: qc gives the right answer or refuses, and never anything else."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from helpers import BIN, call
from onnx.backend.test.case.test_case import TestCase as NodeTest
from onnx.backend.test.loader import load_model_tests
from onnx_support import BACKENDS, assert_same, run_ort

RUNNER = BIN.parent / "tests" / "onnx-node-runner"
BATCH = 40

# Of the tests that use only these operators and types.
LEAST_PASSING = 1225
OPERATORS = """
Abs Add And ArgMax ArgMin Attention AveragePool BatchNormalization Cast CastLike Ceil Celu Clip
Concat Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos CumSum DepthToSpace
DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand Flatten Floor
Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
GridSample GroupNormalization GRU HardSigmoid HardSwish Identity If InstanceNormalization IsInf
IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LRN LSTM
MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Multinomial Neg NonMaxSuppression NonZero
Not OneHot Or Pad Pow PRelu QLinearConv QLinearMatMul QuantizeLinear Range Reciprocal ReduceL1
ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu
Reshape Resize RMSNormalization RNN RotaryEmbedding Round ScatterElements ScatterND Selu Shape
Sigmoid Sign Sin Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum
Swish Tanh Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
TYPES = "FLOAT FLOAT16 DOUBLE BOOL INT4 UINT4 INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64"

# qc gives these one value to a byte.
AS_BYTES = {"int4": np.int8, "uint4": np.uint8}

# ONNX Runtime disagrees with their stored answers, and is the oracle here.
DISPUTED = {
    # The answer counts taps beyond the padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # The answers align the corners of an output whose size is not rounded.
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_required(graph: onnx.GraphProto) -> bool:
    ports = [*graph.input, *graph.output]
    types = {onnx.TensorProto.DataType.Name(port.type.tensor_type.elem_type) for port in ports}
    operators = {node.domain + node.op_type for node in nodes_of(graph)}
    return types <= set(TYPES.split()) and operators <= set(OPERATORS.split())


def stored(test: NodeTest, role: str, count: int) -> list[np.ndarray]:
    paths = (Path(test.model_dir, "test_data_set_0", f"{role}_{i}.pb") for i in range(count))
    arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
    return [each.astype(AS_BYTES.get(each.dtype.name, each.dtype)) for each in arrays]


def check_results(test: NodeTest, model: onnx.ModelProto, folder: Path) -> None:
    graph = model.graph
    expected = stored(test, "output", len(graph.output))
    if test.name in DISPUTED:
        names = [port.name for port in graph.input]
        expected = run_ort(model, dict(zip(names, stored(test, "input", len(names)), strict=True)))
    results = {}
    for label in (*BACKENDS, "exported"):
        with np.load(folder / f"{test.name}.{label}.npz") as outputs:
            results[label] = [outputs[port.name] for port in graph.output]
    for backend in BACKENDS:
        assert_same(results[backend], expected, rtol=test.rtol, atol=max(test.atol, 1e-6))
    assert_same(results["exported"], results["interpreter"], rtol=0, atol=0)
    onnx.checker.check_model(folder / f"{test.name}.onnx", full_check=True)


def run_batch(tests: list[NodeTest], folder: Path) -> list[str]:
    """The runner's line for each test."""
    done = call(RUNNER, folder, *(test.model_dir for test in tests))
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (0, ""), f"{tests[len(lines)].name} crashed"
    assert len(lines) == len(tests), f"an error took several lines: {done.stdout}"
    return lines


def run_all(tests: list[NodeTest], folder: Path) -> Iterator[str]:
    batches = [tests[first : first + BATCH] for first in range(0, len(tests), BATCH)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for lines in pool.map(lambda batch: run_batch(batch, folder), batches):
            yield from lines


def test_node_tests(tmp_path: Path, capsys) -> None:
    tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    required, passing, wrong = set(), set(), []
    for test, line in zip(tests, run_all(tests, tmp_path), strict=True):
        model = onnx.load(Path(test.model_dir, "model.onnx"))
        if is_required(model.graph):
            required.add(test.name)
        if line.startswith("refused "):
            if test.name in required:
                print(test.name, line.replace(test.model_dir, ""))
            continue
        try:
            assert line == "ran", line
            check_results(test, model, tmp_path)
            passing.add(test.name)
        except Exception as error:  # Gathered, so that one run shows them all.
            wrong.append(f"{test.name}: {' '.join(str(error).split())[:300]}")
    with capsys.disabled():
        print(
            f"\n{len(passing)} of {len(tests)} node tests pass, and {len(passing & required)} "
            f"of the {len(required)} that are required"
        )
    assert not wrong, "\n".join(wrong)
    assert len(passing & required) >= LEAST_PASSING
