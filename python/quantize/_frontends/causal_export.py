"""Exports a Hugging Face causal language model (GPT-2, Llama, Qwen2) as one module with `prefill` and `decode`.

Both take `input_ids`, the `position` of the first of them, and the cache (`key_0`, `value_0`, ...). Both return the
logits of the last position, and the cache. The weights are arguments named after a checkpoint's keys.
"""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import torch

from .._errors import Error, summary_of, with_help
from .torch_tracing import StaticCache, Types, cache_types, causal_mask, join, positions_from, trace

CACHE_LENGTH = 256
PROMPT_LENGTH = 32

ADVICE = "models like GPT-2, Llama and Qwen2 are supported; wrap another in a module that returns its logits"

#: For each kind of layer that sees only some of the tokens before it, the setting that says how many.
WINDOW_SETTINGS = {
    "sliding_attention": "sliding_window",
    "chunked_attention": "attention_chunk_size",
    "local": "window_size",
}


def cache_keyword(model: torch.nn.Module) -> str:
    """Newer releases of transformers have renamed it."""
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"


def step(
    model: torch.nn.Module, input_ids: torch.Tensor, position: torch.Tensor, **tensors: torch.Tensor
) -> dict[str, torch.Tensor]:
    positions = positions_from(position, input_ids.shape[1])
    cache = StaticCache(tensors, position)
    output = model(
        input_ids,
        position_ids=positions[None],
        attention_mask=causal_mask(positions, tensors["key_0"].shape[2]),
        use_cache=True,
        logits_to_keep=1,
        **{cache_keyword(model): cache},
    )
    return {"logits": output.logits[:, 0], **cache.tensors}


@dataclass
class CausalExport:
    text: str
    #: What was traced, and the checkpoint's key for each of its parameters.
    model: torch.nn.Module
    keys: Mapping[str, str]
    cache: Types
    cache_length: int
    prompt_length: int


def export(model: Any, keys: Mapping[str, str], cache_length: int, prompt_length: int) -> CausalExport:
    """`keys` has the checkpoint's key for each parameter."""
    try:
        config = model.config.get_text_config()
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        cache = cache_types(config.num_hidden_layers, heads, cache_length, head_size)

        functions = {}
        for name, length in (("prefill", prompt_length), ("decode", 1)):
            tokens = {
                "input_ids": jax.ShapeDtypeStruct((1, length), "int32"),
                "position": jax.ShapeDtypeStruct((1,), "int32"),
            }
            functions[name] = trace(model, step, {**tokens, **cache}, keys)
        return CausalExport(join(functions), model, keys, cache, cache_length, prompt_length)
    except MemoryError:
        raise
    except Exception as cause:
        raise Error(with_help(f"cannot export the model with a cache\n  {summary_of(cause)}", ADVICE)) from cause


def longest_context(config: Any) -> int:
    """Beyond this, the model has no positions, or its attention keeps to a window, which our mask does not."""
    config = config.get_text_config()
    kinds = getattr(config, "layer_types", None) or getattr(config, "attention_layers", None) or ["sliding_attention"]
    names = ["max_position_embeddings", *(WINDOW_SETTINGS[kind] for kind in kinds if kind in WINDOW_SETTINGS)]
    return min(filter(None, (getattr(config, name, None) for name in names)), default=sys.maxsize)
