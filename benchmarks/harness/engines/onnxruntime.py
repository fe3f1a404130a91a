"""ONNX Runtime's CPU provider, with its own quantizers.

Every int8 mode has unsigned activations and full-range signed weights. That is its fastest pairing
on x86, although it can saturate on processors without VNNI.
"""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx
import onnxruntime

from harness.engine import BuildTimes, Engine, Job, Mode, Runner
from harness.models import Model, real_inputs
from harness.samples import Sample, Tensor

PRODUCTS = ("Conv", "Gemm", "MatMul")
PER_CHANNEL_OPSET = 13
ERRORS_ONLY = 3

# "exact" folds constants, but keeps a QDQ file off the integer kernels, which can saturate.
Optimizer = Literal["on", "off", "exact"]


@dataclass(frozen=True)
class Static:
    """Settings of the quantizer that calibrates on samples."""

    file_format: str
    per_channel: bool
    # By default, every operator that it can.
    operators: Sequence[str] | None = None


@dataclass(frozen=True)
class Dynamic:
    """Settings of the quantizer that leaves activations' ranges to run time."""

    per_channel: bool


@dataclass(frozen=True)
class Recipe:
    quantizer: Static | Dynamic | None = None
    # Whether the transformer optimizer first fuses attention, normalization and GELU.
    fused: bool = False


CNN_RECIPES = {
    Mode("float"): Recipe(),
    Mode("int8", "qdq-per-channel"): Recipe(Static("QDQ", True)),
    Mode("int8", "qdq-per-tensor"): Recipe(Static("QDQ", False)),
    Mode("int8", "qoperator-per-channel"): Recipe(Static("QOperator", True)),
    Mode("int8", "qoperator-per-tensor"): Recipe(Static("QOperator", False)),
}
TRANSFORMER_RECIPES = {
    Mode("float"): Recipe(),
    Mode("float", "fused"): Recipe(fused=True),
    Mode("int8", "dynamic-per-channel"): Recipe(Dynamic(True)),
    Mode("int8", "dynamic-per-tensor"): Recipe(Dynamic(False)),
    Mode("int8", "fused-dynamic-per-channel"): Recipe(Dynamic(True), fused=True),
    Mode("int8", "fused-dynamic-per-tensor"): Recipe(Dynamic(False), fused=True),
    Mode("int8", "qdq-per-tensor"): Recipe(Static("QDQ", False)),
    Mode("int8", "qoperator-products"): Recipe(Static("QOperator", False, PRODUCTS)),
}
RECIPES = CNN_RECIPES | TRANSFORMER_RECIPES


def open_session(
    path: Path, threads: int, *, sizes: Mapping[str, int] | None = None, optimizer: Optimizer = "on"
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = ERRORS_ONLY
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    if optimizer == "off":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif optimizer == "exact":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def load_onnx(path: Path, threads: int, sizes: Mapping[str, int] | None = None) -> Runner:
    session = open_session(path, threads, sizes=sizes)

    def run(sample: Sample) -> Tensor:
        output: Tensor = session.run(None, sample)[0]
        return output

    return run


class CalibrationReader:
    def __init__(self, feeds: Iterable[Sample]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Sample | None:
        return next(self._feeds, None)


def modernize(source: Path, output: Path) -> None:
    """Let an old file have per-channel scales, and weights that count as constants."""
    model = onnx.load(source)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    if opset < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
        inputs = real_inputs(model.graph)
        del model.graph.input[:]
        model.graph.input.extend(inputs)
    onnx.save(model, output)


def flatten_biases(path: Path) -> None:
    """The preprocessor can give Gemm a 1xN bias, on which the per-channel quantizer fails."""
    model = onnx.load(path)
    biases = {
        name for node in model.graph.node if node.op_type == "Gemm" for name in node.input[2:]
    }
    rows = [t for t in model.graph.initializer if t.name in biases and t.dims[:-1] == [1]]
    for tensor in rows:
        del tensor.dims[0]
    if rows:
        del model.graph.value_info[:]
        onnx.save(model, path)


def prepare(source: Path, output: Path) -> None:
    """The preprocessing that ONNX Runtime recommends before quantizing."""
    from onnxruntime import quantization  # Imported late because it is slow.

    modernize(source, output)
    quantization.quant_pre_process(output, output, skip_symbolic_shape=True)
    flatten_biases(output)


def quantize_prepared(source: Path, output: Path, static: Static, **calibration: object) -> None:
    from onnxruntime import quantization

    quantization.quantize_static(
        source,
        output,
        quant_format=quantization.QuantFormat[static.file_format],
        op_types_to_quantize=static.operators and list(static.operators),
        per_channel=static.per_channel,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        **calibration,
    )


def quantize_static(source: Path, output: Path, feeds: Iterable[Sample], static: Static) -> None:
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        prepared = Path(scratch, "prepared.onnx")
        prepare(source, prepared)
        reader = CalibrationReader(feeds)
        quantize_prepared(prepared, output, static, calibration_data_reader=reader)


def quantize_dynamic(source: Path, output: Path, dynamic: Dynamic) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        source,
        output,
        # ConvInteger is slower than the float convolution that it would replace.
        op_types_to_quantize=["Attention", "EmbedLayerNormalization", "Gather", "MatMul"],
        per_channel=dynamic.per_channel,
        weight_type=quantization.QuantType.QInt8,
        # Shape inference stops at the fused operators.
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def fuse(model: Model, output: Path) -> None:
    from onnxruntime.transformers import optimizer

    kind = "bert" if "input_ids" in model.inputs else "vit"
    optimizer.optimize_model(str(model.path), kind).save_model_to_file(str(output))


def built_file(job: Job) -> Path:
    recipe = RECIPES[job.mode]
    if recipe.quantizer:
        return job.folder / "quantized.onnx"
    return job.folder / "fused.onnx" if recipe.fused else job.model.path


class OnnxRuntime(Engine):
    name = "onnxruntime"
    packages = ("onnxruntime",)
    modes = tuple(CNN_RECIPES)
    transformer_modes = tuple(TRANSFORMER_RECIPES)

    def build(self, job: Job) -> BuildTimes:
        recipe, source = RECIPES[job.mode], job.model.path
        if recipe.fused:
            source = job.folder / "fused.onnx"
            fuse(job.model, source)
        if isinstance(recipe.quantizer, Static):
            quantize_static(source, built_file(job), job.calibration, recipe.quantizer)
        elif isinstance(recipe.quantizer, Dynamic):
            quantize_dynamic(source, built_file(job), recipe.quantizer)
        if recipe.fused and recipe.quantizer:
            source.unlink()
        return {}

    def load(self, job: Job, threads: int) -> Runner:
        return load_onnx(built_file(job), threads, job.model.sizes)
