"""The tools as commands: usage, errors, signals and what they leave on disk."""

import contextlib
import fcntl
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import (
    BIN,
    call,
    fail,
    identity_model,
    report,
    save_model,
    snapshot,
    succeed,
    value_info,
)
from onnx import helper, numpy_helper

TOOLS = ["qc-compare", "qc-compile", "qc-profile", "qc-quantize", "qc-run"]

# Commands that succeed in the fixture's folder, and a file that each writes.
COMMANDS = {
    "qc-compare": (["model.onnx", "model.onnx", "--data", "in", "--html", "out"], "out"),
    "qc-compile": (["model.onnx", "--dim", "batch=1", "-o", "out"], "out/libnet.so"),
    "qc-profile": (["model.onnx", "--data", "in", "-o", "out"], "out"),
    "qc-quantize": (["model.onnx", "--data", "in", "-o", "out"], "out"),
    "qc-run": (["model.onnx", "--data", "in", "-o", "out"], "out/a.npz"),
}


@pytest.fixture(autouse=True)
def model_and_samples(scratch, rng):
    weights = numpy_helper.from_array(rng.normal(size=(4, 3)).astype(np.float32), "w")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], "dense"),
        helper.make_node("Relu", ["product"], ["y"], "activation"),
    ]
    inputs, outputs = [value_info("x", ["batch", 4])], [value_info("y", ["batch", 3])]
    save_model("model.onnx", nodes, inputs, outputs, [weights])
    Path("in").mkdir()
    for name in "ab":
        np.save(f"in/{name}.npy", rng.normal(size=(1, 4)).astype(np.float32))


def refusal_that_keeps_the_output(tool, **options):
    arguments, output = COMMANDS[tool]
    Path(output).parent.mkdir(exist_ok=True)
    Path(output).write_text("from an earlier run")
    before = snapshot(Path())
    message = fail(tool, *arguments, **options)
    assert snapshot(Path()) == before
    return message


@pytest.mark.parametrize("tool", TOOLS)
def test_help_and_version(tool):
    assert f"Examples:\n  {tool} " in succeed(tool, "--help")
    assert succeed(tool, "--version").startswith(f"{tool} ")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("qc-run", "MODEL"),
        ("qc-run model.onnx", "--data, --bench or --dump"),
        ("qc-run model.onnx --bench --fast", "--fast"),
        ("qc-run model.onnx --bench -o out", "--data"),
        ("qc-run model.onnx --bench --dim batch", "MIN..MAX, got 'batch'"),
        ("qc-run model.onnx --bench --dim batch=0", "--dim"),
        ("qc-run model.onnx --bench --dim batch=1 --dim batch=2", "--dim"),
        ("qc-run model.onnx --bench --shape x=1x", "--shape"),
        ("qc-run model.onnx --bench --threads -1", "--threads"),
        ("qc-run model.onnx --bench --backend gpu", "cpu|interpreter"),
        ("qc-run model.onnx --data in --mean 1", "--std"),
        ("qc-run model.onnx --data in --mean 1 --std 1 --preprocess unit", "--preprocess"),
        ("qc-run model.onnx --data in --bgr", "--preprocess"),
        ("qc-profile model.onnx -o out", "--data"),
        ("qc-quantize model.onnx -o out", "--data, --profile or --dynamic"),
        ("qc-quantize model.onnx --data in -o out --schema odd", "power-of-two"),
        ("qc-compile model.onnx", "--output"),
    ],
)
def test_wrong_usage(command, cause):
    assert cause in fail(*command.split(), status=2)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_truncated_model(tool):
    Path("model.onnx").write_bytes(Path("model.onnx").read_bytes()[:100])
    assert "model.onnx" in refusal_that_keeps_the_output(tool)


@pytest.mark.parametrize("tool", TOOLS)
def test_an_unknown_operator(tool):
    model = onnx.load("model.onnx")
    model.graph.node[1].op_type = "Frobnicate"
    onnx.save(model, "model.onnx")
    message = refusal_that_keeps_the_output(tool)
    assert "Frobnicate" in message
    assert "activation" in message


@pytest.mark.parametrize("tool", [tool for tool in TOOLS if tool != "qc-compile"])
@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.zeros((1, 5), "f4"), "shape [1, 5]"), (np.full((1, 4), 1e300), "does not fit float32")],
)
def test_a_bad_last_sample(tool, array, cause):
    np.save("in/z.npy", array)
    message = refusal_that_keeps_the_output(tool)
    assert "in/z.npy" in message
    assert cause in message


@pytest.mark.parametrize("tool", TOOLS)
def test_a_failed_write(tool):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    refusal_that_keeps_the_output(tool, preexec_fn=limit_file_size)


def test_results_that_cannot_be_printed():
    with Path("/dev/full").open("w") as full:
        assert "cannot print" in refusal_that_keeps_the_output("qc-profile", stdout=full)


@pytest.mark.parametrize(
    "command",
    [
        "qc-profile model.onnx --data in -o model.onnx",
        "qc-profile model.onnx --data in -o in/../in/b.npy",
        "qc-quantize model.onnx --data in -o ./model.onnx",
        "qc-quantize model.onnx --profile profile.yaml -o profile.yaml",
        "qc-run model.onnx --data in -o in",
        "qc-run model.onnx --data c.npz -o .",
        "qc-run model.onnx --data in -o links/folder",
        "qc-run model.onnx --data in -o links",
        "qc-compile model.onnx --dim batch=1 -o links",
        "qc-profile --merge profile.yaml -o profile.yaml",
        "qc-compare model.onnx copy.onnx --data in --html copy.onnx",
        "qc-compare model.onnx copy.onnx --data in --labels labels.csv --html labels.csv",
    ],
)
def test_an_output_never_replaces_an_input(command):
    np.savez("c.npz", x=np.ones((1, 4), "f4"))
    Path("profile.yaml").write_text("tensors: {}")
    Path("labels.csv").write_text("a,0\nb,1\n")
    Path("copy.onnx").write_bytes(Path("model.onnx").read_bytes())
    Path("links").mkdir()
    Path("links/folder").symlink_to("../in")
    Path("links/b.npz").symlink_to("../in/a.npy")
    Path("links/net.h").hardlink_to("model.onnx")
    before = snapshot(Path())
    assert "is an input" in fail(*command.split())
    assert snapshot(Path()) == before


def test_weights_in_another_file_are_part_of_the_model():
    model = onnx.load("model.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert "is an input" in fail("qc-quantize", "model.onnx", "--data", "in", "-o", "w")
    size = Path("model.onnx").stat().st_size + Path("w").stat().st_size
    assert report("qc-quantize", *COMMANDS["qc-quantize"][0])["float_bytes"] == size


def test_a_model_loads_as_a_download_cache_stores_it():
    expected = succeed("qc-run", "model.onnx", "--data", "in")
    model = onnx.load("model.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w", size_threshold=0)
    folder = Path("cache/snapshots/1234/onnx")
    folder.mkdir(parents=True)
    Path("cache/blobs").mkdir()
    for name, digest in ("model.onnx", "abc"), ("w", "def"):
        Path(name).rename(f"cache/blobs/{digest}")
        (folder / name).symlink_to(f"../../../blobs/{digest}")
    assert succeed("qc-run", folder / "model.onnx", "--data", "in") == expected
    assert "is an input" in fail(
        "qc-profile", folder / "model.onnx", "--data", "in", "-o", "cache/blobs/def"
    )


def test_a_closed_pipe_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    for arguments in ["--help"], COMMANDS["qc-run"][0]:
        assert call("qc-run", *arguments, stdout=writer).returncode == 0
    os.close(writer)
    assert Path("out/a.npz").exists()


def test_ctrl_c_leaves_nothing():
    np.save("many.npy", np.zeros((1_000_000, 1, 4), "f2"))
    command = [BIN / "qc-run", "model.onnx", "--data", "many.npy", "-o", "out"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        while not Path("out").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert not Path("out").exists()


@pytest.mark.parametrize("tool", TOOLS)
def test_a_kill_leaves_the_old_file_and_no_other(tool):
    arguments, output = COMMANDS[tool]
    Path(output).parent.mkdir(exist_ok=True)
    Path(output).write_text("from an earlier run")
    before = snapshot(Path())
    # A full pipe holds the tool at its report, with every output written and none in place.
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    with subprocess.Popen([BIN / tool, *arguments], stdout=writer) as process:
        while process.poll() is None and snapshot(Path()) == before:
            if holds_an_unnamed_file(process.pid):
                break
            time.sleep(0.01)
        process.kill()
    os.close(reader)
    os.close(writer)
    assert process.returncode == -signal.SIGKILL
    assert snapshot(Path()) == before


def holds_an_unnamed_file(pid):
    with contextlib.suppress(FileNotFoundError):  # A descriptor was closed meanwhile.
        targets = [link.readlink() for link in Path(f"/proc/{pid}/fd").iterdir()]
        return any(Path.cwd() in path.parents and "(deleted)" in path.name for path in targets)
    return False


def test_a_model_on_standard_output_is_alone_there():
    succeed("qc-quantize", *COMMANDS["qc-quantize"][0])
    piped = call("qc-quantize", "model.onnx", "--data", "in", "-o", "/dev/stdout", text=False)
    assert piped.stdout == Path("out").read_bytes()
    assert b"Multiply-adds" in piped.stderr


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    assert call("qc-run", *COMMANDS["qc-run"][0], stderr=theirs).returncode == 0
    os.close(theirs)
    drawn = b""
    while b"/2" not in drawn:  # Reading past the end raises.
        drawn += os.read(ours, 4096)
    os.close(ours)
    assert b"Running [" in drawn


def test_free_dimensions_are_named_with_the_fix():
    assert "--dim 'batch=N'" in fail("qc-compile", "model.onnx", "-o", "out")
    identity_model("text.onnx", x=["batch", "length"])
    assert "pass --dim 'length=N' with" in fail("qc-run", "text.onnx", "--bench")


def test_bench_needs_no_data():
    printed = report("qc-run", "--shape", "x=2x4", "model.onnx", "--bench", "--threads", 1)
    assert 0 < printed["min_ms"] <= printed["median_ms"]


def test_per_kernel_names_each_kernel_and_counts_its_work():
    arguments = ["qc-run", "--shape", "x=2x4", "model.onnx", "--per-kernel"]
    (product,) = [kernel for kernel in report(*arguments)["kernels"] if kernel["multiply_adds"]]
    assert product["multiply_adds"] == 2 * 4 * 3
    assert product["results"][-1] == "y"
    assert 0 <= product["min_ms"] <= product["median_ms"]
    assert f"{product['algorithm']}: " in succeed(*arguments)


def test_results_are_shown_without_an_output_folder():
    weights = numpy_helper.to_array(onnx.load("model.onnx").graph.initializer[0])
    (shown,) = report("qc-run", "model.onnx", "--data=in/a.npy", "--outputs=product")["results"]
    expected = (np.load("in/a.npy") @ weights)[0]
    assert shown["values"] == pytest.approx(expected, abs=1e-5)
    assert shown["argmax"] == expected.argmax()


def test_dumps():
    assert "Relu" in succeed("qc-run", "model.onnx", "--dump", "text")
    assert succeed("qc-run", "model.onnx", "--dump", "dot").startswith("digraph")


def test_the_summary_names_what_stays_in_float():
    printed = report("qc-quantize", *COMMANDS["qc-quantize"][0], "--keep-float", "den*")
    assert printed["multiply_add_shares"] == {"int8": 0, "int16": 0, "float": 1}
    assert ["dense" in entry["node"] for entry in printed["left_in_float"]] == [True]


def test_every_sample_needs_a_label():
    Path("labels.csv").write_text("file,label\na.npy,0\n")
    assert "no label for 'b'" in fail("qc-run", "model.onnx", "--data=in", "--labels=labels.csv")
