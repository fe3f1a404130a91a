"""Ranged dimensions and states, through the tools and through a compiled model's C interface."""

import ctypes

import numpy as np
import pytest
from helpers import fail, load_results, run_onnxruntime, save_model, sqnr, succeed, value_info
from onnx import helper, numpy_helper

OK, UNKNOWN_DIM, DIM_OUT_OF_RANGE, DIM_NOT_SET, BAD_INPUT, NEEDS_CONTEXT = 0, 3, 4, 5, 6, 7
WIDTH = 24
STATES = ["--state", "keys=past", "--state", "total=sum"]


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 12),
        ("bytes", ctypes.c_int64),
    )


class Compiled:
    """A compiled model with one input and one float output."""

    def __init__(self, model, folder, *options):
        succeed("qc-compile", model, "-o", folder, *options)
        self.library = ctypes.CDLL(folder / "libnet.so")
        self.library.net_create.restype = ctypes.c_void_p
        self.library.net_failure.restype = ctypes.c_char_p
        self.library.net_output.restype = ctypes.POINTER(Tensor)
        self.context = ctypes.c_void_p(self.library.net_create(2))

    def set_dim(self, name, size):
        return self.library.net_set_dim(self.context, name.encode(), ctypes.c_int64(size))

    def run(self, x, dtype=np.float32):
        output = self.library.net_output(self.context, 0).contents
        y = np.zeros([max(size, 0) for size in output.shape[: output.rank]], dtype)
        assert output.bytes in (-1, y.nbytes)
        pointers = [(ctypes.c_void_p * 1)(array.ctypes.data) for array in (x, y)]
        return self.library.net_run(self.context, *pointers), y


@pytest.fixture
def decoder(scratch, rng):
    """Attends over every step so far, and adds a running total."""
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["key"]),
        helper.make_node("Concat", ["past", "key"], ["keys"], axis=0),
        helper.make_node("Transpose", ["keys"], ["columns"]),
        helper.make_node("MatMul", ["x", "columns"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["attention"]),
        helper.make_node("MatMul", ["attention", "keys"], ["attended"]),
        helper.make_node("Add", ["sum", "x"], ["total"]),
        helper.make_node("Add", ["attended", "total"], ["y"]),
    ]
    weights = rng.normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float32)
    row = [1, WIDTH]
    (scratch / "streams").mkdir()
    for name in "ab":
        np.savez(scratch / "streams" / name, x=rng.uniform(-1, 1, (20, *row)).astype(np.float32))
    return save_model(
        scratch / "decoder.onnx",
        nodes,
        [value_info("x", row), value_info("past", ["seen", WIDTH]), value_info("sum", row)],
        [value_info("y", row), value_info("keys", ["all", WIDTH]), value_info("total", row)],
        [numpy_helper.from_array(weights, "weights")],
    )


def play_in_onnxruntime(model, steps):
    past, total = np.zeros((0, WIDTH), np.float32), np.zeros((1, WIDTH), np.float32)
    results = []
    for x in steps:
        y, past, total = run_onnxruntime(model, {"x": x, "past": past, "sum": total})
        results.append(y)
    return np.stack(results)


def test_each_file_is_a_stream_that_starts_afresh(decoder, scratch):
    succeed("qc-run", decoder, "--data", "streams", *STATES, "-o", "out")
    results = load_results(scratch / "out")
    assert [(name, list(arrays)) for name, arrays in results.items()] == [(n, ["y"]) for n in "ab"]
    for name, arrays in results.items():
        steps = np.load(scratch / "streams" / f"{name}.npz")["x"]
        np.testing.assert_allclose(arrays["y"], play_in_onnxruntime(decoder, steps), atol=1e-5)


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_a_compiled_model_keeps_its_state(backend, decoder, scratch):
    succeed("qc-quantize", decoder, "--data", "streams", *STATES, "-o", "int8.onnx")
    succeed(
        "qc-run", "int8.onnx", "--data", "streams", *STATES, "--backend", "interpreter", "-o", "out"
    )
    net = Compiled(
        "int8.onnx", scratch / "net", *STATES, "--dim", "seen=0..20", "--backend", backend
    )
    for name, arrays in load_results(scratch / "out").items():
        steps = np.load(scratch / "streams" / f"{name}.npz")["x"]
        statuses, results = zip(*map(net.run, steps), strict=True)
        assert set(statuses) == {OK}
        assert np.stack(results).tobytes() == arrays["y"].tobytes()
        assert sqnr(arrays["y"], play_in_onnxruntime(decoder, steps)) > 35
        assert net.run(steps[0])[0] == BAD_INPUT
        assert b"outgrow the range of 'seen'" in net.library.net_failure(net.context)
        net.library.net_reset(net.context)
    assert net.library.net_run_in(ctypes.c_void_p(1), None, None) == NEEDS_CONTEXT


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_one_compile_serves_a_range(backend, scratch, rng):
    weights = numpy_helper.from_array(rng.normal(size=(8, 3, 3)).astype(np.float32), "w")
    model = save_model(
        scratch / "model.onnx",
        [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1, 1], strides=[2])],
        [value_info("x", [1, 3, "length"])],
        [value_info("y", [1, 8, None])],
        [weights],
    )
    assert "'length=N'" in fail("qc-compile", model, "-o", "net")
    net = Compiled(model, scratch / "net", "--dim", "length=2..70", "--backend", backend)
    assert net.run(np.zeros(1, np.float32))[0] == DIM_NOT_SET
    assert (net.set_dim("width", 5), net.set_dim("length", 71)) == (UNKNOWN_DIM, DIM_OUT_OF_RANGE)
    for length in (70, 2, 33):
        x = rng.normal(size=(1, 3, length)).astype(np.float32)
        assert net.set_dim("length", length) == OK
        status, y = net.run(x)
        assert status == OK
        np.testing.assert_allclose(y, run_onnxruntime(model, {"x": x})[0], atol=1e-5)


def test_a_compiled_model_attends_in_its_threads_scratch_memory(scratch, rng):
    nodes = [
        helper.make_node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["x", "keys"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["weights"], axis=2),
        helper.make_node("MatMul", ["weights", "x"], ["y"]),
    ]
    shape = [8, "length", WIDTH]
    model = save_model(
        scratch / "model.onnx", nodes, [value_info("x", shape)], [value_info("y", shape)]
    )
    net = Compiled(model, scratch / "net", "--dim", "length=1..300")
    for length in (300, 1, 37):
        x = rng.normal(scale=0.5, size=(8, length, WIDTH)).astype(np.float32)
        assert net.set_dim("length", length) == OK
        status, y = net.run(x)
        assert status == OK
        np.testing.assert_allclose(y, run_onnxruntime(model, {"x": x})[0], atol=1e-5)


def test_a_state_that_does_not_exist_is_named(decoder):
    assert "no output 'nothing'" in fail(
        "qc-run", decoder, "--data", "streams", "--state", "nothing=sum"
    )


def test_a_folder_of_onnx_tensors_is_one_sample(scratch):
    model = save_model(
        scratch / "model.onnx",
        [helper.make_node("Sub", ["a", "b"], ["y"])],
        [value_info("a", [2]), value_info("b", [2])],
        [value_info("y", [2])],
    )
    folder = scratch / "cases" / "set.0"
    folder.mkdir(parents=True)
    for position, values in enumerate(([5, 7], [1, 2])):
        tensor = numpy_helper.from_array(np.array(values, np.float32))
        (folder / f"input_{position}.pb").write_bytes(tensor.SerializeToString())
    for data in ("cases", "cases/set.0/"):
        succeed("qc-run", model, "--data", data, "-o", "out")
        assert load_results(scratch / "out")["set.0"]["y"].tolist() == [4, 5]


def test_an_input_can_become_a_constant(scratch):
    model = save_model(
        scratch / "model.onnx",
        [helper.make_node("Mul", ["a", "b"], ["y"])],
        [value_info("a", [2]), value_info("b", [2])],
        [value_info("y", [2])],
    )
    np.save("a.npy", np.array([1, 2], np.float32))
    for value, expected in (("3", [3, 6]), ("0.5,-1", [0.5, -2])):
        succeed("qc-run", model, "--data", "a.npy", "--const", f"b={value}", "-o", "out")
        assert load_results(scratch / "out")["a"]["y"].tolist() == expected


def test_every_tool_takes_the_same_options(scratch):
    weights = numpy_helper.from_array(np.eye(2, dtype=np.float32), "w")
    model = save_model(
        scratch / "model.onnx",
        [helper.make_node("MatMul", ["a", "w"], ["p"]), helper.make_node("Mul", ["p", "k"], ["y"])],
        [value_info("a", ["batch", 2]), value_info("k", [])],
        [value_info("y", ["batch", 2])],
        [weights],
    )
    np.save("a.npy", np.array([[0, 2]], np.float32))
    options = ["--dim", "batch=1", "--const", "k=3"]
    succeed("qc-quantize", model, "--data", "a.npy", *options, "-o", "int8.onnx")
    succeed("qc-compile", "int8.onnx", *options, "-o", "net")
    succeed("qc-run", "int8.onnx", "--data", "a.npy", *options, "-o", "out")
    np.testing.assert_allclose(load_results(scratch / "out")["a"]["y"], [[0, 6]], atol=0.05)
    for other in (["--dim", "batch=2"], ["--const", "k=4"]):
        assert "when this file was made" in fail("qc-compile", "int8.onnx", *other, "-o", "net")


def test_a_profile_is_tied_to_its_constants(scratch):
    weights = numpy_helper.from_array(np.eye(2, dtype=np.float32), "w")
    model = save_model(
        scratch / "model.onnx",
        [helper.make_node("Mul", ["a", "k"], ["p"]), helper.make_node("MatMul", ["p", "w"], ["y"])],
        [value_info("a", [1, 2]), value_info("k", [])],
        [value_info("y", [1, 2])],
        [weights],
    )
    np.save("a.npy", np.array([[0, 2]], np.float32))
    succeed("qc-profile", model, "--data", "a.npy", "--const", "k=3", "-o", "p.yaml")
    quantize = ["qc-quantize", model, "--profile", "p.yaml", "-o", "int8.onnx", "--const"]
    assert "4-bit weights: 1 matrix" in succeed(*quantize, "k=3", "--weight-precision", "int4")
    assert "--const k=3" in fail(*quantize, "k=300")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_the_caches_of_onnx_attention_are_codes(scratch, rng, dtype, backend):
    step, past, present = ([1, 2, length, 8] for length in (1, "seen", "all"))
    node = helper.make_node("Attention", ["x", "x", "x", "", "pk", "pv"], ["y", "k", "v"])
    graph = helper.make_graph(
        [node],
        "test",
        [
            value_info(name, shape, dtype)
            for name, shape in (("x", step), ("pk", past), ("pv", past))
        ],
        [
            value_info(name, shape, dtype)
            for name, shape in (("y", step), ("k", present), ("v", present))
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    (scratch / "model.onnx").write_bytes(model.SerializeToString())
    steps = rng.uniform(-1, 1, (9, *step)).astype(dtype)
    np.savez("a.npz", x=steps)
    states = ["--state", "k=pk", "--state", "v=pv"]
    succeed("qc-quantize", "model.onnx", "--data", "a.npz", *states, "-o", "int8.onnx")
    lines = succeed("qc-run", "int8.onnx", "--dump", "text").splitlines()
    assert [": int8<" in line for line in lines if "= Concat(" in line] == [True, True]

    succeed("qc-run", "int8.onnx", "--data", "a.npz", *states, "-o", "out")
    net = Compiled(
        "int8.onnx", scratch / "net", *states, "--dim", "seen=0..9", "--backend", backend
    )
    results = np.stack([net.run(x, dtype)[1] for x in steps])
    assert results.tobytes() == load_results(scratch / "out")["a"]["y"].tobytes()
