"""The speed benchmark's results. The fields' names are the keys of its JSON."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.engine import PRECISIONS, BuildTimes, Precision
from harness.race import Lane
from harness.table import print_table

INT8_FEATURES = ("avx2", "avx512bw", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


@dataclass(frozen=True)
class Row:
    threads: int
    precision: Precision
    engine: str
    mode: str
    median_ms: float
    # This row's time over qc's in the same precision: above 1, qc is faster.
    qc_speedup: float | None
    sqnr_db: float
    runs: int


@dataclass(frozen=True)
class ModelReport:
    model: str
    trained: bool
    rows: list[Row]
    qc_build_seconds: dict[Precision, BuildTimes]
    # The reason for each engine and mode that could not run the model.
    failures: dict[str, str]


@dataclass(frozen=True)
class SpeedReport:
    processor: str
    versions: dict[str, str]
    # The reason for each peer that could run no model.
    absent_peers: dict[str, str]
    models: list[ModelReport]


def processor_name() -> str:
    """With its int8 instruction sets, since a virtual machine's name may not imply them."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in lines}
    flags = facts.get("flags", facts.get("Features", "")).split()
    features = ", ".join(feature for feature in INT8_FEATURES if feature in flags)
    name = facts.get("model name", platform.machine())
    return f"{name} ({features})" if features else name


def rows_of(lanes: Sequence[Lane], threads: int) -> list[Row]:
    rows = []
    for precision in PRECISIONS:
        alike = [lane for lane in lanes if lane.entrant.job.mode.precision == precision]
        qc_ms = next((lane.median_ms for lane in alike if lane.entrant.engine.name == "qc"), None)
        rows += [
            Row(
                threads=threads,
                precision=precision,
                engine=lane.entrant.engine.name,
                mode=lane.entrant.job.mode.name,
                median_ms=lane.median_ms,
                qc_speedup=lane.median_ms / qc_ms if qc_ms else None,
                sqnr_db=lane.sqnr_db,
                runs=len(lane.milliseconds),
            )
            for lane in alike
        ]
    return rows


def print_preamble(report: SpeedReport) -> None:
    print(f"Processor: {report.processor}")
    print("Peers:", ", ".join(map(" ".join, report.versions.items())) or "none")
    for peer, reason in report.absent_peers.items():
        print(f"- {peer}: {reason}")
    print("Batch 1, medians. Where the speed-up is above 1, qc is faster.", flush=True)


def print_model(report: ModelReport) -> None:
    print(f"\n## {report.model}{'' if report.trained else ' (untrained weights)'}\n")
    header = ("threads", "precision", "engine", "mode", "ms", "qc's speed-up", "SQNR, dB")
    cells = [
        (
            str(row.threads),
            row.precision,
            row.engine,
            row.mode,
            f"{row.median_ms:.2f}",
            f"{row.qc_speedup:.2f}x" if row.qc_speedup and row.engine != "qc" else "",
            f"{row.sqnr_db:.1f}",
        )
        for row in report.rows
    ]
    print_table(header, cells, text_columns=4)
    print()
    for precision, times in report.qc_build_seconds.items():
        steps = ", ".join(f"{step} {seconds:.1f} s" for step, seconds in times.items())
        print(f"- qc {precision}: {steps}")
    for entrant, reason in report.failures.items():
        print(f"- {entrant} cannot run: {reason}")
    print(end="", flush=True)
