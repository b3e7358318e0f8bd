"""Runs the export of a causal language model on XLA, beside the model itself, and refuses it if they disagree."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import torch
import transformers

from .._arrays import to_numpy
from .._errors import Error, log, summary_of, with_help
from .._runtimes import modules
from .._runtimes.xla import XlaProgram
from . import causal_export, causal_layers
from .agreement import LayerRecord, agrees, describe_difference, first_difference
from .causal_export import CausalExport, Lengths, call_model
from .causal_patches import as_reference, as_traceable, rope_settings
from .torch_graph import without_chatter
from .torch_probes import recording_layers
from .torch_state import on_scratch_attributes, seeded
from .torch_tracing import as_jax_function

#: Gives the value of the parameter of that name.
WeightReader = Callable[[str], torch.Tensor]

#: How many of the rows of `score` are compared. Each has a logit for every word.
SCORED_ROWS = 16


class Mismatch(Error):
    """The module and the model disagree."""


@dataclass(frozen=True)
class Call:
    function: str
    position: int
    length: int

    @property
    def end(self) -> int:
        return self.position + self.length


def checked_export(model: Any, keys: Mapping[str, str], lengths: Lengths, read: WeightReader) -> CausalExport:
    """The model's parameters need no values."""
    count, all_layers = causal_layers.layers_to_check(model), causal_layers.layer_count(model)
    if count < all_layers:
        log.info(f"the export is checked on the first {count} of the {all_layers} layers")
    tables = causal_layers.tables_to_cut(model)
    with causal_layers.first_layers(model, count), causal_layers.first_tokens(model, tables):
        kept_keys = {name: keys[name] for name, _ in model.named_parameters()}
        exported = export_that_agrees(model, kept_keys, lengths, read)
    is_whole = count == all_layers and not tables
    return exported if is_whole else causal_export.export(model, keys, lengths, exported.is_left_padded)


def export_that_agrees(model: Any, keys: Mapping[str, str], lengths: Lengths, read: WeightReader) -> CausalExport:
    """With a cache that stays in place, if the model's attention allows that."""
    errors = []
    for is_left_padded in (False, True):
        try:
            exported = causal_export.export(model, keys, lengths, is_left_padded)
            check(model, exported, read)
        except Error as error:
            errors.append(error)
        else:
            return exported
    raise errors[0]


def check(model: Any, export: CausalExport, read: WeightReader) -> None:
    program = XlaProgram(export.text.encode())
    functions = modules.functions_of(program.module)
    arguments = {name: modules.argument_names(functions[name]) for name in program.names}
    # Others, such as those of a vision tower, need not be read.
    used = {argument for names in arguments.values() for argument in names}
    parts = {
        name: tuple(map(slice, model.get_parameter(name).shape)) for name, key in export.keys.items() if key in used
    }
    weights = {name: causal_layers.widened(read(name)[part]) for name, part in parts.items()}
    with causal_layers.in_float32(model, weights):
        arrays = jax.device_put({export.keys[name]: weight.numpy() for name, weight in weights.items()})
        comparison = Comparison(model, export, program, arguments, arrays)
        try:
            comparison.run(seed=0)
        except Mismatch:
            # Rounding alone may change a router's choice where two experts nearly tie, but hardly on two texts.
            comparison.run(seed=1)


def planned_calls(functions: list[str], lengths: Lengths, limit: int) -> list[Call]:
    """One after another from position 0, leaving out those that would pass `limit`."""
    calls, position = [], 0
    for function in functions:
        call = Call(function, position, lengths.prompt if function == "prefill" else 1)
        if call.end <= limit:
            calls.append(call)
            position = call.end
    return calls


class Comparison:
    """The three functions beside the model, on random tokens."""

    def __init__(
        self,
        model: Any,
        export: CausalExport,
        program: XlaProgram,
        arguments: Mapping[str, list[str]],
        weights: Mapping[str, Any],
    ) -> None:
        self.model, self.export, self.arguments, self.weights = model, export, arguments, weights
        self.functions = {name: program.function(name) for name in program.names}

    def run(self, seed: int) -> None:
        random, vocabulary = np.random.default_rng(seed), self.model.get_input_embeddings().num_embeddings
        ids = random.integers(vocabulary, size=(1, self.export.lengths.cache), dtype=np.int32)
        self.compare_start(ids)
        self.compare_end(ids, random)

    def compare_start(self, ids: np.ndarray) -> None:
        """Against one call of the model, without a cache."""
        lengths, config = self.export.lengths, self.model.config.get_text_config()
        # Past that, dynamic rope depends on how a text is cut into calls.
        limit = (
            min(lengths.cache, config.max_position_embeddings) if rope_settings(config, "dynamic") else lengths.cache
        )
        orders = (["decode", "decode", "prefill", "decode", "prefill", "decode"], ["prefill", "decode"])
        runs = [planned_calls(order, lengths, limit) for order in orders]
        scored = np.linspace(0, lengths.window - 1, SCORED_ROWS, dtype=int).tolist()
        rows = sorted({*scored, *(call.end - 1 for calls in runs for call in calls)})
        with self.running_model():
            text = torch.from_numpy(ids[:, : rows[-1] + 1]).long()
            logits = call_model(self.model, text, None, logits_to_keep=torch.tensor(rows))[0]
        expected = dict(zip(rows, to_numpy(logits if len(logits) == len(rows) else logits[rows]), strict=True))

        for calls in runs:
            state = self.empty_state()
            for call in calls:
                found, after = self.step(call, ids, state)
                place = functools.partial(self.first_layer, call, ids, state)
                compare(call.function, call.end - 1, expected[call.end - 1], found, place)
                state = after
        (found,) = self.call("score", {"input_ids": ids[:, : lengths.window]})
        for row in scored:
            compare("score", row, expected[row], np.asarray(found)[0, row], lambda: None)

    def compare_end(self, ids: np.ndarray, random: np.random.Generator) -> None:
        """Against the model with its own cache. Both skip to the last positions, so a long cache costs little."""
        lengths = self.export.lengths
        start = lengths.cache - lengths.prompt - 1
        if start < 2:
            return
        cache, first = transformers.DynamicCache(config=self.model.config), Call("decode", 0, 1)
        self.own_step(first, ids, cache)
        state = {name: np.array(own) for name, own in self.step(first, ids, self.empty_state())[1].items()}
        for layer in [name.removeprefix("key_") for name in state if name.startswith("key_")]:
            skipped = [fill(state[f"{kind}_{layer}"], start, random) for kind in ("key", "value")]
            cache.update(*map(torch.from_numpy, skipped), int(layer))
        for call in (Call("prefill", start, lengths.prompt), Call("decode", lengths.cache - 1, 1)):
            found, state = self.step(call, ids, state)
            compare(call.function, call.end - 1, self.own_step(call, ids, cache), found, lambda: None)

    def empty_state(self) -> dict[str, Any]:
        return {name: np.zeros(own.shape, own.dtype) for name, own in self.export.state.items()}

    def call(self, function: str, inputs: Mapping[str, Any]) -> list[Any]:
        given = {**self.weights, **inputs}
        return self.functions[function](*(given[name] for name in self.arguments[function]))

    def step(self, call: Call, ids: np.ndarray, state: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        logits, *after = self.call(call.function, inputs_of(call, ids, state))
        return np.asarray(logits)[0], dict(zip(state, after, strict=True))

    def own_step(self, call: Call, ids: np.ndarray, cache: Any) -> np.ndarray:
        # In some recurrent layers of Transformers, only a single token goes on from the state.
        length = 1 if any(name.startswith("recurrent_") for name in self.export.state) else call.length
        with self.running_model():
            for positions in torch.arange(call.position, call.end).split(length):
                text = torch.from_numpy(ids).long()[:, positions]
                logits = call_model(self.model, text, cache, position_ids=positions[None], logits_to_keep=1)
        return to_numpy(logits[0, -1])

    @contextmanager
    def running_model(self) -> Iterator[None]:
        model = self.model
        try:
            with (
                on_scratch_attributes(model),
                as_reference(model, self.export.lengths.cache),
                seeded(0),
                torch.no_grad(),
            ):
                yield
        except MemoryError:
            raise
        except Exception as cause:
            raise Error(f"the model fails on random tokens\n  {summary_of(cause)}") from cause

    def first_layer(self, call: Call, ids: np.ndarray, state: Mapping[str, Any]) -> str | None:
        """Makes `call` again, and compares the rows of its last token between the layers."""
        model, export, record = self.model, self.export, LayerRecord(torch.clone)
        inputs = inputs_of(call, ids, state)
        weights = {name: self.weights[key] for name, key in export.keys.items() if key in self.weights}
        step = causal_export.step_function(export.lengths, export.is_left_padded)

        def recorded_step(traced: Any, **tensors: Any) -> Any:
            with recording_layers(traced, record):
                step(traced, **tensors)
            return record.arrays

        try:
            with self.running_model(), recording_layers(model, record):
                call_model(model, torch.from_numpy(ids[:, : call.end]).long(), None, logits_to_keep=1)
            exact = last_rows(record.arrays)
            with as_traceable(model, export.lengths.cache), without_chatter():
                function, points = as_jax_function(model, recorded_step, list(inputs), list(weights))
                results = jax.jit(function)(*inputs.values(), *weights.values())
            found = last_rows(dict(zip(points, results, strict=True)))
        except Exception as cause:
            # The mismatch is the news, with or without its place.
            log.info(f"cannot compare the layers one by one: {summary_of(cause)}")
            return None
        comparable = {point: row for point, row in found.items() if point in exact and exact[point].shape == row.shape}
        return first_difference(exact, comparable, is_coarse())


def inputs_of(call: Call, ids: np.ndarray, state: Mapping[str, Any]) -> dict[str, Any]:
    return {"input_ids": ids[:, call.position : call.end], "position": np.array([call.position], np.int32), **state}


def fill(cache: np.ndarray, end: int, random: np.random.Generator) -> np.ndarray:
    """Writes made-up rows as large as the first after it, up to the position `end`, and returns them."""
    rows = cache[..., 1:end, :]
    rows[:] = random.standard_normal(rows.shape, np.float32) * np.sqrt(np.mean(cache[..., 0, :] ** 2))
    return rows


def last_rows(arrays: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
    hidden = {point: to_numpy(array) for point, array in arrays.items() if array.ndim == 3}
    return {point: array[:, -1] for point, array in hidden.items() if array.shape[0] == 1}


def is_coarse() -> bool:
    """An accelerator multiplies in fewer bits."""
    return bool(jax.default_backend() != "cpu")


def compare(
    function: str, position: int, exact: np.ndarray, found: np.ndarray, find_layer: Callable[[], str | None]
) -> None:
    # Only the differences between logits count, and a common offset would hide an error in those.
    offset = np.median(exact)
    exact, found = exact - offset, found - offset
    if agrees(exact, found, is_coarse()):
        return
    place = f"the row of logits that `{function}` gives at position {position}"
    lines = [f"the exported module does not compute what the model does: {place} {describe_difference(exact, found)}"]
    raise Mismatch(with_help("\n  ".join(filter(None, [*lines, find_layer()])), causal_export.ADVICE))
