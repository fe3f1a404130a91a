"""Tasks on whole clips of speech: transcribing them, and telling speech from silence."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from harness.decoding import greedy_tokens
from harness.makers import Request, speech
from harness.makers.text import load_tokenizer
from harness.streams import Player
from harness.tasks.task import Answers, Limit, Scores, Task, percent_equal

MAX_TRANSCRIPT_TOKENS = 128
SPEECH_THRESHOLD = 0.5


def word_errors(heard: Sequence[str], said: Sequence[str]) -> int:
    """The fewest insertions, deletions and substitutions that turn one into the other."""
    row = list(range(len(said) + 1))
    for count, word in enumerate(heard, 1):
        above, row = row, [count]
        for index, right in enumerate(said):
            row.append(min(row[index] + 1, above[index + 1] + 1, above[index] + (word != right)))
    return row[-1]


class Transcription(Task):
    name = "word error rate, %"
    limit = Limit(1, lower_is_better=True)
    helpers = (speech.WHISPER_ENCODER,)

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[str]:
        """By greedy decoding, with no timestamps."""
        encoder, decoder = players
        tokenizer = load_tokenizer(speech.WHISPER)
        prompt = tokenizer.encode(speech.WHISPER_PROMPT, add_special_tokens=False).ids
        end = tokenizer.token_to_id("<|endoftext|>")  # All the tokens after it are special.
        for features in speech.whisper_features(request):
            heard = speech.whisper_context(encoder.step(features))
            tokens = greedy_tokens(decoder, prompt, heard, choices=end + 1)
            text = itertools.takewhile(lambda token: token != end, tokens)
            yield tokenizer.decode(list(itertools.islice(text, MAX_TRANSCRIPT_TOKENS)))

    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        # Imported late because it is slow.
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

        normalize = EnglishTextNormalizer({})
        said, before, after = (
            [normalize(text).split() for text in texts]
            for texts in (speech.transcripts(request)[: len(in_float)], in_float, in_qc)
        )
        words = sum(map(len, said))
        return Scores(
            100 * sum(map(word_errors, before, said)) / words,
            100 * sum(map(word_errors, after, said)) / words,
            f"{words} words; {sum(map(word_errors, after, before))} differ from float",
        )


class VoiceActivity(Task):
    name = "decisions kept, %"
    limit = Limit(1)

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[list[bool]]:
        for sound in speech.clips(request):
            (chances,) = players[0].results(speech.silero_stream(sound)).values()
            yield np.ravel(chances >= SPEECH_THRESHOLD).tolist()

    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        before, after = (list(itertools.chain(*clips)) for clips in (in_float, in_qc))
        return Scores(100, percent_equal(before, after), f"of {len(before)}")
