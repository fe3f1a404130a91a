#!/usr/bin/env python3
"""Train the example CNN on Fashion-MNIST and write it out with its samples.

Needs Debian's dataset-fashion-mnist, and torch, onnx and pillow. Takes a few minutes on one core.
"""

import argparse
import csv
import gzip
import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

SEED = 0
SIDE = 28
CLASSES = 10
EPOCHS = 3
BATCH_SIZE = 64
PEAK_LEARNING_RATE = 4e-3
CALIBRATION_SAMPLES = 100
EVALUATION_SAMPLES = 300


@dataclass(frozen=True)
class Split:
    name: str
    pixels: NDArray[np.uint8]
    labels: NDArray[np.uint8]

    def batches(self, order: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Images in 0..1, as qc's `--preprocess unit` gives them, with their labels."""
        images = torch.tensor(self.pixels).unsqueeze(1) / 255
        labels = torch.tensor(self.labels, dtype=torch.long)
        return [(images[rows], labels[rows]) for rows in order.split(BATCH_SIZE)]


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read a gzipped IDX file of bytes: a 4-byte tag ending in the rank, the shape, the data."""
    content = gzip.decompress(path.read_bytes())
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def read_split(dataset: Path, name: str, prefix: str) -> Split:
    pixels = read_idx(dataset / f"{prefix}-images-idx3-ubyte.gz")
    labels = read_idx(dataset / f"{prefix}-labels-idx1-ubyte.gz")
    return Split(name, pixels, labels)


def convolution(inputs: int, outputs: int, kernel: int = 3, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    )


class FashionNet(nn.Module):
    """About 4 million multiply-adds, in the kinds of layer that larger vision models use."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16)
        self.widen1 = convolution(16, 32)
        self.dense = convolution(32, 32)
        self.widen2 = convolution(32, 64)
        self.depthwise = convolution(64, 64, groups=64)
        self.pointwise = convolution(64, 64, kernel=1)
        self.classifier = nn.Linear(64 * (SIDE // 4) ** 2, CLASSES)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = torch.max_pool2d(self.stem(image).relu(), 2)
        x = self.widen1(x).relu()
        x = torch.max_pool2d((x + self.dense(x)).relu(), 2)
        x = self.widen2(x).relu()
        x = (x + self.pointwise(self.depthwise(x).relu())).relu()
        logits: torch.Tensor = self.classifier(x.flatten(1))
        return logits


def train(network: nn.Module, split: Split) -> None:
    steps = EPOCHS * math.ceil(len(split.labels) / BATCH_SIZE)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LEARNING_RATE, steps)
    network.train()
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for images, labels in split.batches(torch.randperm(len(split.labels))):
            loss = nn.functional.cross_entropy(network(images), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}", flush=True)


def accuracy(network: nn.Module, split: Split, count: int) -> float:
    """Top-1 on the split's first `count` samples."""
    network.eval()
    with torch.no_grad():
        batches = split.batches(torch.arange(count))
        return sum(int((network(x).argmax(1) == labels).sum()) for x, labels in batches) / count


def export(network: nn.Module, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 1, SIDE, SIDE),),
            path,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,  # Leaves batch normalization for qc to fold.
        )


def write_samples(split: Split, count: int, folder: Path) -> list[tuple[str, int]]:
    """Write the split's first `count` images, and return each file's name and label."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(count):
        name = f"{split.name}-{index:03}.png"
        Image.fromarray(split.pixels[index]).save(folder / name, optimize=True)
        rows.append((name, int(split.labels[index])))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    if not arguments.dataset.is_dir():
        parser.error(f"no folder {arguments.dataset}; run: apt-get install dataset-fashion-mnist")

    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # Sums, and so the weights, depend on the thread count.
    training = read_split(arguments.dataset, "train", prefix="train")
    test = read_split(arguments.dataset, "test", prefix="t10k")

    network = FashionNet()
    train(network, training)
    for count in (len(test.labels), EVALUATION_SAMPLES):
        print(f"top-1 on {count} test images: {accuracy(network, test, count):.1%}")

    rows = write_samples(training, CALIBRATION_SAMPLES, arguments.output / "calibration")
    rows += write_samples(test, EVALUATION_SAMPLES, arguments.output / "evaluation")
    with (arguments.output / "labels.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("file", "label"), *rows])
    export(network, arguments.output / "model.onnx")


if __name__ == "__main__":
    main()
