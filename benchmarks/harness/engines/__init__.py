"""The table of peers. Each has a module here, imported only when the peer is asked for."""

import importlib
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass

from harness.engine import Engine


@dataclass(frozen=True)
class Adapter:
    module: str
    class_name: str


@dataclass(frozen=True)
class Unsuited:
    reason: str


PEERS: dict[str, Adapter | Unsuited] = {
    "onnxruntime": Adapter("onnxruntime", "OnnxRuntime"),
    "openvino": Adapter("openvino", "OpenVino"),
    "torch": Adapter("torch", "Torch"),
    "litert": Adapter("litert", "LiteRt"),
    "ncnn": Adapter("ncnn", "Ncnn"),
    "ctranslate2": Unsuited("does not read ONNX models"),
}


def load_peers(names: Sequence[str]) -> tuple[list[Engine], dict[str, str]]:
    """The peers that can take part, and the reason for each that cannot."""
    engines: list[Engine] = []
    absent = {}
    for name in names:
        peer = PEERS[name]
        if isinstance(peer, Unsuited):
            absent[name] = peer.reason
            continue
        try:
            module = importlib.import_module(f"{__name__}.{peer.module}")
            engine = getattr(module, peer.class_name)()
            for package in engine.packages:
                importlib.metadata.distribution(package)
        except ImportError as error:
            absent[name] = f"not installed ({error})"
        else:
            engines.append(engine)
    return engines, absent
