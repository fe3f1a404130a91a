"""Each exporter's transformer, against ONNX Runtime: in float, and quantized in every mode."""

import numpy as np
import onnx
import pytest
from helpers import ROOT, load_results, report, run_onnxruntime, sqnr, succeed

SPELLINGS = sorted((ROOT / "tests" / "Transforms" / "spellings").glob("*.onnx"))
INTERPRETED = ("--backend", "interpreter")


def write_samples(model, folder, rng):
    """Of several lengths. One sentence of each pair is padded."""
    names = [value.name for value in onnx.load(model).graph.input]
    folder.mkdir()
    samples = []
    for length in (5, 9, 12):
        mask = np.ones((2, length), np.int64)
        mask[1, length // 2 :] = 0
        given = {"x": rng.normal(size=(2, length, 32)).astype(np.float32), "mask": mask}
        samples.append({name: given[name] for name in names})
        np.savez(folder / f"{length:02}.npz", **samples[-1])
    return samples


def check_against(reference, model, samples, folder, least_db):
    succeed("qc-run", model, "--data", "samples", "-o", folder, *INTERPRETED)
    for sample, result in zip(samples, load_results(folder).values(), strict=True):
        assert sqnr(result["y"], run_onnxruntime(reference, sample)[0]) > least_db


@pytest.mark.parametrize("model", SPELLINGS, ids=lambda path: path.stem)
def test_every_spelling_keeps_its_meaning_and_quantizes_whole(model, scratch, rng):
    samples = write_samples(model, scratch / "samples", rng)
    with np.errstate(divide="ignore"):
        check_against(model, model, samples, scratch / "float", 100)
    summary = report("qc-quantize", model, "--data", "samples", "-o", "int8.onnx", *INTERPRETED)
    assert summary["left_in_float"] == []
    onnx.checker.check_model("int8.onnx", full_check=True)
    check_against(model, "int8.onnx", samples, scratch / "int8", 25)
    check_against("int8.onnx", "int8.onnx", samples, scratch / "again", 25)


@pytest.mark.parametrize(
    ("flags", "least_db"), [(["--dynamic"], 25), (["--dynamic", "--weight-precision", "int4"], 13)]
)
def test_dynamic_quantization_needs_no_samples(flags, least_db, scratch, rng):
    model = SPELLINGS[0]
    samples = write_samples(model, scratch / "samples", rng)
    succeed("qc-quantize", model, *flags, "-o", "dynamic.onnx")
    check_against(model, "dynamic.onnx", samples, scratch / "ours", least_db)
    check_against("dynamic.onnx", "dynamic.onnx", samples, scratch / "again", 25)
