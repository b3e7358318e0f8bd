"""Generates text where Transformers is not installed: the likeliest token, or one drawn at a temperature."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ._decoding import Decoder, Text
from ._errors import UsageError, warn, with_help

#: How many tokens are generated if nothing says.
NEW_TOKENS = 64

#: Settings of a model that are followed here, or that do not bear on the tokens.
KNOWN_SETTINGS = ("_token_id", "_version", "_from_model_config", "use_cache", "cache_implementation", "max_new_tokens")

ADVICE = "install quantize with its extra [transformers]"


def generate(
    decoder: Decoder,
    settings: Mapping[str, Any],
    ids: np.ndarray,
    is_token: np.ndarray,
    seed: int | None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    **others: Any,
) -> np.ndarray:
    """`settings` are those of the model's generation_config.json."""
    if others:
        raise UsageError(with_help(f"`{next(iter(others))}` needs Transformers", ADVICE))
    if ignored := [f"`{name}`" for name, value in settings.items() if value and not name.endswith(KNOWN_SETTINGS)]:
        warn(with_help(f"without Transformers, the model's settings {', '.join(ignored)} are not followed", ADVICE))
    most = max_new_tokens or settings.get("max_new_tokens") or NEW_TOKENS
    end_tokens = special_tokens(settings, "eos")

    random, rows = np.random.default_rng(seed), []
    for row, mask in zip(ids, is_token, strict=True):
        tokens = continuation(Text(decoder), row[mask].tolist(), end_tokens, temperature or 0.0, random)
        rows.append([*row, *itertools.islice(tokens, most)])

    longest = max(map(len, rows))
    for row in rows:
        # As in Transformers, an end token stands in for a pad token.
        filler = [*special_tokens(settings, "pad"), *end_tokens, row[-1]][0]
        row += [filler] * (longest - len(row))
    return np.array(rows, np.int64)


def continuation(
    text: Text, prompt: list[int], end_tokens: Collection[int], temperature: float, random: np.random.Generator
) -> Iterator[int]:
    """Tokens, up to an end token or a full cache."""
    logits = text.feed(prompt)
    while True:
        token = int(np.argmax(logits + temperature * random.gumbel(size=logits.shape) if temperature else logits))
        yield token
        if text.position == text.decoder.capacity or token in end_tokens:
            return
        logits = text.feed([token])


def special_tokens(settings: Mapping[str, Any], kind: str) -> list[int]:
    ids = settings.get(f"{kind}_token_id")
    return [] if ids is None else [id for id in np.ravel(ids).tolist() if id >= 0]
