"""The time and memory that a whole run of qc-quantize takes, and whether it repeats."""

import filecmp
import tempfile
from pathlib import Path

from harness.parts import Part, Row, missed
from harness.subject import Subject

MAX_SECONDS = {"resnet50": 60, "bert-base": 120}
MAX_GIGABYTES = 3
MAX_SECONDS_FROM_PROFILE = {"bert-base": 5}


class Cost(Part):
    title = "The cost of quantizing"

    def __init__(self) -> None:
        self.columns = {
            "samples": ("samples", "d"),
            "threads": ("threads", "d"),
            "seconds": ("seconds", ".1f"),
            "peak_gb": ("peak, GB", ".2f"),
            "same_bytes": ("same bytes", ""),
            "profile_seconds": ("qc-profile, s", ".1f"),
            "from_profile_seconds": ("from the profile, s", ".1f"),
        }

    def covers(self, model: str) -> bool:
        return model in MAX_SECONDS

    def measure(self, subject: Subject) -> Row:
        trial, name = subject.trial, subject.trial.model.name
        data = ("--data", trial.calibration.path)
        with tempfile.TemporaryDirectory(dir=trial.work) as scratch:
            first, second = subject.file, Path(scratch, "second.onnx")
            run = subject.run
            if not run:  # A kept file may be the work of other tools.
                first = Path(scratch, "first.onnx")
                run = subject.quantize(first, *data)
            runs = (run, subject.quantize(second, *data))
            figures = {
                "samples": len(trial.calibration),
                "threads": trial.threads,
                "seconds": min(run.seconds for run in runs),
                "peak_gb": max(run.peak_bytes for run in runs) / 1e9,
                "same_bytes": filecmp.cmp(first, second, shallow=False),
            }
            targets = {
                f"{MAX_SECONDS[name]} s": figures["seconds"] < MAX_SECONDS[name],
                f"{MAX_GIGABYTES} GB": figures["peak_gb"] < MAX_GIGABYTES,
                "same bytes": bool(figures["same_bytes"]),
            }
            if limit := MAX_SECONDS_FROM_PROFILE.get(name):
                profile = Path(scratch, "profile.yaml")
                figures["profile_seconds"] = subject.call(
                    "qc-profile", *data, "-o", profile
                ).seconds
                seconds = subject.quantize(second, "--profile", profile).seconds
                figures["from_profile_seconds"] = seconds
                targets[f"{limit} s from the profile"] = seconds < limit
        return Row(name, figures, missed(targets))
