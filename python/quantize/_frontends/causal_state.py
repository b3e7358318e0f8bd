"""The cache that a causal language model is traced with: that of Transformers, on tensors of a fixed size."""

from collections.abc import Mapping
from typing import Any

import jax
import torch
import transformers

from .torch_tracing import Types, call_jax

#: A layer without attention keeps these, each as `{kind}_states` and `is_{kind}_states_initialized`.
RECURRENT_KINDS = ("conv", "recurrent")


class TrialCache(transformers.DynamicCache):  # type: ignore[misc]
    """For one call from position 0. It leaves keys and values as they are, and learns what the layers keep."""

    def __init__(self, config: Any, length: int) -> None:
        super().__init__(config=config)
        self.length = length
        #: Keys and values, by their names in the module.
        self.tensors: dict[str, torch.Tensor] = {}

    def update(self, key: torch.Tensor, value: torch.Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        self.tensors |= {f"key_{layer_idx}": key, f"value_{layer_idx}": value}
        return key, value

    def get_mask_sizes(self, query_length: int, layer_idx: int = 0) -> tuple[int, int]:
        """A layer with a window gets all positions too, and its mask hides the old ones."""
        return self.length, 0

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return 0

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self.get_query_offset(layer_idx)

    def update_compressed_states(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("its attention keeps an index or a compressed cache")

    def recurrent_tensors(self) -> dict[str, torch.Tensor]:
        tensors = {}
        for number, layer in enumerate(self.layers):
            for kind in RECURRENT_KINDS:
                for index, tensor in getattr(layer, f"{kind}_states", {}).items():
                    if tensor is not None:
                        tensors[recurrent_name(kind, number, index)] = tensor
        return tensors

    def state_types(self, cache_length: int) -> Types:
        """What a `StepCache` holds for this model."""
        shapes = {name: (*rows.shape[:-2], cache_length, rows.shape[-1]) for name, rows in self.tensors.items()}
        shapes |= {name: tuple(tensor.shape) for name, tensor in self.recurrent_tensors().items()}
        return {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in shapes.items()}


class StepCache(TrialCache):
    """Holds the `state` after `position` tokens. New keys and values are written in place."""

    def __init__(self, config: Any, length: int, state: Mapping[str, torch.Tensor], position: torch.Tensor) -> None:
        super().__init__(config, length)
        self.tensors, self.position = dict(state), position
        for number, layer in enumerate(self.layers):
            for index in range(getattr(layer, "number_of_states", 0)):
                # To go on from a state of zeros is to start a text.
                layer.has_previous_state[index] = True
                for kind in RECURRENT_KINDS:
                    if (tensor := state.get(recurrent_name(kind, number, index))) is not None:
                        getattr(layer, f"{kind}_states")[index] = tensor
                        getattr(layer, f"is_{kind}_states_initialized")[index] = True
                if layer.conv_states[index] is not None:
                    layer.conv_kernel_size[index] = layer.conv_states[index].shape[-1]

    def update(self, key: torch.Tensor, value: torch.Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        return self.write(f"key_{layer_idx}", key), self.write(f"value_{layer_idx}", value)

    def write(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        self.tensors[name] = call_jax(write_rows, self.tensors[name], rows, self.position)
        return self.tensors[name]

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return self.position

    def attention_mask(self) -> torch.Tensor:
        """No position is padding. The causal mask hides those that are not written yet."""
        return call_jax(lambda: jax.numpy.ones((1, self.length), "int32"))

    def state(self) -> dict[str, torch.Tensor]:
        return self.tensors | self.recurrent_tensors()


class LeftPaddedCache(StepCache):
    """Shows the model a text that is padded on the left, for attention that takes the last keys to be the newest.

    That moves the whole cache in each call.
    """

    def __init__(
        self, config: Any, length: int, state: Mapping[str, torch.Tensor], position: torch.Tensor, count: int
    ) -> None:
        super().__init__(config, length, state, position)
        self.count, self.padding = count, length - count - position

    def write(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        return call_jax(lambda cache, shift: jax.numpy.roll(cache, shift, -2), super().write(name, rows), self.padding)

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return self.length - self.count

    def attention_mask(self) -> torch.Tensor:
        return call_jax(lambda padding: (jax.numpy.arange(self.length) >= padding).astype("int32")[None], self.padding)


def recurrent_name(kind: str, layer: int, index: int) -> str:
    return f"{kind}_{layer}_{index}" if index else f"{kind}_{layer}"


def write_rows(cache: jax.Array, rows: jax.Array, position: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(cache, rows, position, cache.ndim - 2, allow_negative_indices=False)
