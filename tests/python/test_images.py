"""The image reader, against Pillow."""

from pathlib import Path

import numpy as np
import pytest
from helpers import fail, identity_model, load_results, report, succeed
from PIL import Image, ImageOps

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def photo(rng):
    """48x32, with detail that would alias."""
    return Image.fromarray(rng.integers(0, 256, (32, 48, 3), np.uint8))


def read(data, shape, *options, dtype=np.float32):
    identity_model("model.onnx", dtype, x=shape)
    succeed("qc-run", "model.onnx", "--data", data, "-o", "out", "--backend=interpreter", *options)
    return {name: result["x_out"] for name, result in load_results(Path("out")).items()}


def pixels(data, *options, size=("h", "w")):
    return read(data, [*size, 3], "--preprocess=raw", *options)


def refusal(data, shape, *options):
    identity_model("model.onnx", x=shape)
    message = fail("qc-run", "model.onnx", "--data", data, *options)
    assert data in message
    return message


def test_colour_modes(photo):
    Path("in").mkdir()
    translucent = photo.copy()
    translucent.putalpha(photo.getchannel(0))
    for mode in "RGB", "L", "1", "P":
        photo.convert(mode).save(f"in/png-{mode}.png")
    translucent.save("in/alpha.PNG")
    translucent.convert("LA").save("in/grey-alpha.png")
    for mode in "RGB", "L":
        photo.convert(mode).save(f"in/jpeg-{mode}.JPG", "JPEG")
    Image.merge("CMYK", [*photo.split(), photo.convert("L")]).save("in/cmyk.jpg")
    photo.save("in/progressive.jpeg", progressive=True)
    photo.save("in/misnamed.jpg", "PNG")
    results = pixels("in")
    for path in Path("in").iterdir():
        with Image.open(path) as image:
            np.testing.assert_allclose(results[path.stem], image.convert("RGB"), atol=1)


def test_sixteen_bits_come_to_the_same_scale(rng):
    deep = rng.integers(0, 65536, (5, 7), np.uint16)
    Image.fromarray(deep).save("a.png")
    np.testing.assert_allclose(pixels("a.png")["a"][..., 0], deep / 257, atol=1)


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_exif_orientations(photo, extension):
    Path("in").mkdir()
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo.save(f"in/{orientation}.{extension}", exif=exif)
    results = pixels("in")
    assert len(results) == 8
    for name, actual in results.items():
        with Image.open(f"in/{name}.{extension}") as image:
            np.testing.assert_allclose(actual, ImageOps.exif_transpose(image), atol=1, err_msg=name)


@pytest.mark.parametrize(
    ("shape", "mode", "axes"),
    [
        (["n", 3, 32, 48], "RGB", (2, 0, 1)),
        ([1, 32, 48, 3], "RGB", (0, 1, 2)),
        ([3, 32, 48], "RGB", (2, 0, 1)),
        ([1, 1, 32, 48], "L", (0, 1)),
        ([1, 32, 48, 1], "L", (0, 1)),
        (["n", 32, 48], "L", (0, 1)),
    ],
)
def test_layout_and_colour_follow_the_input(photo, shape, mode, axes):
    photo.save("a.png")
    expected = np.transpose(photo.convert(mode), axes).reshape(
        [1 if d == "n" else d for d in shape]
    )
    actual = read("a.png", shape, "--preprocess=raw", dtype=np.uint8)["a"]
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)


IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--preprocess unit", lambda x: x / 255),
        ("--preprocess signed", lambda x: x / 127.5 - 1),
        ("--preprocess imagenet", lambda x: (x / 255 - IMAGENET[0]) / IMAGENET[1]),
        (
            "--preprocess imagenet --bgr",
            lambda x: ((x / 255 - IMAGENET[0]) / IMAGENET[1])[..., ::-1],
        ),
        ("--mean 127 --std 128", lambda x: (x - 127) / 128),
        ("--mean -1,2,3 --std 4,5,6 --bgr", lambda x: (x[..., ::-1] - [-1, 2, 3]) / [4, 5, 6]),
    ],
)
def test_normalization(photo, options, expected):
    photo.save("a.png")
    wanted = expected(np.asarray(photo, np.float64))
    np.testing.assert_allclose(read("a.png", [32, 48, 3], *options.split())["a"], wanted, atol=1e-5)
    printed = report("qc-run", "model.onnx", "--data", "a.png", *options.split())["input_ranges"]
    assert printed["x"] == pytest.approx({"min": wanted.min(), "max": wanted.max()}, abs=1e-5)


@pytest.mark.parametrize("size", [(12, 12), (19, 7), (36, 24), (31, 22), (100, 90), (47, 33)])
def test_stretching_is_antialiased_bilinear(photo, size):
    photo.save("a.png")
    actual = pixels("a.png", "--resize", f"{size[0]}x{size[1]}")["a"]
    expected = np.asarray(photo.resize(size, Image.Resampling.BILINEAR))
    # At the very edge qc repeats pixels, where Pillow shortens its filter.
    np.testing.assert_allclose(actual[1:-1, 1:-1], expected[1:-1, 1:-1], atol=3)
    assert np.abs(actual - expected).mean() < 1.5


@pytest.mark.parametrize(("fit", "oracle"), [("crop", ImageOps.fit), ("letterbox", ImageOps.pad)])
@pytest.mark.parametrize("size", [(24, 24), (24, 8)])
def test_fits(photo, fit, oracle, size):
    photo.save("a.png")
    actual = pixels("a.png", "--fit", fit, size=size[::-1])["a"]
    assert np.abs(actual - oracle(photo, size, Image.Resampling.BILINEAR)).mean() < 2


def test_a_free_side_keeps_the_proportions(photo):
    photo.save("a.png")
    assert pixels("a.png", size=(16, "w"))["a"].shape == (16, 24, 3)


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_truncated_images_are_refused(photo, extension):
    path = Path(f"a.{extension}")
    photo.save(path)
    whole = path.read_bytes()
    for size in 0, 3, 30, len(whole) // 2, len(whole) - 40:
        path.write_bytes(whole[:size])
        assert "image" in refusal(path.name, [1, 3, 8, 8], "--preprocess=unit")


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ([1, 3, 8, 8], "", "--preprocess"),
        ([1, 1, 8, 8], "--preprocess imagenet", "3 values, and the input has 1 channel"),
        ([1, 3, 8, 8], "--mean 0 --std 0", "not a positive"),
        ([1, 3, 8, 8], "--preprocess unit --resize 9x9", "--resize 9x9 does not fit"),
        ([1, 3, "h", "w"], "--preprocess unit --resize 99999x99999", "pixels"),
        ([4, 3, 8, 8], "--preprocess unit", "a batch of 4"),
        ([1, 784], "--preprocess unit", "is not an image"),
    ],
)
def test_requests_that_cannot_be_served(photo, shape, options, cause):
    photo.save("a.png")
    assert cause in refusal("a.png", shape, *options.split())


def test_image_options_are_not_silently_ignored():
    np.save("a.npy", np.zeros((1, 3, 8, 8), np.float32))
    assert "do not apply" in refusal("a.npy", [1, 3, 8, 8], "--preprocess=unit")
