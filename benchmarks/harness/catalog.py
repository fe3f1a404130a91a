"""Every model that the benchmarks use: how its samples are made, and what qc must be told."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import BenchmarkError
from harness.makers import Maker, Request, files, rendered, speech
from harness.makers.photos import Pixels
from harness.makers.text import MAX_TOKENS, Text
from harness.models import Model, read_model
from harness.samples import SPLITS, Samples, Split, write_samples
from harness.settings import Settings

TIMED_TOKENS = 128


@dataclass(frozen=True)
class Entry:
    make: Maker
    settings: Settings = field(default_factory=Settings)
    calibration_samples: int = 200
    held_out_samples: int = 64
    transformer: bool = False


def text_encoder(
    tokenizer: str, held_out: int, batch: str = "batch", sequence: str = "sequence"
) -> Entry:
    settings = Settings({batch: 1, sequence: (1, MAX_TOKENS)})
    return Entry(Text(tokenizer), settings, held_out_samples=held_out, transformer=True)


def decoder(make: Maker, layers: int, streams: int) -> Entry:
    entries = [f"{layer}.{half}" for layer in range(layers) for half in ("key", "value")]
    settings = Settings(
        {"batch": 1, "sequence": 1, "past": (0, MAX_TOKENS - 1)},
        state={f"present.{entry}": f"past_key_values.{entry}" for entry in entries},
    )
    return Entry(make, settings, streams, streams // 2, transformer=True)


CNNS = ("resnet18", "resnet50", "mobilenetv2", "mobilenetv3-large", "efficientnet-b0")
CLASSIFIERS = (*CNNS, "vit-b")
TIMED = (*CLASSIFIERS, "minilm", "bert-base")

IMAGENET = Pixels((224, 224), (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
BERT = "google-bert/bert-base-uncased"
GPT2 = Text("distilbert/distilgpt2")

CATALOG = {
    # Made by scripts/fetch-models.
    **dict.fromkeys(CNNS, Entry(IMAGENET)),
    "vit-b": Entry(Pixels((224, 224), 127.5, 127.5), held_out_samples=32, transformer=True),
    "minilm": text_encoder("Xenova/all-MiniLM-L6-v2", 64, "batch_size", "sequence_length"),
    "distilbert-sst2": text_encoder(BERT, 128),
    "bert-base": text_encoder(BERT, 32),
    "distilgpt2": decoder(GPT2.streams, layers=6, streams=16),
    "whisper-tiny-encoder": Entry(
        speech.whisper_features, calibration_samples=16, held_out_samples=8, transformer=True
    ),
    "whisper-tiny-decoder": decoder(speech.whisper_streams, layers=4, streams=4),
    # In the data folder's models/.
    "ultraface": Entry(Pixels((320, 240), 127, 128)),
    "fastestdet": Entry(Pixels((352, 352), 0, 255, "BGR")),
    "super-resolution": Entry(Pixels((224, 224), 0, 255, "L"), Settings({"batch_size": 1})),
    # It gives two probabilities a sample, so one doubtful sample among a few would decide its SQNR.
    "ocr-direction": Entry(
        rendered.lines_of_text, Settings(shapes={"x": (1, 3, 48, 192)}), held_out_samples=256
    ),
    "mnist": Entry(rendered.digits),
    "magika": Entry(files.file_ends, Settings(shapes={"bytes": (1, 2048)})),
    "silero-vad": Entry(
        speech.silero_streams,
        Settings(
            shapes={"input": (1, 576), "state": (2, 1, 128)},
            consts={"sr": speech.RATE},
            state={"stateN": "state"},
        ),
        calibration_samples=20,
        held_out_samples=20,
    ),
    "dtln": Entry(
        speech.dtln_streams,
        Settings(state={"tf_op_layer_stack_2": "input_3"}),
        calibration_samples=10,
        held_out_samples=10,
    ),
}


def find_models(
    models: Path, data: Path, known: Iterable[str], only: Sequence[str] | None
) -> list[Path]:
    """The files of the models asked for, or of all the known ones that are present."""
    known = list(known)
    folders = (models, data / "models")
    candidates = (folder / f"{name}.onnx" for name in known for folder in reversed(folders))
    paths = {path.stem: path for path in candidates if path.exists()}
    for name in only or ():
        if name not in known:
            raise BenchmarkError(f"unknown model '{name}'; choose from {', '.join(known)}")
        if name not in paths:
            raise BenchmarkError(f"no {name}.onnx in {folders[0]} or {folders[1]}")
    if not paths:
        raise BenchmarkError(f"no known model in {models}; run: scripts/fetch-models -o {models}")
    return [paths[name] for name in only or paths]


def timed_sizes(name: str, tokens: int = TIMED_TOKENS) -> dict[str, int]:
    """The size of each of a model's named dimensions, with `tokens` for one that has a range."""
    dims = CATALOG[name].settings.dims
    return {dim: size if isinstance(size, int) else tokens for dim, size in dims.items()}


def open_model(path: Path) -> Model:
    model = read_model(path, CATALOG[path.stem].transformer)
    return dataclasses.replace(model, sizes=timed_sizes(model.name))


def write_splits(
    model: Model, data: Path, folder: Path, calibration_samples: int | None = None
) -> None:
    """Write FOLDER/calibration/, FOLDER/held-out/, and qc's options in FOLDER/flags.txt."""
    entry = CATALOG[model.name]
    counts = (calibration_samples or entry.calibration_samples, entry.held_out_samples)
    for split, count in zip(SPLITS, counts, strict=True):
        write_samples(folder / split, entry.make(Request(model, data, split, count)))
    (folder / "flags.txt").write_text(" ".join(entry.settings.flags(model)) + "\n")


def timed_samples(model: Model, data: Path, split: Split, count: int, work: Path) -> Samples:
    """Samples that all have the shape at which the model is timed."""
    make, request = CATALOG[model.name].make, Request(model, data, split, count)
    if isinstance(make, Pixels):
        return make(request)
    assert isinstance(make, Text)
    length = model.input_shape[1]
    folder = work / model.name / f"{split}-{count}x{length}"
    return write_samples(folder, make.passages(request, length))
