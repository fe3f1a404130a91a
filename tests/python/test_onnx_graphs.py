"""Branches, loops, functions, recurrent layers, float16 and integer ops, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers import fail, load_results, report, sqnr, succeed
from onnx import helper, numpy_helper
from onnx_support import BACKENDS, Arrays, assert_same, reexport, run_ort, run_qc

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.normal(size=shape).astype(np.float32)


def codes(dtype: type, *shape: int) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.asarray(RANDOM.integers(limits.min, limits.max + 1, shape), dtype)


def parse(text: str, opset: int = 21, **weights: np.ndarray) -> onnx.ModelProto:
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> test {text}'
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def check(model: onnx.ModelProto, samples: list[Arrays], folder: Path, **tolerance: float) -> None:
    """Both backends, and the export in both runtimes, give what ONNX Runtime does."""
    again = reexport(model, folder)
    for inputs in samples:
        expected = run_ort(model, inputs)
        for backend in BACKENDS:
            assert_same(run_qc(model, inputs, folder, backend), expected, **tolerance)
        assert_same(run_ort(again, inputs), expected, **tolerance)
        assert_same(run_qc(again, inputs, folder, "cpu"), expected, **tolerance)


def dump(model: onnx.ModelProto, folder: Path, *options: str) -> str:
    onnx.save(model, folder / "dumped.onnx")
    return succeed("qc-run", folder / "dumped.onnx", "--dump", "text", *options)


def test_branches_capture_values_and_share_names(tmp_path: Path) -> None:
    model = parse(
        """(float[n,4] x, bool c, bool d) => (float[n,4] y, float[n,4] z) {
          a = Relu(x)
          s = Shape(x)
          y, z = If(c) <
            then_branch = g () => (float[n,4] t, float[n,4] u) {
              t = MatMul(a, w)
              u = Reshape(x, s)
            },
            else_branch = g () => (float[n,4] t, float[n,4] u) {
              t = Neg(a)
              u = If(d) <then_branch = g () => (float[n,4] v) { v = Add(t, x) },
                         else_branch = g () => (float[n,4] v) { v = MatMul(x, w) }>
            }>
        }""",
        w=normal(4, 4),
    )
    flags = [(True, True), (False, True), (False, False)]
    samples = [{"x": normal(3, 4), "c": np.array(c), "d": np.array(d)} for c, d in flags]
    check(model, samples, tmp_path)


def test_a_condition_on_shapes_is_resolved(tmp_path: Path) -> None:
    model = parse(
        """(float[n,4] x) => (float[n,4] y) {
          c = Greater(size, zero)
          y = If(c) <then_branch = g () => (float[n,4] t) { t = Relu(x) },
                     else_branch = g () => (float[n,4] t) { t = Exp(x) }>
        }""",
        zero=np.int64(0),
    )
    model.graph.node.insert(0, helper.make_node("Size", ["x"], ["size"]))
    assert "Exp" in dump(model, tmp_path)
    assert "Exp" not in dump(model, tmp_path, "--dim", "n=1..8")


def test_a_branch_for_other_shapes_fails_only_when_taken(tmp_path: Path) -> None:
    model = parse(
        """(float[n] x, bool c) => (float[m] y) {
          y = If(c) <then_branch = g () => (float[n] t) { t = Relu(x) },
                     else_branch = g () => (float[5] t) { t = Add(x, w) }>
        }""",
        w=normal(5),
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    x = normal(3)
    assert_same(run_qc(model, {"x": x, "c": np.array(True)}, tmp_path, "cpu"), [np.maximum(x, 0)])
    np.savez(tmp_path / "other.npz", x=x, c=False)
    message = fail("qc-run", tmp_path / "model.onnx", "--data", tmp_path / "other.npz")
    assert "does not fit these shapes" in message


@pytest.mark.parametrize("trips", ["three", "count", "length", '""'])
@pytest.mark.parametrize("stacks", [False, True])
def test_loops(trips: str, stacks: bool, tmp_path: Path) -> None:
    stacked = ", float[k,n,4] all" if stacks else ""
    model = parse(
        f"""(float[n,4] x, int64 count, float limit) => (float[n,4] y {stacked}) {{
          s = Shape(x)
          length = Gather(s, zero)
          y {", all" * stacks} = Loop({trips}, yes, x) <
            body = g (int64 i, bool c, float[n,4] v)
                => (bool more, float[n,4] next {", float[n,4] each" * stacks}) {{
              round = Cast<to=1>(i)
              more = Less(round, limit)
              product = MatMul(v, w)
              next = Tanh(product)
              each = Add(next, round)
            }}>
        }}""",
        w=normal(4, 4),
        three=np.int64(3),
        zero=np.int64(0),
        yes=np.bool_(True),
    )
    samples = [
        {"x": normal(n, 4), "count": np.array(count), "limit": np.array(limit, np.float32)}
        for n, count, limit in ((2, 4, 9), (5, 4, 1))
    ]
    if stacks and trips == '""':
        onnx.save(model, tmp_path / "model.onnx")
        assert "no bound" in fail("qc-run", tmp_path / "model.onnx", "--dump", "text")
    elif stacks and trips == "count":
        assert_same(run_qc(model, samples[0], tmp_path, "cpu"), run_ort(model, samples[0]))
    else:
        check(model, samples, tmp_path)


def test_a_loop_that_grows_is_unrolled(tmp_path: Path) -> None:
    model = parse(
        """(float[n,4] x) => (float[m,4] y, float[3,1,4] rows) {
          y, rows = Loop(three, yes, x) <
            body = g (int64 i, bool c, float[k,4] v) => (bool more, float[j,4] w, float[1,4] row) {
              more = Identity(c)
              start = Unsqueeze(i, axes)
              end = Add(start, one)
              row = Slice(table, start, end)
              w = Concat<axis=0>(v, row)
            }>
        }""",
        table=normal(5, 4),
        three=np.int64(3),
        one=np.int64(1),
        axes=np.zeros(1, np.int64),
        yes=np.bool_(True),
    )
    check(model, [{"x": normal(2, 4)}], tmp_path)


def test_four_bit_ports_are_bytes_in_a_run(tmp_path: Path) -> None:
    model = parse("(int4[4] x, float[4] f) => (float[4] y, uint4[4] z) {}")
    for source, target, kind in (("x", "y", "FLOAT"), ("f", "z", "UINT4")):
        to = getattr(onnx.TensorProto, kind)
        model.graph.node.append(helper.make_node("Cast", [source], [target], to=to))
    inputs = {"x": np.array([-8, -1, 0, 7], np.int8), "f": np.array([-1, 3.7, 15, 16], "f")}
    expected = [inputs["x"].astype("f"), np.array([15, 3, 15, 0], np.uint8)]
    assert_same(run_qc(model, inputs, tmp_path, "cpu"), expected)
    assert "only constants" in fail("qc-run", tmp_path / "model.onnx", "--dump", "text")


def test_local_functions(tmp_path: Path) -> None:
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    model = parse(
        f"""(float[2,3] x) => (float[2,3] y) {{
          t = local.Twice<slope=0.5>(x)
          y = local.Leak(t)
        }}
        {header} Leak<slope: float = 0.25>(x) => (y) {{
          t = Neg(x)
          y = LeakyRelu<alpha: float=@slope>(t)
        }}
        {header} Twice<slope>(a) => (b) {{
          t = local.Leak<slope: float=@slope>(a)
          b = local.Leak(t)
        }}"""
    )
    check(model, [{"x": normal(2, 3)}], tmp_path)
    model.functions[0].node[0].CopyFrom(helper.make_node("Twice", ["x"], ["t"], domain="local"))
    onnx.save(model, tmp_path / "model.onnx")
    assert "nest past the limit" in fail("qc-run", tmp_path / "model.onnx", "--dump", "text")


GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent_model(op: str, steps: object, **attributes: object) -> onnx.ModelProto:
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[op] * 5
    weights = {"w": normal(ways, rows, 4), "r": normal(ways, rows, 5), "b": normal(ways, 2 * rows)}
    weights |= {"h": normal(ways, 3, 5)}
    if op == "LSTM":
        weights |= {"c": normal(ways, 3, 5), "p": normal(ways, 15)}
    last = ", float[d,3,5] cell" * (op == "LSTM")
    model = parse(
        f"(float[{steps},3,4] x, int32[3] lengths) => "
        f"(float[t,d,3,5] y, float[d,3,5] z {last}) {{}}",
        **{name: array / 2 for name, array in weights.items()},
    )
    inputs = ["x", "w", "r", "b", "lengths", *list(weights)[3:]]
    outputs = [output.name for output in model.graph.output]
    model.graph.node.append(helper.make_node(op, inputs, outputs, hidden_size=5, **attributes))
    return model


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {"direction": way}) for op in GATES for way in ("reverse", "bidirectional")),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "ScaledTanh", "Softsign"],
                "activation_alpha": [0.3, 0.8],
                "activation_beta": [0.4, 1.5],
            },
        ),
        ("GRU", {"linear_before_reset": 1, "clip": 0.9}),
        ("RNN", {"activations": ["Relu"]}),
    ],
    ids=str,
)
def test_recurrent_layers(op: str, attributes: dict, tmp_path: Path) -> None:
    inputs = {"x": normal(6, 3, 4), "lengths": np.array([6, 2, 4], np.int32)}
    check(recurrent_model(op, "t", **attributes), [inputs], tmp_path)


def test_one_step_needs_no_loop(tmp_path: Path) -> None:
    model = recurrent_model("LSTM", 1)
    check(model, [{"x": normal(1, 3, 4), "lengths": np.ones(3, np.int32)}], tmp_path)
    assert "Loop" not in dump(model, tmp_path)


@pytest.mark.parametrize("op", GATES)
def test_recurrent_products_become_integer(op: str, tmp_path: Path) -> None:
    model = recurrent_model(op, "t", direction="bidirectional")
    inputs = {"x": normal(6, 3, 4), "lengths": np.array([6, 2, 4], np.int32)}
    source, sample, path = tmp_path / "float.onnx", tmp_path / "x.npz", tmp_path / "qdq.onnx"
    onnx.save(model, source)
    np.savez(sample, **inputs)
    summary = report("qc-quantize", source, "--data", sample, "-o", path)
    assert summary["multiply_add_shares"]["int8"] == 1
    quantized = onnx.load(path)
    onnx.checker.check_model(quantized, full_check=True)
    results = [run_qc(quantized, inputs, tmp_path, backend)[0] for backend in BACKENDS]
    assert len({result.tobytes() for result in results}) == 1
    for result in (results[0], run_ort(quantized, inputs)[0]):
        assert sqnr(result, run_ort(model, inputs)[0]) > 25


def test_a_decoder_layer_with_free_lengths(tmp_path: Path) -> None:
    model = parse(
        """(float[b,s,16] x, int64[b,s] at, float[b,2,p,4] pk, float[b,2,p,4] pv)
            => (float[b,s,16] y, float[b,2,t,4] keys, float[b,2,t,4] values) {
          n = RMSNormalization(x, gain)
          q = RotaryEmbedding<num_heads=4>(n, cos, sin, at)
          k = MatMul(n, w)
          a, keys, values =
            Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, k, "", pk, pv)
          y = LayerNormalization(a, gain, gain)
        }""",
        opset=23,
        gain=normal(16),
        w=normal(16, 8) / 4,
        cos=normal(9, 2),
        sin=normal(9, 2),
    )
    inputs = {"x": normal(2, 3, 16), "pk": normal(2, 2, 5, 4), "pv": normal(2, 2, 5, 4)}
    check(model, [inputs | {"at": RANDOM.integers(0, 9, (2, 3))}], tmp_path)


def test_repeats_may_be_free_dimensions(tmp_path: Path) -> None:
    model = parse("(float[n,m] x) => (float[a,b] y) { s = Shape(x) y = Tile(x, s) }")
    check(model, [{"x": normal(2, 3)}], tmp_path)


def test_float16_is_float32_inside(tmp_path: Path) -> None:
    model = parse(
        "(float16[2,8] x) => (float16[2,8] y) { a = Mul(x, w) y = Div(a, w) }",
        w=np.full(8, 300, np.float16),
    )
    x = np.linspace(-6e4, 6e4, 16).reshape(2, 8).astype(np.float16)
    for each in (model, reexport(model, tmp_path)):
        assert_same(run_qc(each, {"x": x}, tmp_path, "cpu"), [x], rtol=0, atol=0)


def test_a_run_follows_inputs_that_must_be_constants(tmp_path: Path) -> None:
    onnx.save(
        parse("(float[n] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }"),
        tmp_path / "model.onnx",
    )
    (tmp_path / "data").mkdir()
    shapes = {"a": (2, 3), "b": (3, 2), "c": (2, 4)}
    for name, shape in shapes.items():
        np.savez(tmp_path / "data" / name, x=np.arange(np.prod(shape), dtype="f"), s=shape)
    succeed("qc-run", tmp_path / "model.onnx", "--data", tmp_path / "data", "-o", tmp_path / "out")
    for name, outputs in load_results(tmp_path / "out").items():
        assert_same([outputs["y"]], [np.arange(outputs["y"].size, dtype="f").reshape(shapes[name])])


def test_an_output_keeps_its_name_for_a_dimension(tmp_path: Path) -> None:
    model = parse("(float[a] x, float[b] z) => (float[both] y) { y = Concat<axis=0>(x, z) }")
    again = reexport(model, tmp_path)
    assert again.graph.output == model.graph.output
    assert not again.metadata_props


@pytest.mark.parametrize("stored", ["w wz", "w wz xz", "w", ""])
@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger<pads=[1,0,2,1]>"])
def test_integer_products_are_exact(op: str, stored: str, tmp_path: Path) -> None:
    is_matrix = op == "MatMulInteger"
    arrays = {
        "x": codes(np.uint8, 2, 3, 5, 7),
        "w": codes(np.uint8, *((7, 4) if is_matrix else (4, 3, 2, 3))),
        "xz": codes(np.uint8),
        "wz": codes(np.uint8, *[4] * is_matrix),
    }
    weights = {name: arrays.pop(name) for name in stored.split()}
    ports = ", ".join(
        f"uint8{list(array.shape) if array.shape else ''} {name}" for name, array in arrays.items()
    )
    model = parse(f"({ports}) => (int32[a,b,c,d] y) {{ y = {op}(x, w, xz, wz) }}", **weights)
    check(model, [arrays], tmp_path)


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT8"])
@pytest.mark.parametrize("leading", [(3,), (2, 3)])
def test_weights_in_blocks(kind: str, leading: tuple, tmp_path: Path) -> None:
    data_type = getattr(onnx.TensorProto, kind)
    dtype = helper.tensor_dtype_to_np_dtype(data_type)
    lowest = 0 if kind == "UINT4" else -8
    model = parse(
        f"""(float{[*leading, 40]} x) => (float{[*leading, 5]} y) {{
          real = DequantizeLinear<axis=0, block_size=16>(w, scale, zero)
          y = MatMul(x, real)
        }}""",
        w=RANDOM.integers(lowest, lowest + 16, (40, 5)).astype(dtype),
        scale=np.abs(normal(3, 5)) / 8,
        zero=RANDOM.integers(lowest, lowest + 16, (3, 5)).astype(dtype),
    )
    check(model, [{"x": normal(*leading, 40)}], tmp_path)
    stored = reexport(model, tmp_path).graph.initializer
    assert [each.data_type for each in stored if np.prod(each.dims) == 200] == [data_type]


def test_a_quantized_cache_keeps_its_form(tmp_path: Path) -> None:
    model = parse(
        """(float[past,4] old, float[1,4] x) => (float[all,4] present) {
          oldq = QuantizeLinear(old, s, z) oldr = DequantizeLinear(oldq, s, z)
          xq = QuantizeLinear(x, s, z) xr = DequantizeLinear(xq, s, z)
          joined = Concat<axis=0>(oldr, xr)
          codes = QuantizeLinear(joined, s, z) present = DequantizeLinear(codes, s, z)
        }""",
        s=np.float32(0.03),
        z=np.int8(2),
    )
    text = dump(model, tmp_path)
    assert (text.count("Quantize"), text.count("Dequantize")) == (2, 1)
    assert dump(reexport(model, tmp_path), tmp_path) == text
