"""qc-compare against the same figures from NumPy and ONNX Runtime."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import fail, report, run_onnxruntime, save_model, sqnr, succeed, value_info
from onnx import helper, numpy_helper
from onnxruntime import quantization

WIDTH = 16
PAIR = ["float.onnx", "int8.onnx", "--data", "in"]


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs, [output], **attributes)


def constants(**arrays):
    return [
        numpy_helper.from_array(np.asarray(array, getattr(array, "dtype", np.float32)), name)
        for name, array in arrays.items()
    ]


def rounding(name, scale, offset):
    """The nodes and constants that round `name` to `name`_dequantized."""
    parameters = [f"{name}_scale", f"{name}_offset"]
    nodes = [
        node("QuantizeLinear", [name, *parameters], f"{name}_quantized"),
        node("DequantizeLinear", [f"{name}_quantized", *parameters], f"{name}_dequantized"),
    ]
    return nodes, constants(**dict(zip(parameters, (scale, np.uint8(offset)), strict=True)))


def rounded(values, scale, offset):
    return np.clip(np.round(values / scale), -offset, 255 - offset) * scale


def below(reference, error):
    return 10 * np.log10(np.sum(reference**2) / np.sum(error**2))


def layers_of(*arguments):
    return {layer["name"]: layer for layer in report("qc-compare", *arguments)["layers"]}


def save_samples(samples):
    Path("in").mkdir()
    for index, arrays in enumerate(samples):
        np.savez(f"in/s{index}.npz", **arrays)


class Chain:
    """x -> a -> Relu -> h -> y, whose quantized form has a bias on `a` and clips `h`."""

    def __init__(self, rng, factors=None, shifts=0, h="h"):
        self.xs = [rng.normal(size=(rows, WIDTH)).astype(np.float32) for rows in (300, 200, 250)]
        self.w = rng.normal(0, 0.25, (3, WIDTH, WIDTH)).astype(np.float32)
        self.damaged = self.w + rng.normal(0, 0.004, self.w.shape).astype(np.float32)
        self.bias = rng.normal(0, 0.1, WIDTH).astype(np.float32)
        self.factors = np.ones(WIDTH, np.float32) if factors is None else factors
        self.shifts = np.broadcast_to(np.float32(shifts), WIDTH)
        self.grid = (3 / 255, 0) if factors is None else (12 / 255, 128)
        ports = [[value_info(name, ["rows", WIDTH])] for name in "xy"]
        save_samples({"x": x} for x in self.xs)

        nodes = [node("MatMul", ["x", "u"], "a"), node("Relu", ["a"], "r")]
        last = [node("MatMul", ["r", "v"], h), node("MatMul", [h, "w"], "y")]
        weights = constants(**dict(zip("uvw", self.w, strict=True)))
        save_model("float.onnx", nodes + last, *ports, weights)

        h += "" if factors is None else "_scaled"
        u, v, w = self.damaged
        weights = constants(u=u, v=v * self.factors, w=w / self.factors[:, None])
        weights += constants(b=self.bias, c=-self.shifts * self.factors, d=self.shifts @ w)
        pair, parameters = rounding(h, *self.grid)
        nodes[0] = node("Gemm", ["x", "u", "b"], "a")
        nodes += [node("Gemm", ["r", "v", "c"], h), *pair]
        nodes += [node("Gemm", [f"{h}_dequantized", "w", "d"], "y")]
        save_model("int8.onnx", nodes, *ports, weights + parameters)

    def tensors(self):
        """By name: the float model's, the quantized one's, and the float layer's on its inputs."""
        x = np.concatenate(self.xs).astype(np.float64)
        a, our_a = x @ self.w[0], x @ self.damaged[0] + self.bias
        r, our_r = np.maximum(a, 0), np.maximum(our_a, 0)
        unrounded = (our_r @ self.damaged[1] - self.shifts) * self.factors
        h, our_h = r @ self.w[1], rounded(unrounded, *self.grid) / self.factors + self.shifts
        return {
            "a": (a, our_a, a),
            "h": (h, our_h, our_r @ self.w[1]),
            "y": (h @ self.w[2], our_h @ self.damaged[2], our_h @ self.w[2]),
        }

    def check(self, layers, tolerance):
        for name, (right, ours, local) in self.tensors().items():
            inherited = 999 if name == "a" else below(right, local - right)
            expected = (below(right, ours - right), below(right, ours - local), inherited)
            found = [layers[name][f"{part}sqnr_db"] for part in ("", "caused_", "inherited_")]
            assert found == pytest.approx(expected, abs=tolerance), name


def test_layers_tell_caused_error_from_inherited(scratch, rng):
    chain = Chain(rng)
    layers = layers_of(*PAIR)
    chain.check(layers, 0.01)
    given = chain.tensors()["h"][2]
    half_step = 1.5 / 255
    clipped = np.mean((given < -half_step) | (given > 3 + half_step))
    assert layers["h"]["clipped"] == pytest.approx(clipped, abs=1e-3)
    assert layers["h"]["range"] == pytest.approx([0, 3])
    assert layers["x"]["sqnr_db"] == 999
    assert sum(layer["time_ms"] for layer in layers.values()) > 0


def test_rescaled_channels_are_fitted_without_hiding_inherited_bias(scratch, rng):
    factors = rng.uniform(0.3, 1.2, WIDTH).astype(np.float32)
    chain = Chain(rng, factors, rng.normal(0, 0.5, WIDTH))
    layers = layers_of(*PAIR)
    assert [name for name, layer in layers.items() if layer["rescaled"]] == ["h"]
    assert layers["h"]["clipped"] == 0
    # The layer's own errors of gain and bias cannot be told from its factors.
    chain.check(layers, 1)


def test_a_tensor_that_has_the_name_of_anothers_rescaled_form(scratch, rng):
    weights = rng.normal(0, 0.25, (3, WIDTH, WIDTH)).astype(np.float32)
    loudness = np.geomspace(0.05, 20, WIDTH, dtype=np.float32)
    arrays = constants(u=weights[0] * loudness, v=weights[1] / loudness[:, None], w=weights[2])
    save_samples({"x": np.float32(rng.normal(size=(200, WIDTH)))} for _ in range(10))
    figures = []
    for second in "g", "h_scaled":
        nodes = [node("MatMul", ["x", "u"], "h"), node("MatMul", ["h", "v"], second)]
        nodes.append(node("MatMul", [second, "w"], "y"))
        ports = [[value_info(name, [200, WIDTH])] for name in "xy"]
        save_model("float.onnx", nodes, *ports, arrays)
        succeed("qc-quantize", "float.onnx", "--data", "in", "-o", "int8.onnx")
        layers = layers_of(*PAIR)
        assert layers["h"]["rescaled"]
        figures.append([layers[name]["caused_sqnr_db"] for name in ("h", second, "y")])
    assert figures[0] == figures[1]
    assert min(figures[1]) > 30


def test_outputs(scratch, rng):
    chain = Chain(rng)
    right, ours = ([run_onnxruntime(model, {"x": x})[0] for x in chain.xs] for model in PAIR[:2])
    each = [sqnr(*pair) for pair in zip(ours, right, strict=True)]
    right, ours = np.concatenate(right).ravel(), np.concatenate(ours).ravel()
    found = report("qc-compare", *PAIR, "--outputs-only")
    assert "layers" not in found
    (output,) = found["outputs"]
    assert output["sqnr_db"] == pytest.approx(sqnr(ours, right), abs=0.01)
    assert output["judged_sqnr_db"] < output["sqnr_db"]
    cosine = right @ ours / np.linalg.norm(right) / np.linalg.norm(ours)
    assert output["cosine"] == pytest.approx(cosine, abs=1e-4)
    assert output["largest_error"] == pytest.approx(np.abs(ours - right).max(), abs=0.02)
    assert output["worst_sample"] == f"s{np.argmin(each)}"
    assert output["worst_sample_sqnr_db"] == pytest.approx(min(each), abs=0.01)


def save_scalers(shape, factors, *more_inputs):
    """The float model gives x back, and the other gives x * factors."""
    for path, by in zip(PAIR, (np.float32(1), np.asarray(factors, np.float32)), strict=False):
        inputs = [value_info("x", shape), *more_inputs]
        nodes = [node("Mul", ["x", "by"], "y")]
        save_model(path, nodes, inputs, [value_info("y", shape)], constants(by=by))


def test_a_mask_leaves_padding_out(scratch):
    save_scalers([1, 3, 2], [[1.1], [1.1], [9]], value_info("mask", [1, 3], np.int64))
    save_samples([{"x": np.ones((1, 3, 2), np.float32), "mask": np.array([[1, 1, 0]])}])
    (output,) = report("qc-compare", *PAIR, "--mask", "y=mask")["outputs"]
    assert output["sqnr_db"] == pytest.approx(20, abs=1e-3)
    assert "no output 'z'" in fail("qc-compare", *PAIR, "--mask", "z=mask")
    assert "the mask 'pad'" in fail("qc-compare", *PAIR, "--mask", "y=pad")


def test_top_1(scratch):
    save_scalers([1, 3], [1, 1, 2])
    save_samples(
        {"x": np.array([row], np.float32)} for row in [[3, 0, 1], [3, 0, 2], [0, 3, 2]] * 2
    )
    Path("labels.csv").write_text("file,label\ns0,0\ns1,0\ns2,1\ns3,0\ns4,2\ns5,1\n")
    found = report("qc-compare", *PAIR, "--labels", "labels.csv")["top1"]
    assert found == pytest.approx({"float": 5 / 6, "quantized": 3 / 6, "agreement": 2 / 6})
    Path("labels.csv").write_text("file,label\ns0,0\n")
    assert "none for 's1'" in fail("qc-compare", *PAIR, "--labels", "labels.csv")


def test_what_is_not_finite_on_one_side_is_all_error(scratch):
    save_scalers([1, 2], [1, np.inf])
    save_samples([{"x": np.array([[1, 0]], np.float32)}])
    found = report("qc-compare", *PAIR, "--html", "page.html")
    assert found["outputs"][0]["sqnr_db"] == found["layers"][-1]["caused_sqnr_db"] == -999
    assert "nan" not in Path("page.html").read_text()


def test_drift_along_streams(scratch):
    for path, leak in zip(PAIR, (1.0, 0.999), strict=False):
        nodes = [node("Mul", ["sum", "leak"], "kept"), node("Add", ["kept", "x"], "total")]
        inputs = [value_info("x", [1, 2]), value_info("sum", [1, 2])]
        save_model(path, nodes, inputs, [value_info("total", [1, 2])], constants(leak=leak))
    save_samples({"x": np.ones((steps, 1, 2), np.float32)} for steps in (40, 150))
    found = report("qc-compare", *PAIR, "--state", "total=sum", "--html", "page.html")
    right = np.arange(1.0, 151)
    ours = np.cumsum(0.999 ** np.arange(150))
    drift = found["outputs"][0]["drift"]
    assert [each["first_step"] for each in drift] == list(range(0, 150, 4))
    for each in drift:
        steps = slice(each["first_step"], each["last_step"] + 1)
        assert each["sqnr_db"] == pytest.approx(sqnr(ours[steps], right[steps]), abs=0.01)
    (state,) = (layer for layer in found["layers"] if layer["name"] == "sum")
    assert state["caused_sqnr_db"] == 999 > state["inherited_sqnr_db"]


@pytest.fixture
def network(scratch, rng):
    """Convolutions on images of two sizes, with channels of very different ranges."""
    spread = np.geomspace(0.05, 2, 8)[:, None, None, None]
    weights = [rng.normal(0, 0.3, (8, 3, 3, 3)) * spread, rng.normal(0, 0.05, (8, 8, 3, 3))]
    weights[1] /= spread.swapaxes(0, 1)
    nodes = [node("Conv", ["x", "u"], "a", strides=[2, 2]), node("Relu", ["a"], "h")]
    nodes += [node("Conv", ["h", "v"], "y")]
    weights = constants(**{n: w.astype(np.float32) for n, w in zip("uv", weights, strict=True)})
    inputs, outputs = value_info("x", [1, 3, "side", 21]), value_info("y", [1, 8, None, 8])
    save_model("float.onnx", nodes, [inputs], [outputs], weights)
    samples = [{"x": rng.normal(size=(1, 3, n, 21)).astype(np.float32)} for n in (21, 30) * 4]
    save_samples(samples)
    return samples


def check_network(layers):
    assert layers["h"]["precision"] == layers["y"]["precision"] == "int8"
    assert [each["op"] for each in layers["h"]["nodes"]] == ["Conv", "Relu"]
    assert layers["h"]["inherited_sqnr_db"] > layers["h"]["sqnr_db"] > 25
    assert layers["h"]["range"][0] == 0
    assert 20 < layers["y"]["caused_sqnr_db"] < 60
    assert layers["h"]["clipped"] < 0.01


@pytest.mark.parametrize("options", [[], ["--io-type", "x=uint8", "--io-type", "y=int8"]])
def test_a_file_of_qc(network, options):
    succeed("qc-quantize", "float.onnx", "--data", "in", "-o", "int8.onnx", *options)
    found = report("qc-compare", *PAIR)
    check_network({layer["name"]: layer for layer in found["layers"]})
    assert found["layers"][-1]["sqnr_db"] == pytest.approx(found["outputs"][0]["sqnr_db"])


@pytest.mark.parametrize("file_format", list(quantization.QuantFormat))
def test_a_file_of_onnx_runtime(network, file_format):
    class Reader:
        samples = iter(network)

        def get_next(self):
            return next(self.samples, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        *PAIR[:2], Reader(), quant_format=file_format, per_channel=True, activation_type=unsigned
    )
    check_network(layers_of(*PAIR))


def test_a_float16_model_against_itself_has_no_error(scratch, rng):
    nodes = [node("MatMul", ["x", "w"], "a"), node("Tanh", ["a"], "y")]
    ports = [[value_info(name, [2, 4], np.float16)] for name in "xy"]
    save_model("half.onnx", nodes, *ports, constants(w=rng.normal(size=(4, 4)).astype(np.float16)))
    save_samples([{"x": rng.normal(size=(2, 4)).astype(np.float16)}])
    layers = layers_of("half.onnx", "half.onnx", "--data", "in", "--backend", "interpreter")
    assert {layers["a"]["caused_sqnr_db"], *(each["sqnr_db"] for each in layers.values())} == {999}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_names_stay_text(scratch, rng):
    name = "</title></svg><img src='x'>&amp;\"größe"
    Chain(rng, h=name)
    text = succeed("qc-compare", *PAIR, "--html", "page.html")
    assert f"'{name}'" in text
    page = Page("page.html")
    assert name in page.texts
    assert "img" not in page.tags
    ids = {f"#{value}" for key, value in page.attributes if key == "id"}
    assert {value for key, value in page.attributes if key in ("href", "src")} <= ids
    rows = sum(each.startswith("#layer-") for each in ids)
    assert page.attributes.count(("class", "histogram")) == rows == len(layers_of(*PAIR))


def test_refusals(scratch, rng):
    Chain(rng)
    assert "swap them" in fail("qc-compare", "int8.onnx", "float.onnx", "--data", "in")
    assert "input" in fail("qc-compare", *PAIR, "--html", "int8.onnx")
    fail("qc-compare", "float.onnx", "--data", "in", status=2)
    model = onnx.load("int8.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = "image"
    onnx.save(model, "int8.onnx")
    assert "different inputs: 'x' against 'image'" in fail("qc-compare", *PAIR)
