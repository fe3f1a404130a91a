"""Images of digits and of lines of text, drawn with the font that comes with Pillow."""

import random
from collections.abc import Iterator

from PIL import Image, ImageDraw, ImageFilter, ImageFont

from harness.makers import Request
from harness.makers.photos import Pixels
from harness.makers.text import sentences
from harness.samples import Sample

DIGIT = Pixels((28, 28), 0, 255, "L")
LINE = Pixels((192, 48), 127.5, 127.5, "BGR")


def digits(request: Request) -> Iterator[Sample]:
    """White on black, in varied sizes, weights and slants."""
    chance = random.Random(request.split)
    for index in range(request.count):
        image = Image.new("L", (112, 112))
        ImageDraw.Draw(image).text(
            (chance.randint(50, 62), chance.randint(50, 62)),
            str(index % 10),
            fill=255,
            font=ImageFont.load_default(chance.randint(80, 104)),
            anchor="mm",
            stroke_width=chance.randint(0, 3),
        )
        yield {request.model.input_name: DIGIT.tensor(image.rotate(chance.uniform(-15, 15)))}


def lines_of_text(request: Request) -> Iterator[Sample]:
    """Dark on light, with every other one upside down.

    They are short and blurred, since a model that is sure of every answer hides its errors.
    """
    chance = random.Random(request.split)
    for index, sentence in enumerate(sentences(request)[: request.count]):
        paper = tuple(chance.randint(170, 255) for _ in range(3))
        ink = tuple(chance.randint(0, 90) for _ in range(3))
        image = Image.new("RGB", LINE.size, paper)
        font = ImageFont.load_default(chance.randint(24, 38))
        text = sentence[: chance.randint(2, 10)]
        ImageDraw.Draw(image).text((4, 24), text, fill=ink, font=font, anchor="lm")
        image = image.filter(ImageFilter.GaussianBlur(chance.uniform(0, 3)))
        yield {request.model.input_name: LINE.tensor(image.rotate(180 * (index % 2)))}
