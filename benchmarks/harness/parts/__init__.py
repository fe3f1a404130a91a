"""The parts of the accuracy benchmark. Each measures some models, and judges them by targets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.subject import Subject
from harness.table import print_table


@dataclass(frozen=True)
class Row:
    model: str
    figures: dict[str, Any] = field(default_factory=dict)
    # The targets that it misses, or None for a model that has none.
    misses: list[str] | None = None
    note: str = ""

    @property
    def verdict(self) -> str:
        if self.misses is None:
            return "-"
        return f"MISS: {', '.join(self.misses)}" if self.misses else "pass"


@dataclass(frozen=True)
class Median:
    """A target for several models together."""

    name: str
    value: float
    least: float
    models: int
    of: int

    @property
    def passed(self) -> bool:
        return self.value >= self.least


def missed(targets: Mapping[str, bool]) -> list[str]:
    return [name for name, met in targets.items() if not met]


class Part(ABC):
    title: str
    # The heading and the format of each figure in the table.
    columns: Mapping[str, tuple[str, str]]

    def covers(self, model: str) -> bool:
        return True

    @abstractmethod
    def measure(self, subject: Subject) -> Row: ...

    def medians(self, rows: Sequence[Row]) -> list[Median]:
        return []

    def print(self, rows: Sequence[Row]) -> None:
        print(f"\n## {self.title}\n")
        header = ("model", "result", *(heading for heading, _ in self.columns.values()))
        print_table(header, [self.cells(row) for row in rows], text_columns=2)
        print()
        for row in rows:
            if row.note:
                print(f"- {row.model}: {row.note}")
        for median in self.medians(rows):
            print(
                f"- {'pass' if median.passed else 'MISS'}: {median.name} is {median.value:.1f} in"
                f" the median of {median.models} of {median.of} models (target: {median.least})"
            )

    def cells(self, row: Row) -> list[str]:
        values = ((row.figures.get(key), form) for key, (_, form) in self.columns.items())
        return [row.model, row.verdict, *("-" if v is None else format(v, f) for v, f in values)]
