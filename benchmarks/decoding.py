#!/usr/bin/env python3
"""Time greedy decoding in qc and in CTranslate2, both in int8.

Example:
    benchmarks/decoding.py --models build/models --data DIR --only distilgpt2

DistilGPT2 starts from one token, and Whisper from its prompt and the encoder's output for a clip.
The time is that of the 32 tokens after the fourth, so it leaves out what an engine does once for a
prompt or a clip. qc runs the same quantized files as accuracy.py.
"""

import argparse
import dataclasses
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ctranslate2
import numpy as np

from harness import cache, catalog, options
from harness.decoding import greedy_tokens
from harness.engine import Job, Mode, Runner
from harness.engines.ctranslate2 import CTranslate2, loading_options
from harness.engines.qc import Prebuilt, Qc
from harness.engines.qc_library import CompiledModel, CompiledPlayer
from harness.errors import BenchmarkError
from harness.makers import Request, speech
from harness.makers.text import load_tokenizer
from harness.race import Entrant, Lane, race, raise_failure
from harness.samples import Sample, SampleFolder, Tensor, write_samples
from harness.speed_report import processor_name
from harness.subject import Subject
from harness.table import print_table
from harness.trial import Trial

TOKENS = 32
# Each engine writes both numbers of tokens. Too few leave CTranslate2 no room for Whisper's prompt.
LENGTHS = (4, 4 + TOKENS)
INT8 = Mode("int8", "decoding")
HEARD = "last_hidden_state"


@dataclass(frozen=True)
class Decoder:
    tokenizer: str
    prompt: str
    listens: bool = False


DECODERS = {
    "distilgpt2": Decoder(catalog.GPT2.repository, "The"),
    "whisper-tiny-decoder": Decoder(speech.WHISPER, speech.WHISPER_PROMPT, listens=True),
}


@dataclass(frozen=True)
class Row:
    model: str
    threads: int
    qc_ms_per_token: float
    ctranslate2_ms_per_token: float


@dataclass
class QcDecoding(Prebuilt):
    length: int

    def load(self, job: Job, threads: int) -> Runner:
        library = CompiledModel(job.folder / "libnet.so", threads)
        player = CompiledPlayer(library, job.model, catalog.CATALOG[job.model.name].settings)

        def run(sample: Sample) -> Tensor:
            context = speech.whisper_context(sample)
            tokens = greedy_tokens(player, sample["prompt"].tolist(), context, int(sample["end"]))
            return np.fromiter(itertools.islice(tokens, self.length), np.float32)

        return run


@dataclass
class PeerDecoding(CTranslate2):
    length: int

    def load(self, job: Job, threads: int) -> Runner:
        listens = DECODERS[job.model.name].listens
        kind = ctranslate2.models.Whisper if listens else ctranslate2.Generator
        model = kind(**loading_options(job, threads))

        def run(sample: Sample) -> Tensor:
            if listens:
                (result,) = model.generate(
                    ctranslate2.StorageView.from_array(sample[HEARD]),
                    [sample["prompt"].tolist()],
                    beam_size=1,
                    max_length=2 * self.length,  # It keeps half for the prompt.
                    suppress_tokens=[-1, int(sample["end"])],
                )
            else:
                (result,) = model.generate_batch(
                    [sample["words"].tolist()],
                    min_length=self.length,
                    max_length=self.length,
                    include_prompt_in_result=False,
                )
            (tokens,) = result.sequences_ids
            if len(tokens) != self.length:
                raise BenchmarkError(f"it wrote {len(tokens)} tokens, not {self.length}")
            return np.array(tokens, np.float32)

        return run


def write_start(trial: Trial) -> SampleFolder:
    """One sample, with all that decoding starts from. Neither engine may write the `end` token."""
    decoder = DECODERS[trial.model.name]
    tokenizer = load_tokenizer(decoder.tokenizer)
    prompt = tokenizer.encode(decoder.prompt, add_special_tokens=False)
    sample = {
        "prompt": np.array(prompt.ids),
        "words": np.array(prompt.tokens),
        "end": np.array(tokenizer.token_to_id("<|endoftext|>")),
    }
    if decoder.listens:
        sample |= next(speech.whisper_encodings(Request(trial.model, trial.data, "held-out", 1)))
    return write_samples(trial.folder("decoding"), [sample])


def ms_per_token(lanes: Sequence[Lane]) -> float:
    short, long = lanes
    return (long.median_ms - short.median_ms) / TOKENS


def measure(path: Path, arguments: argparse.Namespace) -> list[Row]:
    model = catalog.open_model(path)
    trial = Trial(model, arguments.data, arguments.work, max(arguments.threads))
    subject = Subject(trial, Qc(arguments.bin, arguments.reuse_quantized))
    start = write_start(trial)
    ours = Job(model, INT8, start, subject.library.parent)
    theirs = cache.plan_job(arguments.work, CTranslate2(), INT8, model, start)
    entrants = [Entrant(QcDecoding(length), ours) for length in LENGTHS]
    entrants += [Entrant(PeerDecoding(length), theirs) for length in LENGTHS]
    entrants[-1].build()
    rows = []
    for threads in arguments.threads:
        lanes = race(
            entrants, start, None, threads=threads, rounds=arguments.rounds, all_modes=True
        )
        raise_failure(entrants)
        rows.append(Row(model.name, threads, ms_per_token(lanes[:2]), ms_per_token(lanes[2:])))
    return rows


def main() -> int:
    parser = options.common_parser(__doc__)
    options.add_timing(parser, rounds=3)
    arguments = parser.parse_args()
    paths = options.chosen_models(arguments, DECODERS)
    rows = [row for path in paths for row in measure(path, arguments)]
    if arguments.json:
        print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))
        return 0
    print(f"Processor: {processor_name()}\nMedian time for a token, in ms.\n")
    cells = [
        (
            row.model,
            str(row.threads),
            f"{row.qc_ms_per_token:.2f}",
            f"{row.ctranslate2_ms_per_token:.2f}",
            f"{row.ctranslate2_ms_per_token / row.qc_ms_per_token:.2f}x",
        )
        for row in rows
    ]
    print_table(("model", "threads", "qc", "CTranslate2", "qc's speed-up"), cells, text_columns=1)
    return 0


if __name__ == "__main__":
    options.run_main(main)
