"""Exports a Hugging Face encoder-decoder model as one module with `encode` and `decode`.

`encode` takes the model's input, and its `attention_mask` if the encoder reads one. It returns the keys and values of
cross-attention (`cross_key_0`, `cross_value_0`, ...), and that mask. `decode` takes one token as `input_ids`, its
`position`, the cache (`key_0`, `value_0`, ...) and the results of `encode`. It returns the logits, and the cache.
"""

from collections.abc import Mapping
from typing import Any

import jax
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from .._arrays import TensorType
from .._errors import Error, summary_of, with_help
from .causal_export import cache_keyword
from .causal_patches import as_traceable
from .causal_state import StepCache, TrialCache
from .torch_graph import without_chatter
from .torch_tracing import call_jax, join, trace

ADVICE = "give it samples with `decoder_input_ids`, and it is quantized without a cache"

CROSS = "cross_"
ENCODER_MASK = "encoder_mask"


class Tracer:
    """The two functions. Tracing `encode` finds the types that `decode` needs."""

    def __init__(self, model: Any, cache_length: int) -> None:
        self.config, self.cache_length = model.config.get_text_config(decoder=True), cache_length
        self.state_types: Mapping[str, jax.ShapeDtypeStruct] = {}
        self.encoded_types: Mapping[str, jax.ShapeDtypeStruct] = {}
        self.hidden_shape: tuple[int, ...] = ()

    def encode(self, model: Any, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """The decoder fills the cross-attention cache in its first step. JAX drops the rest of that step."""
        hidden, mask = model.get_encoder()(**inputs, return_dict=True)[0], inputs.get("attention_mask")
        own, cross = TrialCache(self.config, 1), TrialCache(self.config, hidden.shape[1])
        token = call_jax(lambda: jax.numpy.zeros((1, 1), "int32"))
        call_decoder(model, token, torch.ones_like(token), hidden, mask, transformers.EncoderDecoderCache(own, cross))
        if not own.tensors or not cross.tensors:
            raise NotImplementedError("it keeps nothing in the cache classes of Transformers")

        # The library pairs results with arguments by type, and takes only floats. Without a batch axis these never
        # have the type of the decoder's own cache.
        results = {CROSS + name: tensor.squeeze(0) for name, tensor in cross.tensors.items()}
        if mask is not None:
            results[ENCODER_MASK] = mask.float()
        self.state_types, self.hidden_shape = own.state_types(self.cache_length), tuple(hidden.shape)
        self.encoded_types = {name: jax.ShapeDtypeStruct(tuple(own.shape), "float32") for name, own in results.items()}
        return results

    def decode(self, model: Any, input_ids: Any, position: Any, **tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        start = call_jax(lambda position: position.reshape(()), position)
        own = StepCache(self.config, self.cache_length, {name: tensors[name] for name in self.state_types}, start)
        cache = transformers.EncoderDecoderCache(own, filled_cache(tensors))
        # Only its shape is read, since the cache holds what is made of it.
        hidden = call_jax(lambda: jax.numpy.zeros(self.hidden_shape, "float32"))
        mask = (tensors[ENCODER_MASK] > 0.5).int() if ENCODER_MASK in tensors else None
        logits = call_decoder(model, input_ids, own.attention_mask(), hidden, mask, cache)
        return {"logits": logits[:, -1], **own.state()}


def filled_cache(tensors: Mapping[str, torch.Tensor]) -> Any:
    cache = transformers.Cache(layers=[])
    while f"{CROSS}key_{len(cache.layers)}" in tensors:
        layer = transformers.DynamicLayer()
        layer.keys, layer.values = (tensors[f"{CROSS}{kind}_{len(cache)}"].unsqueeze(0) for kind in ("key", "value"))
        layer.is_initialized = True
        cache.layers.append(layer)
    return cache


def call_decoder(model: Any, ids: Any, own_mask: Any, hidden: Any, encoder_mask: Any, cache: Any) -> torch.Tensor:
    """Its logits, through the whole model as in `generate`."""
    optional = {} if encoder_mask is None else {"attention_mask": encoder_mask}
    return model(
        decoder_input_ids=ids,
        decoder_attention_mask=own_mask,
        encoder_outputs=BaseModelOutput(last_hidden_state=hidden),
        use_cache=True,
        return_dict=True,
        **{cache_keyword(model): cache},
        **optional,
    ).logits


def export(model: Any, inputs: Mapping[str, TensorType], cache_length: int) -> str:
    """`inputs` are those of `encode`. The weights are arguments with the names of the parameters."""
    keys = {name: name for name, _ in model.named_parameters()}
    input_types = {name: jax.ShapeDtypeStruct(own.shape, own.dtype) for name, own in inputs.items()}
    token = {"input_ids": jax.ShapeDtypeStruct((1, 1), "int32"), "position": jax.ShapeDtypeStruct((1,), "int32")}
    try:
        tracer = Tracer(model, cache_length)
        with as_traceable(model, cache_length), without_chatter():
            encode = trace(model, tracer.encode, input_types, keys, keeps_inputs=True)
            step_types = {**token, **tracer.state_types, **tracer.encoded_types}
            decode = trace(model, tracer.decode, step_types, keys, keeps_inputs=True)
        return join({"encode": encode, "decode": decode})
    except MemoryError:
        raise
    except Exception as cause:
        raise Error(with_help(f"cannot export the model with a cache\n  {summary_of(cause)}", ADVICE)) from cause
