"""Labelled photos, preprocessed in one place so that every engine sees the same numbers."""

import csv
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness.errors import BenchmarkError
from harness.models import Model

Tensor = NDArray[np.float32]

IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
IMAGENET_STD = np.array([58.395, 57.12, 57.375], np.float32)


@dataclass(frozen=True)
class Photos:
    """Yields 1x3xHxW tensors, stretched and normalized like qc's `--preprocess imagenet`."""

    paths: tuple[Path, ...]
    width: int
    height: int

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Tensor]:
        for path in self.paths:
            with Image.open(path) as photo:
                size = (self.width, self.height)
                pixels = photo.convert("RGB").resize(size, Image.Resampling.BILINEAR)
            normalized = (np.asarray(pixels, np.float32) - IMAGENET_MEAN) / IMAGENET_STD
            yield np.ascontiguousarray(normalized.transpose(2, 0, 1)[np.newaxis], np.float32)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            digest.update(path.read_bytes())
        return digest.hexdigest()


def find_photos(data: Path, split: str, model: Model, limit: int | None) -> Photos:
    """The first `limit` photos of DATA/photos/SPLIT, in name order."""
    folder = data / "photos" / split
    paths = sorted(p for p in folder.glob("*") if p.suffix.lower() in {".jpg", ".jpeg", ".png"})
    if not paths:
        raise BenchmarkError(f"no JPEG or PNG file in {folder}")
    height, width = model.input_shape[2:]
    return Photos(tuple(paths[:limit]), width, height)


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
