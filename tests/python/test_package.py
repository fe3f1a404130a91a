"""The Debian package, unpacked outside the tree, and the examples built against it."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import BIN, FASHION, ROOT, run_onnxruntime, sqnr
from PIL import Image


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    # Compressing takes longer than all else.
    settings = ["-D", "CPACK_DEBIAN_COMPRESSION_TYPE=none", "-B", folder]
    output_of("cpack", "--config", BIN.parent / "CPackConfig.cmake", *settings)
    (path,) = folder.glob("qc_*.deb")
    return path


@pytest.fixture(scope="module")
def prefix(package):
    output_of("dpkg-deb", "--extract", package, package.parent / "root")
    return package.parent / "root" / "usr"


def build_example(name, prefix, folder):
    """With GCC, which qc itself is not built with."""
    source = shutil.copytree(ROOT / "examples" / name, folder / name)
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_COMPILER=g++"]
    output_of("cmake", "-S", source, "-B", source / "build", "-G", "Ninja", *settings)
    output_of("cmake", "--build", source / "build")
    return source / "build" / f"example-{name}"


def test_it_depends_on_no_development_package(package):
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert "libllvm19" in depends
    assert not re.search(r"-dev\b", depends)


def test_the_installed_tools_do_their_main_job(prefix, scratch):
    data = ["--data", FASHION / "calibration", "--preprocess", "unit"]
    output_of(prefix / "bin/qc-quantize", FASHION / "model.onnx", *data, "-o", "int8.onnx")
    output_of(prefix / "bin/qc-compile", "int8.onnx", "--dim", "batch=1", "-o", "net")
    source = ROOT / "examples/classify/classify.c"
    output_of("clang-19", "-I", "net", source, "net/libnet.a", "-lm", "-o", "classify")
    image = FASHION / "evaluation/test-000.png"
    pixels = np.asarray(Image.open(image), np.float32)[None, None] / 255
    expected = run_onnxruntime(FASHION / "model.onnx", {"image": pixels})[0].argmax()
    assert f"class {expected} " in output_of("./classify", image)


def test_a_loader_builds_and_quantizes_its_own_graph(prefix, scratch, rng):
    first, second = rng.normal(size=(32, 16)), rng.normal(size=(5, 32))
    biases = rng.normal(size=32), rng.normal(size=5)
    numbers = np.concatenate([first.ravel(), biases[0], second.ravel(), biases[1]])
    np.savetxt("layers", numbers, header="16 32 5", comments="")
    assert "100% of" in output_of(build_example("loader", prefix, scratch), "layers")
    x = rng.normal(size=(50, 16)).astype(np.float32)
    expected = np.maximum(x @ first.T + biases[0], 0) @ second.T + biases[1]
    assert sqnr(run_onnxruntime("layers.float.onnx", {"x": x})[0], expected) > 100
    assert sqnr(run_onnxruntime("layers.int8.onnx", {"x": x})[0], expected) > 25


def test_an_outside_backend_steers_the_quantizer_and_runs(prefix, scratch):
    paths = sorted((FASHION / "calibration").iterdir())[:20]
    images = np.stack([np.asarray(Image.open(path), np.float32)[None] / 255 for path in paths])
    np.save("images.npy", images[:, None])
    text = output_of(
        build_example("backend", prefix, scratch), FASHION / "model.onnx", "images.npy"
    )
    assert re.search(r"Conv .* stays in float: the backend 'chip' runs it only in float", text)
    assert "The chip gets" in text
    logits = np.array(text.rpartition("result: ")[2].split(","), np.float32)
    assert sqnr(logits, run_onnxruntime(FASHION / "model.onnx", {"image": images[:1]})[0]) > 25
