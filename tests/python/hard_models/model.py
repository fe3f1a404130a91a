"""A model with its samples, and the arrays that such models are made of."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.parser

RANDOM = np.random.default_rng(0)
DECADES = np.logspace(-2, 2, 8, dtype=np.float32)
LOWEST = float(np.finfo(np.float32).min)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def uniform(*shape):
    return RANDOM.uniform(size=shape).astype(np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def along(axis, factors, array):
    """Multiplies each position of an axis by its factor."""
    return np.moveaxis(np.moveaxis(array, axis, -1) * np.asarray(factors, array.dtype), -1, axis)


@dataclass
class Model:
    """A graph in ONNX's text syntax. Arrays with a capital initial are constants, and the others
    are inputs; a list holds one array for each sample."""

    body: str
    arrays: dict
    outputs: str = "y"
    opset: int = 17
    channel_axis: int | None = None
    flags: list = field(default_factory=list)

    def samples(self):
        inputs = {name: value for name, value in self.arrays.items() if not name[0].isupper()}
        count = max(len(value) if isinstance(value, list) else 1 for value in inputs.values())
        return [
            {name: value[i] if isinstance(value, list) else value for name, value in inputs.items()}
            for i in range(count)
        ]

    def build(self):
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["" : {self.opset}]>'
            f"test () => ({self.outputs}) {{ {self.body.replace(';', ' ')} }}"
        )
        samples = self.samples()
        for name, array in samples[0].items():
            sizes = zip(*(sample[name].shape for sample in samples), strict=True)
            shape = [s[0] if len(set(s)) == 1 else f"free{i}" for i, s in enumerate(sizes)]
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        for name, value in self.arrays.items():
            if name[0].isupper():
                array = np.float32(value) if isinstance(value, float) else np.asarray(value)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return onnx.shape_inference.infer_shapes(model)


def rows(**arrays):
    return {"x": uniform(24, 32), "W": normal(32, 8), **arrays}


def image(**arrays):
    return {"x": uniform(1, 8, 8, 8), "W": normal(8, 8, 3, 3), **arrays}
