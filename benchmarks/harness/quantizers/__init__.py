"""The quantizers that qc's fidelity is compared with.

Each writes QDQ files from qc's own calibration samples. ONNX Runtime runs those as they are
written, so that no peer loses anything to an integer kernel that saturates.
"""

import contextlib
import importlib
import importlib.metadata
import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

from harness import cache
from harness.errors import BenchmarkError, one_line
from harness.trial import Trial

# Each is a package, and a module here whose `try_settings` gives the SQNR of each setting.
PEERS = {"onnxruntime": "ONNX Runtime", "nncf": "NNCF"}

# The SQNR of a quantized file.
Judge = Callable[[Path], float]


@dataclass(frozen=True)
class PeerResult:
    settings_db: dict[str, float]
    # Why the peer could not quantize the model.
    failure: str | None = None

    @property
    def best_db(self) -> float | None:
        return max(self.settings_db.values(), default=None)


def peer_result(peer: str, trial: Trial, measure: bool) -> PeerResult:
    """The result that an earlier run kept, or else a new one if `measure` is set."""
    key = (importlib.metadata.version(peer), trial.calibration.digest(), trial.held_out.digest())
    file = trial.folder(f"{peer}-fidelity", *key) / "result.json"
    if not measure and not file.exists():
        return PeerResult({})
    kept = cache.compute_once(file, lambda: _measure(peer, trial))
    return PeerResult({}, kept) if isinstance(kept, str) else PeerResult(kept)


def _measure(peer: str, trial: Trial) -> dict[str, float] | str:
    def judge(path: Path) -> float:
        if all(node.op_type != "DequantizeLinear" for node in onnx.load(path).graph.node):
            raise BenchmarkError("it leaves the whole model in float")
        return trial.player_db(trial.onnx_player(path, "exact"))

    trial.say(f"{PEERS[peer]}'s quantizer")
    logging.disable(logging.WARNING)  # ONNX Runtime's quantizer warns about each normalization.
    with (
        tempfile.TemporaryDirectory(dir=trial.work) as scratch,
        contextlib.redirect_stdout(sys.stderr),
    ):
        module = importlib.import_module(f"{__name__}.{peer}")
        try:
            return dict(module.try_settings(trial, Path(scratch), judge))
        except (OSError, MemoryError):
            raise  # These say nothing of the peer, so they must not be kept.
        except Exception as error:  # The peers' errors have no common base.
            return one_line(error)
