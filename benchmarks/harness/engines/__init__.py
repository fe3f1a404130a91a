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


PEERS: dict[str, Adapter] = {
    "onnxruntime": Adapter("onnxruntime", "OnnxRuntime"),
    "openvino": Adapter("openvino", "OpenVino"),
    "torch": Adapter("torch", "Torch"),
    "litert": Adapter("litert", "LiteRt"),
    "ncnn": Adapter("ncnn", "Ncnn"),
    "ctranslate2": Adapter("ctranslate2", "CTranslate2"),
}


def load_peers(names: Sequence[str]) -> tuple[list[Engine], dict[str, str]]:
    """The peers that can take part, and the reason for each that cannot."""
    engines: list[Engine] = []
    absent = {}
    for name in names:
        peer = PEERS[name]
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
