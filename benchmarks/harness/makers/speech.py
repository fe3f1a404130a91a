"""Inputs of speech models, from clips at 16 kHz."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness.engines.onnxruntime import open_session
from harness.errors import BenchmarkError
from harness.makers import Request, list_files
from harness.makers.text import load_tokenizer, read_column
from harness.samples import SPLITS, Sample, Tensor

RATE = 16000
STREAM_SECONDS = 4
WHISPER = "openai/whisper-tiny"
WHISPER_ENCODER = "whisper-tiny-encoder"
WHISPER_PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
# Few, because each step of a stream holds a copy of the encoder's keys and values: 18 MB.
WHISPER_STEPS = 24


def clip_files(request: Request) -> list[Path]:
    """Clips spread over the split's half of the folder. Their names start with the speaker."""
    paths = list_files(request.data / "speech", ".flac")
    half = len(paths) // 2
    step = max(1, half // request.count)
    return paths[half * SPLITS.index(request.split) :][:half:step][: request.count]


def clips(request: Request) -> Iterator[Tensor]:
    import soundfile  # Imported late because the other benchmarks do without it.

    for path in clip_files(request):
        sound, rate = soundfile.read(path, dtype="float32")
        if rate != RATE or sound.ndim != 1:
            raise BenchmarkError(f"{path} must be one channel at {RATE} Hz")
        yield sound


def frames(sound: Tensor, size: int, hop: int) -> Tensor:
    """Overlapping frames of a sound, with silence before it."""
    padded = np.pad(sound, (size - hop, 0))
    return sliding_window_view(padded, size)[::hop]


def clip_starts(request: Request) -> Iterator[Tensor]:
    return (sound[: STREAM_SECONDS * RATE] for sound in clips(request))


def silero_stream(sound: Tensor) -> Sample:
    return {"input": frames(sound, 576, 512).reshape(-1, 1, 576)}


def silero_streams(request: Request) -> Iterator[Sample]:
    return map(silero_stream, clip_starts(request))


def dtln_streams(request: Request) -> Iterator[Sample]:
    for sound in clip_starts(request):
        magnitudes = np.abs(np.fft.rfft(frames(sound, 512, 128)))
        yield {request.model.input_name: magnitudes.astype(np.float32).reshape(-1, 1, 1, 257)}


def whisper_features(request: Request) -> Iterator[Sample]:
    import transformers  # Imported late because it is slow.

    extract = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    for sound in clips(request):
        features = extract(sound, sampling_rate=RATE, return_tensors="np").input_features
        yield {"input_features": features}


def transcripts(request: Request) -> list[str]:
    table = request.data / "speech" / "transcripts.tsv"
    texts = dict(zip(read_column(table, "file"), read_column(table, "text"), strict=True))
    return [texts[path.name] for path in clip_files(request)]


def whisper_encodings(request: Request) -> Iterator[Sample]:
    """The float encoder's outputs for each clip. The request is the decoder's."""
    encoder = open_session(request.model.path.with_stem(WHISPER_ENCODER), threads=1)
    names = [output.name for output in encoder.get_outputs()]
    for features in whisper_features(request):
        yield dict(zip(names, encoder.run(None, features), strict=True))


def whisper_context(encoding: Sample) -> Sample:
    """The keys and values among the encoder's outputs, by the decoder's names for them."""
    return {
        name.replace("present", "past_key_values"): array
        for name, array in encoding.items()
        if name.startswith("present")
    }


def whisper_streams(request: Request) -> Iterator[Sample]:
    """The start of each clip's transcript, one token at each step."""
    tokenizer = load_tokenizer(WHISPER)
    for transcript, encoding in zip(transcripts(request), whisper_encodings(request), strict=True):
        text = f"{WHISPER_PROMPT} {transcript.capitalize()}."
        ids = tokenizer.encode(text, add_special_tokens=False).ids[:WHISPER_STEPS]
        yield {"input_ids": np.array(ids, np.int64).reshape(-1, 1, 1)} | {
            name: np.broadcast_to(array, (len(ids), *array.shape))
            for name, array in whisper_context(encoding).items()
        }
