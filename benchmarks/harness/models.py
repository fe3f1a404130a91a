"""The ONNX image classifiers under test."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from harness.errors import BenchmarkError


@dataclass(frozen=True)
class Model:
    path: Path
    digest: str
    input_name: str
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    trained: bool

    @property
    def name(self) -> str:
        return self.path.stem


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """A tensor's extents, with 0 for a free one."""
    return tuple(dimension.dim_value for dimension in value.type.tensor_type.shape.dim)


def read_model(path: Path) -> Model:
    content = path.read_bytes()
    try:
        proto = onnx.load_from_string(content)
    except DecodeError as error:
        raise BenchmarkError(f"{path} is not an ONNX model") from error
    if len(proto.graph.input) != 1 or len(proto.graph.output) != 1:
        raise BenchmarkError(f"{path} must have one input and one output")
    input_shape, output_shape = shape_of(proto.graph.input[0]), shape_of(proto.graph.output[0])
    if len(input_shape) != 4 or input_shape[:2] != (1, 3) or 0 in input_shape + output_shape:
        raise BenchmarkError(f"{path} must take a 1x3xHxW image and have no free dimension")

    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    return Model(
        path=path.resolve(),
        digest=hashlib.sha256(content).hexdigest(),
        input_name=proto.graph.input[0].name,
        input_shape=input_shape,
        output_shape=output_shape,
        trained=metadata.get("weights") != "untrained",
    )


def find_models(folder: Path, only: Sequence[str] | None) -> list[Model]:
    paths = {path.stem: path for path in sorted(folder.glob("*.onnx"))}
    if not paths:
        raise BenchmarkError(f"no .onnx file in {folder}; run: scripts/fetch-models -o {folder}")
    for name in only or ():
        if name not in paths:
            raise BenchmarkError(f"no model '{name}' in {folder}; it has {', '.join(paths)}")
    return [read_model(paths[name]) for name in only or paths]
