"""What the benchmarks know of an ONNX file."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from harness.errors import BenchmarkError

# A free dimension is its name, which may be empty.
Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class Model:
    path: Path
    digest: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    trained: bool
    transformer: bool
    # The sizes at which free dimensions are timed.
    sizes: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def input_name(self) -> str:
        return next(iter(self.inputs))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.timed_shape(self.input_name)

    def timed_shape(self, tensor: str) -> tuple[int, ...]:
        shape = (self.inputs | self.outputs)[tensor]
        try:
            return tuple(self.sizes[size] if isinstance(size, str) else size for size in shape)
        except KeyError as error:
            raise BenchmarkError(f"{self.path}: dimension {error} of {tensor} is free") from error


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """A tensor's extents, with 0 for a free one."""
    return tuple(dimension.dim_value for dimension in value.type.tensor_type.shape.dim)


def shapes_of(values: Iterable[onnx.ValueInfoProto]) -> dict[str, Shape]:
    return {
        value.name: tuple(d.dim_value or d.dim_param for d in value.type.tensor_type.shape.dim)
        for value in values
    }


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def read_model(path: Path, transformer: bool = False) -> Model:
    content = path.read_bytes()
    try:
        proto = onnx.load_from_string(content)
    except DecodeError as error:
        raise BenchmarkError(f"{path} is not an ONNX model") from error
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    return Model(
        path=path.resolve(),
        digest=hashlib.sha256(content).hexdigest(),
        inputs=shapes_of(real_inputs(proto.graph)),
        outputs=shapes_of(proto.graph.output),
        trained=metadata.get("weights") != "untrained",
        transformer=transformer,
    )
