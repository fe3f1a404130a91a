"""Keeps each engine's built files in the work folder, so that reruns are quick."""

import hashlib
import importlib.metadata
from pathlib import Path

from harness.engine import BuildTimes, Engine, Job, Mode
from harness.models import Model
from harness.samples import Samples


def plan_job(
    work: Path,
    engine: Engine,
    mode: Mode,
    model: Model,
    calibration: Samples,
    held_out: Samples | None = None,
) -> Job:
    """Pick a folder whose name changes with the model, the samples and the engine's version."""
    ingredients = [model.digest, *map(importlib.metadata.version, engine.packages)]
    if mode.precision == "int8":
        ingredients.append(calibration.digest())
    if held_out:
        ingredients.append(held_out.digest())
    key = hashlib.sha256(" ".join(ingredients).encode()).hexdigest()[:10]
    folder = work.resolve() / model.name / f"{engine.name}-{mode.precision}-{mode.name}-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    return Job(model, mode, calibration, folder)


def is_built(job: Job) -> bool:
    return (job.folder / "built").exists()


def mark_built(job: Job) -> None:
    (job.folder / "built").touch()


def build(engine: Engine, job: Job) -> BuildTimes:
    times = engine.build(job)
    if engine.cacheable:
        mark_built(job)
    return times
