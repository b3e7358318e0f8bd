"""Runs the export of an encoder-decoder model on XLA, beside the model itself, and refuses it if they disagree."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import torch

from .._arrays import TensorType, is_float, to_numpy
from .._errors import Error, summary_of, with_help
from .._runtimes import modules
from .._runtimes.xla import XlaProgram
from .._seq2seq_model import encoder_arguments
from . import causal_layers
from .agreement import agrees, describe_difference
from .causal_check import is_coarse
from .causal_patches import as_reference
from .seq2seq_export import ADVICE
from .torch_state import seeded

#: A small model is checked at every position of its cache, and a large one on so many.
STEPS_OF_LARGE_MODELS = 32


def check(
    model: Any, text: str, inputs: Mapping[str, TensorType], cache_length: int, sample: np.ndarray | None
) -> None:
    """The model gets all tokens in one call, without a cache, and without the padding that the module needs."""
    random, (name, wanted) = np.random.default_rng(0), next(iter(inputs.items()))
    is_small = sum(weight.numel() for weight in model.parameters()) <= causal_layers.MOST_PARAMETERS
    steps = cache_length if is_small else min(cache_length, STEPS_OF_LARGE_MODELS)
    ids = random_tokens(model, len(model.get_output_embeddings().weight), steps, random)
    mask = None
    if sample is not None and is_float(wanted.dtype):
        row = sample.astype(np.float32)
        if "attention_mask" in inputs:
            mask = np.ones(tuple(map(int, inputs["attention_mask"].shape[1:])), np.int64)
            mask[..., -mask.shape[-1] // 3 :] = 0
    else:
        vocabulary = len(model.get_encoder().get_input_embeddings().weight)
        row = random_tokens(model, vocabulary, max(1, 2 * int(wanted.shape[1]) // 3), random)

    weights = {key: causal_layers.widened(weight) for key, weight in model.named_parameters()}
    with causal_layers.in_float32(model, weights), as_reference(model, cache_length):
        exact = own_logits(model, {name: row, "attention_mask": mask, "decoder_input_ids": ids})
    arguments = encoder_arguments(name, list(inputs.values()), row, mask)
    found = module_logits(text, {key: weight.numpy() for key, weight in weights.items()}, arguments, ids)

    for position in range(steps):
        # Only the differences between logits count, and a common offset would hide an error in those.
        offset = np.median(exact[position])
        rows = exact[position] - offset, found[position] - offset
        if not agrees(*rows, is_coarse()):
            place = f"the row of logits that `decode` gives at position {position}"
            message = f"the exported module does not compute what the model does: {place} {describe_difference(*rows)}"
            raise Error(with_help(message, ADVICE))


def random_tokens(model: Any, vocabulary: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Without the pad token, which some models give no position."""
    tokens = np.setdiff1d(np.arange(vocabulary), [getattr(model.config, "pad_token_id", None) or 0])
    return np.asarray(random.choice(tokens, count))


def own_logits(model: Any, rows: Mapping[str, np.ndarray | None]) -> np.ndarray:
    tensors = {name: torch.from_numpy(row[None]) for name, row in rows.items() if row is not None}
    try:
        with seeded(0):
            return to_numpy(model(**tensors, use_cache=False, return_dict=True).logits[0])
    except MemoryError:
        raise
    except Exception as cause:
        raise Error(f"the model fails on random tokens\n  {summary_of(cause)}") from cause


def module_logits(text: str, weights: Mapping[str, Any], arguments: list[np.ndarray], ids: np.ndarray) -> np.ndarray:
    program, arrays = XlaProgram(text.encode()), jax.device_put(dict(weights))
    encode, decode = program.function("encode"), program.function("decode")

    def weights_of(function: str) -> list[Any]:
        names = modules.argument_names(modules.functions_of(program.module)[function])
        return [arrays[name] for name in names if name in arrays]

    fixed = [*encode(*arguments, *weights_of("encode")), *weights_of("decode")]
    state, rows = [np.zeros(tuple(map(int, own.shape)), own.dtype) for own in decode.results[1:]], []
    for position, token in enumerate(ids):
        logits, *state = decode.step(np.array([[token]], np.int32), np.array([position], np.int32), *state, *fixed)
        rows.append(np.asarray(logits)[0])
    return np.stack(rows)
