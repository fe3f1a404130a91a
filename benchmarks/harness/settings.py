"""What a model's file leaves open: sizes, constant inputs, and state that is fed back."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from harness.models import Model


@dataclass(frozen=True)
class Settings:
    # A size, or a range with both ends, for each named dimension.
    dims: dict[str, int | tuple[int, int]] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    consts: dict[str, int] = field(default_factory=dict)
    # The input that each of these outputs becomes at the next step.
    state: dict[str, str] = field(default_factory=dict)

    def flags(self, model: Model) -> list[str]:
        """The options for qc's tools, less any that quantizing the file has settled."""
        return [word for option in self._options(model) for word in option]

    def initial_shape(self, model: Model, name: str) -> tuple[int, ...]:
        """The shape of a state input before the first step, when its ranges are at their least."""
        if name in self.shapes:
            return self.shapes[name]
        sizes = (self.dims[size] if isinstance(size, str) else size for size in model.inputs[name])
        return tuple(size if isinstance(size, int) else size[0] for size in sizes)

    def _options(self, model: Model) -> Iterator[tuple[str, str]]:
        for name, size in self.dims.items():
            if any(name in shape for shape in model.inputs.values()):
                text = size if isinstance(size, int) else f"{size[0]}..{size[1]}"
                yield "--dim", f"{name}={text}"
        for name, shape in self.shapes.items():
            yield "--shape", f"{name}={'x'.join(map(str, shape))}"
        for name, value in self.consts.items():
            if name in model.inputs:
                yield "--const", f"{name}={value}"
        for output, name in self.state.items():
            yield "--state", f"{output}={name}"
