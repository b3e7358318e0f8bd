"""For a while, puts a Hugging Face model in the form in which it is traced, or in which it is run to compare with."""

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
import torch
import transformers
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from .causal_experts import experts_forward
from .torch_tracing import jax_view, torch_view

#: What the experts interface knows our function by.
EXPERTS_IN_BLOCKS = "quantize_blocks"


@contextmanager
def as_reference(model: Any, cache_length: int) -> Iterator[None]:
    """The model's own code, without kernels for a device."""
    with implementations(model, "eager"), ExitStack() as patches:
        for module in rotary_modules(model, "longrope"):
            patches.enter_context(with_own_frequencies(module, cache_length))
        yield


@contextmanager
def as_traceable(model: Any, cache_length: int) -> Iterator[None]:
    """Without the steps whose shapes or branches depend on values."""
    with implementations(model, EXPERTS_IN_BLOCKS), ExitStack() as patches:
        patches.enter_context(
            mock.patch.dict(ALL_EXPERTS_FUNCTIONS._local_mapping, {EXPERTS_IN_BLOCKS: experts_forward})
        )
        for module in {*rotary_modules(model, "longrope"), *rotary_modules(model, "dynamic")}:
            patches.enter_context(with_own_frequencies(module, cache_length))
        for source in {sys.modules.get(kind.__module__) for module in model.modules() for kind in type(module).__mro__}:
            if source and "mamba_scan_forward" in vars(source):
                patches.enter_context(mock.patch.object(source, "mamba_scan_forward", selective_scan))
        yield


@contextmanager
def implementations(model: Any, experts: str) -> Iterator[None]:
    """Eager attention has plain products. Some models choose their attention as they are built, and keep it."""
    configs = (getattr(module, "config", None) for module in model.modules())
    with ExitStack() as patches:
        for config in {id(own): own for own in configs if isinstance(own, transformers.PreTrainedConfig)}.values():
            chosen = {"_attn_implementation_internal": "eager", "_experts_implementation_internal": experts}
            for name, value in chosen.items():
                patches.callback(setattr, config, name, getattr(config, name, None))
                setattr(config, name, value)
        yield


def rope_settings(config: Any, kind: str) -> list[dict[str, Any]]:
    """Those of one `rope_type`. Each kind of layer may have its own."""
    settings = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [own for own in (settings, *settings.values()) if isinstance(own, dict) and own.get("rope_type") == kind]


def rotary_modules(model: Any, kind: str) -> Iterator[Any]:
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        if kind in (kinds.values() if isinstance(kinds, dict) else [kinds]):
            yield module


def with_own_frequencies(module: Any, cache_length: int) -> Any:
    """Transformers chooses the frequencies of long and dynamic rope anew in each call, from the text's length.

    Dynamic rope does so here too. Long rope switches between two sets, after which the keys in the cache are of no
    use. So it keeps the set for `cache_length`, as vLLM and llama.cpp do.
    """
    plain_forward = functools.partial(inspect.unwrap(type(module).forward), module)

    def forward(x: torch.Tensor, position_ids: torch.Tensor, layer_type: str | None = None) -> Any:
        kind = module.rope_type[layer_type] if layer_type else module.rope_type
        if kind in ("longrope", "dynamic"):
            grows = kind == "dynamic" and cache_length > module.config.max_position_embeddings
            length = position_ids.max() + 1 if grows else cache_length
            frequencies, _ = ROPE_INIT_FUNCTIONS[kind](module.config, x.device, seq_len=length, layer_type=layer_type)
            setattr(module, f"{layer_type}_inv_freq" if layer_type else "inv_freq", frequencies)
        return plain_forward(x, position_ids, layer_type) if layer_type else plain_forward(x, position_ids)

    return mock.patch.object(module, "forward", forward)


def selective_scan(
    module: Any, hidden_states: Any, time_step: Any, B: Any, C: Any, gate: Any, cache: Any, **_: Any
) -> torch.Tensor:
    """The kernel `mamba_scan_forward`. That of Transformers is unrolled, and several tokens start from no state.

    `B` and `C` are 1 × tokens × state size, and the others 1 × channels × tokens.
    """
    inputs, steps, gates = (own[0].T for own in jax_view((hidden_states, time_step, gate)))
    if module.dt_proj.bias is not None:
        steps += jax_view(module.dt_proj.bias)
    steps, rates = jax.nn.softplus(steps), -jax.numpy.exp(jax_view(module.A_log))

    def advance(state: jax.Array, token: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        input, step, into_state, from_state = token
        state = jax.numpy.exp(step[:, None] * rates) * state + (step * input)[:, None] * into_state
        return state, (state * from_state).sum(1)

    earlier = cache.get_recurrent_state(module.layer_idx)
    state = jax.numpy.zeros_like(rates) if earlier is None else jax_view(earlier)[0]
    tokens = (inputs, steps, jax_view(B)[0], jax_view(C)[0])
    if len(inputs) == 1:
        state, outputs = advance(state, tuple(own[0] for own in tokens))
    else:
        state, outputs = jax.lax.scan(advance, state, tokens)
    cache.update_recurrent_state(torch_view(state[None]), module.layer_idx)
    return torch_view(((outputs + inputs * jax_view(module.D)) * jax.nn.silu(gates)).T[None])
