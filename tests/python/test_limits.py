"""Input past the limits of docs/limits.md is refused in little memory, by every tool."""

import os
import resource
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers import call, fail, identity_model, load_results, save_model, succeed, value_info
from onnx import helper, numpy_helper
from PIL import Image

pytestmark = pytest.mark.usefixtures("scratch")

COMMANDS = {
    "qc-compare": ["model.onnx", "model.onnx", "--data"],
    "qc-profile": ["model.onnx", "-o", "out", "--data"],
    "qc-quantize": ["model.onnx", "-o", "out", "--data"],
    "qc-run": ["model.onnx", "--data"],
}
HEADER = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))


@pytest.fixture(scope="module")
def capped():
    """A sanitizer reserves terabytes of addresses, so it gets a cap of its own."""
    if "Sanitizer" in call("qc-run", "--version", preexec_fn=cap_memory).stderr:
        options = os.environ.get("ASAN_OPTIONS", "") + ":hard_rss_limit_mb=1000"
        return {"timeout": 60, "env": os.environ | {"ASAN_OPTIONS": options}}
    return {"timeout": 60, "preexec_fn": cap_memory}


def parsed(body, inputs="float[1,4] x", functions=""):
    text = f"{HEADER} test ({inputs}) => (y) {{ {body} }} {functions}"
    return onnx.parser.parse_model(text).SerializeToString()


def integers(name, *values):
    return f"{name} = Constant<value_ints={list(values)}>() "


def filled(name, *shape):
    return integers(f"{name}_shape", *shape) + f"{name} = ConstantOfShape({name}_shape) "


def nested_branches(depth):
    """As bytes, since Python's protobuf would not copy it either."""

    def field(number, payload):
        size, length = len(payload), b""
        while size >= 128:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + payload

    def graph(nodes, result, inputs=()):
        output = helper.make_empty_tensor_value_info(result)
        return helper.make_graph(nodes, "g", inputs, [output]).SerializeToString()

    def branch(name, body):
        attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        return field(5, attribute.SerializeToString() + field(6, body))

    body = graph([helper.make_node("Neg", ["x"], ["t0"])], "t0")
    for level in range(1, depth + 1):
        other = graph([helper.make_node("Abs", ["x"], [f"e{level}"])], f"e{level}")
        node = helper.make_node("If", ["holds"], [f"t{level}"]).SerializeToString()
        node += branch("then_branch", body) + branch("else_branch", other)
        body = field(1, node) + graph([], f"t{level}")
    # Protobuf joins two graphs of one model.
    start = "s = ReduceMin<keepdims=0>(x) z = Sub(s, s) holds = Greater(s, z) y = Neg(x)"
    return parsed(start) + field(7, body)


def nested_functions(depth, calls):
    functions = f"{FUNCTION} F0 (t0) => (b) {{ b = Neg(t0) }}"
    for level in range(1, depth):
        body = " ".join(f"t{i + 1} = local.F{level - 1}(t{i})" for i in range(calls))
        functions += f"{FUNCTION} F{level} (t0) => (t{calls}) {{ {body} }}"
    return parsed(f"y = local.F{depth - 1}(x)", functions=functions)


ONE = "one = Constant<value_floats=[1.0]>() "
EXPANSION = "past the limit on expansion"
MODELS = {
    "rank": (lambda: parsed("y = Neg(x)", f"float{[1] * 13} x"), "rank 13 is past the limit of 12"),
    "input": (lambda: parsed("y = Neg(x)", "float[65537,65536] x"), "of 4294967296 elements"),
    "fill": (lambda: parsed(filled("c", 2**40, 4) + "y = Add(x, c)"), "4294967296"),
    "tile": (lambda: parsed(integers("r", 2**20, 2**20) + "y = Tile(x, r)"), "4294967296"),
    "range": (
        lambda: parsed(
            integers("a", 0) + integers("b", 2**50) + integers("c", 1) + "y = Range(a, b, c)"
        ),
        "4294967296",
    ),
    "filled-weights": (
        lambda: parsed(filled("w", 2**16, 2**15) + "y = MatMul(x, w)", "float[1,65536] x"),
        EXPANSION,
    ),
    "tiled-weights": (
        lambda: parsed(
            ONE + integers("s", 1, 1) + integers("r", 2**16, 2**15) + "m = Expand(one, s) "
            "w = Tile(m, r) y = MatMul(x, w)",
            "float[1,65536] x",
        ),
        EXPANSION,
    ),
    "doubled": (
        lambda: parsed(
            filled("c0", 1, 4)
            + " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(29))
            + " y = Add(x, c29)"
        ),
        EXPANSION,
    ),
    "many-weights": (
        lambda: parsed(
            "".join(
                filled(f"w{i}", 8192, 8192) + f"t{i + 1} = MatMul(t{i}, w{i}) " for i in range(20)
            )
            + "y = Neg(t20)",
            "float[1,8192] t0",
        ),
        EXPANSION,
    ),
    "shape-from-a-fill": (
        lambda: parsed(filled("c", 2**31) + "m = ReduceMax(c) s = Cast<to=7>(m) y = Expand(x, s)"),
        EXPANSION,
    ),
    "branches": (lambda: nested_branches(31), "past the limit of 30"),
    "many-branches": (lambda: nested_branches(2000), "past the limit of 30"),
    "functions": (lambda: nested_functions(31, 1), "past the limit of 30"),
    "doubling-functions": (lambda: nested_functions(30, 2), "the limit of 2000000 nodes"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_past_a_limit(name, capped):
    make, cause = MODELS[name]
    Path("model.onnx").write_bytes(make())
    assert cause in fail("qc-compile", "model.onnx", "-o", "out", **capped)
    assert cause in fail("qc-run", "model.onnx", "--bench", **capped)
    for tool in COMMANDS.keys() - {"qc-run"}:
        message = fail(tool, *COMMANDS[tool], "unread.npy", **capped)
        assert cause in message
        assert "'model.onnx'" in message


@pytest.mark.parametrize("make", [nested_branches, lambda depth: nested_functions(depth, 1)])
def test_the_deepest_nesting_is_served(make):
    Path("model.onnx").write_bytes(make(30))
    np.save("x.npy", np.ones((1, 4), "f4"))
    succeed("qc-run", "model.onnx", "--data", "x.npy", "-o", "out")
    for result in load_results(Path("out"))["x"].values():
        np.testing.assert_array_equal(result, -np.ones((1, 4)))


def array_header(shape):
    text = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text


def write_array(path, shape):
    """With a hole for its elements."""
    with path.open("wb") as file:
        file.truncate(file.write(array_header(shape)) + 4 * int(np.prod(shape)))


def write_bomb(path):
    """The directory states the size that inflating 8 GB of zeros would give."""
    header = array_header((2**15, 2**16, 1))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            member.write(header + bytes(2**20))
        archive.getinfo("x.npy").file_size = len(header) + 2**33


def write_image(path):
    Image.new("RGB", (8, 8)).save(path)
    data = bytearray(path.read_bytes())
    if path.suffix == ".png":
        data[16:24] = struct.pack(">II", 60000, 60000)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    else:
        frame = data.index(b"\xff\xc0")
        data[frame + 5 : frame + 9] = struct.pack(">HH", 60000, 60000)
    path.write_bytes(data)


SAMPLES = {
    "rank.npy": (lambda path: write_array(path, (1,) * 14), "past the limit of 12"),
    "large.npy": (lambda path: write_array(path, (65537, 65536, 1)), "of 4294967296 elements"),
    "bomb.npz": (write_bomb, EXPANSION),
    "large.png": (write_image, "268435456 pixels"),
    "large.jpg": (write_image, "268435456 pixels"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_past_a_limit(name, capped):
    write, cause = SAMPLES[name]
    write(Path(name))
    identity_model("model.onnx", x=["height", "width", 1])
    options = ["--preprocess", "unit"] if write is write_image else []
    for tool, arguments in COMMANDS.items():
        message = fail(tool, *arguments, name, *options, **capped)
        assert cause in message
        assert name in message
    Path(name).unlink()


ALIASES = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}*a{i}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tensors: " + "[" * 100_000, "past the limit of 16"),
        ("tensors:\n" + "- " * 100_000, "past the limit of 16"),
        ("a0: &a0 1\n" + ALIASES, EXPANSION),
    ],
    ids=["brackets", "dashes", "aliases"],
)
def test_a_profile_past_a_limit(text, cause, capped):
    Path("p.yaml").write_text(text)
    identity_model("model.onnx", x=[4])
    assert cause in fail("qc-quantize", "model.onnx", "--profile", "p.yaml", "-o", "o", **capped)
    assert cause in fail("qc-profile", "--merge", "p.yaml", "-o", "o", **capped)


def test_a_weight_that_is_used_many_times_does_not_count_as_growth(tmp_path):
    uses = [f"w{i}" for i in range(1100)]
    nodes = [helper.make_node("Identity", ["w"], [use]) for use in uses]
    nodes.append(helper.make_node("Max", ["x", *uses], ["y"]))
    ports = [[value_info(name, [1 << 20])] for name in "xy"]
    weight = numpy_helper.from_array(np.ones(1 << 20, np.float32), "w")
    model = save_model(tmp_path / "tied.onnx", nodes, *ports, [weight])
    assert "output 'y'" in succeed("qc-run", model, "--dump", "text")
