"""Exports a Hugging Face causal language model as one module with `prefill`, `decode` and `score`.

The first two take `input_ids`, the `position` of the first of them, and the state (`key_0`, `value_0`, ...). They
return the logits of the last position, and the state. `score` takes `input_ids` from position 0, and returns all
logits. The weights are arguments named after a checkpoint's keys.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import torch

from .._errors import Error, summary_of, with_help
from .causal_patches import as_traceable
from .causal_state import LeftPaddedCache, StepCache, TrialCache
from .torch_graph import without_chatter
from .torch_tracing import Types, call_jax, join, positions_from, trace

ADVICE = "wrap the model in a module that returns its logits, which is quantized without a cache"


@dataclass(frozen=True)
class Lengths:
    """The tokens that the cache holds, that `prefill` takes, and that `score` takes."""

    cache: int
    prompt: int
    window: int


@dataclass
class CausalExport:
    text: str
    #: The checkpoint's key for each parameter.
    keys: Mapping[str, str]
    state: Types
    lengths: Lengths
    is_left_padded: bool


def cache_keyword(model: torch.nn.Module) -> str:
    """Newer releases of transformers have renamed it."""
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"


def call_model(model: Any, input_ids: torch.Tensor, cache: Any, **optional: Any) -> torch.Tensor:
    """Its logits. Of the `optional` arguments it gets those that it names."""
    parameters = inspect.signature(type(model).forward).parameters
    named = {name: value for name, value in optional.items() if name in parameters}
    return model(
        input_ids, use_cache=cache is not None, return_dict=True, **{cache_keyword(model): cache}, **named
    ).logits


def step(
    model: Any, input_ids: Any, position: Any, *, cache_length: int, is_left_padded: bool, **state: torch.Tensor
) -> dict[str, torch.Tensor]:
    count, start = input_ids.shape[1], call_jax(lambda position: position.reshape(()), position)
    if is_left_padded:
        cache: StepCache = LeftPaddedCache(model.config, cache_length, state, start, count)
    else:
        cache = StepCache(model.config, cache_length, state, start)
    positions = positions_from(position, count)[None]
    # A model without attention would take the mask to be that of the new tokens.
    mask = cache.attention_mask() if any(name.startswith("key_") for name in state) else None
    logits = call_model(model, input_ids, cache, position_ids=positions, attention_mask=mask, logits_to_keep=1)
    return {"logits": logits[:, -1], **cache.state()}


def step_function(lengths: Lengths, is_left_padded: bool) -> Callable[..., dict[str, torch.Tensor]]:
    return functools.partial(step, cache_length=lengths.cache, is_left_padded=is_left_padded)


def export(model: Any, keys: Mapping[str, str], lengths: Lengths, is_left_padded: bool = False) -> CausalExport:
    """`keys` has the checkpoint's key for each parameter. `LeftPaddedCache` says what `is_left_padded` is for."""
    state: dict[str, jax.ShapeDtypeStruct] = {}

    def score(model: Any, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        cache = TrialCache(model.config, lengths.window)
        logits = call_model(model, input_ids, cache)
        state.update(cache.state_types(lengths.cache))
        if not state:
            raise NotImplementedError("it keeps nothing in the cache classes of Transformers")
        return {"logits": logits}

    def tokens(count: int) -> Types:
        return {"input_ids": jax.ShapeDtypeStruct((1, count), "int32")}

    one_step = step_function(lengths, is_left_padded)
    try:
        with as_traceable(model, lengths.cache), without_chatter():
            scoring = trace(model, score, tokens(lengths.window), keys)
            carried = {"position": jax.ShapeDtypeStruct((1,), "int32"), **state}
            prefill = trace(model, one_step, {**tokens(lengths.prompt), **carried}, keys, keeps_inputs=True)
            decode = trace(model, one_step, {**tokens(1), **carried}, keys, keeps_inputs=True)
        text = join({"prefill": prefill, "decode": decode, "score": scoring})
    except MemoryError:
        raise
    except Exception as cause:
        raise Error(with_help(f"cannot export the model with a cache\n  {summary_of(cause)}", ADVICE)) from cause
    return CausalExport(text, keys, state, lengths, is_left_padded)
