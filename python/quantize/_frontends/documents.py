"""The samples of a causal language model, as the rows of JSON Lines that the library reads: one for each document."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import is_array
from .._errors import Error, log, with_help
from .._language_model import tokens_and_mask
from .._native import InputFile
from .._samples import SampleSet, as_numpy, is_text
from .files import texts_in

#: The library holds the rows in memory and uses only some of their tokens, so about this much of a larger set is read.
MOST_CHARACTERS = 2_000_000
#: How many times as much a set with a length may give.
OVERRUN = 8
PARAGRAPH_CHARACTERS = 200

Row = dict[str, Any]


@dataclass
class Documents:
    """Writes sets of samples for a model with `vocabulary` tokens."""

    vocabulary: int
    bos_token: int | None
    #: Whether any row so far needs a tokenizer.
    has_text: bool = False

    def file_of(self, samples: SampleSet) -> InputFile:
        # The first item may be a heading, so each is taken to be a paragraph at the least.
        item_length = max(len(self.lines_of(samples.name, 0, samples.first)), PARAGRAPH_CHARACTERS)
        most_items = math.ceil(MOST_CHARACTERS / item_length) if samples.can_spread else None
        if most_items and most_items < samples.count:
            log.info(f"{most_items} of the {samples.count} items of `{samples.name}` are read, which is plenty")
        parts, length = [], 0
        for number, item in samples.spread(most_items):
            parts.append(self.lines_of(samples.name, number, item))
            # An endless set of empty strings must end too.
            length += len(parts[-1]) + 1
            # Items that are spread may be longer than the first, and the last of them count as much.
            if length >= MOST_CHARACTERS * (OVERRUN if most_items else 1):
                log.info(f"`{samples.name}` is read only up to item {number}, which is plenty")
                break
        if not any(parts):
            raise Error(f"`{samples.name}` holds no text")
        return InputFile.in_memory(f"{samples.name}.jsonl", "".join(parts).encode(errors="replace"))

    def lines_of(self, name: str, number: int, item: Any) -> str:
        try:
            rows = self.rows_of(item)
            self.has_text |= any("input_ids" not in row for row in rows)
            return "".join(json.dumps(row, ensure_ascii=False, default=plain) + "\n" for row in rows)
        except (Error, UnicodeDecodeError) as error:
            raise Error(f"{name}[{number}]: {error}") from None

    def rows_of(self, item: Any) -> list[Row]:
        """An item is one document, or a batch of them."""
        if isinstance(item, Mapping):
            return self.rows_of_fields({key: value for key, value in item.items() if value is not None})
        if is_conversation(item):
            return [{"messages": item}]
        if isinstance(item, tuple | list) and item and all(isinstance(own, Mapping) for own in item):
            return [row for own in item for row in self.rows_of(own)]
        if is_text(item):
            return [{"text": text} for text in texts_in(item) if text.strip()]
        # `(inputs, labels)`, as a data loader gives it.
        if isinstance(item, tuple | list) and item and (is_array(item[0]) or isinstance(item[0], Mapping)):
            return self.rows_of(item[0])
        return self.token_rows(item, None)

    def rows_of_fields(self, fields: Mapping[str, Any]) -> list[Row]:
        if "input_ids" in fields:
            return self.token_rows(fields["input_ids"], fields.get("attention_mask"))
        if "messages" in fields:
            conversations = batch_of(fields["messages"])
            if not all(map(is_conversation, conversations)):
                raise Error("`messages` must be a list of dicts, each with a `role` and its `content`")
            return [{"messages": messages} for messages in conversations]
        if "prompt" in fields and "completion" in fields:
            prompts, completions = batch_of(fields["prompt"]), batch_of(fields["completion"])
            if len(prompts) != len(completions):
                raise Error(f"it has {len(prompts)} prompts, but {len(completions)} completions")
            return [
                {"prompt": prompt, "completion": answer} for prompt, answer in zip(prompts, completions, strict=True)
            ]
        if "text" in fields and is_text(fields["text"]):
            return self.rows_of(fields["text"])
        message = f"it has no text, but {', '.join(map(repr, fields)) or 'nothing'}"
        raise Error(with_help(message, "give it `text`, `messages`, `prompt` and `completion`, or `input_ids`"))

    def token_rows(self, input_ids: Any, attention_mask: Any) -> list[Row]:
        """Without their padding."""
        ids, is_token = tokens_and_mask(as_numpy(input_ids), as_numpy(attention_mask))
        if strays := ids[is_token & ((ids < 0) | (ids >= self.vocabulary))].tolist():
            raise Error(f"it holds the token {strays[0]}, and the model has {self.vocabulary} tokens")
        # If a row starts with it, so does each of its windows.
        bos = {} if self.bos_token is None else {"bos_token_id": self.bos_token}
        return [{"input_ids": row[own].tolist(), **bos} for row, own in zip(ids, is_token, strict=True) if own.any()]


def is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and not isinstance(value, str | bytes) and len(value) > 0


def is_conversation(value: Any) -> bool:
    return is_list(value) and all(isinstance(message, Mapping) and "role" in message for message in value)


def batch_of(value: Any) -> list[Any]:
    """A string or a conversation, or several."""
    return list(value) if is_list(value) and not is_conversation(value) else [value]


def plain(value: Any) -> Any:
    """What JSON has no form for."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return value.decode()
    if not hasattr(value, "tolist"):
        raise Error(f"it holds a value of type {type(value).__name__}, where text is expected")
    return value.tolist()
