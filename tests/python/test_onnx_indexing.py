"""Ops that index, rank, select, reduce and resample, with free sizes, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import fail, load_results, succeed
from onnx_support import BACKENDS, assert_same, reexport, run_ort
from test_onnx_ops import FREE_IMAGE, FREE_SIZES, MATRIX, Case, floats, ints

ROWS = "float[h,w] x"
SCALARS = "int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 back = {-3}"
WIDTH = "s = Shape(x); w = Gather(s, one); h = Gather(s, zero)"

POSITIONS = [
    Case(11, ROWS, f"{WIDTH}; e = Add(h, w); y = Range(h, e, one)", SCALARS),
    Case(11, ROWS, f"{WIDTH}; y = Range(w, zero, back)", SCALARS),
    Case(11, ROWS, f"{WIDTH}; m = Mod(w, h); y = Range(zero, m, two)", SCALARS),
    Case(
        11,
        ROWS,
        f"{WIDTH}; f = Cast<to=1>(w); y = Range(start, f, step)",
        f"{SCALARS}, float start = {{0.5}}, float step = {{2}}",
    ),
    Case(14, FREE_IMAGE, "y = Trilu<upper=0>(x)"),
    Case(14, ROWS, f"{WIDTH}; k = Sub(w, h); y = Trilu(x, k)", SCALARS),
    Case(14, FREE_IMAGE, "y = CumSum<reverse=1>(x, two)", SCALARS),
    Case(11, "int64[h,w] x", "y = OneHot<axis=1>(x, d, v)", f"{ints(d=[60])}, {floats('v', 2, 5)}"),
    Case(13, ROWS, "i = ArgMin<axis=-1>(x); y = GatherElements<axis=1>(x, i)"),
    Case(13, ROWS, "i = ArgMax<axis=1>(x); y = GatherND<batch_dims=1>(x, i)"),
    Case(9, ROWS, "y, i = TopK<k=3>(x)"),
    Case(11, ROWS, "s = Shape(x); k = Gather(s, a); v, y = TopK<largest=0>(x, k)", ints(a=[0])),
    Case(9, ROWS, "v, i = TopK<k=4, axis=0>(x); n = Neg(v); y = Scatter(x, i, n)"),
    Case(13, FREE_IMAGE, "r = Relu(x); y = NonZero(r)"),
    Case(
        16,
        ROWS,
        "r = Relu(x); n = NonZero(r); i = Transpose(n); g = GatherND(x, i);"
        'y = ScatterND<reduction="mul">(x, i, g)',
    ),
    Case(9, MATRIX, "o = ConstantOfShape<value=int64[1] {1}>(a); y = NonZero(o)", ints(a=[5])),
    *(
        Case(
            11,
            "float[n,w,4] x, float[n,h,w] s",
            f"a = Abs(x); y = NonMaxSuppression<center_point_box={centered}>(a, s, most, t, t)",
            f"{ints(most=[most])}, {floats('t', 0.1)}",
        )
        for centered, most in ((0, 2**62), (1, 3))
    ),
    Case(
        12,
        FREE_IMAGE,
        "v, y = MaxPool<kernel_shape=[3,2], pads=[1,0,1,1], strides=[2,2], storage_order=1>(x)",
    ),
    Case(13, f"{ROWS}, float v", "y = Pad(x, p, v)", ints(p=[1, -1, 0, 2])),
    Case(13, "int64[h,w] x", "y = Pad(x, p, v)", ints(p=[1, 0, 0, 2], v=[2**40 + 1])),
]

NUMBERS = [
    Case(15, "int32[h,w] x", "y = Pow(x, e)", floats("e", 0.5)),
    Case(13, "double[h,w] x, double[w] e", "a = Abs(x); y = Pow(a, e)"),
    Case(13, "int64[n,h,w] x, int64[w,3] W", "y = MatMul(x, W)"),
    Case(13, FREE_IMAGE, "b = Mul(x, big); y = ReduceLogSumExp<axes=[1,3]>(b)", floats("big", 99)),
    Case(13, "int32[h,w] x", "y = ReduceL2<axes=[1], keepdims=0>(x)"),
    Case(13, ROWS, "r = Relu(x); y = LpNormalization<p=1, axis=0>(r)"),
    Case(18, f"{FREE_IMAGE}, float[2] S", "y = GroupNormalization<num_groups=2>(x, S, S)"),
    Case(21, f"{FREE_IMAGE}, float[4] S", "y = GroupNormalization<num_groups=2>(x, S, S)"),
]

EINSUMS = [
    Case(12, inputs, f'y = Einsum<equation="{equation}">({operands})')
    for equation, inputs, operands in (
        ("bcij,bckj->bcik", FREE_IMAGE, "x, x"),
        ("bcij, dc -> bjdi", f"{FREE_IMAGE}, float[5,4] W", "x, W"),
        ("...ij,kj", f"{FREE_IMAGE}, float[h,w] z", "x, z"),
        ("...j,...j->...", f"{FREE_IMAGE}, float[1,4,1,w] z", "x, z"),
        ("ij,jk,k->i", f"{MATRIX}, float[4,5] W, float[5] V", "x, W, V"),
        ("z,i", "float[h] x, float[w] z", "x, z"),
        ("ij,ij->i", f"{MATRIX}, float[3,1] z", "x, z"),
        ("ijik->kj", "float[h,2,h,w] x", "x"),
    )
]


def resize(attributes: str, operands: str) -> Case:
    constants = [floats("up", 1, 1, 1.5, 2), floats("down", 1, 1, 0.5, 0.3), ints(to=[2, 4, 9, 4])]
    constants.append(floats("roi", 0, 0, 0.1, -0.25, 1, 1, 0.7, 0.9))
    return Case(19, FREE_IMAGE, f"y = Resize<{attributes}>(x, {operands})", ", ".join(constants))


CROP = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0'
RESAMPLINGS = [
    resize('mode="nearest"', '"", "", to'),
    resize('mode="linear"', '"", up'),
    resize('mode="cubic"', '"", "", to'),
    resize('mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5', '"", up'),
    resize('mode="linear", antialias=1', '"", down'),
    resize(f'mode="linear", {CROP}', 'roi, "", to'),
    resize(f'mode="nearest", {CROP}', 'roi, "", to'),
    *(
        Case(
            16,
            f"{FREE_IMAGE}, float[n,w,3,2] g",
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={i % 2}>(x, g)',
        )
        for i, padding in enumerate(("zeros", "border", "reflection", "reflection"))
        for mode in ("bilinear", "nearest", "bicubic")
    ),
]


@pytest.mark.parametrize("case", [*POSITIONS, *NUMBERS, *EINSUMS, *RESAMPLINGS], ids=str)
def test_ranges_of_sizes(case: Case, tmp_path: Path) -> None:
    model, inputs = case.build()
    expected = run_ort(model, inputs)
    exported = reexport(model, tmp_path)
    assert_same(run_ort(exported, inputs), expected)

    dims = (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim)
    names = {dim.dim_param for dim in dims} - {""}
    ranges = [f"--dim={name}=1..{FREE_SIZES[name] + 9}" for name in names]
    np.savez(tmp_path / "sample.npz", **inputs)
    for file, backend in [
        *(("model.onnx", each) for each in BACKENDS),
        ("again.onnx", BACKENDS[0]),
    ]:
        files = [tmp_path / file, "--data", tmp_path / "sample.npz", "-o", tmp_path / "out"]
        succeed("qc-run", *files, "--backend", backend, *ranges)
        assert_same([load_results(tmp_path / "out")["sample"]["y"]], expected)


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        (f"{MATRIX}, int64[3,2] i", "y = GatherElements(x, i)", "an index is out of range"),
        (f"{MATRIX}, int64[5,2] i, float[5] u", "y = ScatterND(x, i, u)", "out of range"),
        (f"{MATRIX}, int64[5,3] i", "y = GatherND(x, i)", "do not fit"),
        (f"{MATRIX}, int64[1] k", "y, i = TopK(x, k)", "a row has 4 elements"),
        ("int64 x", "d = Sub(x, x); y = Range(x, x, d)", "delta is 0"),
        (MATRIX, "y = Multinomial(x)", "no seed"),
        (MATRIX, 'y = Einsum<equation="ij,ij">(x)', "does not fit"),
        (MATRIX, 'y = Einsum<equation="ij->ik">(x)', "new or a repeated letter"),
        (MATRIX, 'y = Einsum<equation="ii">(x)', "cannot become"),
        (MATRIX, 'y = Einsum<equation="ij,ji">(x, x)', "differ in size"),
    ],
)
def test_refusals(inputs: str, body: str, message: str, tmp_path: Path) -> None:
    model, sample = Case(18, inputs, body).build()
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", **sample)
    assert message in fail("qc-run", tmp_path / "model.onnx", "--data", tmp_path / "sample.npz")


def test_a_seed_gives_the_same_draws_everywhere(tmp_path: Path) -> None:
    model, sample = Case(
        13, "float[3,40] x", "y = Multinomial<sample_size=500, seed=7.0>(x)"
    ).build()
    reexport(model, tmp_path)
    np.savez(tmp_path / "sample.npz", **sample)
    draws = []
    for file, backend in zip(("model.onnx", "again.onnx", "model.onnx"), BACKENDS, strict=True):
        files = [tmp_path / file, "--data", tmp_path / "sample.npz", "-o", tmp_path / "out"]
        succeed("qc-run", *files, "--backend", backend)
        draws.append(load_results(tmp_path / "out")["sample"]["y"])
    assert_same(draws[:-1], draws[1:])
    assert draws[0].dtype == np.int32
    assert len(np.unique(draws[0])) > 30
