"""The Vulkan backend through the tools and a compiled model, on good devices and on bad ones."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    FASHION,
    ROOT,
    call,
    fail,
    load_results,
    report,
    run_onnxruntime,
    save_model,
    succeed,
    value_info,
)
from onnx import helper, numpy_helper
from PIL import Image

VULKAN = ("--backend", "vulkan")
OUT_OF_HOST_MEMORY, OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -1, -2, -4
NET_BAD_INPUT, NET_NO_DEVICE = 6, 8


def check_on_gpu(*arguments, **options):
    command = [sys.executable, ROOT / "scripts" / "check-on-gpu", *arguments, "--seconds", "0"]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A quantized model, samples, the CPU's results and a library for Vulkan."""
    folder = tmp_path_factory.mktemp("vulkan")
    model, calibration = folder / "int8.onnx", ["--data", FASHION / "calibration"]
    options = ["--preprocess", "unit", "--dim", "batch=1", *VULKAN]
    succeed("qc-quantize", FASHION / "model.onnx", *calibration, *options, "-o", model)
    (folder / "samples").mkdir()
    for path in sorted((FASHION / "evaluation").iterdir())[:3]:
        pixels = np.asarray(Image.open(path), np.float32)[None, None] / 255
        np.savez(folder / "samples" / path.stem, image=pixels)
    succeed("qc-run", model, "--data", folder / "samples", "-o", folder / "expected")
    succeed("qc-compile", model, *VULKAN, "-o", folder / "compiled")
    return folder


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Gives an environment in which the loader of faulty_loader.c comes first."""
    folder = tmp_path_factory.mktemp("loader")
    real = subprocess.check_output(["clang-19", "-print-file-name=libvulkan.so.1"], text=True)
    source = Path(__file__).with_name("faulty_loader.c")
    flags = ["-shared", "-fPIC", f'-DREAL_LOADER="{real.strip()}"']
    subprocess.run(["clang-19", *flags, source, "-o", folder / "libvulkan.so.1"], check=True)
    return lambda **settings: os.environ | {"LD_LIBRARY_PATH": str(folder)} | settings


def run_arguments(work, results):
    return "qc-run", work / "int8.onnx", "--data", work / "samples", "-o", results, *VULKAN


def library_arguments(work):
    return work / "compiled/libnet.so", "--data", work / "samples", "--expected", work / "expected"


def assert_expected(work, results):
    actual, expected = load_results(results), load_results(work / "expected")
    assert {name: arrays["logits"].tobytes() for name, arrays in actual.items()} == {
        name: arrays["logits"].tobytes() for name, arrays in expected.items()
    }


def test_a_quantized_model_runs_wholly_on_the_device(work, tmp_path):
    summary = report(*run_arguments(work, tmp_path))
    assert summary["device"] in [
        each["name"] for each in report("qc-run", "--list-devices")["devices"]
    ]
    assert summary["host_nodes"] == []
    assert_expected(work, tmp_path)
    kernels = report("qc-run", work / "int8.onnx", *VULKAN, "--per-kernel")["kernels"]
    on_cpu = report("qc-run", work / "int8.onnx", "--per-kernel")["kernels"]
    assert all(kernel["median_ms"] > 0 for kernel in kernels)
    assert sum(k["multiply_adds"] for k in kernels) == sum(k["multiply_adds"] for k in on_cpu)


def test_a_profile_does_not_depend_on_the_backend(work, tmp_path):
    for backend in "cpu", "vulkan":
        arguments = ["--data", work / "samples", "--backend", backend, "-o", tmp_path / backend]
        succeed("qc-profile", FASHION / "model.onnx", *arguments)
    assert (tmp_path / "vulkan").read_bytes() == (tmp_path / "cpu").read_bytes()


def test_the_library_needs_only_libc_and_gives_the_cpus_bytes(work):
    dynamic = subprocess.check_output(
        ["readelf", "--dynamic", work / "compiled/libnet.so"], text=True
    )
    assert set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) == {"libc.so.6"}
    done = check_on_gpu(*library_arguments(work))
    assert (done.returncode, done.stderr) == (0, "")
    assert "dots: 3 of 3 agree" in done.stdout
    assert "portable: 3 of 3 agree" in done.stdout


def test_the_check_notices_one_wrong_bit(work, tmp_path):
    for name, arrays in load_results(work / "expected").items():
        arrays["logits"].view(np.uint32)[0, 9] ^= name.endswith("1")
        np.savez(tmp_path / name, **arrays)
    done = check_on_gpu(*library_arguments(work), "--expected", tmp_path)
    assert done.returncode == 1
    assert re.search(r"portable: output 'logits' of \S*1\.npz DIFFERS", done.stdout)


def test_a_c_program_links_it_beside_a_model_for_the_cpu(work, tmp_path):
    succeed("qc-compile", work / "int8.onnx", "--name", "reference", "-o", tmp_path)
    sources = [Path(__file__).with_name("run_compiled.c"), work / "compiled/libnet.a"]
    includes = ["-I", work / "compiled", "-I", tmp_path]
    program = tmp_path / "program"
    subprocess.run(
        ["clang-19", *includes, *sources, tmp_path / "libreference.a", "-o", program], check=True
    )
    images = np.random.default_rng(0).random((4, 28, 28), np.float32)
    logits = np.frombuffer(
        subprocess.check_output([program, "0"], input=images.tobytes()), np.uint32
    )
    on_device, on_cpu = logits.reshape(4, 2, 10).transpose(1, 0, 2)
    np.testing.assert_array_equal(on_device, on_cpu)


def test_a_node_that_needs_the_host_is_named(scratch):
    def branch(op):
        nodes = [helper.make_node(op, ["x"], [op])]
        return helper.make_graph(nodes, op, [], [value_info(op, [2])])

    choice = helper.make_node(
        "If", ["flag"], ["y"], "chooser", then_branch=branch("Neg"), else_branch=branch("Abs")
    )
    inputs = [value_info("x", [2]), value_info("flag", [], bool)]
    save_model("model.onnx", [choice], inputs, [value_info("y", [2])])
    np.savez("a.npz", x=np.array([1, -2], np.float32), flag=True)
    named = "On the host: If 'chooser'"
    assert named in succeed("qc-run", "model.onnx", "--data", "a.npz", "-o", "out", *VULKAN)
    assert load_results(scratch / "out")["a"]["y"].tolist() == [-1, 2]
    assert named in succeed("qc-compile", "model.onnx", *VULKAN, "-o", "net")


def test_a_failed_check_leaves_the_state_as_it_was(scratch):
    table = numpy_helper.from_array(np.array([1, 10], np.float32), "table")
    nodes = [
        helper.make_node("Gather", ["table", "id"], ["picked"], "picker"),
        helper.make_node("Add", ["picked", "total"], ["next"]),
        helper.make_node("Identity", ["next"], ["y"]),
    ]
    inputs = [value_info("id", [1], np.int64), value_info("total", [1])]
    save_model(
        "model.onnx", nodes, inputs, [value_info("y", [1]), value_info("next", [1])], [table]
    )
    succeed("qc-compile", "model.onnx", "--state", "next=total", *VULKAN, "-o", "net")
    net = ctypes.CDLL(str(scratch / "net/libnet.so"))
    net.net_create.restype, net.net_failure.restype = ctypes.c_void_p, ctypes.c_char_p
    first, second = (ctypes.c_void_p(net.net_create(0)) for _ in range(2))

    def run(context, index):
        given, total = ctypes.pointer(ctypes.c_int64(index)), ctypes.pointer(ctypes.c_float())
        return net.net_run(context, ctypes.byref(given), ctypes.byref(total)) or total[0]

    assert [run(first, 0), run(second, 1), run(first, 1)] == [1, 10, 11]
    assert run(first, 2) == NET_BAD_INPUT
    assert b"'picker'" in net.net_failure(first)
    net.net_destroy(second)
    assert run(first, 0) == 12
    net.net_destroy(first)


def test_no_device_is_a_clear_error(work, tmp_path):
    nothing = os.environ | dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "/none.json")
    assert "there is no Vulkan device" in fail(*run_arguments(work, tmp_path), env=nothing)
    assert "there is no Vulkan device" in fail("qc-run", "--list-devices", env=nothing)
    assert "there is no Vulkan device" in check_on_gpu(*library_arguments(work), env=nothing).stderr
    probe = "import ctypes; exit(ctypes.CDLL('compiled/libnet.so').net_check_processor())"
    assert subprocess.call([sys.executable, "-c", probe], cwd=work, env=nothing) == NET_NO_DEVICE
    assert "there is no Vulkan device '9'" in fail(*run_arguments(work, tmp_path), "--device", "9")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            f"vkAllocateMemory 1 {OUT_OF_DEVICE_MEMORY}",
            r"out of memory .* \d+ bytes for the weights",
        ),
        (f"vkAllocateMemory 2 {OUT_OF_HOST_MEMORY}", "out of the host's memory"),
        (f"vkAllocateMemory 3 {OUT_OF_DEVICE_MEMORY}", r"out of memory .* \d+ bytes for the arena"),
        (f"vkCreateDevice 1 {DEVICE_LOST}", "was lost while opening"),
        (f"vkCreateComputePipelines 2 {OUT_OF_HOST_MEMORY}", "while compiling a shader"),
        (f"vkQueueSubmit 1 {DEVICE_LOST}", "was lost"),
        (f"vkQueueSubmit 3 {DEVICE_LOST}", "was lost"),
    ],
)
def test_a_failing_device_is_a_clear_error(fault, message, work, faulty, tmp_path):
    error = fail(*run_arguments(work, tmp_path / "out"), env=faulty(FAULT=fault))
    assert re.search(message, error)
    assert not error.startswith("qc-run: error: '"), "no sample is at fault"
    assert not list(tmp_path.rglob("*.npz"))
    done = check_on_gpu(*library_arguments(work), env=faulty(FAULT=fault))
    assert done.returncode == 1
    assert re.search(message, done.stderr)


def test_each_inference_is_one_submit(work, faulty, tmp_path):
    # One takes the weights, and there are three samples.
    fifth_fails = faulty(FAULT=f"vkQueueSubmit 5 {DEVICE_LOST}")
    assert call(*run_arguments(work, tmp_path), env=fifth_fails).returncode == 0
    third_fails = faulty(FAULT=f"vkBeginCommandBuffer 3 {OUT_OF_HOST_MEMORY}")
    assert call(*run_arguments(work, tmp_path), env=third_fails).returncode == 0


def test_a_modest_device_gives_the_same_bytes(work, faulty, scratch):
    modest = faulty(MODEST="1")
    listed = json.loads(call("qc-run", "--list-devices", "--json", env=modest).stdout)
    assert {device["shaders"] for device in listed["devices"]} == {"portable"}
    assert call(*run_arguments(work, "out"), env=modest).returncode == 0
    assert_expected(work, scratch / "out")


def test_the_pipeline_cache_is_kept_and_never_replaces_another_file(work, scratch):
    cached = os.environ | {"QC_VULKAN_CACHE": "cache"}
    for damage in (lambda whole: whole, lambda whole: whole[:-3], lambda whole: whole):
        assert call(*run_arguments(work, "out"), env=cached).returncode == 0
        assert_expected(work, scratch / "out")
        Path("cache").write_bytes(damage(Path("cache").read_bytes()))
    Path("other").touch()
    assert Path("cache").stat().st_mode == Path("other").stat().st_mode
    Path("cache").write_text("notes")
    assert "not a pipeline cache" in fail(*run_arguments(work, "out"), env=cached)
    assert Path("cache").read_text() == "notes"


def test_an_lstm_is_one_submit(faulty, scratch, rng):
    shapes = {"w": (1, 32, 4), "r": (1, 32, 8)}
    weights = [
        numpy_helper.from_array(rng.random(shape, np.float32), name)
        for name, shape in shapes.items()
    ]
    node = helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=8)
    save_model(
        "model.onnx", [node], [value_info("x", [100, 1, 4])], [value_info("y", None)], weights
    )
    x = rng.normal(size=(100, 1, 4)).astype(np.float32)
    np.save("x.npy", x)
    third_fails = faulty(FAULT=f"vkQueueSubmit 3 {DEVICE_LOST}")
    done = call(
        "qc-run", "model.onnx", "--data", "x.npy", "-o", "out", *VULKAN, "--json", env=third_fails
    )
    assert json.loads(done.stdout)["host_nodes"] == []
    expected = run_onnxruntime("model.onnx", {"x": x})[0]
    np.testing.assert_allclose(load_results(scratch / "out")["x"]["y"], expected, atol=1e-5)


def test_a_modest_device_resizes_and_is_told_what_it_lacks(faulty, scratch):
    scales = numpy_helper.from_array(np.array([1, 2], np.float32), "scales")
    nodes = [helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="linear")]
    save_model(
        "resize.onnx", nodes, [value_info("x", [3, 9])], [value_info("y", [3, 18])], [scales]
    )
    assert call("qc-run", "resize.onnx", "--bench", *VULKAN, env=faulty(MODEST="1")).returncode == 0
    ports = [[value_info(name, [2], np.float64)] for name in "xy"]
    save_model("model.onnx", [helper.make_node("Add", ["x", "x"], ["y"])], *ports)
    message = fail("qc-run", "model.onnx", "--bench", *VULKAN, env=faulty(MODEST="1"))
    assert "lacks float64, in which 'y' is computed" in message
    assert "must have float64, for 'y'" in succeed("qc-compile", "model.onnx", *VULKAN, "-o", "net")


HOST = """
import ctypes, os, sys
import numpy as np
net, libm = ctypes.CDLL("compiled/libnet.so"), ctypes.CDLL("libm.so.6")
net.net_create.restype, net.net_failure.restype = ctypes.c_void_p, ctypes.c_char_p
image, logits = np.load(sys.argv[1])["image"], np.zeros(10, np.float32)
ports = [ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in (image, logits)]
libm.fesetround(0x800)  # Upward.
context = ctypes.c_void_p(net.net_create(0))
if os.fork() == 0:
    refused = net.net_run(context, *ports) != 0 and not net.net_create(0)
    net.net_destroy(context)
    os._exit(0 if refused and b"fork" in net.net_failure(None) else 1)
assert os.wait()[1] == 0 and net.net_run(context, *ports) == 0
print(logits.tobytes().hex())
"""


def test_a_host_may_fork_and_change_its_rounding(work):
    sample = min((work / "samples").iterdir())
    printed = subprocess.check_output([sys.executable, "-c", HOST, sample], cwd=work, timeout=120)
    expected = load_results(work / "expected")[sample.stem]["logits"]
    assert bytes.fromhex(printed.decode()) == expected.tobytes()


def test_the_check_takes_stacks_and_one_set(work, scratch, rng):
    for name, shape in ("stack", (11, 1, 1, 28, 28)), ("rows", (2, 1, 28, 28)):
        np.save(name, rng.random(shape, np.float32))
        succeed("qc-run", work / "int8.onnx", "--data", f"{name}.npy", "-o", "out")
        places = ["--data", f"{name}.npy", "--expected", "out", "--device", ":dots"]
        done = check_on_gpu(work / "compiled/libnet.so", *places)
        assert (done.returncode, done.stdout.partition(",")[0]) == (0, "dots: 1 of 1 agree")


def test_a_device_needs_its_backend(work):
    assert (
        "--backend vulkan" in call("qc-run", work / "int8.onnx", "--bench", "--device", "0").stderr
    )
