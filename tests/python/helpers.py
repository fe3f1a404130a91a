"""Runs the tools as a user does, and makes small models for them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QC_BIN", ROOT / "build" / "bin")).resolve()
FASHION = ROOT / "examples" / "fashion"


def call(tool, *arguments, **options):
    """Runs a tool, whatever its exit status."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([BIN / tool, *map(str, arguments)], check=False, **options)


def succeed(tool, *arguments):
    """The standard output of a run that must succeed with nothing on standard error."""
    result = call(tool, *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def report(tool, *arguments):
    return json.loads(succeed(tool, *arguments, "--json"))


def fail(tool, *arguments, status=1, **options):
    """The message of a run that must fail with one line and no results."""
    result = call(tool, *arguments, **options)
    assert result.returncode == status, result.stderr
    assert not result.stdout
    assert result.stderr.startswith(f"{tool}: error: ")
    assert result.stderr.count("\n") == 1
    return result.stderr


def load_results(folder):
    """What qc-run -o wrote: arrays by sample name, in order, and then by output name."""
    return {path.stem: dict(np.load(path)) for path in sorted(folder.iterdir())}


def snapshot(folder):
    """Everything under a folder, for checking that nothing changed."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def value_info(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def save_model(path, nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def identity_model(path, dtype=np.float32, **shapes):
    """Gives each input back as NAME_out, which shows what a reader made of a sample."""
    return save_model(
        path,
        [helper.make_node("Identity", [name], [f"{name}_out"]) for name in shapes],
        [value_info(name, shape, dtype) for name, shape in shapes.items()],
        [value_info(f"{name}_out", shape, dtype) for name, shape in shapes.items()],
    )


def run_onnxruntime(model, inputs):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)


def sqnr(actual, expected):
    """In dB."""
    expected = expected.astype(np.float64)
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
