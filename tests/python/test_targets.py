"""Libraries for other processors and systems give the interpreter's bytes, under qemu."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from helpers import FASHION, fail, report, save_model, snapshot, succeed, value_info
from layers import attention, dense, depthwise, floats, four_bits, indices, sixteen_bits, winograd
from machines import AARCH64, ARM, X86, CortexM, Model
from onnx import helper, numpy_helper

KINDS = [dense, depthwise, winograd, sixteen_bits, four_bits, attention, floats, indices]

# qemu's name of a processor, and the variant that it must take. qemu has no VNNI.
X86_VARIANTS = {"qemu64": "sse2", "SandyBridge": "sse2", "Haswell": "avx2"}
AARCH64_VARIANTS = {"cortex-a53": "neon", "cortex-a76": "dotprod", "max": "i8mm"}


@pytest.mark.parametrize("add_layers", KINDS)
def test_one_library_serves_every_x86(add_layers, tmp_path):
    model = Model.of(add_layers, tmp_path)
    variants = model.compile(X86)
    assert variants == ["avx512vnni", "avxvnni", "avx2", "sse2"]
    assert {cpu: model.check(cpu) for cpu in X86_VARIANTS} == X86_VARIANTS
    assert model.check("native", threads=2) in variants


@pytest.mark.parametrize(
    ("add_layers", "used"),
    [
        (dense, {"smlal", "fcvtns", "sdot", "sudot", "usmmla"}),
        (winograd, {"smlal", "sdot", "usmmla"}),
        (four_bits, {"smlal", "sdot", "sudot", "usmmla"}),
        (depthwise, {"smlal"}),
        (sixteen_bits, {"smlal"}),
        (attention, {"smlal", "sdot"}),
        (floats, {"fmul", "fcvtns"}),
        (indices, {"fsqrt"}),
    ],
)
def test_one_library_serves_every_aarch64(add_layers, used, tmp_path):
    model = Model.of(add_layers, tmp_path)
    model.compile(AARCH64)
    instructions = model.instructions()
    assert used <= instructions
    assert "fmla" not in instructions
    for threads in 1, 2:
        assert {cpu: model.check(cpu, threads) for cpu in AARCH64_VARIANTS} == AARCH64_VARIANTS


@pytest.mark.parametrize("add_layers", KINDS)
def test_32_bit_arm(add_layers, tmp_path):
    model = Model.of(add_layers, tmp_path)
    model.compile(ARM)
    assert "vmlal" in model.instructions() or add_layers in (floats, indices)
    for threads in 1, 2:
        assert model.check("cortex-a8", threads) == "neon"


M0 = CortexM("thumbv6m-none-eabi", "cortex-m0"), [], "mps2-an385"
M3 = CortexM("arm-none-eabi", "cortex-m3"), ["--cpu", "cortex-m3"], "mps2-an385"
M4F = CortexM("thumbv7em-none-eabihf", "cortex-m4"), [], "mps2-an386"
M7F = CortexM("arm-none-eabihf", "cortex-m7"), ["--cpu", "cortex-m7"], "mps2-an500"


@pytest.mark.parametrize(
    ("add_layers", "chip"),
    [
        *[(add_layers, M4F) for add_layers in KINDS],
        *[(add_layers, M0) for add_layers in (winograd, sixteen_bits, floats, indices)],
        (depthwise, M3),
        (winograd, M7F),
    ],
)
def test_cortex_m(add_layers, chip, tmp_path):
    machine, options, board = chip
    model = Model.of(add_layers, tmp_path)
    model.compile(machine, *options, library="net.o")
    has_dsp = chip in (M4F, M7F)
    assert ("smlad" in model.instructions()) == (has_dsp and add_layers not in (floats, indices))
    assert model.check(board) == ("dsp" if has_dsp else "thumb")
    of_a_library = {name for name in model.needed_symbols("net.o") if not name.startswith("__")}
    assert of_a_library <= {"memcpy", "memset", "sqrt", "sqrtf"}
    assert "net_create(" not in (tmp_path / "net.h").read_text()


def test_a_trained_model_on_a_cortex_m_keeps_its_weights_in_flash(tmp_path):
    quantized = tmp_path / "int8.onnx"
    samples = ["--data", FASHION / "calibration", "--preprocess", "unit"]
    succeed("qc-quantize", FASHION / "model.onnx", *samples, "--cpu", "cortex-m4", "-o", quantized)
    images = np.random.default_rng(0).random((3, 1, 1, 28, 28), np.float32)
    model = Model(quantized, [{"image": image} for image in images], tmp_path, "--dim", "batch=1")
    model.compile(M4F[0])
    model.check(M4F[2])
    sizes = subprocess.check_output(["llvm-size-19", tmp_path / "net.o"], text=True)
    flash, data, zeroed = map(int, sizes.splitlines()[1].split()[:3])
    assert (data, zeroed) == (0, 0)
    assert flash < quantized.stat().st_size + 64_000


# Android 5 has each of these, with arguments that glibc's declarations also suit.
BIONIC = {
    *["free", "getauxval", "madvise", "memcpy", "memset", "posix_memalign", "pthread_create"],
    *["pthread_join", "pthread_sigmask", "__sched_cpucount", "sched_getaffinity", "sched_yield"],
    *["sigfillset", "strcmp", "syscall"],
}


@pytest.mark.parametrize(("machine", "cpu"), [(AARCH64, "cortex-a76"), (X86, "native")])
def test_android_with_16_kb_pages(machine, cpu, tmp_path, monkeypatch):
    """There is no bionic here, so glibc stands in for it."""
    model = Model.of(winograd, tmp_path)
    android = replace(machine, target=machine.triple.replace("gnu", "android24"))
    model.compile(android, flags=["-Wl,-z,max-page-size=16384,-z,text"])
    assert not (tmp_path / "libnet.so").exists()
    assert model.needed_symbols("libnet.a") <= BIONIC
    sections = subprocess.check_output(["llvm-readelf-19", "-S", tmp_path / "libnet.a"], text=True)
    assert re.search(r"\.rodata .* 16384\n", sections)
    listing = subprocess.check_output(["llvm-objdump-19", "-d", tmp_path / "libnet.a"], text=True)
    assert not re.search(r"\b[wx]18\b", listing), "Android keeps its shadow call stack there"
    monkeypatch.setenv("QEMU_PAGESIZE", "16384")
    model.check(cpu, threads=2)


@pytest.mark.parametrize(("machine", "cpu"), [(AARCH64, "cortex-a35"), (ARM, "cortex-a7")])
def test_a_shared_library_takes_versioned_symbols(machine, cpu, tmp_path):
    model = Model.of(indices, tmp_path)
    root = ["--sysroot", f"/usr/{machine.triple}"]
    model.compile(machine, *root, library="libnet.so", flags=[f"-Wl,-rpath,{tmp_path}"])
    model.check(cpu, threads=2)
    symbols = subprocess.check_output(["llvm-nm-19", "-Du", tmp_path / "libnet.so"], text=True)
    assert all(re.search("@(GLIBC|GCC)_", line) for line in symbols.splitlines())


def test_the_fastest_of_the_named_processors_runs(tmp_path):
    model = Model.of(winograd, tmp_path)
    variants = model.compile(X86, "--cpu", "nehalem,skylake,x86-64-v3")
    assert variants == ["avx2", "sse4.2"]
    assert [model.check(cpu) for cpu in ("Haswell", "Nehalem")] == variants


@pytest.mark.parametrize(
    ("machine", "cpus", "older"),
    [
        (X86, "x86-64-v3,znver4", "SandyBridge"),
        (X86, "x86-64-v3", "Haswell,-xsave"),
        (X86, "alderlake", "Haswell"),
        (AARCH64, "cortex-a76", "cortex-a72"),
        (AARCH64, "neoverse-n2", "neoverse-n1"),
        (ARM, "cortex-a9", "cortex-r5f"),
    ],
)
def test_no_context_on_a_processor_that_lacks_the_instructions(machine, cpus, older, tmp_path):
    model = Model.of(winograd, tmp_path)
    model.compile(machine, "--cpu", cpus)
    done = model.run(older)
    assert (done.returncode, done.stdout) == (3, "")
    assert "lacks instructions" in done.stderr


def layer_of(width, path, rows=24):
    weights = np.random.default_rng(0).normal(size=(width, width)).astype(np.float32)
    ports = [[value_info(name, [rows, width])] for name in "xy"]
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return save_model(path, [node], *ports, [numpy_helper.from_array(weights, "w")])


def test_a_float_model_runs_without_fused_multiply_add(tmp_path):
    sample = {"x": np.random.default_rng(1).random((24, 96), np.float32)}
    model = Model(layer_of(96, tmp_path / "m.onnx"), [sample], tmp_path)
    model.compile(X86)
    for cpu in "qemu64", "Haswell":
        np.testing.assert_allclose(model.outputs(cpu)[1], model.expected, atol=1e-4)


def test_four_variants_hold_the_weights_twice_at_most(tmp_path):
    width = 1024
    np.save(tmp_path / "x.npy", np.random.default_rng(1).normal(size=(8, 24, width)))
    model, quantized = layer_of(width, tmp_path / "m.onnx"), tmp_path / "int8.onnx"
    succeed("qc-quantize", model, "--data", tmp_path / "x.npy", "-o", quantized)
    for threads in 1, 2:
        done = report("qc-compile", quantized, "--threads", threads, "-o", tmp_path / str(threads))
        assert len(done["variants"]) == 4
        assert max(file["bytes"] for file in done["files"]) < 2.5 * width * width
    assert sorted(snapshot(tmp_path / "1").values()) == sorted(snapshot(tmp_path / "2").values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target riscv64-linux-gnu", "the targets are x86_64-linux-gnu, aarch64-linux-gnu"),
        ("--target aarch64-linux-musl", "no target 'aarch64-linux-musl'"),
        ("--target aarch64-apple-darwin", "no target 'aarch64-apple-darwin'"),
        ("--target x86_64-windows-msvc", "no target"),
        ("--target arm-linux-gnueabi", "no target"),
        ("--target armv6-linux-gnueabihf", "no target"),
        ("--target armv7a-linux-androideabi", "no target"),
        ("--target armv7r-none-eabi", "no target"),
        ("--cpu cortex-a76", "'cortex-a76' needs --target aarch64-linux-gnu"),
        ("--cpu cortex-m4", "'cortex-m4' needs --target arm-none-eabi"),
        ("--target aarch64-linux-gnu --cpu native", "'native' needs --target x86_64-linux-gnu"),
        ("--target aarch64-linux-gnu --cpu z80", "no AArch64 processor named 'z80'"),
        ("--target arm-linux-gnueabihf --cpu arm1176jzf-s", "no Armv7-A processor named"),
        ("--target aarch64-linux-gnu --sysroot .", "has no libc.so.6 for aarch64-linux-gnu"),
        ("--target aarch64-linux-android --backend vulkan", "needs 64-bit Linux"),
        ("--target arm-none-eabihf --cpu cortex-m0", "has no floating-point unit"),
        ("--target arm-none-eabihf --cpu cortex-m3", "has no floating-point unit"),
        ("--target armv7e-m-none-eabi", "no target"),
        ("--name timer", "would replace the C library's timer_create"),
        ("--name pthread", "would replace the C library's pthread_create"),
        ("--target arm-none-eabi --cpu cortex-m0,cortex-m4", "takes one processor"),
        ("--target arm-none-eabi --state y=x", "keeps no state"),
        ("--target arm-none-eabi --dim rows=1..4", "give 'rows' one size"),
    ],
)
def test_what_cannot_be_compiled_is_refused(options, message, tmp_path):
    model = layer_of(8, tmp_path / "m.onnx", "rows" if "rows" in options else 2)
    assert message in fail("qc-compile", model, *options.split(), "-o", "out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()


def test_a_shared_library_of_another_target_is_not_left_beside_a_new_header(tmp_path):
    model = layer_of(8, tmp_path / "m.onnx")
    succeed("qc-compile", model, "-o", tmp_path)
    before = snapshot(tmp_path)
    message = fail("qc-compile", model, "--target", "x86_64-linux-android", "-o", tmp_path)
    assert "libnet.so' is for another target" in message
    assert snapshot(tmp_path) == before


def test_linking_needs_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    succeed("qc-compile", layer_of(8, tmp_path / "m.onnx"), "-o", tmp_path)
    assert (tmp_path / "libnet.so").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a7", "cortex-m4"])
def test_qc_run_refuses_another_architecture(cpu, tmp_path):
    message = fail("qc-run", layer_of(8, tmp_path / "m.onnx"), "--bench", "--cpu", cpu)
    assert f"cannot run code for '{cpu}'" in message
