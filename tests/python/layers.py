"""Small quantized models that between them take each kernel to the ends of its range."""

import numpy as np
import onnx
from helpers import value_info
from onnx import TensorProto, helper, numpy_helper


class Layers:
    """Independent layers in one file. Codes have a scale of 1, so sums come out as they are."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.samples = [{} for _ in range(5)]

    def op(self, kind, *operands, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, operands, [name], **attributes))
        return name

    def constant(self, array, element=None):
        name = f"c{len(self.constants)}"
        self.constants.append(
            helper.make_tensor(name, element, array.shape, array.ravel().tolist())
            if element
            else numpy_helper.from_array(np.asarray(array), name)
        )
        return name

    def rounded(self, x, zero, scale=1):
        grid = self.constant(np.float32(scale)), self.constant(zero)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *grid), *grid)

    def given(self, values):
        name = f"x{len(self.inputs)}"
        self.inputs.append(value_info(name, values[0].shape))
        for sample, value in zip(self.samples, values, strict=True):
            sample[name] = value.astype(np.float32)
        return name

    def codes(self, shape, zero, signs=None):
        """All highest, all lowest, the two by `signs` and against them, and random ones."""
        low, high = np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max
        signs = np.broadcast_to(self.rng.random(shape) < 0.5 if signs is None else signs, shape)
        values = [np.where(top, high, low) for top in (signs | True, signs & False, signs, ~signs)]
        values.append(self.rng.integers(low, high, shape, endpoint=True))
        return self.rounded(self.given([value - int(zero) for value in values]), zero)

    def weights(self, shape, bits):
        """The first row is random, and the next two are all lowest and all highest."""
        reach = 1 << bits - 1
        codes = self.rng.integers(-reach, reach, shape).astype(np.int8 if bits <= 8 else np.int16)
        codes[1:2], codes[2:3] = -reach, reach - 1
        return codes

    def real(self, codes):
        return self.op("DequantizeLinear", self.constant(codes), self.constant(np.float32(1)))

    def output(self, y, rank):
        self.outputs.append(value_info(y, [None] * rank))

    def conv(self, shape, size, zero, *, bits=8, stride=1, group=1, scale=None):
        codes = self.weights(shape, bits)
        signs = codes[:, 0] > 0 if group > 1 and shape[1] == 1 else codes[0] > 0
        signs = np.tile(signs, (shape[1] * group // len(signs), *size))[:, : size[0], : size[1]]
        x = self.codes((1, shape[1] * group, *size), zero, signs)
        window = {"pads": [shape[2] // 2] * 4, "strides": [stride] * 2, "group": group}
        y = self.op("Conv", x, self.real(codes), **window)
        self.output(self.rounded(y, np.uint8(99), scale) if scale else y, 4)

    def matmul(self, rows, depth, columns, zero, bits=8):
        codes = self.weights((columns, depth), bits)
        x = self.codes((rows, depth), zero, codes[0] > 0)
        self.output(self.op("MatMul", x, self.real(codes.T)), 2)

    def save(self, folder):
        graph = helper.make_graph(self.nodes, "test", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", 21)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "m.onnx")
        return folder / "m.onnx"


def dense(m):
    m.conv((37, 70, 1, 1), (7, 9), np.uint8(43))
    m.conv((16, 3, 7, 7), (12, 13), np.int8(-128), stride=2, scale=3000)
    m.conv((24, 4, 3, 3), (5, 8), np.uint8(255), group=6)
    m.matmul(1, 133, 50, np.uint8(0))
    m.matmul(2, 1030, 140, np.uint8(128))  # Too large for the cache.
    m.matmul(35, 256, 64, np.int8(5))


def depthwise(m):
    m.conv((24, 1, 3, 3), (18, 19), np.uint8(7), group=24, scale=500)
    m.conv((19, 1, 5, 5), (9, 9), np.int8(-3), group=19, stride=2)
    m.conv((5, 1, 3, 3), (4, 6), np.uint8(200), group=5)
    m.conv((8, 1, 3, 3), (4, 6), np.int16(-9), group=8, bits=12)


def winograd(m):
    m.conv((20, 37, 3, 3), (11, 16), np.uint8(200))


def sixteen_bits(m):
    m.conv((21, 13, 3, 3), (4, 5), np.int16(77))
    m.matmul(9, 150, 20, np.uint16(3), bits=12)
    m.matmul(5, 41, 12, np.int16(0), bits=16)
    m.matmul(7, 30, 12, np.uint8(9), bits=12)


def four_bits(m):
    codes = m.constant(m.weights((40, 96), 4).T, TensorProto.INT4)
    scales = m.constant(m.rng.uniform(0.5, 2, (3, 40)).astype(np.float32))
    weights = m.op("DequantizeLinear", codes, scales, axis=0, block_size=32)
    for rows in 1, 7:
        m.output(m.op("MatMul", m.codes((rows, 96), np.uint8(31)), weights), 2)


def attention(m):
    for zero in np.int8(-4), np.int16(11):
        queries, keys, values = (m.codes((2, 27, 21), zero) for _ in range(3))
        scores = m.op("MatMul", queries, m.rounded(m.op("Transpose", keys, perm=[0, 2, 1]), zero))
        m.output(scores, 3)
        logits = m.op("Mul", scores, m.constant(np.float32(np.iinfo(zero.dtype).max ** -2)))
        shares = m.rounded(m.op("Softmax", logits), np.uint8(0), 1 / 255)
        m.output(m.op("MatMul", shares, values), 3)


def floats(m):
    """What stays in float in a quantized model, with ties, denormals and values past the range."""
    odd = [0.5, 1.5, -2.5, 254.5, 1e-40, -0.0, 3e9, -3e9, np.inf, -np.inf, np.nan]
    odd.append(np.uint32(0xFFC12345).view(np.float32))
    x = m.given([m.rng.choice(odd, (3, 37)) for _ in m.samples])
    for zero in np.uint8(0), np.int8(3), np.int16(-1):
        m.output(m.rounded(x, zero), 2)
    x = m.given([m.rng.normal(0, scale, (9, 35)) for scale in (1e-40, 1e-3, 1, 1, 30)])
    y = m.op("MatMul", x, m.constant(m.rng.normal(size=(35, 22)).astype(np.float32)))
    for kind in "Identity", "Sigmoid", "Erf":
        m.output(m.op(kind, y), 2)
    x = m.given([m.rng.choice(odd, (2, 19)) for _ in m.samples])
    y = m.given([m.rng.choice(odd, (2, 19)) for _ in m.samples])
    for kind in "Sub", "Mul", "Div", "Max":
        m.output(m.op(kind, x, y), 2)
    for kind in "Identity", "Relu", "Neg", "Abs", "Sign", "Exp", "Log", "Floor", "Softmax":
        m.output(m.op(kind, x), 2)
    for kind in "Relu", "Neg", "Sqrt", "Tanh":
        m.output(m.op(kind, m.op("Sub", x, y)), 2)


def indices(m):
    """64-bit integers and float64, which a 32-bit processor takes apart."""
    x = m.given([m.rng.uniform(-4e12, 4e12, (3, 11)) for _ in m.samples])
    whole = m.op("Cast", x, to=TensorProto.INT64)
    place = m.op("Mod", m.op("Div", whole, m.constant(np.int64(977))), m.constant(np.int64(13)))
    m.output(m.op("Gather", m.real(m.weights((13, 5), 8)), place), 3)
    m.output(m.op("Cast", m.op("Mul", whole, place), to=TensorProto.FLOAT), 2)
    double = m.op("Cast", whole, to=TensorProto.DOUBLE)
    m.output(m.op("Cast", m.op("Sqrt", m.op("Abs", double)), to=TensorProto.FLOAT), 2)
    m.output(m.rounded(x, np.int8(0), 1e11), 2)
