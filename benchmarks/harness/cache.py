"""Keeps built files and measured results in the work folder, so that reruns are quick."""

import hashlib
import importlib.metadata
import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from harness.engine import BuildTimes, Engine, Job, Mode
from harness.models import Model
from harness.samples import Samples

T = TypeVar("T")


def keyed_folder(work: Path, model: Model, label: str, *ingredients: str) -> Path:
    """A folder whose name changes with the model and with each ingredient."""
    key = hashlib.sha256(" ".join((model.digest, *ingredients)).encode()).hexdigest()[:10]
    folder = work.resolve() / model.name / f"{label}-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fill_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    if not is_built(folder):
        fill(folder)
        mark_built(folder)
    return folder


def compute_once(file: Path, compute: Callable[[], T]) -> T:
    """For a result that JSON can hold."""
    if not file.exists():
        unfinished = file.with_suffix(".part")
        unfinished.write_text(json.dumps(compute()))
        unfinished.replace(file)
    return cast(T, json.loads(file.read_text()))


def plan_job(work: Path, engine: Engine, mode: Mode, model: Model, calibration: Samples) -> Job:
    """Pick a folder whose name changes with the model, the samples and the engine's version."""
    ingredients = list(map(importlib.metadata.version, engine.packages))
    if mode.precision == "int8":
        ingredients.append(calibration.digest())
    label = f"{engine.name}-{mode.precision}-{mode.name}"
    return Job(model, mode, calibration, keyed_folder(work, model, label, *ingredients))


def is_built(folder: Path) -> bool:
    return (folder / "built").exists()


def mark_built(folder: Path) -> None:
    (folder / "built").touch()


def build(engine: Engine, job: Job) -> BuildTimes:
    times = engine.build(job)
    if engine.cacheable:
        mark_built(job.folder)
    return times
