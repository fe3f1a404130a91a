"""Writes small valid inputs for a fuzz target: seeds.py arrays|onnx|profile FOLDER."""

import io
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

LARGEST = 4096


def arrays() -> Iterator[bytes]:
    kinds = ["?", "i1", "u1", ">i2", "u4", "i8", "u8", "f2", "f4", ">f4", "f8"]
    shapes = [(), (3,), (0,), (2, 3), (4, 3, 2), (2, 2, 1, 3)]
    for kind, shape, order in itertools.product(kinds, shapes, "CF"):
        x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(kind, order=order)
        files = [io.BytesIO() for _ in range(3)]
        np.save(files[0], x)
        np.savez_compressed(files[1], x=x)
        np.savez(files[2], x=x, **({"y": np.ones(shape[:-1])} if kind[0] == "u" else {}))
        yield from (file.getvalue() for file in files)


def with_constants(model: onnx.ModelProto, values: list[onnx.TensorProto]) -> onnx.ModelProto:
    """The model with those inputs as initializers."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    names = {value.name for value in values}
    del changed.graph.input[:]
    changed.graph.input.extend(port for port in model.graph.input if port.name not in names)
    changed.graph.initializer.extend(values)
    return changed


def node_tests() -> Iterator[onnx.ModelProto]:
    """Each of ONNX's node tests with all inputs constant, so that it is computed as it loads, and
    with all but the first, whose sizes are fixed and then free."""
    for test in load_model_tests(kind="node"):
        folder = Path(test.model_dir)
        model = onnx.load(folder / "model.onnx")
        if not all(port.type.HasField("tensor_type") for port in model.graph.input):
            continue
        values = []
        for index, port in enumerate(model.graph.input):
            values.append(onnx.load_tensor(folder / "test_data_set_0" / f"input_{index}.pb"))
            values[-1].name = port.name
        model.graph.ClearField("name")
        model.ClearField("producer_name")
        model.ClearField("ir_version")
        for port in model.graph.output:
            port.ClearField("type")
        yield with_constants(model, values)
        model = with_constants(model, values[1:])
        yield model
        for port in model.graph.input:
            for axis, dim in enumerate(port.type.tensor_type.shape.dim):
                if axis != 1:
                    dim.dim_param = f"d{axis}"
        yield model


# What the node tests lack: several nodes that prepare() joins, arithmetic on sizes, and functions.
GRAPHS = [
    """g (float[n,2,3,3] x) => (float y) <float[2,2,1,1] w = {1,2,3,4}, float[2] s = {1,2}> {
        c = Conv(x, w, s)  b = BatchNormalization(c, s, s, s, s)  r = Relu(b)  y = Add(r, x) }""",
    """g (float[n,2] x) => (float y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}> {
        p = MatMul(x, w)  q = Mul(p, b)  r = Add(q, b)  s = Sigmoid(r)  y = Mul(r, s) }""",
    """g (float[1,2,3,3] x) => (float y) <int8[2,2,1,1] w = {1,2,3,4}, float s = {0.5},
        float[2] ws = {1,2}, int8[2] wz = {0,0}, uint8 z = {3}, int32[2] b = {5,6}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        v = DequantizeLinear<axis=0>(w, ws, wz)  e = DequantizeLinear<axis=0>(b, ws)
        c = Conv(d, v, e)  r = Relu(c)  p = QuantizeLinear(r, s, z)  o = DequantizeLinear(p, s, z)
        m = MaxPool<kernel_shape=[2,2]>(o)  k = QuantizeLinear(m, s, z)
        y = DequantizeLinear(k, s, z) }""",
    """g (float[n,2] x) => (float y) <int8[2,2] w = {1,2,3,4}, float[2] s = {1,2}> {
        q, qs, qz = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, qz)  f = Cast<to=1>(p)
        t = Mul(qs, s)  y = Mul(f, t) }""",
    """g (float[n,m,4] x) => (float y) <int64[1] i = {1}, int64[1] two = {2}, int64[1] r = {-1}> {
        s = Shape(x)  a = Gather(s, i)  b = Mul(a, two)  c = Div(b, two)  d = Max(c, i)
        e = Concat<axis=0>(r, d, two)  f = Reshape(x, e)  h = Slice(f, i, a, i)  t = Tile(h, s)
        y = Expand(t, i) }""",
    """g (float[1,n,2] x) => (float y) <float k = {0.5}> {
        t = Transpose<perm=[0,2,1]>(x)  p = MatMul(x, t)  q = Mul(p, k)  s = Softmax(q)
        y = MatMul(s, x) }""",
    """g (float[n] x, int64 trips, bool go) => (float y, float all) {
        y, all = Loop(trips, go, x) <body = b (int64 i, bool c, float[n] v) =>
            (bool d, float[n] w, float[n] u) { d = Identity(c)  u = Neg(v)
            w = If(c) <then_branch = t () => (float[n] a) { a = Add(v, x) },
                       else_branch = e () => (float[n] z) { z = Relu(u) }> }> }""",
    """g (float[n,2] x) => (float y) { h = local.F<a=0.5>(x)  y = local.F<a=2.0>(h) }
        <domain: "local", opset_import: ["": 21]>
        F <a> (p) => (q) { r = LeakyRelu<alpha: float = @a>(p)  q = Add(r, p) }""",
    """g (float[n,2] x, uint8[2,2] w) => (float y) <float s = {0.5}, uint8 z = {3}> {
        q = QuantizeLinear(x, s, z)  a = com.microsoft.QLinearAdd(q, s, z, q, s, z, s, z)
        b = com.microsoft.QGemm(a, s, z, w, s, z, "", s, z)  y = DequantizeLinear(b, s, z) }""",
]


def models() -> Iterator[bytes]:
    head = '<ir_version: 10, opset_import: ["": 21, "local": 1, "com.microsoft": 1]>'
    written = (onnx.parser.parse_model(head + text) for text in GRAPHS)
    return (model.SerializeToString() for model in itertools.chain(written, node_tests()))


def profiles() -> Iterator[bytes]:
    full = """{min: -1.5, max: 3e+0, reached: true,
      histogram: {zeros: 1, non_finite: 2, width_exponent: 0, first_bin: -2, counts: [1, 0, 9, 4]},
      channels: {axis: 1, min: [-1.5, 0], max: [3, 0], count: 8, sum: [70000, -3], empty: [1]}}"""
    heads = [
        "",
        "\ufeff%YAML 1.2\r\n--- # by hand\r\nimages: |\r\n  imagenet\r\n",
        'version: 1\nmodel: ""\nsamples: 8\nshard: {index: 2, count: 2, files: "\\x41b"}\n',
    ]
    bodies = [
        "  x: {min: 0, max: 1}\n  h: {min: -2, max: +40}\n  ? y\n  : {min: -1e3, max: 1e-50}\n",
        f"  x: {full}\n  h: {full}\n  y: {full}\n",
        f"  x: &same {full}\n  h: *same\n  'y': *same\n  z: {{name_hex: ff00, min: 0, max: 0}}\n",
        "  x:\n    min: !!float 0\n    max: 1\n    channels:\n      axis: 0\n"
        "      min:\n      - 0\n      max:\n      - 1\n    histogram: ~\n",
    ]
    return (f"{head}tensors:\n{body}".encode() for head, body in itertools.product(heads, bodies))


def main() -> None:
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    seeds = {"arrays": arrays, "onnx": models, "profile": profiles}[target]()
    for index, seed in enumerate(dict.fromkeys(seeds)):
        if len(seed) <= LARGEST:
            (folder / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
