"""Token sequences: sentences of mixed length, passages of one length, and a decoder's streams."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import BenchmarkError
from harness.makers import Request
from harness.models import Model
from harness.samples import SPLITS, Sample

MAX_TOKENS = 256
DECODER_STEPS = 64


def load_tokenizer(repository: str) -> Any:  # noqa: ANN401
    # Imported late because the image benchmarks do without them.
    import huggingface_hub
    import tokenizers

    file = huggingface_hub.hf_hub_download(repository, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(file)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_column(table: Path, column: str) -> list[str]:
    with table.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        if column not in (rows.fieldnames or ()):
            raise BenchmarkError(f"{table} has no column '{column}'")
        return [row[column] for row in rows]


def sentences(request: Request, column: str = "sentence") -> list[str]:
    name = "sst2-calibration.tsv" if request.split == "calibration" else "sst2-dev.tsv"
    return read_column(request.data / "text" / name, column)


def paragraphs(request: Request) -> list[str]:
    """The split's half of the running text, without the headings."""
    text = (request.data / "text" / "wikitext2-valid.txt").read_text(encoding="utf-8")
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "="]
    half = len(lines) // 2
    return lines[half * SPLITS.index(request.split) :][:half]


def encoder_inputs(model: Model, ids: Sequence[int], padding: int = 0) -> Sample:
    padded = np.pad(np.array([ids], np.int64), ((0, 0), (0, padding)))
    arrays = {
        "input_ids": padded,
        "attention_mask": (np.arange(padded.size) < len(ids)).astype(np.int64)[np.newaxis],
        "token_type_ids": np.zeros_like(padded),
    }
    return {name: arrays[name] for name in model.inputs}


def token_step(token: int) -> Sample:
    return {"input_ids": np.array([[token]], np.int64)}


@dataclass(frozen=True)
class Text:
    """Inputs for a model that uses the tokenizer of a Hugging Face repository."""

    repository: str

    def __call__(self, request: Request) -> Iterator[Sample]:
        """Sentences, with a paragraph for one in eight, and padding after one in four."""
        tokenizer = load_tokenizer(self.repository)
        tokenizer.enable_truncation(MAX_TOKENS)
        texts = zip(sentences(request), itertools.cycle(paragraphs(request)))
        for index, (sentence, paragraph) in enumerate(itertools.islice(texts, request.count)):
            ids = tokenizer.encode(paragraph if index % 8 == 7 else sentence).ids
            padding = min(len(ids) // 2, MAX_TOKENS - len(ids)) if index % 4 == 1 else 0
            yield encoder_inputs(request.model, ids, padding)

    def passages(self, request: Request, length: int) -> Iterator[Sample]:
        """Running text that fills `length` tokens, with no padding."""
        return (encoder_inputs(request.model, ids) for ids in self.cuts(request, length))

    def streams(self, request: Request) -> Iterator[Sample]:
        """Running text, one token at each step."""
        for ids in self.cuts(request, DECODER_STEPS):
            yield {"input_ids": np.array(ids, np.int64).reshape(-1, 1, 1)}

    def cuts(self, request: Request, length: int) -> Iterator[list[int]]:
        tokenizer = load_tokenizer(self.repository)
        tokenizer.enable_truncation(length)
        # Far enough apart to differ in subject, and joined so that short ones fill the length.
        lines = paragraphs(request)
        texts = (" ".join(lines[start : start + 8]) for start in range(0, len(lines), 8))
        cuts = (tokenizer.encode(text).ids for text in texts)
        return itertools.islice((ids for ids in cuts if len(ids) == length), request.count)
