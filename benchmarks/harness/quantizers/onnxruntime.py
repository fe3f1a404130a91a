"""ONNX Runtime's static quantizer, per channel, under each of its calibrators.

Its histogram calibrators hold every tensor of every sample, and each would run the model anew.
So the values are counted here, in one pass, and its own code picks the ranges from the counts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime.quantization import calibrate

from harness.engines.onnxruntime import PRODUCTS, Static, open_session, prepare, quantize_prepared
from harness.quantizers import Judge
from harness.samples import Sample, Tensor
from harness.trial import Trial

OPERATORS = {"every operator": None, "products alone": PRODUCTS}
PERCENTILES = (99.999, 99.99)
PERCENTILE_BINS = 2048
# At its default of 128 bins, the entropy calibrator has only the whole range to choose from.
ENTROPY_BINS = 512
ENTROPY_LEVELS = 128

# Values are counted by their upper 16 bits, which places each to within 0.4%.
KEYS = 1 << 16
KEY_VALUES = (np.arange(KEYS, dtype=np.uint32) << 16 | KEYS // 2).view(np.float32)

# The least and the greatest value to represent, for each tensor.
Ranges = dict[str, tuple[Any, ...]]


@dataclass
class Tally:
    """The values that one tensor has had."""

    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(KEYS, np.int64))
    low: float = np.inf
    high: float = -np.inf

    def add(self, values: Tensor) -> None:
        self.counts += np.bincount(values.ravel().view(np.uint16)[1::2], minlength=KEYS)
        self.low, self.high = values.min(initial=self.low), values.max(initial=self.high)

    def histogram(self, bins: int, magnitudes: bool) -> tuple[Any, ...]:
        """What ONNX Runtime's collector would hold after one batch of all the samples."""
        seen = np.flatnonzero(self.counts)
        values = KEY_VALUES[seen].clip(self.low, self.high).astype(np.float64)
        limit = float(max(-self.low, self.high))
        counts, edges = np.histogram(
            np.abs(values) if magnitudes else values,
            bins,
            (0 if magnitudes else -limit, limit),
            weights=self.counts[seen],
        )
        return counts, edges.astype(np.float32), self.low, self.high


def tally_tensors(
    path: Path, feeds: Iterable[Sample], operators: Sequence[str] | None, threads: int
) -> dict[str, Tally]:
    exposed = path.with_name("exposed.onnx")
    calibrator = calibrate.HistogramCalibrater(path, operators, str(exposed))
    calibrator.augment_graph()
    tallies = {name: Tally() for name in calibrator.tensors_to_calibrate}
    session = open_session(exposed, threads, optimizer="off")
    for feed in feeds:
        for tally, values in zip(tallies.values(), session.run(list(tallies), feed), strict=True):
            tally.add(values)
    return tallies


def chosen_ranges(tallies: dict[str, Tally], percentile: float | None) -> Ranges:
    """By a percentile of the magnitudes, or else by entropy."""
    method, bins = ("percentile", PERCENTILE_BINS) if percentile else ("entropy", ENTROPY_BINS)
    magnitudes = bool(percentile)
    collector = calibrate.HistogramCollector(
        method, magnitudes, bins, ENTROPY_LEVELS, percentile, "same"
    )
    collector.histogram_dict = {
        name: tally.histogram(bins, magnitudes) for name, tally in tallies.items()
    }
    return {name: found[:2] for name, found in collector.compute_collection_result().items()}


def try_settings(trial: Trial, scratch: Path, judge: Judge) -> dict[str, float]:
    prepared, output = scratch / "prepared.onnx", scratch / "quantized.onnx"
    prepare(trial.model.path, prepared)
    # On every operator a transformer scores about 0 dB, as an output of zeros would.
    first, *others = ["products alone"] if trial.model.transformer else OPERATORS
    tallies = tally_tensors(prepared, trial.calibration_feeds(), OPERATORS[first], trial.threads)
    calibrators: dict[str, Ranges] = {
        "min-max": {name: (tally.low, tally.high) for name, tally in tallies.items()},
        "entropy": chosen_ranges(tallies, None),
        **{f"percentile {share}": chosen_ranges(tallies, share) for share in PERCENTILES},
    }

    def score(calibrator: str, operators: str) -> float:
        file = scratch / "ranges.json"
        ranges = {
            name: tuple(np.array(end, np.float32) for end in ends)
            for name, ends in calibrators[calibrator].items()
        }
        data = calibrate.TensorsData(calibrate.CalibrationMethod.MinMax, ranges)
        calibrate.save_tensors_data(data, file)
        static = Static("QDQ", True, OPERATORS[operators])
        quantize_prepared(prepared, output, static, calibration_cache_path=file)
        return judge(output)

    scores = {calibrator: score(calibrator, first) for calibrator in calibrators}
    best = max(scores, key=scores.__getitem__)
    return {f"{calibrator}, {first}": db for calibrator, db in scores.items()} | {
        f"{best}, {operators}": score(best, operators) for operators in others
    }
