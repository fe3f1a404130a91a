"""An index that only a run can tell is checked by the interpreter and by all generated code."""

import ctypes
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers import fail, load_results, run_onnxruntime, succeed
from onnx_support import BACKENDS

pytestmark = pytest.mark.usefixtures("scratch")

NET_BAD_INPUT = 6
ROWS = 5
# An index of 2**32 is 0 to code that keeps only its low half.
BAD = [ROWS, -ROWS - 1, 2**31, 2**32, -(2**32), 2**63 - 1, -(2**63)]

# Each reads x, of ROWS rows, with the indices i. Index 0 is the one that is varied.
CHECKED = {
    "gather": ([3], "y = Gather(x, i)"),
    "gather-one": ([], "y = Gather(x, i)"),
    "gather-then-product": ([3], "g = Gather(x, i) y = MatMul(g, x)"),
    "gather-partly-read": ([8], "g = Gather(x, i) y = Gather(g, four)"),
    "table": ([3], "y = Gather(table, i)"),
    "gather-elements": ([2, ROWS], "y = GatherElements(x, i)"),
    "gather-nd": ([3, 2], "y = GatherND(x, i)"),
    "scatter-elements": ([ROWS, ROWS], 'y = ScatterElements<reduction="add">(x, i, x)'),
    "scatter-nd": ([ROWS, 1], 'y = ScatterND<reduction="add">(x, i, x)'),
    "in-a-loop": (
        [ROWS],
        "y = Loop(four, , x) <body = round (int64 n, bool go, float[5,5] t) => "
        "(bool again, float[5,5] u) { again = Identity(go) u = Gather(t, i) }>",
    ),
}


def save(shape, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> test (float[5,5] x, int64{shape or ""} i) => (y)'
        f"<int64 four = {{4}}, float[5] table = {{1, 2, 3, 4, 5}}> {{ {body} }}"
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")


def inputs(shape, index):
    i = np.zeros(shape, np.int64)
    i.flat[0] = index
    return {"x": np.arange(ROWS * ROWS, dtype="f4").reshape(ROWS, ROWS), "i": i}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CHECKED)
def test_the_tool_names_the_node(name, backend):
    shape, body = CHECKED[name]
    save(shape, body)
    np.savez("bad.npz", **inputs(shape, 2**32))
    message = fail("qc-run", "model.onnx", "--data", "bad.npz", "--backend", backend)
    assert "'bad.npz'" in message
    assert "an index is out of range" in message


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
@pytest.mark.parametrize("name", CHECKED)
def test_a_library_refuses_and_goes_on(name, backend):
    shape, body = CHECKED[name]
    save(shape, body)
    target = ["--cpu", "native"] if backend == "cpu" else ["--backend", backend]
    succeed("qc-compile", "model.onnx", *target, "-o", "net")
    net = ctypes.CDLL(Path("net/libnet.so").absolute())
    net.net_create.restype, net.net_failure.restype = ctypes.c_void_p, ctypes.c_char_p
    context = ctypes.c_void_p(net.net_create(1))

    def run(given, y):
        pointers = (ctypes.c_void_p * 2)(*(array.ctypes.data for array in given.values()))
        return net.net_run(context, pointers, ctypes.byref(ctypes.c_void_p(y.ctypes.data)))

    for good in -ROWS, ROWS - 1:
        (expected,) = run_onnxruntime("model.onnx", inputs(shape, good))
        y = np.zeros_like(expected)
        for bad in BAD:
            assert run(inputs(shape, bad), y) == NET_BAD_INPUT, bad
            assert b"an index is out of range" in net.net_failure(context)
        assert run(inputs(shape, good), y) == 0
        np.testing.assert_array_equal(y, expected)
    net.net_destroy(context)


@pytest.mark.parametrize("backend", BACKENDS)
def test_positions_that_onnx_allows_anywhere_read_nothing(backend):
    """OneHot and GridSample give zeros there, and Trilu's diagonal may lie outside its matrix."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        test (float[1,1,4,4] x, float[1,1,3,2] grid, int64[3] i, int64 k) => (hot, sampled, upper)
        <int64 depth = {4}, float[2] pair = {0, 1}> {
          hot = OneHot(i, depth, pair) sampled = GridSample(x, grid) upper = Trilu(x, k)
        }"""
    )
    onnx.save(model, "model.onnx")
    grid = np.repeat(np.float32([3e38, -3e38, 2**31]), 2).reshape(1, 1, 3, 2)
    np.savez("far.npz", x=np.ones((1, 1, 4, 4), "f4"), grid=grid, i=[4, 2**32, -(2**63)], k=2**32)
    succeed("qc-run", "model.onnx", "--data", "far.npz", "--backend", backend, "-o", "out")
    results = load_results(Path("out"))["far"]
    assert {name: np.count_nonzero(y) for name, y in results.items()} == dict.fromkeys(results, 0)
