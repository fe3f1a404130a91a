"""One model of the catalog with its samples and float results, which are kept between runs."""

import functools
import importlib.metadata
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import cache, catalog, makers
from harness.engines.onnxruntime import Optimizer, open_session
from harness.fidelity import worst_sqnr_db
from harness.makers import Request
from harness.models import Model
from harness.samples import Sample, SampleFolder, digest_files, write_samples
from harness.streams import OnnxPlayer, Player


@functools.cache
def list_data(data: Path) -> str:
    """The name and size of each file that samples are made from."""
    files = (path for path in sorted(data.glob("*/**/*")) if path.is_file())
    return " ".join(f"{path.name} {path.stat().st_size}" for path in files)


class Trial:
    def __init__(self, model: Model, data: Path, work: Path, threads: int) -> None:
        self.model, self.data, self.work, self.threads = model, data, work, threads
        self.settings = catalog.CATALOG[model.name].settings

    def say(self, activity: str) -> None:
        print(f"{self.model.name}: {activity}", file=sys.stderr)

    def folder(self, label: str, *ingredients: str) -> Path:
        return cache.keyed_folder(self.work, self.model, label, *ingredients)

    @functools.cached_property
    def calibration(self) -> SampleFolder:
        return SampleFolder(self._samples / "calibration")

    @functools.cached_property
    def held_out(self) -> SampleFolder:
        return SampleFolder(self._samples / "held-out")

    @functools.cached_property
    def reference(self) -> SampleFolder:
        """The float model's results on the held-out samples."""

        def fill(folder: Path) -> None:
            self.say("float results")
            write_samples(folder, map(self.float_player().results, self.held_out))

        key = (importlib.metadata.version("onnxruntime"), self.held_out.digest())
        return SampleFolder(cache.fill_once(self.folder("reference", *key), fill))

    def onnx_player(self, path: Path, optimizer: Optimizer = "on") -> OnnxPlayer:
        session = open_session(path, self.threads, optimizer=optimizer)
        return OnnxPlayer(session, self.model, self.settings)

    def float_player(self) -> OnnxPlayer:
        return self.onnx_player(self.model.path)

    def calibration_feeds(self) -> Iterator[Sample]:
        return self.float_player().feeds(self.calibration)

    def player_db(self, player: Player, count: int | None = None) -> float:
        """The SQNR of the worst output, on the first `count` held-out samples or on all."""
        results = map(player.results, itertools.islice(self.held_out, count))
        return worst_sqnr_db(itertools.islice(self.reference, count), results)

    @functools.cached_property
    def _samples(self) -> Path:
        def fill(folder: Path) -> None:
            self.say("samples")
            catalog.write_splits(self.model, self.data, folder)

        code = [Path(catalog.__file__), *sorted(Path(makers.__file__).parent.glob("*.py"))]
        folder = self.folder("samples", digest_files(code), list_data(self.data))
        return cache.fill_once(folder, fill)


class LongerTrial(Trial):
    """Another trial's model, with `count` held-out samples."""

    def __init__(self, trial: Trial, count: int) -> None:
        super().__init__(trial.model, trial.data, trial.work, trial.threads)
        self._request = Request(trial.model, trial.data, "held-out", count)

    @functools.cached_property
    def held_out(self) -> SampleFolder:
        make = catalog.CATALOG[self.model.name].make
        folder = self._samples / f"held-out-{self._request.count}"
        folder.mkdir(exist_ok=True)
        cache.fill_once(folder, lambda _: write_samples(folder, make(self._request)))
        return SampleFolder(folder)
