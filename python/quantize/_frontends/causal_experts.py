"""Mixtures of experts with sparse routing and static shapes, for the experts interface of Transformers.

As in MegaBlocks, each expert's tokens are padded with rows of zeros to fill whole blocks, and each block is multiplied
by its expert's matrix. No token is dropped, and at most half of the rows are padding.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import torch

from .torch_tracing import jax_view, torch_view


class Blocks:
    """Where each assignment of a token to an expert lies, in blocks of rows that have one expert each."""

    def __init__(self, chosen: jax.Array, expert_count: int) -> None:
        """`chosen` has the expert of each assignment."""
        self.size = math.ceil(len(chosen) / expert_count)
        self.is_padded = self.size > 1
        if not self.is_padded:
            self.experts = chosen
            return
        experts = jnp.arange(expert_count)
        counts = (chosen == experts[:, None]).sum(1)
        block_counts = jax.lax.div(counts + self.size - 1, self.size)
        is_earlier = experts < experts[:, None]
        first_assignments, first_blocks = (is_earlier * counts).sum(1), (is_earlier * block_counts).sum(1)

        blocks = jnp.arange((len(chosen) + expert_count * (self.size - 1)) // self.size)
        # The blocks that are left over go to the last expert, as padding.
        self.experts = (first_blocks <= blocks[:, None]).sum(1) - 1
        rows = (blocks - take(first_blocks, self.experts))[:, None] * self.size + jnp.arange(self.size)
        self.is_token = rows < take(counts, self.experts)[:, None]

        by_expert = jnp.argsort(chosen)
        #: The assignment in each row, and the row of each assignment.
        self.assignments = take(by_expert, (take(first_assignments, self.experts)[:, None] + rows) * self.is_token)
        self.rows = take(first_blocks * self.size - first_assignments, chosen) + jnp.argsort(by_expert)

    def spread(self, tokens: jax.Array, per_token: int) -> jax.Array:
        if not self.is_padded:
            return jnp.repeat(tokens, per_token, axis=0)[:, None]
        return take(tokens, jax.lax.div(self.assignments, per_token))

    def collect(self, blocks: jax.Array) -> jax.Array:
        rows = blocks.reshape(-1, blocks.shape[-1])
        return take(rows, self.rows) if self.is_padded else rows

    def project(self, module: Any, name: str, rows: jax.Array) -> jax.Array:
        # An expert is fitted to its rows that are not zero.
        if self.is_padded:
            rows = jnp.where(self.is_token[..., None], rows, 0)
        with jax.named_scope(name):
            matrices = take(jax_view(getattr(module, name)), self.experts)
            summed_axis = 1 if module.is_transposed else 2
            result = jax.lax.dot_general(rows, matrices, (((2,), (summed_axis,)), ((0,), (0,))))
        if not module.has_bias:
            return result
        # A gather would make the biases an embedding table, which would be quantized.
        biases = jax_view(getattr(module, f"{name}_bias"))
        is_chosen = self.experts[:, None, None] == jnp.arange(len(biases))[:, None]
        return result + jnp.where(is_chosen, biases, 0).sum(1, keepdims=True)


def take(table: jax.Array, indices: jax.Array) -> jax.Array:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def experts_forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    tokens, chosen, shares = jax_view((hidden_states, top_k_index, top_k_weights))
    blocks = Blocks(chosen.reshape(-1), module.down_proj.shape[0])
    rows = blocks.spread(tokens, chosen.shape[-1])

    wide = blocks.project(module, "gate_up_proj" if module.has_gate else "up_proj", rows)
    activation = module._apply_gate if module.has_gate else module.act_fn
    activated = jax_view(activation(torch_view(wide.reshape(-1, wide.shape[-1]))))
    results = blocks.collect(blocks.project(module, "down_proj", activated.reshape(*wide.shape[:2], -1)))

    if module.has_post_expert_norm:
        results = jax_view(module._apply_post_expert_norm(torch_view(results), top_k_index.reshape(-1)))
    return torch_view((results.reshape(*chosen.shape, -1) * shares[..., None]).sum(-2))
