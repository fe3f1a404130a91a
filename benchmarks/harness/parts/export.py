"""Whether the file that qc writes is as good in ONNX Runtime as it is in qc."""

import math

from harness.engines.onnxruntime import Optimizer
from harness.parts import Part, Row, missed
from harness.subject import Subject
from harness.trial import LongerTrial

MAX_DIFFERENCE_DB = 1
# ONNX Runtime runs these files slowly, so it gets only this share of the held-out samples.
DEFAULT_SHARE = 1 / 4
# These give two numbers a sample, and a few doubtful samples have most of their error. Any two
# runtimes round those differently, so it takes this many for chance to stay well under the limit.
MANY_SAMPLES = {"distilbert-sst2": 872, "ocr-direction": 872}
OPTIMIZERS: tuple[Optimizer, ...] = ("on", "off")


class Export(Part):
    title = "SQNR of qc's file in ONNX Runtime, in dB"

    def __init__(self, samples: int | None) -> None:
        self._samples = samples
        self.columns = {
            "samples": ("samples", "d"),
            "qc_db": ("in qc", ".1f"),
            **{f"optimizer_{mode}_db": (f"optimizer {mode}", ".1f") for mode in OPTIMIZERS},
        }

    def measure(self, subject: Subject) -> Row:
        trial, share = subject.trial, DEFAULT_SHARE
        if many := MANY_SAMPLES.get(trial.model.name):
            trial, share = LongerTrial(trial, many), 1
        available = len(trial.held_out)
        count = min(available, self._samples or math.ceil(share * available))
        qc_db = trial.player_db(subject.player(), count)
        trial.say("qc's file in ONNX Runtime")
        figures, targets = {"samples": count, "qc_db": qc_db}, {}
        for mode in OPTIMIZERS:
            db = trial.player_db(trial.onnx_player(subject.file, mode), count)
            figures[f"optimizer_{mode}_db"] = db
            targets[f"optimizer {mode}"] = abs(db - qc_db) <= MAX_DIFFERENCE_DB
        return Row(trial.model.name, figures, missed(targets))
