"""Nothing recurses along a graph. benchmarks/scaling.py measures the time that large ones take."""

import resource
from pathlib import Path

import numpy as np
import pytest
from helpers import call, load_results, run_onnxruntime, save_model, sqnr, value_info
from onnx import helper, numpy_helper

STACK_BYTES = 512 << 10
LENGTH = 6000


def succeed_on_a_small_stack(*command):
    done = call(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES,) * 2)
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("op", ["Transpose", "Sub"])
def test_a_long_chain_between_products(op, scratch, rng):
    """Moves fuse without making an expression any deeper, and differences do not."""
    others = ["t0"] if op == "Sub" else []
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["t0"]),
        *(helper.make_node(op, [*others, f"t{i}"], [f"t{i + 1}"]) for i in range(LENGTH)),
        helper.make_node("MatMul", [f"t{LENGTH}", "w"], ["y"]),
    ]
    weights = numpy_helper.from_array(rng.normal(size=(4, 4)).astype("f4"), "w")
    save_model("model.onnx", nodes, [value_info("x", [4, 4])], [value_info("y", [4, 4])], [weights])
    x = rng.uniform(-1, 1, (4, 4)).astype("f4")
    np.save("x.npy", x)
    succeed_on_a_small_stack("qc-quantize", "model.onnx", "--data", "x.npy", "-o", "int8.onnx")
    succeed_on_a_small_stack("qc-run", "int8.onnx", "--data", "x.npy", "-o", "out")
    (expected,) = run_onnxruntime("model.onnx", {"x": x})
    assert sqnr(load_results(Path("out"))["x"]["y"], expected) > 25
