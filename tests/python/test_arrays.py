"""The .npy and .npz readers and the .npz writer, against NumPy."""

import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import BIN, fail, identity_model, load_results, report, snapshot, succeed

pytestmark = pytest.mark.usefixtures("scratch")


def read(data, *options):
    """The samples that qc finds in `data` for model.onnx."""
    succeed("qc-run", "model.onnx", "--data", data, "-o", "out", "--backend=interpreter", *options)
    return load_results(Path("out"))


def refusal(data, *options):
    message = fail("qc-run", "model.onnx", "--data", data, "-o", "out", *options)
    assert str(data) in message
    assert not Path("out").exists()
    return message


def test_every_encoding_gives_the_same_sample(rng):
    identity_model("model.onnx", x=[2, 3, 4])
    clean = rng.normal(size=(2, 3, 4)).astype(np.float16).astype(np.float32)
    Path("in").mkdir()
    for order in "CF":
        for index, dtype in enumerate(["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"]):
            array = clean.astype(dtype, order=order)
            np.save(f"in/npy{order}{index}.npy", array)
            np.savez(f"in/npz{order}{index}.npz", x=array)
            np.savez_compressed(f"in/deflated{order}{index}.npz", x=array)
    for version in (2, 3):
        with Path(f"in/version{version}.NPY").open("wb") as file:
            np.lib.format.write_array(file, clean, version=(version, 0))
    results = read("in")
    assert len(results) == 38
    for name, result in results.items():
        np.testing.assert_array_equal(result["x_out"], clean, err_msg=name, strict=True)


def test_every_float16_value():
    identity_model("model.onnx", x=[65536])
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    np.save("a.npy", halves)
    np.testing.assert_array_equal(read("a.npy")["a"]["x_out"], halves.astype(np.float32))


@pytest.mark.parametrize("shape", [[], [5], [2, 0]])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint16", "int32", "int64", "float64"])
def test_kinds_and_ranks_come_back(dtype, shape, rng):
    identity_model("model.onnx", dtype, x=shape)
    array = np.asarray(rng.integers(0, 100, size=shape)).astype(dtype)
    np.save("a.npy", array)
    np.testing.assert_array_equal(read("a.npy")["a"]["x_out"], array, strict=True)


@pytest.mark.parametrize(
    ("value", "stored", "wanted", "fits"),
    [
        (7, "int64", "int32", True),
        (7, "float32", "int64", True),
        (-7, "int64", "float32", True),
        (2**31, "int64", "int32", False),
        (-1, "int32", "uint8", False),
        (0.5, "float32", "int64", False),
        (np.nan, "float32", "int64", False),
        (2**24 + 1, "int64", "float32", False),
        (1e39, "float64", "float32", False),
        (2, "int32", "bool", False),
    ],
)
def test_kinds_convert_only_without_loss(value, stored, wanted, fits):
    identity_model("model.onnx", wanted, x=[1])
    np.save("a.npy", np.array([value], stored))
    if fits:
        assert read("a.npy")["a"]["x_out"].tolist() == [value]
    else:
        assert f"does not fit {wanted}" in refusal("a.npy")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("input_shape", "file_shape", "options", "sample_shape"),
    [
        ([1, 3], [12, 1, 3], [], [1, 3]),
        ([1, 3], [12, 3], [], [1, 3]),
        ([4, 3, 2], [12, 3, 2], [], [4, 3, 2]),
        (["n", 3], [12, 3], [], [12, 3]),
        (["n", 3], [12, 3], ["--stack"], [1, 3]),
        (["n", 3], [6, 2, 3], [], [2, 3]),
        ([], [12], [], []),
    ],
)
def test_stacks(input_shape, file_shape, options, sample_shape, order, rng):
    identity_model("model.onnx", x=input_shape, y=input_shape)
    x, y = (rng.normal(size=file_shape).astype(np.float32, order=order) for _ in "xy")
    np.savez_compressed("a.npz", y=y, x=x)
    results = read("a.npz", *options).values()
    for name, array in ("x_out", x), ("y_out", y):
        samples = np.stack([result[name] for result in results])
        np.testing.assert_array_equal(samples, array.reshape(-1, *sample_shape), strict=True)


@pytest.mark.parametrize("order", "CF")
def test_a_big_stack_is_read_in_little_memory(order):
    rows, columns = 4000, 20000  # 320 MB, which the file system keeps as a hole.
    identity_model("model.onnx", x=[1, columns])
    stack = np.lib.format.open_memmap("a.npy", "w+", "f4", (rows, columns), order == "F")
    stack[np.arange(rows), np.arange(rows) % 7] = 1
    stack.flush()
    del stack
    Path("labels.csv").write_text("".join(f"a_{row:04},{row % 7}\n" for row in range(rows)))
    # A child's peak starts at its parent's size, so a small process stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        f"print(resource.getrusage({resource.RUSAGE_CHILDREN}).ru_maxrss)"
    )
    command = [BIN / "qc-run", "model.onnx", "--data", "a.npy", "--labels", "labels.csv"]
    printed = subprocess.check_output([sys.executable, "-c", measure, *command], text=True)
    assert "4000 of 4000" in printed
    assert int(printed.split()[-1]) < 250_000  # In kB.


def test_folders_are_read_in_name_order_past_stray_files():
    identity_model("model.onnx", x=[1, "n"])
    Path("in/nested.npy").mkdir(parents=True)
    for name, size in ("b", 2), ("c", 3), ("a", 1):
        np.save(f"in/{name}.npy", np.ones((1, size), np.float32))
    for stray in "notes.txt", ".DS_Store", "._a.npy":
        Path("in", stray).write_text("stray")
    printed = report("qc-run", "model.onnx", "--data", "in")
    assert [result["shape"] for result in printed["results"]] == [[1, 1], [1, 2], [1, 3]]
    assert printed["skipped_files"] == 2


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 4), "f4"), "shape [2, 4] does not fit input 'x' float32[2, 3]"),
        (np.zeros((3, 3), "f4"), "shape [3, 3] does not fit"),
        (np.zeros(6, "f4"), "shape [6] does not fit"),
        (np.zeros((0, 2, 3), "f4"), "no samples"),
        (np.zeros((2, 3), "u1"), "raw pixels"),
        (np.zeros((2, 3), "c8"), "dtype '<c8'"),
        (np.zeros((2, 3), "O"), "dtype '|O'"),
        (np.zeros((2, 3), [("shape", "f4")]), ""),
    ],
)
def test_arrays_that_do_not_serve(array, cause):
    identity_model("model.onnx", x=[2, 3])
    np.save("a.npy", array)
    assert cause in refusal("a.npy")


def test_names_and_counts_must_agree_with_the_inputs():
    identity_model("model.onnx", x=[1], y=[1])
    one, two = np.zeros(1, "f4"), np.zeros(2, "f4")
    listing = "'x' float32[1], 'y' float32[1]"
    np.savez("missing.npz", x=one)
    assert f"no array 'y'; the model's inputs are {listing}" in refusal("missing.npz")
    np.savez("unknown.npz", x=one, y=one, z=one)
    assert f"unknown array 'z'; the model's inputs are {listing}" in refusal("unknown.npz")
    np.savez("uneven.npz", x=one, y=two)
    assert "holds 2 samples" in refusal("uneven.npz")
    np.save("lone.npy", one)
    assert listing in refusal("lone.npy")


def test_a_damaged_archive_is_refused():
    identity_model("model.onnx", x=[1000])
    np.savez("a.npz", x=np.zeros(1000, "f4"))
    whole = bytearray(Path("a.npz").read_bytes())
    Path("cut.npz").write_bytes(whole[:2000])
    assert "not a sound .npz" in refusal("cut.npz")
    whole[2000] ^= 1
    Path("flipped.npz").write_bytes(whole)
    assert "CRC" in refusal("flipped.npz")


@pytest.mark.parametrize("other", ["a.npz", "a_1.npy"])
def test_two_samples_of_one_name_are_refused(other):
    identity_model("model.onnx", x=[1])
    Path("in").mkdir()
    np.save("in/a.npy", np.zeros(2, "f4"))
    save = np.save if other.endswith("npy") else lambda path, x: np.savez(path, x=x)
    save(f"in/{other}", np.zeros(1, "f4"))
    message = refusal("in")
    assert "in/a.npy" in message
    assert f"in/{other}" in message


def test_paths_with_no_samples():
    identity_model("model.onnx", x=[1])
    Path("empty").mkdir()
    assert "has no .npy" in refusal("empty")
    assert "No such file" in refusal("absent")
    assert "not a folder" in refusal("model.onnx")


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_calibration_samples_must_be_finite(value, cause, scratch):
    identity_model("model.onnx", x=[1])
    np.save("a.npy", np.array([0, 1, value], "f4"))
    before = snapshot(scratch)
    for tool in "qc-profile", "qc-quantize":
        message = fail(tool, "model.onnx", "--data", "a.npy", "-o", "out")
        assert "'a.npy', sample 2" in message
        assert cause in message
    assert snapshot(scratch) == before


def test_results_keep_any_name_and_hold_no_time():
    name = "/block.0/größe:0"
    identity_model("model.onnx", **{name: [1]})
    np.savez("a.npz", **{name: np.ones(1, "f4")})
    assert list(read("a.npz")["a"]) == [f"{name}_out"]
    assert zipfile.ZipFile("out/a.npz").infolist()[0].date_time == (1980, 1, 1, 0, 0, 0)
