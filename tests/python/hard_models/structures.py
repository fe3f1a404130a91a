"""Models that are hard for their structure: names, opsets, padding, sharing and samples."""

import numpy as np

from hard_models.model import DECADES, Model, along, image, normal, ones, rows, uniform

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

MODELS = NAMES | OLD_OPSETS | PADDING | READERS | SHARED | NORMALIZED | SAMPLES
