"""qc's SQNR beside that of other quantizers, and how much of each model is integer."""

import statistics
from collections.abc import Sequence
from typing import Any

from harness.parts import Median, Part, Row, missed
from harness.quantizers import PEERS, peer_result
from harness.subject import Subject

# The targets are set for these.
COMPARED = (
    *("ultraface", "fastestdet", "super-resolution", "ocr-direction"),
    *("resnet18", "resnet50", "vit-b", "minilm", "distilbert-sst2"),
)
MIN_SQNR_DB = 20
MIN_INTEGER_PERCENT = 95
MEDIANS = {"gap_db": ("the gap in dB", 6), "int8_percent": ("the 8-bit share in %", 85)}
WIDTHS = {"int8": "8-bit", "int16": "16-bit", "float": "float"}


class Fidelity(Part):
    title = "SQNR of the worst output in dB, and shares of multiply-adds"

    def __init__(self, all_peers: bool) -> None:
        """Without `all_peers`, a model with no targets shows only peers' figures that are kept."""
        self._all_peers = all_peers
        self.columns = {
            "samples": ("samples", "d"),
            "qc_db": ("qc", ".1f"),
            **{f"{peer}_db": (name, ".1f") for peer, name in PEERS.items()},
            "gap_db": ("gap", "+.1f"),
            **{f"{width}_percent": (f"{name}, %", ".1f") for width, name in WIDTHS.items()},
        }

    def measure(self, subject: Subject) -> Row:
        trial, name = subject.trial, subject.trial.model.name
        peers = {p: peer_result(p, trial, self._all_peers or name in COMPARED) for p in PEERS}
        bar = max((db for peer in peers.values() for db in peer.settings_db.values()), default=None)
        qc_db = trial.player_db(subject.player())
        shares = subject.summary["multiply_add_shares"]
        figures: dict[str, Any] = {
            "samples": len(trial.held_out),
            "qc_db": qc_db,
            **{f"{peer}_db": result.best_db for peer, result in peers.items()},
            "gap_db": None if bar is None else qc_db - bar,
            **{f"{width}_percent": 100 * shares.get(width, 0) for width in WIDTHS},
            "peer_settings_db": {peer: result.settings_db for peer, result in peers.items()},
            "file": str(subject.file),
        }
        targets = {
            "peers": bar is not None and qc_db >= bar,
            f"{MIN_SQNR_DB} dB": qc_db >= MIN_SQNR_DB,
            "integer share": 100 - figures["float_percent"] >= MIN_INTEGER_PERCENT,
        }
        note = "; ".join(f"{PEERS[p]}: {got.failure}" for p, got in peers.items() if got.failure)
        return Row(name, figures, missed(targets) if name in COMPARED else None, note)

    def medians(self, rows: Sequence[Row]) -> list[Median]:
        compared = [row.figures for row in rows if row.model in COMPARED]
        return [
            Median(name, statistics.median(values), least, len(values), len(COMPARED))
            for key, (name, least) in MEDIANS.items()
            if (values := [figures[key] for figures in compared if figures.get(key) is not None])
        ]
