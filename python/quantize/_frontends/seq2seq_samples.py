"""Reads the samples of an encoder-decoder model: the encoder's input, and the tokens that the decoder is fed."""

import functools
import inspect
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
import transformers

from .._arrays import TensorType, is_float
from .._errors import Error, UsageError, log, option_name, summary_of, with_help
from .._language_model import tokens_and_mask
from .._samples import as_numpy, as_sample_set, is_path, is_text
from .causal import own_tokenizer, sample_paths
from .files import texts_in

SUFFIXES = (".txt", ".jsonl", ".npy", ".npz")

#: Without `limit`, so many samples are read. The float model may have to generate from each.
MOST_SAMPLES = 128
#: The most that it generates for one.
MOST_OWN_TOKENS = 128
#: In `labels`, it marks padding.
NO_LABEL = -100


@dataclass
class Sample:
    #: As messages name it.
    place: str
    #: Tokens without padding, or features.
    input: np.ndarray
    #: Of features.
    mask: np.ndarray | None = None
    #: From the decoder's start token on. None if the sample gives none.
    target: np.ndarray | None = None


class SampleReader:
    def __init__(self, model: Any, tokenizer: Any, most_tokens: int) -> None:
        """Inputs of more than `most_tokens` are cut."""
        self.model, self.given_tokenizer, self.most_tokens = model, tokenizer, most_tokens
        # As `generate` finds it.
        self.input_name = getattr(getattr(model, "encoder", None), "main_input_name", model.main_input_name)
        self.takes_tokens = self.input_name == "input_ids"
        #: The axes of one row of features, once they are known.
        self.row_rank: int | None = None

    @functools.cached_property
    def tokenizer(self) -> Any:
        """One of Transformers. None if none is given, and the model has none beside it."""
        given = self.given_tokenizer
        if given is None:
            given = own_tokenizer(self.model, is_needed=False)
        return None if given is None else loaded_tokenizer(given)

    def read(self, name: str, given: Any, limit: int | None) -> list[Sample]:
        if paths := sample_paths(given):
            given = [row for path in paths for row in items_at(path)]
        items = as_sample_set(name, given)
        most = int(limit or MOST_SAMPLES)
        rows = (sample for number, item in items.spread(most) for sample in self.samples_in(f"{name}[{number}]", item))
        # Without a length there may be no end to them.
        samples = list(rows if items.can_spread else itertools.islice(rows, most))
        if limit is None and max(len(samples), items.count) > most:
            log.info(f"{most} samples of `{name}` are read; `limit` asks for more")
        count = min(most, len(samples))
        return [samples[step * len(samples) // count] for step in range(count)]

    def samples_in(self, place: str, item: Any) -> list[Sample]:
        try:
            if isinstance(item, tuple | list) and len(item) == 1 and not is_text(item):
                item = item[0]
            if not isinstance(item, Mapping):
                item = {"text": item} if is_text(item) else {self.input_name: item}
            inputs, targets = self.inputs_in(item), self.targets_in(item)
            if targets is not None and len(targets) != len(inputs):
                raise Error(f"it has {len(inputs)} inputs, but {len(targets)} targets")
        except Error as error:
            raise type(error)(f"{place}: {error}") from None
        samples = []
        for row, (values, mask) in enumerate(inputs):
            own_place = f"{place}[{row}]" if len(inputs) > 1 else place
            samples.append(Sample(own_place, values, mask, None if targets is None else targets[row]))
        return samples

    def inputs_in(self, item: Mapping[str, Any]) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """Each row, and its mask."""
        if self.input_name not in item:
            text = item.get("text", item.get("prompt"))
            if not self.takes_tokens or not is_text(text):
                keys = "`input_ids`, `text` or `prompt`" if self.takes_tokens else f"`{self.input_name}`"
                message = f"the model takes {keys}, but it has {', '.join(map(repr, item))}"
                raise Error(with_help(message, "pass what the model's processor gives"))
            return [(row, None) for row in self.tokenized(text=texts_in(text), max_length=self.most_tokens)]

        values, mask = as_numpy(item[self.input_name]), as_numpy(item.get("attention_mask"))
        if self.takes_tokens:
            rows = checked_rows(values, mask, self.model.get_encoder().get_input_embeddings().weight)
            return [(row[: self.most_tokens], None) for row in rows]
        if not isinstance(values, np.ndarray) or not is_float(values.dtype):
            raise Error(f"`{self.input_name}` must be an array of floats")
        self.row_rank = self.row_rank or self.rank_of_row(values)
        if values.ndim == self.row_rank:
            return [(values, mask)]
        return [(row, None if mask is None else mask[number]) for number, row in enumerate(values)]

    def targets_in(self, item: Mapping[str, Any]) -> list[np.ndarray] | None:
        table = self.model.get_output_embeddings().weight
        if "decoder_input_ids" in item:
            mask = as_numpy(item.get("decoder_attention_mask"))
            return checked_rows(as_numpy(item["decoder_input_ids"]), mask, table)
        if "labels" in item:
            labels, _ = tokens_and_mask(as_numpy(item["labels"]), None)
            return list(map(self.with_start_token, checked_rows(labels, labels != NO_LABEL, table)))
        if is_text(item.get("completion")):
            return list(map(self.with_start_token, self.tokenized(text_target=texts_in(item["completion"]))))
        return None

    def tokenized(self, max_length: int | None = None, **texts: list[str]) -> list[np.ndarray]:
        if self.tokenizer is None:
            advice = f"pass {option_name('tokenizer')}, or token ids in place of text"
            raise UsageError(with_help("the model does not say where its tokenizer is", advice))
        rows = self.tokenizer(**texts, truncation=max_length is not None, max_length=max_length).input_ids
        table = self.model.get_output_embeddings() if "text_target" in texts else self.model.get_input_embeddings()
        return [checked_rows(np.array(row, np.int64), None, table.weight)[0] for row in rows]

    def with_start_token(self, labels: np.ndarray) -> np.ndarray:
        if shifted := getattr(self.model, "prepare_decoder_input_ids_from_labels", None):
            return np.append(shifted(torch.tensor(labels[None]).long())[0].numpy(), labels[-1])
        start = self.model.generation_config.decoder_start_token_id
        return labels if start is None or labels[0] == start else np.append(start, labels)

    def tensors(self, values: np.ndarray, mask: np.ndarray | None = None) -> dict[str, torch.Tensor]:
        """A batch of one row, as the float model takes it."""
        dtype = torch.long if self.takes_tokens else self.model.dtype
        tensors = {self.input_name: torch.tensor(values[None]).to(self.model.device, dtype)}
        if mask is not None:
            tensors["attention_mask"] = torch.tensor(mask[None]).to(self.model.device, torch.long)
        return tensors

    def encoded(self, values: np.ndarray, mask: np.ndarray | None = None) -> torch.Tensor:
        return self.model.get_encoder()(**self.tensors(values, mask), return_dict=True)[0]

    def rank_of_row(self, values: np.ndarray) -> int:
        """`values` is a batch or one row. The encoder tells which."""
        causes = []
        for row in (values[0], values):
            try:
                self.encoded(row)
                return int(row.ndim)
            except MemoryError:
                raise
            except Exception as cause:
                causes.append(cause)
        message = f"the encoder fails on {TensorType.of(values)}\n  {summary_of(causes[0])}"
        raise Error(with_help(message, "pass what the model's processor gives")) from causes[0]

    def reads_mask(self, features: np.ndarray, shape: tuple[int, ...]) -> bool:
        """Whisper takes one, and ignores it."""
        if "attention_mask" not in inspect.signature(type(self.model).forward).parameters:
            return False
        first_half = np.broadcast_to(np.arange(shape[-1]) <= shape[-1] // 2, shape)
        return not torch.equal(self.encoded(features, first_half), self.encoded(features))

    def own_output(self, sample: Sample, cache_length: int) -> np.ndarray:
        """What the float model generates, with the tokens that it starts from."""
        lengths = {"max_length": min(cache_length, MOST_OWN_TOKENS) + 1, "max_new_tokens": None, "min_length": 0}
        greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "return_dict_in_generate": True}
        try:
            output = self.model.generate(**self.tensors(sample.input, sample.mask), **lengths, **greedy)
        except MemoryError:
            raise
        except Exception as cause:
            message = f"{sample.place}: the model fails to generate\n  {summary_of(cause)}"
            raise Error(with_help(message, "give the samples `labels`")) from cause
        return np.asarray(output["sequences"][0].cpu())


def checked_rows(ids: Any, mask: Any, table: torch.Tensor) -> list[np.ndarray]:
    """Without their padding. Each token must have a row in `table`."""
    ids, is_token = tokens_and_mask(ids, mask)
    if strays := ids[is_token & ((ids < 0) | (ids >= len(table)))].tolist():
        raise Error(f"it holds the token {strays[0]}, and the model has {len(table)} tokens")
    if not is_token.any(1).all():
        raise Error("it has a row without tokens")
    return [row[own] for row, own in zip(ids, is_token, strict=True)]


def loaded_tokenizer(given: Any) -> Any:
    if isinstance(given, transformers.PreTrainedTokenizerBase):
        return given
    if hasattr(given, "to_str"):
        return transformers.PreTrainedTokenizerFast(tokenizer_object=given)
    if not is_path(given):
        raise UsageError(f"`tokenizer` is a path or a Hugging Face tokenizer, not {type(given).__name__}")
    file = Path(given, "tokenizer.json") if Path(given).is_dir() else Path(given)
    try:
        if Path(given, "tokenizer_config.json").is_file():
            return transformers.AutoTokenizer.from_pretrained(given)
        return transformers.PreTrainedTokenizerFast(tokenizer_file=str(file.resolve(strict=True)))
    # The package `tokenizers` raises no finer kind.
    except Exception as cause:
        raise Error(f"cannot load the tokenizer at {given}: {summary_of(cause)}") from cause


def items_at(path: Path) -> list[Any]:
    """Each line of text is one, and so is each file of arrays."""
    if path.is_dir():
        return [item for file in sorted(path.iterdir()) if file.suffix in SUFFIXES for item in items_at(file)]
    if path.suffix not in SUFFIXES:
        advice = f"pass a file that ends in one of {', '.join(SUFFIXES)}, or a folder of those"
        raise UsageError(with_help(f"cannot read samples from {path}", advice))
    try:
        if path.suffix == ".npy":
            return [np.load(path, mmap_mode="r")]
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return [dict(arrays)]
        lines = [line for line in path.read_text("utf-8").split("\n") if line.strip()]
        return list(map(json.loads, lines)) if path.suffix == ".jsonl" else lines
    except (OSError, ValueError, EOFError, BadZipFile) as cause:
        raise Error(f"cannot read samples from {path}: {summary_of(cause)}") from None
