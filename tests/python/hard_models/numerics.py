"""Models that are hard for their values: masks, uneven ranges, and the ends of the codes."""

import numpy as np

from hard_models.model import DECADES, LOWEST, Model, along, image, normal, ones, rows, uniform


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

MODELS = MASKS | JOINED_RANGES | CHANNELS | EMPTY | EXACT_FLOATS | GEMMS | HALVES | LARGEST_CODES
MODELS |= NOT_FINITE
