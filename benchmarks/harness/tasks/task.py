"""A job that a model is meant for, and how its score in float and quantized are compared."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.makers import Request
from harness.samples import Sample, Tensor
from harness.streams import Player

# One for each item of the task. They are kept as JSON.
Answers = Sequence[Any]


@dataclass(frozen=True)
class Scores:
    float_score: float
    qc_score: float
    note: str = ""


@dataclass(frozen=True)
class Limit:
    """How much worse than float a score may be."""

    loss: float
    lower_is_better: bool = False
    relative: bool = False

    def worst_allowed(self, float_score: float) -> float:
        margin = self.loss * float_score if self.relative else self.loss
        return float_score + margin if self.lower_is_better else float_score - margin

    def holds(self, scores: Scores) -> bool:
        worst = self.worst_allowed(scores.float_score)
        return scores.qc_score <= worst if self.lower_is_better else scores.qc_score >= worst


class Task(ABC):
    name: str
    limit: Limit
    # Other models that it runs. Their players come before the model's own.
    helpers: Sequence[str] = ()

    @abstractmethod
    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[Any]:
        """The answer to each of the request's items, in turn."""

    @abstractmethod
    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        """Compare two runs over the same first items."""


def percent_equal(first: Answers, second: Answers) -> float:
    """Over as many items as `first` has."""
    return 100 * sum(a == b for a, b in zip(first, second[: len(first)], strict=True)) / len(first)


class Classification(Task):
    limit = Limit(0.4)

    @abstractmethod
    def labels(self, request: Request) -> Answers: ...

    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        labels = self.labels(request)
        note = f"{percent_equal(in_float, in_qc):.2f}% of answers agree"
        return Scores(percent_equal(in_float, labels), percent_equal(in_qc, labels), note)


def only_output(player: Player, inputs: Sample) -> Tensor:
    (output,) = player.step(inputs).values()
    return output
