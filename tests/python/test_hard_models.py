"""Small models of the kinds that break quantizers, at default settings.

Every product must be quantized, and every output must be within 3% of its largest float value, in
qc and in ONNX Runtime with its optimizer on (which may saturate) and off.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
from helpers import load_results, report, succeed

RANDOM = np.random.default_rng(0)
DECADES = np.logspace(-2, 2, 8, dtype=np.float32)
LOWEST = float(np.finfo(np.float32).min)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def uniform(*shape):
    return RANDOM.uniform(size=shape).astype(np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def along(axis, factors, array):
    """Multiplies each position of an axis by its factor."""
    return np.moveaxis(np.moveaxis(array, axis, -1) * np.asarray(factors, array.dtype), -1, axis)


@dataclass
class Model:
    """A graph in ONNX's text syntax. Arrays with a capital initial are constants, and the others
    are inputs; a list holds one array for each sample."""

    body: str
    arrays: dict
    outputs: str = "y"
    opset: int = 17
    channel_axis: int | None = None
    flags: list = field(default_factory=list)

    def samples(self):
        inputs = {name: value for name, value in self.arrays.items() if not name[0].isupper()}
        count = max(len(value) if isinstance(value, list) else 1 for value in inputs.values())
        return [
            {name: value[i] if isinstance(value, list) else value for name, value in inputs.items()}
            for i in range(count)
        ]

    def build(self):
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["" : {self.opset}]>'
            f"test () => ({self.outputs}) {{ {self.body.replace(';', ' ')} }}"
        )
        samples = self.samples()
        for name, array in samples[0].items():
            sizes = zip(*(sample[name].shape for sample in samples), strict=True)
            shape = [s[0] if len(set(s)) == 1 else f"free{i}" for i, s in enumerate(sizes)]
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        for name, value in self.arrays.items():
            if name[0].isupper():
                array = np.float32(value) if isinstance(value, float) else np.asarray(value)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return onnx.shape_inference.infer_shapes(model)


def rows(**arrays):
    return {"x": uniform(24, 32), "W": normal(32, 8), **arrays}


def image(**arrays):
    return {"x": uniform(1, 8, 8, 8), "W": normal(8, 8, 3, 3), **arrays}


def masked(mask):
    arrays = {"x": uniform(2, 12, 16), "k": uniform(2, 16, 12), "v": uniform(2, 12, 16)}
    return {**arrays, "keep": np.arange(24).reshape(2, 1, 12) % 12 < 7, "Zero": 0.0, "Mask": mask}


MASKS = {
    f"{name}-{mask:g}": Model(f"s = MatMul(x, k); {body}; y = MatMul(p, v)", masked(mask), outputs)
    for mask in (-1e4, LOWEST, -np.inf)
    for name, outputs, body in (
        ("mask-fills-scores", "y", "m = Where(keep, s, Mask); p = Softmax(m)"),
        ("weights-are-read", "y, p", "b = Where(keep, Zero, Mask); m = Add(s, b); p = Softmax(m)"),
    )
} | {
    "masked-max-pooling": Model(
        "m = Where(keep, x, Mask); p = ReduceMax<axes=[1]>(m); y = MatMul(p, W)",
        rows(x=uniform(6, 4, 32), keep=np.arange(4).reshape(4, 1) < 2, Mask=LOWEST),
    ),
    "mask-then-relu": Model(
        "m = Add(x, B); r = Relu(m); y = MatMul(r, W)",
        rows(B=-1e9 * (uniform(32) < 0.3).astype("f")),
    ),
}

JOINED_RANGES = {
    "joined-then-moved": Model(
        "a = Conv(x, W); b = Mul(a, K); c = Conv(x, V); s = Sigmoid(c); j = Concat<axis=1>(b, s);"
        "y = Transpose<perm=[0,2,3,1]>(j)",
        image(V=normal(2, 8, 3, 3) / 8, K=300.0),
        channel_axis=3,
    ),
    "joined-and-also-multiplied": Model(
        "a = Conv(x, W); s = Sigmoid(a); b = Mul(a, K); y = Concat<axis=1>(b, s); z = Conv(y, V)",
        image(W=normal(8, 8, 3, 3) / 8, K=300.0, V=normal(2, 16, 1, 1)),
        "y, z",
        channel_axis=1,
    ),
    "split-into-products": Model(
        "a, b = Split<axis=1>(x); y = MatMul(a, W); z = MatMul(b, W)",
        rows(x=along(1, [1] * 32 + [1000] * 32, uniform(24, 64))),
        "y, z",
    ),
    "joined-rows": Model(
        "b = Mul(x, K); j = Concat<axis=0>(x, b); y, c = Split(j); z = MatMul(c, W)",
        rows(K=1000.0),
        "y, z",
    ),
}

DEAD = [1, 0, 1e-42, 1, 1e-30, 1, 0, 1]
CHANNELS = {
    "dead-columns": Model(
        "y = Gemm(x, W, B)", rows(W=along(1, DEAD, normal(32, 8)), B=normal(8)), channel_axis=1
    ),
    "dead-transposed": Model(
        "y = ConvTranspose(x, W, B)",
        image(W=along(1, DEAD, normal(8, 8, 2, 2)), B=normal(8)),
        channel_axis=1,
    ),
    "all-weights-dead": Model("y = Conv(x, W, B)", image(W=0 * ones(8, 8, 1, 1), B=normal(8))),
    "dead-input": Model("n = Neg(x); r = Relu(n); y = Gemm(r, W, B)", rows(B=normal(8))),
    "tiny-columns-large-bias": Model(
        "m = MatMul(x, W); y = Add(m, B)",
        rows(x=uniform(2, 12, 32) / 1e3, W=normal(32, 8) / 1e8, B=normal(8) * 1e3),
        channel_axis=2,
    ),
    "tiny-depthwise-large-bias": Model(
        "y = Conv<group=8>(x, W, B)",
        image(W=normal(8, 1, 3, 3) / 1e9, B=1e4 * normal(8)),
        channel_axis=1,
    ),
    "huge-weights": Model("y = MatMul(x, W)", rows(W=normal(32, 8) * 1e30)),
    "grouped-transposed-decades": Model(
        "y = ConvTranspose<group=2>(x, W)",
        image(W=along(0, [1] * 4 + [1000] * 4, along(1, DECADES, normal(8, 8, 2, 2)))),
        channel_axis=1,
    ),
    "depthwise-transposed-decades": Model(
        "y = ConvTranspose<group=8, strides=[2,2]>(x, W)",
        image(W=along(0, DECADES, normal(8, 1, 2, 2))),
        channel_axis=1,
    ),
    "columns-decades": Model(
        "y = MatMul(x, W)", rows(W=along(1, DECADES, normal(32, 8))), channel_axis=1
    ),
    "stacked-columns-decades": Model(
        "y = MatMul(x, W)",
        rows(x=uniform(2, 24, 32), W=along(2, DECADES, normal(2, 32, 8))),
        channel_axis=2,
    ),
    "weights-on-the-left-decades": Model(
        "y = MatMul(W, x)", rows(W=along(0, DECADES, normal(8, 24))), channel_axis=0
    ),
    "weights-on-the-left-of-gemm": Model(
        "y = Gemm<transB=1>(W, x)", rows(W=along(0, DECADES, normal(8, 32))), channel_axis=0
    ),
    "uneven-input-depthwise": Model(
        "y = Conv<group=8>(x, W)",
        image(
            x=along(1, DECADES, uniform(1, 8, 8, 8)), W=along(0, 1 / DECADES, normal(8, 1, 3, 3))
        ),
        channel_axis=1,
    ),
    "uneven-input-dense": Model(
        "a = Conv(x, V); r = Relu(a); y = Conv(r, W)",
        image(V=along(0, DECADES, normal(8, 8, 1, 1)), W=along(1, 1 / DECADES, normal(8, 8, 3, 3))),
    ),
    "uneven-input-grouped": Model(
        "y = Conv<group=4>(x, W)",
        image(x=along(1, np.repeat(DECADES[::2], 2), uniform(1, 8, 8, 8)), W=normal(8, 2, 3, 3)),
        channel_axis=1,
    ),
    "uneven-features": Model(
        "y = MatMul(x, W)",
        rows(x=along(1, DECADES, uniform(24, 8)), W=along(0, 1 / DECADES, normal(8, 8))),
    ),
}

EMPTY = {
    "empty-constant": Model("j = Concat<axis=1>(x, E); y = MatMul(j, W)", rows(E=ones(24, 0))),
    "empty-product-joined": Model(
        "e = Slice(x, S, S); a = MatMul(e, W); b = MatMul(x, W); y = Concat<axis=0>(a, b)",
        rows(S=[0]),
    ),
    "empty-sample": Model("y = MatMul(x, W)", rows(x=[uniform(0, 32), uniform(9, 32)])),
    "empty-cache": Model(
        "j = Concat<axis=0>(past, x); y = MatMul(j, W)", rows(past=[ones(0, 32), uniform(3, 32)])
    ),
}

EXACT_FLOATS = {
    "float-indices": Model(
        "i = Cast<to=7>(x); y = Gather(T, i); z = MatMul(x, W)",
        rows(x=np.floor(uniform(24, 32) * 1000), T=normal(1000)),
        "y, z",
    ),
    "threshold": Model(
        "g = Greater(x, H); c = Cast<to=1>(g); y = MatMul(c, W); z = MatMul(x, W)",
        rows(H=0.5003),
        "y, z",
    ),
    "length-as-divisor": Model(
        "s = Shape<end=1>(x); n = Cast<to=1>(s); m = Div(x, n); y = MatMul(m, W)",
        rows(x=[uniform(7, 32), uniform(9, 32)]),
    ),
    "positions": Model(
        "p = Mul(x, K); s = Sin(p); y = MatMul(s, W); z = MatMul(p, W)", rows(K=500.0), "y, z"
    ),
    "small-difference": Model(
        "a = Add(x, d); e = Sub(a, x); y = MatMul(e, W); z = MatMul(a, W); w = MatMul(x, W)",
        rows(d=uniform(24, 32) / 100),
        "y, z, w",
    ),
    "amplified-near-zero": Model(
        "a = Mul(x, K); s = Sigmoid(a); y = MatMul(s, W); z = MatMul(x, W)",
        rows(x=normal(24, 32), K=500.0),
        "y, z",
    ),
    "clipped-to-a-sliver": Model(
        "c = Clip(x, L, H); y = MatMul(c, W); z = MatMul(x, W)",
        rows(x=normal(24, 32), L=0.0, H=0.02),
        "y, z",
    ),
}

GEMMS = {
    f"gemm-{name}": Model(f"y = Gemm<{attributes}>(x, W, C)", rows(C=bias, **arrays))
    for name, attributes, bias, arrays in (
        ("transposed", "transA=1, alpha=-3.0", normal(8), {"x": uniform(32, 24)}),
        ("no-beta", "beta=0.0", 1e3 * normal(8), {}),
        ("scalar-bias", "alpha=0.01, beta=7.0", 0.01, {}),
        ("row-bias", "beta=-2.0", normal(24, 1), {}),
        ("matrix-bias", "alpha=2.0, beta=0.5", normal(24, 8), {}),
    )
} | {
    "gemm-all-computed": Model(
        "y = Gemm<transB=1, alpha=0.5, beta=3.0>(x, w, c)",
        {"x": uniform(24, 32), "w": normal(8, 32), "c": normal(8)},
    )
}


def halves(arrays):
    return {name: array.astype(np.float16) for name, array in arrays.items()}


HALVES = {
    "half-convolutions": Model(
        "a = Conv(x, W); r = Relu(a); y = Conv(r, V)",
        halves(
            image(x=uniform(1, 8, 8, 8) * 6e4, W=normal(8, 8, 3, 3) / 1e4, V=normal(8, 8, 1, 1))
        ),
    ),
    "half-inside": Model(
        "h = Cast<to=10>(x); m = MatMul(h, W); y = Cast<to=1>(m)",
        rows(W=normal(32, 8).astype(np.float16)),
    ),
}


def mostly_ones(*shape):
    return np.minimum(uniform(*shape) * 20, 1)


LARGEST_CODES = {
    f"largest-{name}": Model(body, {"x": mostly_ones(*shape), weights: ones(*weight_shape)})
    for name, body, shape, weights, weight_shape in (
        ("conv", "y = Conv(x, W)", (1, 16, 6, 6), "W", (8, 16, 3, 3)),
        ("odd-channels", "y = Conv(x, W)", (1, 3, 6, 6), "W", (8, 3, 3, 3)),
        ("one-channel", "y = Conv(x, W)", (1, 1, 6, 6), "W", (1, 1, 3, 3)),
        ("groups", "y = Conv<group=2>(x, W)", (1, 6, 9), "W", (8, 3, 3)),
        ("multiplier", "y = Conv<group=4>(x, W)", (1, 4, 6, 6), "W", (8, 1, 3, 3)),
        ("depthwise", "y = Conv<group=16>(x, W)", (1, 16, 6, 6), "W", (16, 1, 3, 3)),
        ("stack", "y = MatMul(x, W)", (2, 8, 33), "W", (2, 33, 8)),
        ("left", "y = MatMul(W, x)", (33, 8), "W", (8, 33)),
        ("long-sum", "y = MatMul(x, W)", (2, 80000), "W", (80000, 2)),
        ("computed", "y = MatMul(x, w)", (8, 64), "w", (64, 8)),
        ("computed-long-sum", "y = MatMul(x, w)", (2, 40000), "w", (40000, 2)),
    )
} | {
    "largest-signed-computed": Model(
        "y = MatMul(x, w)",
        {"x": mostly_ones(8, 64) * 2 - 1, "w": mostly_ones(64, 8) * 2 - 1},
    ),
    "largest-between-layers": Model(
        "a = Conv(x, W); r = Relu(a); y = Conv(r, V)",
        {"x": mostly_ones(1, 3, 9, 9), "W": ones(5, 3, 3, 3), "V": ones(4, 5, 3, 3)},
    ),
    "largest-computed-kernel": Model(
        "a = Conv(x, w); y = Conv(a, V)",
        {"x": mostly_ones(1, 4, 9, 9), "w": mostly_ones(4, 4, 3, 3), "V": ones(4, 4, 1, 1)},
    ),
}

PADDED_ROWS = np.where(np.arange(24)[:, None] < 16, uniform(24, 32) + 0.5, 0).astype(np.float32)
NOT_FINITE = {
    f"discarded-{op}": Model(
        f"{spoil}; g = Greater(x, Zero); w = Where(g, u, Zero); y = MatMul(w, W)",
        rows(x=PADDED_ROWS, Zero=0.0, Tiny=1e-12),
    )
    for op, spoil in (
        ("log", "u = Log(x)"),
        ("reciprocal", "u = Reciprocal(x)"),
        ("huge", "a = Add(x, Tiny); u = Reciprocal(a)"),
    )
} | {
    "discarded-after-the-product": Model(
        "s = ReduceMean<axes=[1]>(x); u = Div(x, s); m = MatMul(u, W); g = Greater(s, Zero);"
        "y = Where(g, m, Zero)",
        rows(x=PADDED_ROWS, Zero=0.0),
    )
}

SUFFIXES = ("quantized", "dequantized", "rescaled", "unrounded", "weight_codes", "bias_codes")
SUFFIXES += ("quantized_scale", "quantized_zero_point", "quantized_dequantized", "scale")
NAMES = {
    "taken-names": Model(
        "a = Gemm(x, W, B); y = MatMul(a, V);"
        + "".join(f"{name}_{suffix} = Neg(x);" for name in "xay" for suffix in SUFFIXES),
        rows(B=normal(8), V=normal(8, 8)),
        ", ".join(["y", *(f"{name}_{suffix}" for name in "xay" for suffix in SUFFIXES)]),
    ),
    "names-in-branches": Model(
        "y = If(c) <then_branch = t () => (float[24,8] r) { x_quantized = Neg(x) "
        "r = MatMul(x_quantized, W) }, else_branch = e () => (float[24,8] r) { x_quantized = "
        "Mul(x, K) r = MatMul(x_quantized, W) }>",
        rows(c=[np.array(True), np.array(False)], K=3.0),
    ),
}

OLD_OPSETS = {
    f"opset-{opset}-{name}": Model(f"a = Conv(x, W); {body}", image(**arrays), opset=opset)
    for opset, name, body, arrays in (
        (7, "clip", "c = Clip<min=-1.0, max=6.0>(a); y = Conv(c, W)", {}),
        (7, "pad", "p = Pad<pads=[0,0,1,1,0,0,1,1], value=2.0>(a); y = Conv(p, W)", {}),
        (7, "upsample", "y = Upsample<scales=[1.0,1.0,2.0,2.0]>(a)", {}),
        (9, "slice", "y = Slice<starts=[1], ends=[-1], axes=[2]>(a)", {}),
        (10, "resize", 'y = Resize<mode="linear">(a, S)', {"S": np.float32([1, 1, 1.5, 2])}),
        (11, "log-softmax", "y = LogSoftmax<axis=2>(a)", {}),
        (11, "sum", "s = ReduceSum<axes=[1]>(a); y = Unsqueeze<axes=[0]>(s)", {}),
        (12, "split", "y, r = Split<axis=1, split=[3,5]>(a)", {}),
    )
}

BORDER = [0, 0, 1, 2, 0, 0, 2, 1]
PADDING = {
    "far-from-zero": Model("y = Conv<pads=[2,2,2,2]>(x, W)", image(x=uniform(1, 8, 8, 8) - 5)),
    "padded-with-a-value": Model("p = Pad(x, P, V); y = Conv(p, W)", image(P=BORDER, V=-2.0)),
    "padded-with-minus-infinity": Model(
        "p = Pad(x, P, V); m = MaxPool<kernel_shape=[3,3]>(p); y = Conv(m, W)",
        image(x=uniform(1, 8, 8, 8) - 2, P=BORDER, V=-np.inf),
    ),
    "pooled-negatives": Model(
        "m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x); y = Conv(m, W); z = Conv(x, W)",
        image(x=uniform(1, 8, 8, 8) - 2),
        "y, z",
    ),
    "padded-between-layers": Model(
        "a = Conv(x, W); p = Pad(a, P); m = AveragePool<kernel_shape=[2,2], pads=[1,1,1,1],"
        "count_include_pad=1>(p); y = Conv(m, W)",
        image(P=BORDER),
    ),
    "transposed-with-holes": Model(
        "y = ConvTranspose<strides=[3,3], pads=[1,0,0,1], output_padding=[1,1]>(x, W)",
        image(x=uniform(1, 8, 8, 8) + 3),
    ),
}

READERS = {
    f"{name}-{schema}": Model(
        f"a = Conv(x, W); r = {clamp}; y = Conv(r, V); z = Conv(a, V)",
        image(x=uniform(1, 8, 8, 8) - 0.5, V=normal(8, 8, 1, 1), L=0.0, H=2.0),
        outputs,
        flags=["--schema", schema],
    )
    for schema in ("asymmetric", "power-of-two")
    for name, clamp, outputs in (("relu", "Relu(a)", "y, z, a"), ("clip", "Clip(a, L, H)", "y, z"))
}

SHARED = {
    "weights-both-ways": Model(
        "y = Gemm(x, W); z = Gemm<transB=1>(x, W)",
        rows(W=along(0, np.repeat(DECADES, 4), normal(32, 32))),
        "z, y",
        channel_axis=1,
    ),
    "tied-embedding": Model(
        "e = Gather(T, ids); y = Gemm<transB=1>(e, T)",
        {"ids": np.arange(0, 2048, 100), "T": normal(2048, 32)},
    ),
    "bias-also-added": Model(
        "y = Gemm(x, W, B); z = Add(small, B)",
        rows(x=uniform(24, 32) * 1e6, B=normal(8), small=normal(8)),
        "y, z",
    ),
    "times-itself": Model("y = MatMul(x, x)", {"x": normal(16, 16)}),
}

SPREAD_ROWS = along(0, np.logspace(-1, 1, 24), normal(24, 32))
NORMALIZED = {
    "root-mean-square": Model(
        "q = Mul(x, x); m = ReduceMean<axes=[1]>(q); s = Sqrt(m); n = Div(x, s); y = MatMul(n, W);"
        "z = MatMul(x, W)",
        rows(x=SPREAD_ROWS),
        "y, z",
    ),
    "instance-normalization": Model(
        "n = InstanceNormalization(x, G, B); y = Conv(n, W)",
        image(x=along(1, DECADES, uniform(1, 8, 8, 8)), G=ones(8), B=normal(8)),
    ),
    "normalized-after-the-product": Model(
        "m = MatMul(x, W); y = LayerNormalization(m, G)", rows(x=SPREAD_ROWS, G=ones(8))
    ),
}

SAMPLES = {
    "varying-sides": Model(
        "a = Conv(x, W); r = Relu(a); y = Conv<pads=[1,1,1,1]>(r, W)",
        image(x=[uniform(1, 8, 5, 9), uniform(2, 8, 12, 4), uniform(1, 8, 3, 3)]),
    ),
    "growing-samples": Model(
        "y = MatMul(x, W)", rows(x=[uniform(24, 32) * size for size in (0, 1e-38, 1e-10, 1e20)])
    ),
    "constant-comes-first": Model("y = MatMul(x, W)", rows(x=[ones(24, 32), -uniform(24, 32)])),
    "one-rare-value": Model(
        "y = MatMul(x, W)",
        rows(x=[*(uniform(400, 32) for _ in range(3)), 4 * np.eye(1, 32, dtype="f")]),
    ),
    "sparse-input": Model(
        "y = MatMul(x, W)", rows(x=np.where(uniform(400, 32) < 0.002, normal(400, 32), 0))
    ),
}

MODELS = MASKS | JOINED_RANGES | CHANNELS | EMPTY | EXACT_FLOATS | GEMMS | HALVES | LARGEST_CODES
MODELS |= NOT_FINITE | NAMES | OLD_OPSETS | PADDING | READERS | SHARED | NORMALIZED | SAMPLES


def run_all(path, samples, level):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = level
    session = ort.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, sample), strict=True)) for sample in samples]


def channels_of(results, name, axis):
    arrays = [result[name].astype(np.float64) for result in results if result[name].size]
    if axis is None:
        return np.concatenate([array.reshape(1, -1) for array in arrays], 1)
    return np.concatenate([np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in arrays], 1)


@pytest.mark.parametrize("name", MODELS)
def test_hard_model(name, scratch):
    case = MODELS[name]
    onnx.save(case.build(), "float.onnx")
    (scratch / "samples").mkdir()
    samples = case.samples()
    for index, sample in enumerate(samples):
        np.savez(scratch / "samples" / f"{index}.npz", **sample)
    common = ("--data", "samples", "--threads", 1)
    summary = report("qc-quantize", "float.onnx", *common, "-o", "int8.onnx", *case.flags)
    assert summary["left_in_float"] == []
    onnx.checker.check_model("int8.onnx", full_check=True)
    succeed("qc-run", "int8.onnx", *common, "-o", "results")

    levels = ort.GraphOptimizationLevel
    expected = run_all("float.onnx", samples, levels.ORT_DISABLE_ALL)
    for runner, results in {
        "qc": list(load_results(scratch / "results").values()),
        "plain": run_all("int8.onnx", samples, levels.ORT_DISABLE_ALL),
        "optimized": run_all("int8.onnx", samples, levels.ORT_ENABLE_ALL),
    }.items():
        for output in expected[0]:
            ours, right = (channels_of(r, output, case.channel_axis) for r in (results, expected))
            error = np.max(np.abs(ours - right).max(1) / np.abs(right).max(1))
            assert error <= 0.03, f"{output} in {runner}"
