"""The whole workflow on the trained example, beside ONNX Runtime."""

import csv
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import FASHION, ROOT, load_results, report, run_onnxruntime, sqnr, succeed
from PIL import Image

FLOAT = FASHION / "model.onnx"
CALIBRATION = ["--data", FASHION / "calibration", "--preprocess", "unit"]
EVALUATION = ["--data", FASHION / "evaluation", "--preprocess", "unit"]
CC = ["clang-19", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def load_images(folder):
    paths = sorted((FASHION / folder).iterdir())
    return np.stack([np.asarray(Image.open(path), np.float32)[None] / 255 for path in paths])


def logits_of(model, folder, *options):
    succeed("qc-run", model, *EVALUATION, "-o", folder, *options)
    return np.concatenate([result["logits"] for result in load_results(folder).values()])


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("fashion")


@pytest.fixture(scope="module")
def images():
    return load_images("evaluation")


@pytest.fixture(scope="module")
def float_logits(images):
    return run_onnxruntime(FLOAT, {"image": images})[0]


@pytest.fixture(scope="module")
def profile(work):
    succeed("qc-profile", FLOAT, *CALIBRATION, "-o", work / "profile.yaml")
    return work / "profile.yaml"


@pytest.fixture(scope="module")
def int8(work, profile):
    succeed("qc-quantize", FLOAT, "--profile", profile, "-o", work / "int8.onnx")
    return work / "int8.onnx"


@pytest.fixture(scope="module")
def int8_logits(work, int8):
    return logits_of(int8, work / "interpreted", "--backend", "interpreter")


@pytest.fixture(scope="module")
def compiled(work, int8):
    for model, name in (int8, "net"), (FLOAT, "reference"):
        succeed("qc-compile", model, "--dim", "batch=1", "--name", name, "-o", work / "compiled")
    return work / "compiled"


@pytest.mark.parametrize("backend", ["interpreter", "cpu", "vulkan"])
def test_float_matches_onnxruntime(backend, float_logits, tmp_path):
    actual = logits_of(FLOAT, tmp_path, "--backend", backend)
    np.testing.assert_allclose(actual, float_logits, atol=1e-4)


def test_accuracy_is_counted_right_and_kept(int8, float_logits):
    with (FASHION / "labels.csv").open() as file:
        labels = {row["file"]: int(row["label"]) for row in csv.DictReader(file)}
    truth = [labels[path.name] for path in sorted((FASHION / "evaluation").iterdir())]
    expected = np.mean(float_logits.argmax(1) == truth)
    scoring = [*EVALUATION, "--labels", FASHION / "labels.csv"]
    assert report("qc-run", FLOAT, *scoring)["top1"] == pytest.approx(expected)
    assert report("qc-run", int8, *scoring)["top1"] >= expected - 0.01


def test_one_step_gives_the_same_file_and_a_true_summary(profile, tmp_path):
    model, from_profile = tmp_path / "int8.onnx", tmp_path / "from-profile.onnx"
    succeed("qc-quantize", FLOAT, *CALIBRATION, "--profile", profile, "-o", from_profile)
    summary = report("qc-quantize", FLOAT, *CALIBRATION, "-o", model, "--threads", 1)
    assert model.read_bytes() == from_profile.read_bytes()
    assert summary["multiply_add_shares"] == {"int8": 1, "int16": 0, "float": 0}
    assert summary["float_bytes"] == FLOAT.stat().st_size
    assert summary["quantized_bytes"] == model.stat().st_size

    used = {"image": load_images("calibration")[1::5]}
    assert summary["samples_set_aside"] == summary["fidelity_samples"] == len(used["image"])
    measured = sqnr(run_onnxruntime(model, used)[0], run_onnxruntime(FLOAT, used)[0])
    assert summary["sqnr_db"]["logits"] == pytest.approx(measured, abs=1)


@pytest.mark.parametrize(
    "option",
    [
        "--schema=asymmetric",
        "--schema=symmetric",
        "--schema=symmetric-unsigned",
        "--schema=power-of-two",
        "--granularity=tensor",
    ],
)
def test_onnxruntime_runs_the_file_as_well_as_qc(option, profile, images, float_logits, tmp_path):
    model = tmp_path / "int8.onnx"
    succeed("qc-quantize", FLOAT, "--profile", profile, "-o", model, option)
    onnx.checker.check_model(model, full_check=True)
    ours = sqnr(logits_of(model, tmp_path / "results"), float_logits)
    theirs = sqnr(run_onnxruntime(model, {"image": images})[0], float_logits)
    assert ours > 25
    assert theirs == pytest.approx(ours, abs=1)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_jit_gives_the_interpreters_bytes(threads, int8, int8_logits, tmp_path):
    assert logits_of(int8, tmp_path, "--threads", threads).tobytes() == int8_logits.tobytes()


@pytest.mark.parametrize("suffix", ["a", "so"])
def test_two_compiled_models_in_one_c_program(
    suffix, compiled, images, int8_logits, float_logits, tmp_path
):
    program = tmp_path / "program"
    libraries = [compiled / f"lib{name}.{suffix}" for name in ("net", "reference")]
    source = Path(__file__).with_name("run_compiled.c")
    linking = [*libraries, f"-Wl,-rpath,{compiled}", "-o", program]
    subprocess.run([*CC, "-I", compiled, source, *linking], check=True)
    for mode in "1", "2", "workspace":
        written = subprocess.check_output([program, mode], input=images.tobytes())
        logits = np.frombuffer(written, np.float32).reshape(-1, 2, 10)
        assert logits[:, 0].tobytes() == int8_logits.tobytes(), mode
        np.testing.assert_allclose(logits[:, 1], float_logits, atol=1e-4)


def test_ten_thousand_runs_leak_nothing(compiled, tmp_path):
    source = ROOT / "benchmarks" / "first_result" / "qc.c"
    linking = [compiled / "libnet.a", "-o", tmp_path / "program"]
    subprocess.run(["clang-19", "-I", compiled, source, *linking], check=True)
    # glibc counts what it keeps in a thread's cache as in use.
    no_cache = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    reports = subprocess.check_output([tmp_path / "program", "2", "100", "100"], env=no_cache)
    heaps = [int(line.split()[2]) for line in reports.splitlines()[1:]]
    assert len(heaps) == 100
    assert len(set(heaps)) == 1


def test_the_library_needs_only_libc_and_keeps_to_its_prefix(compiled):
    def words(*command):
        return subprocess.check_output(command, text=True)

    needed = re.findall(r"NEEDED.*\[(.*)\]", words("readelf", "--dynamic", compiled / "libnet.so"))
    assert set(needed) <= {"libc.so.6"}
    for table, library in ("--dynamic", "libnet.so"), ("--extern-only", "libnet.a"):
        symbols = words("nm", table, "--defined-only", "--just-symbols", compiled / library).split()
        assert "net_run" in symbols
        assert [symbol for symbol in symbols if not symbol.startswith("net_")] == []


def test_the_classify_example_agrees_with_qc_run(int8, compiled, tmp_path):
    program = tmp_path / "classify"
    source = ROOT / "examples" / "classify" / "classify.c"
    linking = [compiled / "libnet.a", "-lm", "-o", program]
    subprocess.run(["clang-19", "-I", compiled, source, *linking], check=True)
    for side in 28, 37, 100:
        path = tmp_path / f"{side}.png"
        Image.open(FASHION / "evaluation" / f"test-{side:03}.png").resize((side, side)).save(path)
        (result,) = report("qc-run", int8, "--data", path, "--preprocess", "unit")["results"]
        expected = f"{path}: class {result['argmax']} (score {result['max']:.2f})\n"
        assert subprocess.check_output([program, path], text=True) == expected
