"""Each model's score on its task, in float and as qc quantizes it."""

import importlib.metadata
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from harness import cache
from harness.makers import Request
from harness.parts import Part, Row, missed
from harness.subject import Subject
from harness.tasks import TASKS
from harness.trial import Trial, list_data

# They are scored, but no target is set for them.
UNJUDGED = ("mobilenetv2", "mobilenetv3-large", "efficientnet-b0")


def whole_task(trial: Trial) -> Request:
    return Request(trial.model, trial.data, "held-out", sys.maxsize)


def float_answers(trials: Sequence[Trial]) -> list[Any]:
    """For the task of the last trial, whose helpers are the others."""
    trial = trials[-1]
    task = TASKS[trial.model.name]

    def answer() -> list[Any]:
        trial.say("the task in float")
        return list(task.answers(whole_task(trial), [each.float_player() for each in trials]))

    # The held-out samples stand for how the model's inputs are made.
    key = (
        importlib.metadata.version("onnxruntime"),
        list_data(trial.data),
        trial.held_out.digest(),
    )
    helpers = (helper.model.digest for helper in trials[:-1])
    folder = trial.folder("task", task.name, *key, *helpers)
    return cache.compute_once(folder / "answers.json", answer)


class Scores(Part):
    title = "Task scores"

    def __init__(self, subject_named: Callable[[str], Subject], max_items: int | None) -> None:
        self._subject_named, self._max_items = subject_named, max_items
        self.columns = {
            "task": ("task", ""),
            "items": ("items", "d"),
            "float_score": ("float", "#.4g"),
            "qc_score": ("qc", "#.4g"),
            "worst_allowed": ("worst allowed", "#.4g"),
            "remarks": ("remarks", ""),
        }

    def covers(self, model: str) -> bool:
        return model in TASKS

    def measure(self, subject: Subject) -> Row:
        trial, name = subject.trial, subject.trial.model.name
        task, request = TASKS[name], whole_task(trial)
        subjects = [*map(self._subject_named, task.helpers), subject]
        in_float = float_answers([each.trial for each in subjects])[: self._max_items]

        def answer() -> list[Any]:
            players = [each.player() for each in subjects]
            trial.say("the task in qc")
            return list(itertools.islice(task.answers(request, players), len(in_float)))

        key = "-".join((str(len(in_float)), *(helper.version for helper in subjects[:-1])))
        in_qc = cache.compute_once(subject.results_folder / f"answers-{key}.json", answer)
        scores = task.score(request, in_float, in_qc)
        judged = trial.model.trained and name not in UNJUDGED
        figures = {
            "task": task.name,
            "items": len(in_float),
            "float_score": scores.float_score,
            "qc_score": scores.qc_score,
            "worst_allowed": task.limit.worst_allowed(scores.float_score) if judged else None,
            "remarks": scores.note,
        }
        misses = missed({"score": task.limit.holds(scores)}) if judged else None
        return Row(name, figures, misses, "" if trial.model.trained else "untrained weights")
