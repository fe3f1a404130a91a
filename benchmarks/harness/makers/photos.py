"""Labelled photos, preprocessed in one place so that every engine sees the same numbers."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness.errors import BenchmarkError
from harness.makers import Request, list_files
from harness.samples import Sample, Tensor, digest_files


@dataclass(frozen=True)
class Pixels:
    """How a model wants an image: stretched to a size, then (pixel - mean) / std in 1xCxHxW."""

    size: tuple[int, int]
    mean: float | tuple[float, ...]
    std: float | tuple[float, ...]
    channels: Literal["RGB", "BGR", "L"] = "RGB"

    def tensor(self, image: Image.Image) -> Tensor:
        image = image.convert("L" if self.channels == "L" else "RGB")
        pixels = np.atleast_3d(np.asarray(image.resize(self.size, Image.Resampling.BILINEAR)))
        if self.channels == "BGR":
            pixels = pixels[..., ::-1]
        normalized = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(normalized.transpose(2, 0, 1)[np.newaxis], np.float32)

    def __call__(self, request: Request) -> "Photos":
        """The first photos of the split, in name order."""
        paths = photo_files(request)[: request.count]
        return Photos(tuple(paths), request.model.input_name, self)


@dataclass(frozen=True)
class Photos:
    paths: tuple[Path, ...]
    input_name: str
    pixels: Pixels

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Sample]:
        for path in self.paths:
            with Image.open(path) as photo:
                yield {self.input_name: self.pixels.tensor(photo)}

    def digest(self) -> str:
        return digest_files(self.paths)


def photo_files(request: Request) -> list[Path]:
    folder = "calibration" if request.split == "calibration" else "evaluation"
    return list_files(request.data / "photos" / folder, ".jpg", ".jpeg", ".png")


def read_labels(data: Path, photos: Photos) -> NDArray[np.int64]:
    table = data / "photos" / "labels.csv"
    with table.open(newline="") as file:
        try:
            labels = {row["file"]: int(row["label"]) for row in csv.DictReader(file)}
        except (KeyError, TypeError, ValueError) as error:
            raise BenchmarkError(f"{table} must have the columns file,label") from error
    for path in photos.paths:
        if path.name not in labels:
            raise BenchmarkError(f"{table} has no label for {path.name}")
    return np.array([labels[path.name] for path in photos.paths], np.int64)
