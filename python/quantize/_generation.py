"""Generates through Transformers, whose `generate` runs on a stand-in that calls the compiled functions.

Transformers is told that there is no cache, so it passes whole texts. `Batch` finds the state that each goes on from.
"""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import CausalLMOutputWithPast

from ._arrays import is_array, to_numpy
from ._decoding import Batch, Decoder, Row, Text
from ._errors import Error, UsageError
from ._model_files import ModelFiles
from ._plain_generation import NEW_TOKENS

#: The options that need what the module does not have, and what that is.
UNAVAILABLE = {
    "a cache of Transformers": (
        "cache",
        "past_key_values",
        "cache_params",
        "cache_implementation",
        "cache_config",
        "prefill_chunk_size",
    ),
    "a cache that can take tokens back": (
        "assistant_model",
        "assistant_early_exit",
        "prompt_lookup_num_tokens",
        "use_mtp",
    ),
    "a second cache": ("guidance_scale", "negative_prompt_ids"),
    "the model's inner values": (
        "inputs_embeds",
        "encoder_outputs",
        "output_attentions",
        "output_hidden_states",
        "return_token_timestamps",
        "penalty_alpha",
        "dola_layers",
    ),
}

#: The logit of a token that is not to be chosen. It is finite, since a processor may rule out the one that is.
UNLIKELY = -1e4


def generation_config_of(files: ModelFiles) -> Any:
    config = transformers.GenerationConfig.from_dict(files.settings("generation_config.json"))
    # These chose how the float model kept its cache.
    config.cache_implementation = config.cache_config = config.prefill_chunk_size = None
    return config


def causal_output(logits: np.ndarray) -> Any:
    return CausalLMOutputWithPast(logits=torch.from_numpy(logits))


class Search(transformers.StoppingCriteriaList):  # type: ignore[misc]
    """One run of greedy search, sampling or beam search. It also ends a row whose cache is full."""

    def __init__(self, criteria: Sequence[Any], decoder: Decoder, pad_token: int | None) -> None:
        super().__init__(criteria)
        self.decoder, self.pad_token, self.batch = decoder, pad_token, Batch()
        #: For each row of the last step.
        self.is_full: list[bool] = []
        self.has_ended: list[bool] = []

    def __call__(self, input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> torch.Tensor:
        # Beam search asks about several candidates for each row, which need not go on.
        candidates = len(input_ids) // len(self.is_full)
        ends = super().__call__(input_ids, scores, **kwargs) | torch.tensor(self.is_full).repeat_interleave(candidates)
        if candidates == 1:
            self.has_ended = [earlier or now for earlier, now in zip(self.has_ended, ends.tolist(), strict=True)]
        return ends

    def next_logits(self, rows: list[Row], new_text: Callable[[Row], Text]) -> np.ndarray:
        """A row that has ended stays in the batch, and gets padding without a call."""
        capacity = self.decoder.capacity
        if self.is_full:
            self.has_ended = [ended or full for ended, full in zip(self.has_ended, self.is_full, strict=True)]
        else:
            self.has_ended = [False] * len(rows)
        self.is_full = [len(row.tokens) >= capacity for row in rows]
        running = [row for row, ended in zip(rows, self.has_ended, strict=True) if not ended]
        logits = self.batch.next_logits(running, new_text)
        return np.stack([logits[row] if row in logits else self.padding_logits(row) for row in rows])

    def padding_logits(self, row: Row) -> np.ndarray:
        """Transformers pads a row itself only if the model has an end token."""
        token = row.tokens[-1] if self.pad_token is None else self.pad_token
        return np.where(np.arange(self.decoder.vocabulary) == token, 0, UNLIKELY).astype(np.float32)


class StandIn:
    """What `generate` needs of a model, to go in front of a class of Transformers."""

    device, dtype = torch.device("cpu"), torch.float32
    compiled_decoder: Decoder
    search: Search

    def _get_stopping_criteria(self, generation_config: Any, *args: Any, **kwargs: Any) -> Search:
        """Transformers calls this once for each search."""
        criteria = super()._get_stopping_criteria(generation_config, *args, **kwargs)  # type: ignore[misc]
        self.search = Search(criteria, self.compiled_decoder, generation_config.pad_token_id)
        return self.search

    def prepare_inputs_for_generation(self, input_ids: torch.Tensor, **kwargs: Any) -> Any:
        """Without what a model's own method does for its cache."""
        return transformers.GenerationMixin.prepare_inputs_for_generation(self, input_ids, **kwargs)


class CausalStandIn(StandIn, transformers.PreTrainedModel, transformers.GenerationMixin):  # type: ignore[misc]
    def __init__(self, decoder: Decoder) -> None:
        super().__init__(transformers.PreTrainedConfig(vocab_size=decoder.vocabulary, attn_implementation="eager"))
        self.compiled_decoder = decoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **others: Any) -> Any:
        refuse_arguments(others)
        rows = rows_of(input_ids, attention_mask, [None] * len(input_ids))
        return causal_output(self.search.next_logits(rows, lambda _: Text(self.compiled_decoder))[:, None])


def rows_of(ids: torch.Tensor, mask: torch.Tensor | None, sources: Sequence[Hashable]) -> list[Row]:
    is_token = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask != 0
    return [Row(tuple(row[own].tolist()), source) for row, own, source in zip(ids, is_token, sources, strict=True)]


def refuse_arguments(others: Mapping[str, Any]) -> None:
    """Transformers hands the model whatever it does not know itself."""
    for name, value in others.items():
        if value is not None and value is not False and name not in ("return_dict", "tokenizer"):
            raise UsageError(f"the compiled model takes no `{name}`")


def generate(model: Any, stand_in: Any, inputs: np.ndarray, seed: int | None, options: Mapping[str, Any]) -> Any:
    """`model` is the compiled one. Tokens come as an array, and the dict that an option may ask for as it is."""
    keywords = {name: as_tensor(value) for name, value in options.items() if value is not None}
    given = keywords.pop("generation_config", None)
    config = stand_in.generation_config = effective_config(model.generation_config, given, keywords)
    refuse_unavailable(config, keywords)
    if (keywords.get("stop_strings") or config.stop_strings or keywords.get("token_healing")) and model.tokenizer:
        keywords.setdefault("tokenizer", model.tokenizer)

    with ExitStack() as stack:
        if seed is not None:
            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(seed)
        try:
            output = stand_in.generate(as_tensor(inputs), **keywords)
        except Error:
            raise
        except ValueError as cause:
            raise UsageError(str(cause)) from cause
    return output.numpy() if torch.is_tensor(output) else output


def as_tensor(value: Any) -> Any:
    """A number stays one."""
    return torch.tensor(to_numpy(value)) if is_array(value) and len(value.shape) > 0 else value


def effective_config(own: Any, given: Any, keywords: dict[str, Any]) -> Any:
    """The `given` settings, with the model's `own` where they say nothing. Takes out the `keywords` that it settles."""
    config = copy.deepcopy(own if given is None else given)
    config.update(**own.to_dict(), defaults_only=True, allow_custom_entries=True)
    # The module's own cache is always used, which changes no token.
    keywords.pop("use_cache", None)
    config.use_cache = False

    if "max_new_tokens" in keywords:
        config.max_length = None
    elif "max_length" in keywords or (given is not None and given.max_length and not given.max_new_tokens):
        config.max_new_tokens = None
    elif config.max_new_tokens is None and config.max_length is None:
        config.max_new_tokens = NEW_TOKENS

    temperature = keywords.get("temperature")
    if temperature == 0:
        del keywords["temperature"]
        keywords["do_sample"] = False
    elif temperature is not None:
        keywords.setdefault("do_sample", True)
    return config


def refuse_unavailable(config: Any, keywords: Mapping[str, Any]) -> None:
    for need, names in UNAVAILABLE.items():
        for name in names:
            value = keywords.get(name, getattr(config, name, None))
            if value is not None and value is not False:
                raise UsageError(f"`{name}` needs {need}, which a compiled model does not have")
