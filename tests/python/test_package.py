"""qc outside its tree: the Debian package, FetchContent, and the examples built against them."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import BIN, FASHION, ROOT, run_onnxruntime, sqnr
from pages import examples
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


def build(source, *settings):
    """With GCC, which qc itself is not built with."""
    output_of("cmake", "-S", source, "-B", source / "build", "-DCMAKE_CXX_COMPILER=g++", *settings)
    output_of("cmake", "--build", source / "build")
    return source / "build"


def build_example(name, prefix, folder):
    source = shutil.copytree(ROOT / "examples" / name, folder / name)
    return build(source, f"-DCMAKE_PREFIX_PATH={prefix}") / f"example-{name}"


def write_project(folder, source, *words, more=""):
    """A project that makes `app` of one file, by the manual's examples that hold these words."""
    lines = [
        "cmake_minimum_required(VERSION 3.25)",
        "project(app)",
        f"add_executable(app {source})",
    ]
    for word in words:
        (text,) = (example.text for example in examples("cmake") if word in example.text)
        lines.append(text)
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text("\n".join([*lines, more]))
    return folder


@pytest.fixture(scope="module")
def loader(prefix):
    return build_example("loader", prefix, prefix.parent)


@pytest.fixture
def perceptron(scratch, rng):
    """Writes `layers`, in the loader's format, and gives the function that it stands for."""
    first, second = rng.normal(size=(32, 16)), rng.normal(size=(5, 32))
    biases = rng.normal(size=32), rng.normal(size=5)
    numbers = np.concatenate([first.ravel(), biases[0], second.ravel(), biases[1]])
    np.savetxt("layers", numbers, header="16 32 5", comments="")
    return lambda x: np.maximum(x @ first.T + biases[0], 0) @ second.T + biases[1]


def test_it_depends_on_no_development_package(package):
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert "libllvm19" in depends
    assert not re.search(r"-dev\b", depends)


def test_its_headers_include_only_each_other_and_the_standard_library(prefix):
    headers = list((prefix / "include/qc").rglob("*.h"))
    assert prefix / "include/qc/qc.h" in headers
    for header in headers:
        for name in re.findall(r'#include ["<](.*/.*)[">]', header.read_text()):
            assert prefix / "include" / name in headers, f"{header.name} includes {name}"


def test_the_installed_tools_do_their_main_job(prefix, scratch):
    data = ["--data", FASHION / "calibration", "--preprocess", "unit"]
    source = ROOT / "examples/classify/classify.c"
    more = "target_include_directories(app PRIVATE build)\ntarget_link_libraries(app PRIVATE m)"
    project = write_project(scratch / "app", source, "find_package", "qc::qc-compile", more=more)
    model = project / "int8.onnx"
    output_of(prefix / "bin/qc-quantize", FASHION / "model.onnx", *data, "-o", model)
    classify = build(project, f"-DCMAKE_PREFIX_PATH={prefix}") / "app"
    image = FASHION / "evaluation/test-000.png"
    pixels = np.asarray(Image.open(image), np.float32)[None, None] / 255
    expected = run_onnxruntime(FASHION / "model.onnx", {"image": pixels})[0].argmax()
    assert f"class {expected} " in output_of(classify, image)


def test_a_loader_builds_and_quantizes_its_own_graph(loader, perceptron, rng):
    assert "100% of" in output_of(loader, "layers")
    x = rng.normal(size=(50, 16)).astype(np.float32)
    expected = perceptron(x)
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


def commit_sources(folder):
    for name in ("cmake", "include", "lib"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "CMakeLists.txt", folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "All"]):
        output_of(*git, *command)
    return folder.as_uri()


# A build that takes little time, and fails if it looks for what only the parts that are off need.
UNWANTED = ["CLI11", "GTest", "LLD", "SPIRV-Tools-opt", "VulkanHeaders", "glslang"]
QUICK_AND_BARE = [
    "-DCMAKE_BUILD_TYPE=None",
    *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in UNWANTED),
]


def test_a_fetched_build_with_backends_off_gives_the_same_file(loader, perceptron, scratch):
    probe = Path(__file__).with_name("switched_off.cpp")
    more = f"add_executable(probe {probe})\ntarget_link_libraries(probe qc::qc)\n"
    more += "install(IMPORTED_RUNTIME_ARTIFACTS qc::qc)"
    source = ROOT / "examples/loader/loader.cpp"
    built = build(
        write_project(scratch / "app", source, "FetchContent", more=more),
        f"-DQC_URL={commit_sources(scratch / 'qc')}",
        f"-DQC_CMAKE_ARGS={';'.join(QUICK_AND_BARE)}",
        *(f"-DQC_{name}=OFF" for name in ("BACKEND_CPU", "BACKEND_VULKAN", "BUILD_TOOLS")),
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        "-DCMAKE_CXX_FLAGS=-DTHE_PROJECTS_OWN",
    )
    output_of(loader, "layers")
    expected = Path("layers.int8.onnx").rename("expected.onnx").read_bytes()
    output_of(built / "app", "layers")
    assert Path("layers.int8.onnx").read_bytes() == expected

    lacks = "this build of qc lacks the backend '{}'; build it with QC_BACKEND_{}=ON"
    assert output_of(built / "probe").splitlines() == [
        "interpreter of interpreter",
        lacks.format("cpu", "CPU"),
        lacks.format("vulkan", "VULKAN"),
        "no library can be written: " + lacks.format("cpu", "CPU"),
    ]

    assert not re.search(r" -[Wf]", (built / "compile_commands.json").read_text())
    assert "THE_PROJECTS_OWN" not in (built / "_deps/qc-build/build/build.ninja").read_text()
    output_of("cmake", "--install", built, "--prefix", "installed")
    installed = [path for path in Path("installed").rglob("*") if not path.is_dir()]
    assert [path.name.startswith("libqc.so.") and path.exists() for path in installed] == [True] * 2
