"""Libraries for AArch64 give the interpreter's bytes, under qemu."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import FASHION, fail, load_results, succeed, value_info
from onnx import TensorProto, helper, numpy_helper

SYSROOT = Path("/usr/aarch64-linux-gnu")
TARGET = ["--target", "aarch64-linux-gnu"]

# For each instruction set: qc's name of a processor, and qemu's of one that has no more.
PROCESSORS = {
    "neon": ("cortex-a53", "cortex-a53"),
    "dotprod": ("cortex-a76", "cortex-a76"),
    "i8mm": ("neoverse-n2", "max"),
}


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
        return Model(folder / "m.onnx", self.samples, folder)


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
    x = m.given([m.rng.choice(odd, (3, 37)) for _ in m.samples])
    for zero in np.uint8(0), np.int8(3), np.int16(-1):
        m.output(m.rounded(x, zero), 2)
    x = m.given([m.rng.normal(0, scale, (9, 35)) for scale in (1e-40, 1e-3, 1, 1, 30)])
    y = m.op("MatMul", x, m.constant(m.rng.normal(size=(35, 22)).astype(np.float32)))
    for kind in "Identity", "Sigmoid", "Erf":
        m.output(m.op(kind, y), 2)


@dataclass
class Model:
    path: Path
    samples: list
    folder: Path

    def __post_init__(self):
        data, results = self.folder / "samples", self.folder / "results"
        data.mkdir()
        for position, sample in enumerate(self.samples):
            np.savez(data / f"{position}.npz", **sample)
        succeed("qc-run", self.path, "--data", data, "-o", results, "--backend", "interpreter")
        self.expected = [y for ys in load_results(results).values() for y in ys.values()]

    def compile(self, *options, suffix="a"):
        succeed("qc-compile", self.path, *TARGET, *options, "-o", self.folder)
        libraries = SYSROOT / "lib"
        subprocess.run(
            [
                *["clang-19", "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-nostdlib"],
                *["-std=c99", "-Wall", "-Wextra", "-Werror", "-isystem", SYSROOT / "include"],
                *["-I", self.folder, Path(__file__).with_name("run_aarch64.c")],
                *[self.folder / f"libnet.{suffix}", f"-Wl,-rpath,{self.folder}"],
                *[libraries / name for name in ("Scrt1.o", "crti.o", "libc.so", "crtn.o")],
                *["-o", self.folder / "program"],
            ],
            check=True,
        )

    def instructions(self):
        listing = subprocess.check_output(
            ["llvm-objdump-19", "-d", "--no-show-raw-insn", self.folder / "libnet.a"], text=True
        )
        return set(re.findall(r":\s+\t(\w+)", listing))

    def run(self, cpu, threads=1):
        return subprocess.run(
            ["qemu-aarch64", "-cpu", cpu, "-L", SYSROOT, self.folder / "program", str(threads)],
            input=b"".join(x.tobytes() for sample in self.samples for x in sample.values()),
            capture_output=True,
            timeout=120,
            check=False,
        )

    def check(self, cpu, threads=1):
        done = self.run(cpu, threads)
        assert (done.returncode, done.stderr) == (0, b"")
        ends = np.cumsum([y.nbytes for y in self.expected])
        assert len(done.stdout) == ends[-1]
        for y, end in zip(self.expected, ends, strict=True):
            written = np.frombuffer(done.stdout[end - y.nbytes : end], np.uint32)
            np.testing.assert_array_equal(written.reshape(y.shape), y.view(np.uint32))


def model_of(add_layers, folder):
    layers = Layers()
    add_layers(layers)
    return layers.save(folder)


@pytest.mark.parametrize(
    ("add_layers", "extension", "used"),
    [
        (dense, "neon", {"smlal", "fcvtns"}),
        (dense, "dotprod", {"sdot"}),
        (dense, "i8mm", {"sudot", "usmmla"}),
        (winograd, "neon", {"smlal"}),
        (winograd, "dotprod", {"sdot"}),
        (winograd, "i8mm", {"usmmla"}),
        (four_bits, "neon", {"smlal"}),
        (four_bits, "dotprod", {"sdot"}),
        (four_bits, "i8mm", {"sudot", "usmmla"}),
        *[
            (add_layers, extension, {"smlal"})
            for add_layers in (depthwise, sixteen_bits)
            for extension in PROCESSORS
        ],
        (attention, "neon", {"smlal"}),
        (attention, "i8mm", {"sdot"}),
        (attention, "dotprod", {"sdot"}),
        (floats, "neon", {"fmul", "fcvtns"}),
    ],
)
def test_the_interpreters_bytes(add_layers, extension, used, tmp_path):
    cpu, emulated = PROCESSORS[extension]
    model = model_of(add_layers, tmp_path)
    model.compile("--cpu", cpu)
    instructions = model.instructions()
    assert used <= instructions
    assert "fmla" not in instructions
    for threads in 1, 2:
        model.check(emulated, threads)


def test_the_default_runs_on_any_processor_as_a_shared_library(tmp_path):
    model = model_of(winograd, tmp_path)
    model.compile("--sysroot", SYSROOT, suffix="so")
    model.check("cortex-a35", threads=2)
    symbols = subprocess.check_output(["llvm-nm-19", "-Du", tmp_path / "libnet.so"], text=True)
    assert all("@GLIBC_" in line for line in symbols.splitlines())


@pytest.mark.parametrize(
    ("cpu", "older"), [("cortex-a76", "cortex-a72"), ("neoverse-n2", "neoverse-n1")]
)
def test_no_context_on_a_processor_that_lacks_the_instructions(cpu, older, tmp_path):
    model = model_of(winograd, tmp_path)
    model.compile("--cpu", cpu)
    done = model.run(older)
    assert (done.returncode, done.stdout) == (3, b"")
    assert b"lacks instructions" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "riscv64-linux-gnu"], "the targets are x86_64-linux-gnu and aarch64-linux-"),
        (["--target", "aarch64-linux-musl"], "no target 'aarch64-linux-musl'"),
        (["--target", "aarch64-apple-darwin"], "no target 'aarch64-apple-darwin'"),
        (["--cpu", "cortex-a76"], "'cortex-a76' needs --target aarch64-linux-gnu"),
        ([*TARGET, "--cpu", "native"], "'native' needs --target x86_64-linux-gnu"),
        ([*TARGET, "--cpu", "z80"], "no AArch64 processor named 'z80'"),
        ([*TARGET, "--sysroot", FASHION], "has no libc.so.6 for aarch64-linux-gnu"),
    ],
)
def test_what_cannot_be_compiled_is_refused(options, message, tmp_path):
    model = model_of(winograd, tmp_path)
    assert message in fail("qc-compile", model.path, *options, "-o", tmp_path / "compiled")
    assert not (tmp_path / "compiled").exists()


def test_qc_run_refuses_another_architecture(tmp_path):
    model = model_of(winograd, tmp_path)
    message = fail("qc-run", model.path, "--bench", "--cpu", "cortex-a53")
    assert "cannot run code for 'cortex-a53'" in message
