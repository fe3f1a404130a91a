"""Tasks on the evaluation photos: top-1 accuracy, and how many detections survive."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness import catalog
from harness.errors import BenchmarkError
from harness.makers import Request
from harness.makers.photos import Photos, read_labels
from harness.samples import Sample, Tensor
from harness.streams import Player
from harness.tasks.task import Answers, Classification, Limit, Scores, Task, only_output

# A confident detection is kept if the other model finds its class in about the same place.
CONFIDENT = 0.7
FOUND = 0.5
SAME_OBJECT_OVERLAP = 0.5

# Score, class, then the box: left, top, right, bottom.
Detection = list[float]


def photos(request: Request) -> Photos:
    made = catalog.CATALOG[request.model.name].make(request)
    assert isinstance(made, Photos)
    return made


class Top1(Classification):
    name = "top-1, %"

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[int]:
        return (int(only_output(players[0], photo).argmax()) for photo in photos(request))

    def labels(self, request: Request) -> Answers:
        return list(read_labels(request.data, photos(request)).tolist())


def ultraface_detections(outputs: Sample) -> Tensor:
    scores = outputs["scores"][0, :, 1]
    return np.column_stack([scores, np.zeros_like(scores), outputs["boxes"][0]])


def fastestdet_detections(outputs: Sample) -> Tensor:
    """Each cell of the grid has an objectness, a box relative to the cell, and class scores."""
    ((grid,),) = outputs.values()
    objectness, classes = grid[0].clip(0), grid[5:].clip(0)
    cells = np.indices(objectness.shape)[::-1]
    centre = (cells + np.tanh(grid[1:3])) / np.reshape(objectness.shape[::-1], (2, 1, 1))
    half = 0.5 / (1 + np.exp(-grid[3:5]))
    scores = objectness**0.6 * classes.max(axis=0) ** 0.4
    fields = [scores, classes.argmax(axis=0), *(centre - half), *(centre + half)]
    return np.column_stack([field.ravel() for field in fields])


def same_object(first: Detection, second: Detection) -> bool:
    def area(left: float, top: float, right: float, bottom: float) -> float:
        return max(0, right - left) * max(0, bottom - top)

    shared = area(*map(max, first[2:4], second[2:4]), *map(min, first[4:], second[4:]))
    union = area(*first[2:]) + area(*second[2:]) - shared
    return first[1] == second[1] and shared > SAME_OBJECT_OVERLAP * union


def suppress_repeats(candidates: Tensor) -> list[Detection]:
    kept: list[Detection] = []
    for candidate in sorted(candidates[candidates[:, 0] >= FOUND].tolist(), reverse=True):
        if not any(same_object(candidate, better) for better in kept):
            kept.append(candidate)
    return kept


def matches(sought: Answers, among: Answers, least_score: float) -> list[bool]:
    """For each confident detection in `sought`, whether `among` has it in the same photo."""
    return [
        any(other[0] >= least_score and same_object(detection, other) for other in others)
        for detections, others in zip(sought, among, strict=True)
        for detection in detections
        if detection[0] >= CONFIDENT
    ]


@dataclass
class Detections(Task):
    decode: Callable[[Sample], Tensor]
    name = "confident detections kept, %"
    limit = Limit(5)

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[list[Detection]]:
        return (suppress_repeats(self.decode(players[0].step(photo))) for photo in photos(request))

    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        kept = matches(in_float, in_qc, FOUND)
        if not kept:
            raise BenchmarkError("the float model detects nothing in these photos")
        still_confident = sum(matches(in_float, in_qc, CONFIDENT))
        invented = matches(in_qc, in_float, FOUND).count(False)
        note = f"of {len(kept)}; {still_confident} still confident, {invented} invented"
        return Scores(100, 100 * sum(kept) / len(kept), note)
