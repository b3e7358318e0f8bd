"""Feeds tokens to the functions of a language model, and keeps the state that each text has reached."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import Error
from ._runtimes import Function


class Decoder:
    """Its functions take tokens, the position of the first, the state, and then what an encoder has given."""

    def __init__(self, decode: Function, prefill: Function | None, capacity: int) -> None:
        self.decode, self.prefill, self.capacity = decode, prefill or decode, capacity
        self.prefill_length = int(self.prefill.inputs[0].shape[1])
        logits, *state = decode.results
        self.vocabulary = int(logits.shape[-1])
        self.state_types = decode.inputs[2 : 2 + len(state)]

    def check_tokens(self, ids: Sequence[int], room: int) -> None:
        if not 0 < len(ids) <= room:
            raise Error(f"got {len(ids)} tokens, and the cache has room for 1 to {room}")
        # A compiled lookup takes any index.
        if strays := [id for id in ids if not 0 <= id < self.vocabulary]:
            raise Error(f"got the token {strays[0]}, and the model has {self.vocabulary} tokens")


class Text:
    """The state after the tokens of one text."""

    def __init__(self, decoder: Decoder, encoded: Sequence[Any] = ()) -> None:
        self.decoder, self.encoded, self.position = decoder, encoded, 0
        self.state = [np.zeros(tuple(map(int, own.shape)), own.dtype) for own in decoder.state_types]

    def feed(self, ids: Sequence[int]) -> np.ndarray:
        """The logits of the token after `ids`.

        Whole chunks go through `prefill`, and the rest through `decode`, since padding would stay in a recurrent state.
        """
        decoder = self.decoder
        decoder.check_tokens(ids, decoder.capacity - self.position)
        while len(ids) > 0:
            is_chunk = len(ids) >= decoder.prefill_length
            function, count = (decoder.prefill, decoder.prefill_length) if is_chunk else (decoder.decode, 1)
            inputs = [np.array([own], np.int32) for own in (ids[:count], self.position)]
            logits, *self.state = function.step(*inputs, *self.state, *self.encoded)
            ids, self.position = ids[count:], self.position + count
        return np.array(np.asarray(logits)[0])

    def teacher_forced(self, ids: Sequence[int], prompt_length: int) -> np.ndarray:
        """A row of logits after the first `prompt_length` of `ids`, and one after each that follows."""
        self.decoder.check_tokens(ids, self.decoder.capacity - self.position)
        return np.stack([self.feed(ids[:prompt_length]), *(self.feed([token]) for token in ids[prompt_length:])])

    def fork(self) -> "Text":
        """A call may overwrite the state that it is given, so each continuation needs its own."""
        twin = copy.copy(self)
        twin.state = [np.asarray(tensor).copy() for tensor in self.state]
        return twin


@dataclass(frozen=True)
class Row:
    """One row of a batch, without its padding."""

    tokens: tuple[int, ...]
    #: Stands for the encoder's input, if there is one.
    source: Hashable = None

    def parent(self) -> "Row":
        return Row(self.tokens[:-1], self.source)


class Batch:
    """The texts of the last step of a search. A row that adds one token to any of them goes on from its state.

    So beams need no reordering, and rows that are the same are computed once.
    """

    def __init__(self) -> None:
        self.texts: dict[Row, Text] = {}

    def next_logits(self, rows: Sequence[Row], new_text: Callable[[Row], Text]) -> dict[Row, np.ndarray]:
        parents, self.texts = self.texts, {}
        children = Counter(row.parent() for row in set(rows))
        logits = {}
        for row in dict.fromkeys(rows):
            text = parents.get(row.parent())
            children[row.parent()] -= 1
            if text is None:
                text = new_text(row)
            elif children[row.parent()] > 0:
                text = text.fork()
            logits[row] = text.feed(row.tokens[text.position :])
            self.texts[row] = text
        return logits
