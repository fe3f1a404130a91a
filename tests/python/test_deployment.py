"""Files for other runtimes, and models whose inputs and outputs hold codes or pixels."""

import ctypes
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hard_models.model import Model, normal, uniform
from helpers import ROOT, fail, load_results, report, run_onnxruntime, sqnr, succeed
from onnx.numpy_helper import to_array
from PIL import Image
from test_hard_models import run_all

CNN = Model(
    "a = Conv<pads=[1,1,1,1]>(x, W, B); r = Relu(a); d = Conv<pads=[1,1,1,1], group=8>(r, D);"
    "c = Clip(d, Low, High); e = Conv(c, E); s = Add(e, r); t = Relu(s);"
    "g = GlobalAveragePool(t); h = Conv(g, G); i = Sigmoid(h); m = Mul(t, i);"
    "p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(m); q = Conv(p, E); j = Concat<axis=1>(p, q);"
    "f = Flatten(j); y = Gemm(f, F, C); z = Conv(j, Z)",
    {
        "x": uniform(1, 3, 8, 10),
        "W": normal(8, 3, 3, 3) / 3,
        "B": normal(8) / 4,
        "D": normal(8, 1, 3, 3) / 3,
        "E": normal(8, 8, 1, 1) / 3,
        "G": normal(8, 8, 1, 1) / 3,
        "F": normal(320, 10),
        "C": normal(10),
        "Z": normal(4, 16, 1, 1),
        "Low": 0.0,
        "High": 6.0,
    },
    "y, z",
)
TRANSFORMER = sorted((ROOT / "tests" / "Transforms" / "spellings").glob("*.onnx"))[0]
NORMALIZATION = ("--preprocess", "imagenet")


@pytest.fixture(params=["cnn"])
def sample(request, scratch, rng):
    """Writes float.onnx and sample.npz."""
    model = CNN.build() if request.param == "cnn" else onnx.load(TRANSFORMER)
    onnx.save(model, "float.onnx")
    text = {"x": rng.normal(size=(2, 9, 32)).astype("f"), "mask": np.ones((2, 9), np.int64)}
    given = CNN.samples()[0] if request.param == "cnn" else text
    inputs = {port.name: given[port.name] for port in model.graph.input}
    np.savez("sample.npz", **inputs)
    return inputs


both_models = pytest.mark.parametrize("sample", ["cnn", "transformer"], indirect=True)


def quantize(*flags, data=("--data", "sample.npz")):
    summary = report("qc-quantize", "float.onnx", *data, "-o", "q.onnx", *flags)
    onnx.checker.check_model("q.onnx", full_check=True)
    return summary


def run_qc(folder, *arguments, model="q.onnx"):
    succeed("qc-run", model, *arguments, "-o", folder)
    return next(iter(load_results(folder).values()))


def optimized_ops(path):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimized.onnx"
    ort.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load("optimized.onnx").graph.node)


def parameters_of(name):
    """The scale and zero point of an input or an output of q.onnx."""
    graph = onnx.load("q.onnx").graph
    node = next(node for node in graph.node if name in (node.input[0], node.output[0]))
    constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    return constants[node.input[1]], constants[node.input[2]]


@both_models
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--precision int16",
        "--require-all",
        "--require-all --precision int16 --schema symmetric",
        "--export-for onnxruntime",
        "--export-for openvino",
        "--export-for tensorrt",
    ],
)
def test_onnxruntime_gets_what_qc_does(flags, sample, scratch):
    quantize(*flags.split())
    (expected,) = run_all("float.onnx", [sample], ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    ours = run_qc(scratch / "cpu", "--data", "sample.npz")
    plain = run_qc(scratch / "plain", "--data", "sample.npz", "--backend", "interpreter")
    assert ours["y"].tobytes() == plain["y"].tobytes()
    fidelity = sqnr(ours["y"], expected["y"])
    assert fidelity > 20
    for level in "ORT_DISABLE_ALL", "ORT_ENABLE_ALL":
        (theirs,) = run_all("q.onnx", [sample], getattr(ort.GraphOptimizationLevel, level))
        assert sqnr(theirs["y"], expected["y"]) > fidelity - 1, level


@both_models
def test_onnxruntime_fuses_every_group(sample):
    quantize("--export-for", "onnxruntime")
    ops = optimized_ops("q.onnx")
    assert not ops.keys() & {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
    if "QLinearConv" in ops:
        integer = {"Conv", "Add", "Mul", "Sigmoid", "GlobalAveragePool"}
        assert ops.keys() >= {"QGemm", *(f"QLinear{op}" for op in integer)}
        assert (ops["QuantizeLinear"], ops["DequantizeLinear"]) == (1, 1)


@both_models
def test_tensorrt_gets_symmetric_int8_and_a_float_bias(sample):
    quantize("--export-for", "tensorrt")
    graph = onnx.load("q.onnx").graph
    constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    producers = {node.output[0]: node.op_type for node in graph.node}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            assert constants[node.input[2]].dtype == np.int8
            assert not constants[node.input[2]].any()
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            assert [producers[name] for name in node.input[:2]] == ["DequantizeLinear"] * 2
            assert all(constants[name].dtype == np.float32 for name in node.input[2:])


def test_require_all_leaves_no_node_between_floats(sample):
    quantize("--require-all", "--keep-float", "op:Sigmoid")
    graph = onnx.load("q.onnx").graph
    producers = {node.output[0]: node.op_type for node in graph.node}
    rounded = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    for node in graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            assert producers[node.input[0]] == "DequantizeLinear", node
            assert node.output[0] in rounded, node


@pytest.mark.parametrize("kind", ["uint8", "int8"])
def test_inputs_and_outputs_as_codes(kind, sample, scratch):
    quantize()
    expected = run_qc(scratch / "floats", "--data", "sample.npz")
    summary = quantize("--io-type", f"x={kind}", "--io-type", f"y={kind}")
    assert min(summary["sqnr_db"].values()) > 25

    scale, zero = parameters_of("x")
    limits = np.iinfo(kind)
    codes = np.clip(np.rint(sample["x"] * (1 / scale)) + zero, limits.min, limits.max).astype(kind)
    np.save("codes.npy", codes)
    results = run_qc(scratch / "codes", "--data", "codes.npy")
    assert results["y"].dtype == kind
    assert results["z"].tobytes() == expected["z"].tobytes()
    assert (
        run_qc(scratch / "reals", "--data", "sample.npz")["y"].tobytes() == results["y"].tobytes()
    )
    scale, zero = parameters_of("y")
    for y in results["y"], run_onnxruntime("q.onnx", {"x": codes})[0]:
        np.testing.assert_allclose((y.astype(int) - zero) * scale, expected["y"], atol=2 * scale)

    np.save("floats.npy", codes.astype(np.float32))
    assert "give codes as integers" in fail("qc-run", "q.onnx", "--data", "floats.npy")


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("order", [(), ("--bgr",)])
def test_pixels_give_the_same_bits_as_normalized_floats(order, sample, scratch, rng):
    pixels = rng.integers(0, 256, (8, 10, 3), np.uint8)
    Image.fromarray(pixels).save("photo.png")
    photo = ("--data", "photo.png", *NORMALIZATION, *order)
    floats = quantize(data=photo)
    expected = run_qc(scratch / "floats", *photo)["y"]
    assert quantize("--io-type", "x=pixels", data=photo)["sqnr_db"] == floats["sqnr_db"]
    for index, flags in enumerate([(), ("--preprocess", "raw"), (*NORMALIZATION, *order)]):
        result = run_qc(scratch / str(index), "--data", "photo.png", *flags)
        assert result["y"].tobytes() == expected.tobytes()
    assert "by itself" in fail("qc-run", "q.onnx", "--data", "photo.png", "--preprocess", "unit")

    given = np.ascontiguousarray(pixels[None, ..., :: -1 if order else 1])
    assert sqnr(run_onnxruntime("q.onnx", {"x": given})[0], expected) > 35
    succeed("qc-compile", "q.onnx", "-o", "compiled")
    library = ctypes.CDLL(scratch / "compiled" / "libnet.so")
    library.net_create.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.net_create(1))
    y, z = np.empty_like(expected), np.empty((1, 4, 4, 5), np.float32)
    inputs = (ctypes.c_void_p * 1)(given.ctypes.data)
    assert (
        library.net_run(context, inputs, (ctypes.c_void_p * 2)(y.ctypes.data, z.ctypes.data)) == 0
    )
    library.net_destroy(context)
    assert y.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--io-type x=int4", 2, "expected NAME=uint8|int8|pixels"),
        ("--io-type x=pixels", 2, "requires --preprocess"),
        ("--io-type w=int8", 1, "no such input or output"),
        ("--io-type y=pixels --preprocess unit", 1, "only an input"),
        ("--io-type x=pixels --mean 1,2 --std 1,2", 1, "3 channels"),
        ("--io-type x=int8 --dynamic", 1, "need a profile"),
        ("--export-for tensorrt --schema asymmetric", 2, "excludes"),
        ("--export-for tensorrt --io-type x=uint8", 1, "uint8"),
        ("--export-for openvino --precision int16", 1, "16-bit"),
    ],
)
def test_requests_that_cannot_be_served(flags, status, message, sample):
    arguments = ("float.onnx", "--data", "sample.npz", "-o", "q.onnx", *flags.split())
    assert message in fail("qc-quantize", *arguments, status=status)
