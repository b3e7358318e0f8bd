"""PyTorch modules and exported programs: `torch.export` makes a graph, and torchax runs it on JAX's tracers."""

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import jax
import numpy as np
import torch
from torch.utils import _pytree as pytree

from .._arrays import TensorType, arrays_in, is_float, with_arrays
from .._interface import args_and_kwargs, signature_of
from .._readings import Arguments
from . import jax_export, rows
from .agreement import LayerRecord
from .framework import Export, Framework, Perturbation, Tracing, changes_state
from .torch_graph import (
    bounds,
    decomposed,
    dtype_of,
    interpret,
    is_embedded,
    updated_inputs,
    user_inputs,
    user_outputs,
    with_right_lstm_state,
    without_chatter,
)
from .torch_probes import LEAST_WIDE_INTEGER, RoundingNoise, WideIntegers, recording_layers
from .torch_state import changes, inference_mode_of, on_scratch_attributes, seeded, state_of, without_cache

#: The size that `torch.export` sees on an open axis that the samples do not vary. It would take 1 for a constant.
TRACED_SIZE = 2


def adapt(model: Any) -> Framework:
    return Program(model) if isinstance(model, torch.export.ExportedProgram) else TorchModule(model)


class TorchFramework(Framework):
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.signature = signature_of(model.forward)
        floats = [parameter for parameter in model.parameters() if parameter.is_floating_point()]
        self.device = floats[0].device if floats else torch.device("cpu")
        self.float_type = dtype_of(floats[0].dtype if floats else torch.float32)
        self.rounds_coarsely = self.float_type.itemsize < 4 or self.device.type != "cpu"

    @staticmethod
    def to_framework(array: Any, dtype: np.dtype[Any]) -> Any:
        return tensor_of(array, dtype)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The model as it is exported. Whatever happens to it meanwhile is undone."""
        with on_scratch_attributes(self.model):
            yield

    def forward(self, arguments: Arguments, seed: int = 0) -> Any:
        """The results, and the arguments that the model has changed in place."""
        tensors = [tensor_of(array, array.dtype).to(self.device) for array in arrays_in(arguments).values()]
        with torch.no_grad(), seeded(seed):
            results = self.call(functools.partial(self.invoke, self.model), arguments, tensors)
        return results, [tensor for tensor in tensors if tensor._version > 0]

    def run(self, arguments: Arguments) -> Any:
        with self.borrowed():
            return self.forward(arguments)

    def run_in_turn(self, calls: list[Arguments]) -> list[list[np.ndarray]]:
        with self.borrowed():
            before = copy.deepcopy(state_of(self.model))
            # A result may be the model's own state, which the next call changes.
            results = [list(map(np.copy, rows.flat(self.forward(call)))) for call in calls]
            self.changed_attributes = changes(before, state_of(self.model))
        return results

    def run_perturbed(self, arguments: Arguments, perturbation: Perturbation) -> Any:
        with self.borrowed(), RoundingNoise(perturbation.share):
            return self.forward(perturbation.of(arguments), perturbation.seed)

    def export_program(self, program: Any, tracing: Tracing) -> Export:
        program = decomposed(program)
        self.refuse_changing_buffers(program, tracing)
        inputs = self.in_order_of(program, tracing.arguments)
        places = {id(own): place for place, own in enumerate(tracing.types)}

        nodes = user_outputs(program)
        leaves = [type_of(node.meta["val"]) if isinstance(node, torch.fx.Node) else node for node in nodes]
        results = pytree.tree_unflatten(leaves, program.call_spec.out_spec)
        updated = dict(sorted((places[id(inputs[number])], number) for number in updated_inputs(program)))
        names = self.names(tracing.arguments)

        def flat(*arrays: Any) -> Any:
            outputs = interpret(program, [arrays[places[id(own)]] if id(own) in places else own for own in inputs])
            values = dict(zip(map(id, leaves), user_outputs(program, outputs), strict=True))
            named = {path: values[id(leaf)] for path, leaf in arrays_in(results).items()}
            new_values = updated_inputs(program, outputs)
            named |= {("new", names[place]): new_values[number] for place, number in updated.items()}
            return jax_export.with_names(named)

        with jax.enable_x64(True) if self.needs_wide_integers(program, tracing) else nullcontext():
            types = [TensorType(own.shape, jax.dtypes.canonicalize_dtype(own.dtype)) for own in tracing.types]
            least, most = bounds(program, inputs)
            exported = jax_export.export(flat, names, types, least, most)
        pairs = zip(inputs, user_inputs(program), strict=True)
        embedded = [places[id(given)] for given, node in pairs if id(given) in places and is_embedded(node)]
        return Export(exported.mlir_module_serialized, results, list(updated), embedded, most)

    def refuse_changing_buffers(self, program: Any, tracing: Tracing) -> None:
        """A buffer may also be written with the value that it has, as the statistics of an instance norm are."""
        if not (written := program.graph_signature.buffers_to_mutate.values()):
            return
        self.run_in_turn(tracing.calls)
        if changed := [name for name in written if name in self.changed_attributes]:
            raise changes_state(f"its buffer `{changed[0]}`")

    def needs_wide_integers(self, program: Any, tracing: Tracing) -> bool:
        """Most `int64` tensors hold indices. Those become `int32`, which all runtimes have and are faster with."""
        if not any(getattr(node.meta.get("val"), "dtype", None) == torch.int64 for node in program.graph.nodes):
            return False
        # A call that is made up may not suit the model. Then the check says so.
        with self.borrowed(), WideIntegers() as wide_integers, suppress(Exception):
            for call in tracing.calls:
                self.forward(call)
        return wide_integers.are_seen or tracing.largest_integer >= LEAST_WIDE_INTEGER

    def in_order_of(self, program: Any, arguments: Arguments) -> list[Any]:
        """The leaves of `arguments`."""
        call = self.as_exported(program, *args_and_kwargs(self.signature, arguments))
        return list(torch.fx._pytree.tree_flatten_spec(call, program.call_spec.in_spec))

    def as_exported(self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """A program remembers which of its arguments it was given by position."""
        spec = program.call_spec.in_spec
        positions = len(pytree.tree_unflatten([None] * spec.num_leaves, spec)[0])
        by_name = zip(list(self.signature.parameters)[positions:], args[positions:], strict=False)
        return args[:positions], kwargs | dict(by_name)

    def invoke(self, model: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)


class TorchModule(TorchFramework):
    def __init__(self, model: torch.nn.Module) -> None:
        # `torch.compile` wraps a model, and would put its own name in front of each layer's.
        super().__init__(getattr(model, "_orig_mod", model))

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return self.float_type if is_float(dtype) else dtype

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with inference_mode_of(self.model), without_cache(self.model), super().borrowed():
            yield

    def export(self, tracing: Tracing) -> Export:
        tensors, open_axes = [], torch.export.ShapesCollection()
        for own in tracing.types:
            shape = [size if isinstance(size, int) else tracing.largest.get(size, TRACED_SIZE) for size in own.shape]
            tensors.append(tensor_of(np.ones(shape), own.dtype).to(self.device))
            if axes := [axis for axis, size in enumerate(own.shape) if isinstance(size, str)]:
                open_axes[tensors[-1]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)

        args, kwargs = args_and_kwargs(self.signature, with_arrays(tracing.arguments, tensors))
        with self.borrowed(), seeded(0), without_chatter(), with_right_lstm_state():
            program = torch.export.export(
                self.model, args, kwargs, dynamic_shapes=open_axes if len(open_axes) else None
            )
        return self.export_program(program, tracing)

    def with_layer_record(self) -> tuple[Framework, LayerRecord]:
        return recorder_of(self.model, self)


class Program(TorchFramework):
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__(program.module())
        self.program = program
        leaves = [type_of(node.meta.get("val")) for node in user_inputs(program)]
        args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        self.declared = dict(self.signature.bind(*args, **kwargs).arguments)

    def export(self, tracing: Tracing) -> Export:
        return self.export_program(self.program, tracing)

    def invoke(self, model: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self.as_exported(self.program, args, kwargs)
        return model(*args, **kwargs)

    def with_layer_record(self) -> tuple[Framework, LayerRecord]:
        return recorder_of(torch.export.unflatten(self.program), self)


def recorder_of(model: torch.nn.Module, original: TorchFramework) -> tuple[Framework, LayerRecord]:
    record = LayerRecord(torch.clone)

    class Recorder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            with recording_layers(model, record):
                original.invoke(model, *args, **kwargs)
            return dict(record.arrays)

    recorder = TorchModule(Recorder())
    recorder.signature = original.signature
    return recorder, record


def tensor_of(array: Any, dtype: np.dtype[Any]) -> torch.Tensor:
    copy = np.array(array, np.float32 if dtype.name == "bfloat16" else dtype, order="C")
    return torch.from_numpy(copy).to(getattr(torch, dtype.name))


def type_of(value: Any) -> Any:
    """Of a node's value. A constant stands for itself."""
    return TensorType(TensorType.sizes(value.shape), dtype_of(value.dtype)) if torch.is_tensor(value) else value
