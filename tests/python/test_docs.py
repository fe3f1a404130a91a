"""Runs the manual's examples, each in a folder of small stand-ins for the files that it names.

An example that needs another file gets it from `stand_ins`. The CMake examples are in
test_package.py.
"""

import functools
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import BIN, ROOT, save_model, succeed, value_info
from pages import PAGES, examples
from PIL import Image

# Other commands need a cluster, a device or a download, and only have their options checked. So do
# those that leave something to the reader, with a variable or an ellipsis.
RUNNABLE = re.compile(r"(qc-|cc |clang-19 |check-on-gpu |cmake --install |\./)(?!.*(\$| \.\.\.))")
PROGRAM = re.compile(r"\bqc-[a-z]+(?= )|\b(?:scripts|benchmarks)/[\w.-]+")
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")

C_PROGRAM = """#include "net.h"
#include <stdio.h>
#include <stdlib.h>
static float pixels[3 * 8 * 8], scores[10];
int main(void) {{\n{}}}\n"""

CPP_PROGRAM = """#include <qc/qc.h>
#include <cassert>
#include <future>
#include <iostream>
using namespace qc;
int main() {{
  Graph graph = *loadOnnx("model.onnx");
  auto files = openSamples("samples", graph).take();
  SampleSource &samples = *files;
  Tensor image = samples.next().take()->inputs[0], weights(Type(ElemKind::Float32, {{4, 3, 3, 3}}));
{}}}\n"""

CPP_EXAMPLE = """if (Status done = [&]() -> Status {{
#line {0.line} "{0.page}"
{0.text}return {{}}; }}(); !done)
  return std::cerr << "{0}: " << done.error().message, 1;\n"""


def shell(script, folder):
    path = f"{BIN}:{os.environ['PATH']}"
    # The script's own first line would take the system's Python, which may lack NumPy.
    check_on_gpu = f'check-on-gpu() {{ "{sys.executable}" scripts/check-on-gpu "$@"; }}\n'
    result = subprocess.run(
        ["bash", "-ec", check_on_gpu + script],
        cwd=folder,
        env=os.environ | {"PATH": path, "HOME": str(folder)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, f"{script}\n{result.stderr}"
    return result.stdout


def save_classifier(path, rng):
    weights = onnx.numpy_helper.from_array(rng.normal(size=(10, 3, 8, 8)).astype("f"), "w")
    nodes = [
        onnx.helper.make_node("Conv", ["image", "w"], ["maps"]),
        onnx.helper.make_node("Flatten", ["maps"], ["logits"]),
    ]
    ports = [value_info("image", [1, 3, 8, 8])], [value_info("logits", [1, 10])]
    model = onnx.load(save_model(path, nodes, *ports, [weights]))
    # This is how qc notes a fixed dimension, so an example may say --dim batch=1 or leave it out.
    onnx.helper.set_model_props(model, {"qc.dim.batch": "1"})
    onnx.save(model, path)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    rng = np.random.default_rng(0)
    for name in ("photos", "samples"):
        (folder / name).mkdir()
    for number in range(12):
        pixels = rng.integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"photos/{number}.png")
        np.save(folder / f"samples/{number}.npy", (pixels.T[None] / 64 - 2).astype("f", order="C"))
    Image.fromarray(pixels).save(folder / "cat.jpg")
    (folder / "labels.csv").write_text("".join(f"{number},3\n" for number in range(12)))
    (folder / "app.c").write_text(C_PROGRAM.format("net_destroy(net_create(1));"))
    save_classifier(folder / "model.onnx", rng)
    links = {"resnet18.onnx": "model.onnx", "other-photos": "photos", "held-out": "samples"}
    links |= {"build": BIN.parent} | {n: ROOT / n for n in ("examples", "include", "scripts")}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    shell(
        """qc-profile model.onnx --data samples -o profile.yaml
        for i in 1 2; do qc-profile model.onnx --data samples --shard $i/2 -o parts/$i.yaml; done
        cp parts/2.yaml part2.yaml
        qc-quantize model.onnx --data samples -o int8.onnx
        qc-compile int8.onnx -o compiled""",
        folder,
    )
    return folder


@pytest.fixture
def folder(stand_ins, tmp_path):
    return shutil.copytree(stand_ins, tmp_path / "work", symlinks=True)


def runnable_part(example):
    lines = example.text.replace("\\\n", " ").splitlines()
    return "\n".join(filter(RUNNABLE.match, lines))


@pytest.mark.parametrize("example", list(filter(runnable_part, examples("sh"))), ids=str)
def test_commands(example, folder):
    shell(runnable_part(example), folder)


@pytest.mark.parametrize("example", examples("c"), ids=str)
def test_c(example, folder):
    is_whole = "main(" in example.text
    (folder / "app.c").write_text(example.text if is_whole else C_PROGRAM.format(example.text))
    # They print only to report a failure.
    assert not shell("cc -Werror app.c -iquote compiled compiled/libnet.a -o app; ./app", folder)


def test_cpp(folder):
    """As one program, since the headers take longer to compile than all the examples."""
    bodies = (CPP_EXAMPLE.format(example) for example in examples("cpp"))
    (folder / "app.cpp").write_text(CPP_PROGRAM.format("".join(bodies)))
    shell("g++ -std=c++20 app.cpp -I include -L build -lqc; LD_LIBRARY_PATH=build ./a.out", folder)
    assert (folder / "copy.onnx").exists()


@pytest.mark.parametrize("example", examples("yaml"), ids=str)
def test_profiles(example, scratch):
    (scratch / "given.yaml").write_text(example.text)
    succeed("qc-profile", "--merge", "given.yaml", "-o", "read.yaml")


@functools.cache
def options_of(program):
    if program.startswith("qc-"):
        return set(OPTION.findall(succeed(program, "--help")))
    sources = [ROOT / program, ROOT / "benchmarks/harness/options.py"]
    return {name for path in sources if path.is_file() for name in OPTION.findall(path.read_text())}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_programs_options_and_links_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for program in PROGRAM.finditer(text):
        assert program[0].startswith("qc-") or (ROOT / program[0].rstrip(".")).exists()
        arguments = re.match(r"[^`'\n&]*", text[program.end() :])[0]
        assert set(OPTION.findall(arguments)) <= options_of(program[0]), program[0] + arguments
    scripts = [*ROOT.glob("scripts/*"), *ROOT.glob("benchmarks/*.py")]
    programs = [path.name for path in BIN.glob("qc-*")] + [str(path) for path in scripts]
    named_alone = set(re.findall(f"`({OPTION.pattern})", text))
    assert named_alone <= set().union(*map(options_of, programs))
    for target, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not heading or heading in anchors_of(linked), f"{target}#{heading}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
