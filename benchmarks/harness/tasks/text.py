"""Tasks on text: sentiment, the likeness of two sentences, and predicting the next token."""

import csv
import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from harness import catalog
from harness.makers import Request
from harness.makers.text import Text, encoder_inputs, load_tokenizer, sentences, token_step
from harness.samples import Tensor
from harness.streams import Player
from harness.tasks.task import Answers, Classification, Limit, Scores, Task, only_output

PASSAGES = 16
# Longer than the streams that calibrate the model, as a user's text may be.
PASSAGE_TOKENS = 128


def sentence_runner(request: Request, player: Player) -> Callable[[str], Tensor]:
    text = catalog.CATALOG[request.model.name].make
    assert isinstance(text, Text)
    encode = load_tokenizer(text.repository).encode
    return lambda words: only_output(player, encoder_inputs(request.model, encode(words).ids))[0]


class Sentiment(Classification):
    name = "SST-2 accuracy, %"

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[int]:
        run = sentence_runner(request, players[0])
        return (int(run(sentence).argmax()) for sentence in sentences(request))

    def labels(self, request: Request) -> Answers:
        return list(map(int, sentences(request, "label")))


def sentence_pairs(request: Request) -> list[list[str]]:
    """Each row has two sentences, and how alike people found them."""
    with (request.data / "text" / "stsb-dev.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


class Likeness(Task):
    name = "STS-B Spearman"
    limit = Limit(0.003)

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[float]:
        run = sentence_runner(request, players[0])
        for *pair, _ in sentence_pairs(request):
            first, second = (run(sentence).mean(axis=0) for sentence in pair)
            yield float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))

    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        from scipy.stats import spearmanr  # Imported late because it is slow.

        rated = [float(row[2]) for row in sentence_pairs(request)[: len(in_float)]]
        return Scores(float(spearmanr(in_float, rated)[0]), float(spearmanr(in_qc, rated)[0]))


class Perplexity(Task):
    name = "perplexity"
    limit = Limit(0.02, lower_is_better=True, relative=True)

    def answers(self, request: Request, players: Sequence[Player]) -> Iterator[float]:
        """The mean surprise at each passage's tokens."""
        (player,) = players
        passages = dataclasses.replace(request, count=PASSAGES)
        for ids in catalog.GPT2.cuts(passages, PASSAGE_TOKENS):
            player.restart()
            surprises = []
            for token, following in itertools.pairwise(ids):
                logits = only_output(player, token_step(token)).ravel()
                logits -= logits.max()
                surprises.append(math.log(np.exp(logits).sum()) - float(logits[following]))
            yield statistics.fmean(surprises)

    def score(self, request: Request, in_float: Answers, in_qc: Answers) -> Scores:
        before, after = (math.exp(statistics.fmean(answers)) for answers in (in_float, in_qc))
        return Scores(before, after, f"{after / before - 1:+.2%}")
