"""A compiled causal language model: it scores with `score`, and generates with `prefill` and `decode`."""

import functools
import importlib.util
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from . import _plain_generation
from ._arrays import is_array, to_numpy
from ._decoding import Decoder, Text
from ._errors import Error, UsageError, require, with_help
from ._interface import ModuleSignature
from ._model_files import ModelFiles
from ._runtimes import Program, entry_point


class GenerativeModel:
    """What causal and encoder-decoder models share."""

    #: The tokens that the cache holds.
    capacity: int

    def __init__(self, decoder: Decoder, files: ModelFiles, gives_torch: bool) -> None:
        self._decoder, self._files, self._gives_torch = decoder, files, gives_torch
        self.capacity = decoder.capacity

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The one that the model was exported with, and its chat template. None if it had none."""
        if "tokenizer.json" not in self._files.texts:
            return None
        return require("_saved_tokenizer", "transformers", "the tokenizer").tokenizer_of(self._files)

    @functools.cached_property
    def generation_config(self) -> Any:
        """The model's own, which `generate` follows by default. It may be changed or replaced."""
        return with_transformers("`generation_config`").generation_config_of(self._files)


class LanguageModel(GenerativeModel):
    """A compiled causal language model, and the cache of one text."""

    #: The tokens that one call of `prefill` takes.
    prefill_length: int

    def __init__(self, program: Program, files: ModelFiles | None = None, gives_torch: bool = False) -> None:
        """With `gives_torch` a call returns what the model of Transformers does, and otherwise an array."""
        files = files or ModelFiles()
        prefill, decode = (program.function(entry_point(program.names, name)) for name in ("prefill", "decode"))
        # A module that does not say has keys as its first state.
        capacity = files.cache_length or int(decode.inputs[2].shape[2])
        super().__init__(Decoder(decode, prefill, capacity), files, gives_torch)
        self.prefill_length = self._decoder.prefill_length
        self._score = program.function("score") if "score" in program.names else None
        self.reset()

    def __call__(self, input_ids: Any, attention_mask: Any = None) -> Any:
        """The logits at every position, as the model gives them. Those at padding are zeros."""
        ids, is_token = tokens_and_mask(input_ids, attention_mask)
        logits = np.zeros((*ids.shape, self._decoder.vocabulary), np.float32)
        for number, (row, mask) in enumerate(zip(ids, is_token, strict=True)):
            logits[number, mask] = self._scored(row[mask].tolist())
        return with_transformers("this model").causal_output(logits) if self._gives_torch else logits

    def generate(
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        *,
        inputs: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> Any:
        """Each row of `input_ids` and its continuation, which also stops when the cache is full.

        The options are those of `generate` in Transformers, where the first argument is `inputs`. Without that
        package they are `max_new_tokens` and `temperature`.
        """
        if (input_ids is None) == (inputs is None):
            raise UsageError("`generate` takes the prompt as `input_ids`, once")
        ids, is_token = tokens_and_mask(inputs if input_ids is None else input_ids, attention_mask)
        check_counts(options)
        if options.get("max_new_tokens") == 0:
            return ids.astype(np.int64)
        if not has_transformers():
            settings = self._files.settings("generation_config.json")
            return _plain_generation.generate(self._decoder, settings, ids, is_token, seed, **options)
        generation = with_transformers("`generate`")
        stand_in = generation.CausalStandIn(self._decoder)
        if attention_mask is not None or not is_token.all():
            options["attention_mask"] = is_token.astype(np.int64)
        return generation.generate(self, stand_in, ids.astype(np.int64), seed, options)

    @property
    def position(self) -> int:
        """The tokens that `feed` has put in the cache."""
        return self._text.position

    def reset(self) -> None:
        """Forgets the text so far."""
        self._text = Text(self._decoder)

    def feed(self, ids: Sequence[int]) -> np.ndarray:
        """Adds `ids` to the text, and gives the logits of the token after them."""
        return self._text.feed(ids)

    def teacher_forced(self, ids: Sequence[int], prompt_length: int) -> np.ndarray:
        """Through the cache: a row of logits after the first `prompt_length` of `ids`, and one after each other."""
        return Text(self._decoder).teacher_forced(ids, prompt_length)

    def _scored(self, ids: list[int]) -> np.ndarray:
        if self._score is None:
            return self.teacher_forced(ids, 1)
        window = int(self._score.inputs[0].shape[1])
        self._decoder.check_tokens(ids, max(window, self.capacity))
        # No token sees those after it, so any may fill the window.
        (logits,) = self._score(np.resize(np.array(ids, np.int32), (1, window)))
        opening = np.asarray(logits)[0, : len(ids)]
        return opening if len(ids) <= window else np.concatenate([opening, self.teacher_forced(ids, window + 1)])


def is_language_model(functions: Mapping[str, ModuleSignature], files: ModelFiles) -> bool:
    if functions.keys() - {"score"} != {"prefill", "decode"}:
        return False
    needed = {"input_ids", "position"} if files.cache_length else {"input_ids", "position", "key_0"}
    for function in ("prefill", "decode"):
        signature = functions[function]
        if not needed <= {name for aliases in signature.argument_names for name in aliases}:
            return False
        if len(signature.argument_names) != 1 + len(signature.result_names):
            message = f"`{function}` takes more than tokens, a position and the state"
            raise Error(with_help(message, "pass `weights` to `quantize` or `convert`, and compile the result"))
    return True


def has_transformers() -> bool:
    return all(importlib.util.find_spec(package) for package in ("transformers", "torch"))


def with_transformers(purpose: str) -> ModuleType:
    return require("_generation", "transformers", purpose)


def check_counts(options: Mapping[str, Any]) -> None:
    for name in ("max_new_tokens", "temperature"):
        if isinstance(options.get(name), int | float) and options[name] < 0:
            raise UsageError(f"`{name}` cannot be negative")


def tokens_and_mask(input_ids: Any, attention_mask: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both as a batch of rows. `input_ids` may be all that a tokenizer has given."""
    if isinstance(input_ids, Mapping) and "input_ids" in input_ids and attention_mask is None:
        input_ids, attention_mask = input_ids["input_ids"], input_ids.get("attention_mask")
    try:
        ids = np.atleast_2d(to_numpy(input_ids) if is_array(input_ids) else input_ids)
    except ValueError:
        advice = "pass `padding=True` to the tokenizer, and its `attention_mask` with them"
        raise Error(with_help("the rows of `input_ids` differ in length", advice)) from None
    if ids.ndim != 2 or ids.dtype.kind not in "iu":
        message = f"`input_ids` must be rows of integers, not {ids.dtype} of shape {ids.shape}"
        raise Error(with_help(message, "pass what the tokenizer gives"))
    if attention_mask is None:
        return ids, np.ones(ids.shape, bool)
    mask = np.atleast_2d(to_numpy(attention_mask)) != 0
    if mask.shape != ids.shape:
        raise Error(f"`attention_mask` has the shape {mask.shape}, but `input_ids` has {ids.shape}")
    return ids, mask
