"""NNCF at its defaults, which include bias correction, and smoothing for transformers."""

from pathlib import Path

import nncf
import onnx

from harness.engines.onnxruntime import prepare
from harness.quantizers import Judge
from harness.trial import Trial


def try_settings(trial: Trial, scratch: Path, judge: Judge) -> dict[str, float]:
    file = scratch / "model.onnx"
    prepare(trial.model.path, file)
    feeds = list(trial.calibration_feeds())
    quantized = nncf.quantize(
        onnx.load(file),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if trial.model.transformer else None,
        # The fix gives up a bit of the first layer's weights, which exact arithmetic can keep.
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.DISABLE
        ),
    )
    onnx.save(quantized, file)
    return {"defaults": judge(file)}
