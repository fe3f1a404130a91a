"""A trial's model as qc quantizes and compiles it. Each step happens when it is first needed."""

import functools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import cache
from harness.engines.qc import Qc
from harness.engines.qc_library import CompiledModel, CompiledPlayer
from harness.programs import Run
from harness.samples import digest_files
from harness.trial import Trial


class Subject:
    def __init__(self, trial: Trial, qc: Qc, options: Sequence[str] = ()) -> None:
        """`options` are for qc-quantize, beyond those that the model needs."""
        self.trial, self.qc, self._options = trial, qc, options
        # The run that made `file`, unless that was kept from earlier.
        self.run: Run | None = None

    @functools.cached_property
    def file(self) -> Path:
        key = (self.trial.calibration.digest(), *self._options)
        file = self.trial.folder("qc-accuracy", *key) / "quantized.onnx"
        summary = file.with_name("summary.json")
        if not (self.qc.reuse_quantized and summary.exists()):
            summary.unlink(missing_ok=True)
            self.run = self.quantize(file, "--data", self.trial.calibration.path)
            summary.write_text(self.run.output)
        return file

    @property
    def summary(self) -> dict[str, Any]:
        """What qc-quantize said of the file."""
        return dict(json.loads(self.file.with_name("summary.json").read_text()))

    @functools.cached_property
    def version(self) -> str:
        """Changes whenever the compiled model's results could."""
        return digest_files([self.file, self.qc.tools / "qc-compile"])[:10]

    def call(self, tool: str, *arguments: str | Path) -> Run:
        """Run a tool on the float model."""
        trial = self.trial
        trial.say(tool)
        threads = ("--threads", str(trial.threads))
        return self.qc.call(tool, trial.model, trial.settings, *threads, *arguments)

    def quantize(self, output: Path, *source: str | Path) -> Run:
        return self.call("qc-quantize", *source, *self._options, "--json", "-o", output)

    def player(self) -> CompiledPlayer:
        trial = self.trial
        return CompiledPlayer(
            CompiledModel(self.library, trial.threads), trial.model, trial.settings
        )

    @functools.cached_property
    def library(self) -> Path:
        def compile_into(folder: Path) -> None:
            self.trial.say("qc-compile")
            self.qc.compile(self.file, self.trial.settings, folder)
            (folder / "libnet.a").unlink()

        return cache.fill_once(self.results_folder, compile_into) / "libnet.so"

    @functools.cached_property
    def results_folder(self) -> Path:
        """For what is made from this version. Those of other versions are removed."""
        folder = self.file.with_name(f"version-{self.version}")
        for other in set(folder.parent.glob("version-*")) - {folder}:
            shutil.rmtree(other)
        folder.mkdir(exist_ok=True)
        return folder
