"""Greedy decoding, one token at each step."""

from collections.abc import Iterator, Sequence

from harness.makers.text import token_step
from harness.samples import Sample
from harness.streams import Player


def greedy_tokens(
    decoder: Player, prompt: Sequence[int], context: Sample, choices: int
) -> Iterator[int]:
    """The likeliest of the first `choices` tokens, again and again."""
    decoder.restart()
    *known, token = prompt
    for earlier in known:
        decoder.step(token_step(earlier) | context)
    while True:
        (logits,) = decoder.step(token_step(token) | context).values()
        token = int(logits.ravel()[:choices].argmax())
        yield token
