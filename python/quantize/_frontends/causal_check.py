"""Runs the export of a causal language model on XLA, beside the model itself, and refuses it if they disagree."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch

from .._arrays import to_numpy
from .._errors import Error, log, summary_of, with_help
from .._runtimes import modules
from .._runtimes.xla import XlaProgram
from . import causal_export
from .agreement import LayerRecord, agrees, describe_difference, first_difference
from .torch_probes import recording_layers
from .torch_state import on_scratch_attributes, seeded
from .torch_tracing import as_jax_function

#: The check holds the weights as `float32`. Of a model with more parameters it runs only the first layers.
MOST_PARAMETERS = 500_000_000
#: The model's own run goes in pieces, since each token has a logit for every word.
PIECE_LENGTH = 256


@dataclass(frozen=True)
class Call:
    function: str
    position: int
    length: int

    @property
    def end(self) -> int:
        return self.position + self.length


def planned_calls(cache_length: int, prompt_length: int) -> list[Call]:
    """Both functions at the start, after each other, and at the end of the cache. A call may write a place again."""
    starts = dict.fromkeys([*range(0, cache_length - prompt_length, prompt_length), cache_length - prompt_length])
    calls = [Call("decode", 0, 1), Call("decode", 1, 1)]
    for number, start in enumerate(starts):
        calls.append(Call("prefill", start, prompt_length))
        if number < 2:
            calls.append(Call("decode", start + prompt_length, 1))
    calls += [Call("decode", cache_length - 2, 1), Call("decode", cache_length - 1, 1)]
    return [call for call in calls if call.position >= 0 and call.end <= cache_length]


def layers_to_check(model: Any) -> int:
    """All, if the model is small enough. Otherwise at least one of each kind."""
    config, parameters = model.config.get_text_config(), sum(weight.numel() for weight in model.parameters())
    count: int = config.num_hidden_layers
    if parameters <= MOST_PARAMETERS:
        return count
    kinds = list(getattr(config, "layer_types", None) or [None])
    return min(count, max(2, count * MOST_PARAMETERS // parameters, 1 + max(map(kinds.index, kinds))))


@contextmanager
def first_layers(model: Any, count: int) -> Iterator[None]:
    """For a while, `model` has only so many."""
    config = model.config.get_text_config()
    with on_scratch_attributes(model), ExitStack() as patches:
        all_layers = config.num_hidden_layers
        if count < all_layers:
            log.info(f"the export is checked on the first {count} of the {all_layers} layers")
            for module in list(model.modules()):
                if isinstance(module, torch.nn.ModuleList) and len(module) == all_layers:
                    del module[count:]
            patches.callback(setattr, config, "num_hidden_layers", all_layers)
            config.num_hidden_layers = count
            if kinds := vars(config).get("layer_types"):
                patches.enter_context(mock.patch.object(config, "layer_types", kinds[:count]))
        yield


@contextmanager
def in_float32(model: Any) -> Iterator[None]:
    """The export computes in it. In 16 bits, the model's own rounding would hide small faults."""

    # Weights that are tied stay so.
    @functools.cache
    def widened(tensor: torch.Tensor) -> torch.Tensor:
        value = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype)
        return torch.nn.Parameter(value, requires_grad=False) if isinstance(tensor, torch.nn.Parameter) else value

    with on_scratch_attributes(model):
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                for name, tensor in tensors.items():
                    if tensor is not None:
                        tensors[name] = widened(tensor)
        yield


def check(model: Any, export: causal_export.CausalExport, weights: Mapping[str, Any], tokens: Sequence[int]) -> None:
    """`model` computes in `float32`, and `weights` has an array for each key. Random tokens follow `tokens`."""
    vocabulary = model.get_input_embeddings().num_embeddings
    filling = np.random.default_rng(0).integers(vocabulary, size=export.cache_length)
    ids = np.array([*(id for id in tokens if id < vocabulary), *filling][: export.cache_length], np.int32)
    calls = planned_calls(export.cache_length, export.prompt_length)
    try:
        expected = own_logits(model, ids, {call.end - 1 for call in calls})
    except MemoryError:
        raise
    except Exception as cause:
        raise Error(f"the model fails on a text of {len(ids)} tokens\n  {summary_of(cause)}") from cause

    program, arrays = XlaProgram(export.text.encode()), jax.device_put(dict(weights))
    functions = {name: program.function(name) for name in program.names}
    cache = [np.zeros(type.shape, type.dtype) for type in export.cache.values()]
    for call in calls:
        inputs = [ids[None, call.position : call.end], np.array([call.position], np.int32), *cache]
        given = dict(zip(["input_ids", "position", *export.cache], inputs, strict=True))
        names = modules.argument_names(modules.functions_of(program.module)[call.function])
        logits, *cache = functions[call.function](*(given[name] if name in given else arrays[name] for name in names))
        # Only the differences between logits count, and a common offset would hide an error in those.
        offset = np.median(expected[call.end - 1])
        exact, found = expected[call.end - 1] - offset, np.asarray(logits[0]) - offset
        if not agrees(exact, found, is_coarse()):
            raise mismatch(
                call, describe_difference(exact, found), first_layer(model, export, arrays, given, ids, call)
            )


def is_coarse() -> bool:
    """An accelerator multiplies in fewer bits."""
    return bool(jax.default_backend() != "cpu")


def own_logits(model: Any, ids: np.ndarray, positions: set[int]) -> dict[int, np.ndarray]:
    keyword, cache, logits = causal_export.cache_keyword(model), None, {}
    with on_scratch_attributes(model), seeded(0), torch.no_grad():
        for start in range(0, len(ids), PIECE_LENGTH):
            piece = torch.from_numpy(ids[None, start : start + PIECE_LENGTH]).long()
            output = model(piece, use_cache=len(ids) > PIECE_LENGTH, **{keyword: cache})
            cache = next((value for value in output.values() if hasattr(value, "get_seq_length")), None)
            for position in positions.intersection(range(start, start + PIECE_LENGTH)):
                logits[position] = to_numpy(output.logits[0, position - start]).copy()
    return logits


def first_layer(
    model: Any,
    export: causal_export.CausalExport,
    weights: Mapping[str, Any],
    inputs: Mapping[str, Any],
    ids: np.ndarray,
    call: Call,
) -> str | None:
    """Makes `call` again, and compares the rows of its last token between the layers."""
    record = LayerRecord(torch.clone)

    def recorded_step(traced: Any, **tensors: Any) -> Any:
        with recording_layers(traced, record):
            causal_export.step(traced, **tensors)
        return record.arrays

    def last_rows(arrays: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
        hidden = {point: to_numpy(array) for point, array in arrays.items() if array.ndim == 3}
        return {point: array[:, -1] for point, array in hidden.items() if array.shape[0] == 1}

    try:
        with on_scratch_attributes(model), torch.no_grad(), recording_layers(model, record):
            model(torch.from_numpy(ids[None, : call.end]).long(), use_cache=False, logits_to_keep=1)
        exact = last_rows(record.arrays)
        function, points = as_jax_function(export.model, recorded_step, list(inputs), list(export.keys))
        results = jax.jit(function)(*inputs.values(), *(weights[key] for key in export.keys.values()))
        found = last_rows(dict(zip(points, results, strict=True)))
    except Exception as cause:
        # The mismatch is the news, with or without its place.
        log.info(f"cannot compare the layers one by one: {summary_of(cause)}")
        return None
    comparable = {point: row for point, row in found.items() if point in exact and exact[point].shape == row.shape}
    return first_difference(exact, comparable, is_coarse())


def mismatch(call: Call, difference: str, layer: str | None) -> Error:
    place = f"the row of logits that `{call.function}` gives at position {call.end - 1}"
    lines = [f"the exported module does not compute what the model does: {place} {difference}", layer]
    return Error(with_help("\n  ".join(filter(None, lines)), causal_export.ADVICE))
