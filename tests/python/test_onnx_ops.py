"""Small models for each op and opset: qc and its export compute what ONNX Runtime does."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_support import BACKENDS, Arrays, assert_same, reexport, run_ort, run_qc

FREE_SIZES = {"n": 2, "h": 7, "w": 10, "": 3}
IMAGE = "float[2,4,7,6] x"
FREE_IMAGE = "float[n,4,h,w] x"
MATRIX = "float[3,4] x"
MAX = 2**63 - 1


@dataclass
class Case:
    """A graph in ONNX's text syntax with the output y. Inputs in capitals become random weights."""

    opset: int
    inputs: str
    body: str
    constants: str = ""

    def __str__(self) -> str:
        return f"{self.opset}-{self.body[:70]}"

    def build(self) -> tuple[onnx.ModelProto, Arrays]:
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["" : {self.opset}]>'
            f"test ({self.inputs}) => (y) <{self.constants}> {{ {self.body.replace(';', ' ')} }}"
        )
        random = np.random.default_rng(0)
        inputs = {}
        for port in model.graph.input:
            tensor = port.type.tensor_type
            shape = [dim.dim_value or FREE_SIZES[dim.dim_param] for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            is_float = dtype.kind == "f"
            array = random.normal(size=shape) if is_float else random.integers(1, 100, shape)
            array = np.asarray(array, dtype)
            if port.name.isupper():
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            else:
                inputs[port.name] = array
        return model, inputs


def ints(**lists: list[int]) -> str:
    return ", ".join(
        f"int64[{len(values)}] {name} = {{{', '.join(map(str, values))}}}"
        for name, values in lists.items()
    )


def floats(name: str, *values: float) -> str:
    return f"float[{len(values)}] {name} = {{{', '.join(map(str, values))}}}"


CONVOLUTIONS = [
    *(
        Case(opset, f"{image}, float[6,2,3,2] W, float[6] B", f"y = Conv<group=2, {how}>(x, W, B)")
        for opset, image in ((7, IMAGE), (22, FREE_IMAGE))
        for how in (
            "pads=[0,1,2,0], dilations=[2,1], kernel_shape=[3,2]",
            'auto_pad="SAME_UPPER", strides=[2,1]',
            'auto_pad="SAME_LOWER", strides=[3,2]',
            'auto_pad="VALID"',
        )
    ),
    Case(11, "float[1,2,9] x, float[3,2,4] k", "y = Conv<strides=[2]>(x, k)"),
    Case(11, "float[1,2,4,5,3] x, float[3,2,2,2,2] W", "y = Conv(x, W)"),
    *(
        Case(
            11,
            f"{image}, float[4,3,3,4] W, float[6] B",
            f"y = ConvTranspose<group=2, strides=[2,3], {how}>(x, W, B)",
        )
        for image, how in (
            (IMAGE, "pads=[1,0,0,2], output_padding=[1,2], dilations=[2,1]"),
            (IMAGE, "output_shape=[14,16]"),
            (IMAGE, 'auto_pad="SAME_LOWER"'),
            (FREE_IMAGE, 'auto_pad="SAME_UPPER"'),
        )
    ),
]

PRODUCTS = [
    Case(7, f"{MATRIX}, float[4,5] W, float[5] B", "y = Gemm<alpha=0.5, beta=2.0>(x, W, B)"),
    Case(9, f"{MATRIX}, float[5,3] W, float[1,5] B", "y = Gemm<transA=1, transB=1>(x, W, B)"),
    Case(11, f"{MATRIX}, float[4,5] k, float[3,1] c", "y = Gemm<alpha=3.0>(x, k, c)"),
    Case(13, "float[n,4] x, float[4,5] W, float B", "y = Gemm(x, W, B)"),
    Case(13, f"{MATRIX}, float[4,5] W, float[3,5] B", "y = Gemm<beta=0.0>(x, W, B)"),
    Case(13, "float[n,h,4] x, float[4,5] W, float[5] B", "p = MatMul(x, W); y = Add(p, B)"),
    Case(9, "float[2,1,3,4] x, float[5,4,2] k", "y = MatMul(x, k)"),
]

POOLS_AND_NORMS = [
    Case(7, IMAGE, "y = AveragePool<kernel_shape=[3,2], pads=[1,0,1,1], count_include_pad=1>(x)"),
    Case(10, IMAGE, "y = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)"),
    Case(19, IMAGE, "y = AveragePool<kernel_shape=[2,2], dilations=[2,1]>(x)"),
    Case(8, FREE_IMAGE, 'y = MaxPool<kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_LOWER">(x)'),
    Case(12, IMAGE, "y, unread = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)"),
    Case(
        22, IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)"
    ),
    Case(7, FREE_IMAGE, "y = GlobalAveragePool(x)"),
    Case(7, IMAGE, "y = GlobalMaxPool(x)"),
    Case(7, IMAGE, "y = LRN<size=3, alpha=0.1>(x)"),
    Case(7, f"{FREE_IMAGE}, float[4] S, float[4] B", "y = InstanceNormalization(x, S, B)"),
    *(
        Case(
            opset,
            f"{IMAGE}, float[4] S, float[4] B, float[4] M, float[4] V",
            "v = Abs(V); y = BatchNormalization<epsilon=0.01, momentum=0.5>(x, S, B, M, v)",
        )
        for opset in (7, 15)
    ),
    *(
        Case(opset, FREE_IMAGE, f"y = {op}(x)")
        for opset in (11, 13)
        for op in ("Softmax", "LogSoftmax<axis=2>", "Softmax<axis=-1>")
    ),
]

ELEMENTWISE = [
    Case(7, MATRIX, "y = Clip<min=-0.5>(x)"),
    Case(11, MATRIX, 'y = Clip(x, "", high)', "float high = {0.5}"),
    Case(13, MATRIX, "y = Clip(x, low, high)", "float low = {1}, float high = {0.5}"),
    Case(13, f"{MATRIX}, float low", "y = Clip(x, low)"),
    Case(7, MATRIX, "y, mask = Dropout<ratio=0.5>(x)"),
    Case(8, f"{MATRIX}, float[4] a, float[3,1] b", "y = Mean(x, a, b)"),
    Case(13, f"{MATRIX}, float[4] a, float[3,1] b", "y = Min(x, a, b)"),
    Case(15, MATRIX, "y = Pow(x, k)", "int64 k = {3}"),
    Case(9, f"{IMAGE}, float[4,1,1] S", "y = PRelu(x, S)"),
    Case(13, f"{MATRIX}, float[4] a", "c = Less(x, a); y = Where(c, x, a)"),
    Case(14, "uint8[5] x, uint8[5] a", "y = Add(x, a)"),
    Case(13, MATRIX, "s = Sigmoid(x); y = Mul(s, x)"),
    Case(20, MATRIX, 'g = Gelu<approximate="tanh">(x); y = ReduceMax(g, a)', ints(a=[-1])),
    Case(11, IMAGE, "y = ReduceSum<axes=[-1,1], keepdims=0>(x)"),
    Case(13, IMAGE, "y = ReduceSum(x, axes)", ints(axes=[2, 0])),
    Case(13, IMAGE, "y = ReduceSum<noop_with_empty_axes=1>(x)"),
    Case(17, FREE_IMAGE, "y = ReduceMean<axes=[2,3], keepdims=0>(x)"),
    Case(18, IMAGE, "y = ReduceL2(x)"),
]

SHAPES = [
    Case(9, FREE_IMAGE, "y = Flatten<axis=2>(x)"),
    Case(13, "float[?,4,?] x", "y = Reshape(x, s)", ints(s=[0, -1, 2])),
    Case(11, "float[1,3,1,2] x", "s = Squeeze(x); y = Unsqueeze<axes=[-1,0]>(s)"),
    Case(13, "float[n,1,3] x", "s = Squeeze(x, a); y = Unsqueeze(s, b)", ints(a=[-2], b=[3, 0])),
    Case(7, IMAGE, "y = Transpose(x)"),
    Case(7, IMAGE, "y = DepthToSpace<blocksize=2>(x)"),
    Case(11, "float[n,8,h,w] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    Case(13, "float[n,2,4,w] x", "y = SpaceToDepth<blocksize=2>(x)"),
    Case(8, "float[n,1,3] x", "y = Expand(x, s)", ints(s=[2, 1, 4, 1])),
    Case(13, "float[n,3] x", "y = Tile(x, r)", ints(r=[2, 3])),
    Case(11, IMAGE, "y = Gather<axis=-1>(x, i)", "int64[2,2] i = {0, -1, 3, 3}"),
    Case(9, FREE_IMAGE, "y = Slice<starts=[1,-3], ends=[-1,100], axes=[2,3]>(x)"),
    *(
        Case(13, image, "y = Slice(x, s, e, a, d)", ints(s=starts, e=ends, a=[-1, 2], d=steps))
        for image in (IMAGE, FREE_IMAGE)
        for starts, ends, steps in (
            ([0, 1], [MAX, MAX], [2, 3]),
            ([-1, 100], [-MAX, 1], [-1, -2]),
            ([4, -100], [2, 3], [1, 1]),
        )
    ),
    Case(11, IMAGE, "a, b = Split<axis=1, split=[1,3]>(x); y = Concat<axis=-3>(b, a)"),
    Case(13, FREE_IMAGE, "a, b = Split<axis=3>(x); y = Sub(a, b)"),
    Case(18, IMAGE, "a, b, c = Split<axis=2, num_outputs=3>(x); y = Concat<axis=2>(c, a)"),
    Case(7, MATRIX, "y = Pad<pads=[1,0,2,-1], value=1.5>(x)"),
    Case(11, FREE_IMAGE, 'y = Pad<mode="reflect">(x, p)', ints(p=[0, 0, 2, 1, 0, 0, 1, 3])),
    Case(18, IMAGE, 'y = Pad<mode="edge">(x, p, "", a)', ints(p=[1, 2], a=[-2])),
    Case(19, MATRIX, 'y = Pad<mode="wrap">(x, p)', ints(p=[1, 2, 2, 1])),
]

RESIZES = [
    Case(7, IMAGE, "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)"),
    Case(9, FREE_IMAGE, 'y = Upsample<mode="linear">(x, s)', floats("s", 1, 1, 2, 3)),
    Case(10, IMAGE, "y = Resize(x, s)", floats("s", 1, 1, 0.6, 2.5)),
    Case(10, IMAGE, 'y = Resize<mode="linear">(x, s)', floats("s", 1, 1, 0.6, 2.5)),
    Case(
        11,
        IMAGE,
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
        "(x, none, none, s)",
        f"{floats('none')}, {ints(s=[2, 4, 5, 13])}",
    ),
    *(
        Case(
            19,
            IMAGE,
            f'y = Resize<coordinate_transformation_mode="{coordinates}", {how}>(x, "", s)',
            floats("s", 1, 1, 0.75, 1.75),
        )
        for coordinates in ("half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
        for how in ('mode="linear"', 'nearest_mode="ceil"')
    ),
    Case(18, FREE_IMAGE, 'y = Resize<axes=[3,2], mode="linear">(x, "", "", s)', ints(s=[4, 9])),
]

SHAPE_ARITHMETIC = [
    Case(  # x.view(x.size(0), -1)
        11,
        FREE_IMAGE,
        "s = Shape(x); i = Constant<value=int64{0}>(); n = Gather(s, i);"
        "u = Unsqueeze<axes=[0]>(n); t = Concat<axis=0>(u, rest); y = Reshape(x, t)",
        ints(rest=[-1]),
    ),
    Case(  # Half the size, worked out in floating point.
        13,
        FREE_IMAGE,
        "s = Shape(x); f = Cast<to=1>(s); m = Mul(f, k); r = Floor(m); t = Cast<to=7>(r);"
        'y = Resize<mode="linear">(x, "", "", t)',
        floats("k", 1, 1, 0.5, 1.5),
    ),
    Case(  # Up to the size of a skip connection.
        17,
        FREE_IMAGE,
        "p = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x); s = Shape(x);"
        'r = Resize<mode="linear">(p, "", "", s); y = Add(r, x)',
    ),
    Case(  # x.chunk(2, -1)[1]
        15,
        FREE_IMAGE,
        "w = Shape<start=-1>(x); u = Add(w, one); half = Div(u, two); y = Slice(x, half, w, a)",
        ints(one=[1], two=[2], a=[3]),
    ),
    Case(  # A crop whose start counts from the end, though its formula does not show it.
        15,
        FREE_IMAGE,
        "w = Shape<start=3>(x); d = Sub(k, w); s = Div(d, two); y = Slice(x, s, w, a)",
        ints(k=[3], two=[2], a=[3]),
    ),
    Case(  # a.expand(x.size(0), -1)
        15,
        "float[n,2] x, float[1,3] a",
        "n = Shape<end=1>(x); s = Concat<axis=0>(n, rest); e = Equal(s, rest);"
        "t = Where(e, one, s); y = Expand(a, t)",
        ints(rest=[-1], one=[1]),
    ),
    Case(13, FREE_IMAGE, "s = Shape(x); c = ConstantOfShape<value=float[1]{2}>(s); y = Mul(c, x)"),
    Case(13, FREE_IMAGE, "s = Size(x); f = Cast<to=1>(s); y = Div(x, f)"),
    Case(13, FREE_IMAGE, "s = Shape(x); p = ReduceProd(s); y = Reshape(x, p)"),
]

PAIR = "float s = {0.03125}, uint8 z = {120}, float t = {0.25}, uint8 u = {7}"
CODES = [
    Case(10, MATRIX, "y = QuantizeLinear(x, s)", PAIR),
    Case(13, "uint8[3,4] x", "y = DequantizeLinear(x, s, z)", PAIR),
    Case(13, MATRIX, "q = QuantizeLinear(x, s, z); y = DequantizeLinear(q, t, u)", PAIR),
    Case(
        13,
        MATRIX,
        "q = QuantizeLinear(x, s, z); r = Transpose(q); y = DequantizeLinear(r, s, z)",
        PAIR,
    ),
    Case(
        13,
        f"{MATRIX}, uint8[4] W",
        "a = DequantizeLinear(W, s, z); b = DequantizeLinear(W, t, u); c = Cast<to=1>(W);"
        "y = Sum(x, a, b, c)",
        PAIR,
    ),
    Case(
        21,
        MATRIX,
        "q = QuantizeLinear<axis=0, output_dtype=5>(x, s); y = DequantizeLinear<axis=0>(q, s)",
        floats("s", 0.5, 0.125, 0.0625),
    ),
]

CASES = [
    *CONVOLUTIONS,
    *PRODUCTS,
    *POOLS_AND_NORMS,
    *ELEMENTWISE,
    *SHAPES,
    *RESIZES,
    *SHAPE_ARITHMETIC,
    *CODES,
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_import_and_export(case: Case, tmp_path: Path) -> None:
    model, inputs = case.build()
    expected = run_ort(model, inputs)
    for backend in BACKENDS:
        assert_same(run_qc(model, inputs, tmp_path, backend), expected)

    exported = reexport(model, tmp_path)
    assert list(exported.graph.input) == [port for port in model.graph.input if port.name in inputs]
    assert_same(run_ort(exported, inputs), expected)
    assert_same(run_ort(exported, inputs, optimize=True), expected)
    assert_same(run_qc(exported, inputs, tmp_path, "interpreter"), expected)


@pytest.mark.parametrize(
    ("body", "opset", "ir_version", "ops"),
    [
        ("y = ReduceMean(x, axes)", 13, 7, ["GlobalAveragePool"]),
        ("f = Flatten(x); y = MatMul(f, W)", 13, 7, ["Reshape", "Gemm"]),
        ("y = Swish(x)", 13, 7, ["Sigmoid", "Mul"]),
        ("y = HardSwish(x)", 14, 7, ["HardSwish"]),
        ("y = Gelu(x)", 20, 9, ["Gelu"]),
    ],
)
def test_export_is_plain(
    body: str, opset: int, ir_version: int, ops: list[str], tmp_path: Path
) -> None:
    model, _ = Case(24, "float[n,2,3,3] x, float[18,5] W", body, ints(axes=[2, 3])).build()
    exported = reexport(model, tmp_path)
    assert [entry.version for entry in exported.opset_import] == [opset]
    assert exported.ir_version == ir_version
    assert [node.op_type for node in exported.graph.node] == ops
    assert exported.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n"
