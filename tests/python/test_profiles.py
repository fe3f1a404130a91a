"""Profiles as files that people exchange: shards, merges, other readers and old files."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import FASHION, fail, report, save_model, succeed, value_info
from onnx import helper, numpy_helper

KEPT = Path(__file__).parent / "profiles"
STREAM = ["--state", "total=sum"]


@pytest.fixture
def model(scratch, rng):
    """Files of 1, 5, 1 and 3 samples or steps, for a model with a state and one without."""
    weights = [numpy_helper.from_array(rng.normal(size=(4, 4)).astype(np.float32), "w")]
    x, y, total = (value_info(name, [1, 4]) for name in ("x", "y", "total"))
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    running = helper.make_node("Add", ["y", "sum"], ["total"])
    save_model("stream.onnx", [product, running], [x, value_info("sum", [1, 4])], [total], weights)
    Path("in").mkdir()
    np.save("in/a.npy", rng.normal(size=(1, 4)))
    np.savez_compressed("in/b.npz", x=rng.normal(size=(5, 1, 4)) * 40)
    np.save("in/c.npy", np.zeros((1, 4)))
    np.save("in/d.npy", rng.normal(size=(3, 4)))
    return save_model("model.onnx", [product], [x], [y], weights)


def take_shards(count, *arguments):
    """The shards' files and their sample counts."""
    files = [f"{index}.yaml" for index in range(1, count + 1)]
    runs = [["--shard", f"{Path(file).stem}/{count}", "-o", file] for file in files]
    return files, [report("qc-profile", *arguments, *run)["samples"] for run in runs]


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        (["model.onnx", "--data", "in"], [10]),
        (["model.onnx", "--data", "in"], [3, 3, 4]),
        (["model.onnx", "--data", "in/d.npy"], [0, 1, 1, 1]),
        (["stream.onnx", "--data", "in", *STREAM], [6, 0, 1, 3]),
        (
            [FASHION / "model.onnx", "--data", FASHION / "calibration", "--preprocess=unit"],
            [50, 50],
        ),
    ],
)
def test_merged_shards_are_the_single_run(model, arguments, counts):
    succeed("qc-profile", *arguments, "-o", "whole.yaml")
    files, found = take_shards(len(counts), *arguments)
    assert found == counts
    assert report("qc-profile", "--merge", *files[::-1], "-o", "all.yaml")["samples"] == sum(counts)
    assert Path("all.yaml").read_bytes() == Path("whole.yaml").read_bytes()


def test_a_shard_decodes_only_its_own_samples(model):
    np.save("in/d.npy", np.full((3, 4), np.nan))
    arguments = [model, "--data", "in", "-o", "out.yaml", "--shard"]
    succeed("qc-profile", *arguments, "1/2")
    assert "'in/d.npy', sample 0: input 'x' holds NaN" in fail("qc-profile", *arguments, "2/2")


def test_a_merge_refuses_what_does_not_add_up(model):
    take_shards(3, model, "--data", "in")
    succeed("qc-profile", "stream.onnx", "--data", "in", *STREAM, "-o", "other.yaml")
    shutil.copy("in/a.npy", "in/e.npy")
    succeed("qc-profile", model, "--data", "in", "--shard", "3/3", "-o", "late.yaml")
    for files, message in [
        ("1.yaml 3.yaml", "shard 2/3 is missing"),
        ("1.yaml 2.yaml 3.yaml 2.yaml", "'2.yaml': shard 2/3 is given twice"),
        ("1.yaml 2.yaml late.yaml", "other sample files"),
        ("1.yaml other.yaml", "'other.yaml': the profile was made for another model"),
        ("1.yaml absent.yaml", "absent.yaml"),
    ]:
        assert message in fail("qc-profile", "--merge", *files.split(), "-o", "out.yaml")
    assert not Path("out.yaml").exists()
    assert "input" in fail("qc-profile", "--merge", "1.yaml", "2.yaml", "3.yaml", "-o", "1.yaml")


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"m.onnx --data in --shard {shard}" for shard in ("0/2", "3/2", "1", "1/0", "1/2/3")),
        "m.onnx --merge a.yaml",
        "--merge a.yaml --data in",
        "--merge a.yaml --shard 1/2",
        "--data in",
    ],
)
def test_wrong_usage(scratch, arguments):
    fail("qc-profile", *arguments.split(), "-o", "out.yaml", status=2)


def test_a_version_1_file_opens(scratch):
    """Users keep their profiles, so these two files never change."""
    arguments = [KEPT / "version-1.onnx", "--profile", KEPT / "version-1.yaml"]
    succeed("qc-quantize", *arguments, "--calibration", "minmax", "-o", "int8.onnx")
    graph = onnx.load("int8.onnx").graph
    (scale,) = (node.input[1] for node in graph.node if node.input[:1] == ["x"])
    (stored,) = (numpy_helper.to_array(each) for each in graph.initializer if each.name == scale)
    assert stored == pytest.approx((3 + 2) / 255)
    merged = report("qc-profile", "--merge", KEPT / "version-1.yaml", "-o", "again.yaml")
    assert (merged["samples"], merged["tensors"]) == (3, 2)
