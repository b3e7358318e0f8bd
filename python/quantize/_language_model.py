"""Generates text with the `prefill` and `decode` functions of a causal language model."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import is_array, to_numpy
from ._errors import Error, UsageError, with_help
from ._interface import ModuleSignature
from ._runtimes import Program, entry_point


class LanguageModel:
    """A compiled causal language model, and the cache of one text."""

    #: The tokens that the cache holds, and those that one call of `prefill` takes.
    capacity: int
    prefill_length: int
    #: The tokens that the cache holds now.
    position: int

    def __init__(
        self,
        program: Program,
        end_tokens: Collection[int] = (),
        to_output: Callable[[np.ndarray], Any] = np.asarray,
        pad_token: int | None = None,
    ) -> None:
        """`to_output` makes of logits what a call returns."""
        entries = (entry_point(program.names, name) for name in ("prefill", "decode"))
        self._prefill, self._decode = map(program.function, entries)
        ids, _, *self._cache_types = self._prefill.inputs
        self.prefill_length, self.capacity = int(ids.shape[1]), int(self._cache_types[0].shape[2])
        self._end_tokens, self._to_output, self._pad_token = end_tokens, to_output, pad_token
        self.reset()

    def __call__(self, input_ids: Any, attention_mask: Any = None) -> Any:
        """The logits at every position, as the model gives them. Those at padding are zeros."""
        ids, is_token = tokens_and_mask(input_ids, attention_mask)
        rows = [self.teacher_forced(row[own].tolist(), 1) for row, own in zip(ids, is_token, strict=True)]
        logits = np.zeros((*ids.shape, rows[0].shape[-1]), rows[0].dtype)
        logits[is_token] = np.concatenate(rows)
        return self._to_output(logits)

    def generate(
        self,
        input_ids: Any,
        attention_mask: Any = None,
        *,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> np.ndarray:
        """Each row of `input_ids` and its continuation, which stops at an end token or when the cache is full.

        A `temperature` of 0 takes the likeliest token. A shorter row is filled with the pad token, or without one
        with its last token.
        """
        ids, is_token = tokens_and_mask(input_ids, attention_mask)
        if max_new_tokens < 0 or temperature < 0:
            raise UsageError("`max_new_tokens` and `temperature` cannot be negative")
        random, rows = np.random.default_rng(seed), []
        for row, own in zip(ids, is_token, strict=True):
            self.reset()
            tokens = self.continuation(self.feed(row[own].tolist()), temperature, random)
            rows.append([*row, *itertools.islice(tokens, max_new_tokens)])
        longest = max(map(len, rows))
        for row in rows:
            row += [row[-1] if self._pad_token is None else self._pad_token] * (longest - len(row))
        return np.array(rows, np.int64)

    def reset(self) -> None:
        """Forgets the text so far."""
        self.position = 0
        self._cache = [np.zeros(tuple(map(int, own.shape)), own.dtype) for own in self._cache_types]

    def feed(self, ids: Sequence[int]) -> np.ndarray:
        """The logits of the token after `ids`. Whole chunks go through `prefill`, and the rest through `decode`."""
        if not 0 < len(ids) <= self.capacity - self.position:
            raise Error(f"got {len(ids)} tokens, and the cache has room for 1 to {self.capacity - self.position}")
        while len(ids) > 0:
            is_chunk = len(ids) >= self.prefill_length
            function, count = (self._prefill, self.prefill_length) if is_chunk else (self._decode, 1)
            inputs = [np.array([own], np.int32) for own in (ids[:count], self.position)]
            logits, *self._cache = function.step(*inputs, *self._cache)
            # The logits are the first to tell the size of the vocabulary. A compiled lookup takes any index.
            if strays := [id for id in ids if not 0 <= id < logits.shape[-1]]:
                raise Error(f"got the token {strays[0]}, and the model has {logits.shape[-1]} tokens")
            ids, self.position = ids[count:], self.position + count
        return np.array(np.asarray(logits)[0])

    def teacher_forced(self, ids: Sequence[int], prompt_length: int) -> np.ndarray:
        """A row of logits after the first `prompt_length` of `ids`, and one after each that follows."""
        if len(ids) > self.capacity:
            raise Error(f"got {len(ids)} tokens, and the cache has room for 1 to {self.capacity}")
        self.reset()
        return np.stack([self.feed(ids[:prompt_length]), *(self.feed([token]) for token in ids[prompt_length:])])

    def continuation(self, logits: np.ndarray, temperature: float, random: np.random.Generator) -> Iterator[int]:
        """Tokens, up to an end token or a full cache. `logits` are those of the first."""
        while True:
            token = int(np.argmax(logits + temperature * random.gumbel(size=logits.shape) if temperature else logits))
            yield token
            if self.position == self.capacity or token in self._end_tokens:
                return
            logits = self.feed([token])


def has_prefill_and_decode(functions: Mapping[str, ModuleSignature]) -> bool:
    if functions.keys() != {"prefill", "decode"}:
        return False
    for signature in functions.values():
        names = {name for aliases in signature.argument_names for name in aliases}
        if not {"input_ids", "position", "key_0"} <= names:
            return False
    return True


def tokens_and_mask(input_ids: Any, attention_mask: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both as a batch of rows."""
    ids = np.atleast_2d(to_numpy(input_ids) if is_array(input_ids) else input_ids)
    if ids.ndim != 2 or ids.dtype.kind not in "iu":
        message = f"`input_ids` must be rows of integers, not {ids.dtype} of shape {ids.shape}"
        raise Error(with_help(message, "pass what the tokenizer gives"))
    if attention_mask is None:
        return ids, np.ones(ids.shape, bool)
    mask = np.atleast_2d(to_numpy(attention_mask)) != 0
    if mask.shape != ids.shape:
        raise Error(f"`attention_mask` has the shape {mask.shape}, but `input_ids` has {ids.shape}")
    return ids, mask
