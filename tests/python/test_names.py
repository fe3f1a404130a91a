"""A tensor's name may hold any characters, and stays text in YAML, JSON, C, GLSL and HTML."""

import json
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from helpers import load_results, report, save_model, sqnr, succeed, value_info
from onnx import helper, numpy_helper

NAMES = [
    *("a.b", "a/b", "a_b", "1st", "int", " padded ", "x: y # z", "- [a, {b}]", "&c *d !e", "%s%n"),
    *("null", "~", "1e3", "0x10", "yes", "---", "<<", "*/ #error /*", "ends in \\", "??/", '"'),
    *("it's", "two\nlines\r\n#error", "tab\t\x01\x1b[2J\x7f", "größe 名前 🙂", "\x85\u2028\ufeff"),
    *("</script><b>", "<!-- &amp;", "long" * 400),
]
DIM = 'n"*/\\\n'


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Each name is an input's, and with a mark before it, a node's and an output's."""
    folder, rng = tmp_path_factory.mktemp("names"), np.random.default_rng(0)
    weights = numpy_helper.from_array(rng.normal(size=(4, 4)).astype("f4"), "w*/\n")
    save_model(
        folder / "model.onnx",
        [helper.make_node("MatMul", [n, weights.name], ["=" + n], "=" + n) for n in NAMES],
        [value_info(name, [DIM, 4]) for name in NAMES],
        [value_info("=" + name, [DIM, 4]) for name in NAMES],
        [weights],
    )
    np.savez(folder / "x.npz", **{name: rng.normal(size=(8, 4)).astype("f4") for name in NAMES})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        succeed("qc-profile", "model.onnx", "--data", "x.npz", "-o", "profile.yaml")
        succeed("qc-quantize", "model.onnx", "--profile", "profile.yaml", "-o", "int8.onnx")
        yield folder


pytestmark = pytest.mark.usefixtures("work")


def test_a_profile_is_yaml_to_others_and_back():
    profile = yaml.load(Path("profile.yaml").read_text(), yaml.CSafeLoader)
    names = {
        bytes.fromhex(entry["name_hex"]).decode() if "name_hex" in entry else key
        for key, entry in profile["tensors"].items()
    }
    assert names == {*NAMES, *("=" + name for name in NAMES)}
    for unicode in False, True:
        text = yaml.dump(profile, Dumper=yaml.CSafeDumper, allow_unicode=unicode)
        Path("again.yaml").write_text(text)
        succeed("qc-quantize", "model.onnx", "--profile", "again.yaml", "-o", "again.onnx")
        assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
def test_results_keep_their_names(backend):
    succeed("qc-run", "int8.onnx", "--data", "x.npz", "--backend", backend, "-o", backend)
    results, given = load_results(Path(backend))["x"], np.load("x.npz")
    weights = numpy_helper.to_array(onnx.load("model.onnx").graph.initializer[0])
    for name in NAMES:
        assert sqnr(results["=" + name], given[name] @ weights) > 25, name


def test_the_header_is_c():
    succeed("qc-compile", "int8.onnx", "--dim", f"{DIM}=1..8", "--cpu", "native", "-o", "net")
    Path("main.c").write_text(
        '#include "net/net.h"\n#include <stdio.h>\nint main(void) {\n'
        "  net_context *net = net_create(1);\n"
        '  for (int i = 0; net_input(net, i); ++i) printf("%s%c", net_input(net, i)->name, 0);\n'
        "  net_destroy(net);\n}\n"
    )
    flags = ["-std=c99", "-Wall", "-Werror", "-pedantic", "-lm", "-pthread"]
    subprocess.run(["clang-19", "main.c", "net/libnet.a", *flags, "-o", "main"], check=True)
    assert subprocess.check_output("./main").decode().split("\0")[:-1] == NAMES


def test_reports_hold_them_as_text():
    arguments = ["model.onnx", "int8.onnx", "--data", "x.npz", "--html", "page.html"]
    compared = report("qc-compare", *arguments)
    assert [output["name"] for output in compared["outputs"]] == ["=" + name for name in NAMES]
    text = []
    parser = HTMLParser()
    parser.handle_data = text.append
    parser.feed(Path("page.html").read_text())
    for name in "</script><b>", "<!-- &amp;", "größe 名前 🙂":
        assert name in "".join(text)
    assert "\x1b" not in succeed("qc-compare", *arguments)


def test_names_need_not_be_utf_8():
    for name in "model", "int8":
        stored = Path(f"{name}.onnx").read_bytes()
        Path(f"latin-{name}.onnx").write_bytes(stored.replace(b"=1st", b"=\xe9\xff\x80"))
    succeed("qc-profile", "latin-model.onnx", "--data", "x.npz", "-o", "latin.yaml")
    arguments = ["latin-model.onnx", "--profile", "latin.yaml", "-o", "latin.onnx", "--json"]
    assert json.loads(succeed("qc-quantize", *arguments))["left_in_float"] == []
    assert Path("latin.onnx").read_bytes() == Path("latin-int8.onnx").read_bytes()
