"""Runs a module with the XLA in JAX, as a function that `jax.jit` can trace."""

import dataclasses
import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._errors import Error, summary_of
from . import Function, modules


class XlaProgram:
    def __init__(self, data: bytes, weights: Path | None = None) -> None:
        self.data = data
        self.weights: dict[str, Any] = {}
        if weights:
            from safetensors.numpy import load_file

            self.weights = jax.device_put(load_file(weights))
        self.module = modules.parse(self.data)
        self.names = list(modules.entry_points(self.module))

    def function(self, name: str) -> Function:
        return XlaFunction(self, name)


def load(module: Path, weights: Path | None) -> XlaProgram:
    return XlaProgram(module.read_bytes(), weights)


class XlaFunction(Function):
    def __init__(self, program: XlaProgram, name: str) -> None:
        function = modules.functions_of(program.module)[name]
        marks = modules.argument_marks(function)
        # The tensors of a weights file are the leading arguments.
        self.weights = [program.weights[own["quantize.weight"].value] for own in marks if "quantize.weight" in own]
        self.inputs = modules.types_of(function.type.inputs)[len(self.weights) :]
        self.results = modules.types_of(function.type.results)
        types = [*self.inputs, *self.results]
        self.is_wide = any(jax.dtypes.canonicalize_dtype(own.dtype) != own.dtype for own in types)

        exported_for = functools.cache(functools.partial(export, program.data, name))

        def trace(*arrays: Any) -> Any:
            return exported_for(tuple(array.shape for array in arrays)).call(*arrays)

        # JAX keeps what it has compiled for as long as the jitted function lives. What it keeps refers to `batchable`,
        # so that must be another function, and must not refer to this object.
        batchable = jax.custom_batching.sequential_vmap(trace)
        self.jitted = jax.jit(lambda *arrays: batchable(*arrays))
        updated = [place for place, own in enumerate(marks) if "tf.aliasing_output" in own]
        self.donating = jax.jit(lambda *arrays: trace(*arrays), donate_argnums=updated)
        self.mapping = jax.jit(self.trace_map, static_argnums=0)

    def __call__(self, *arrays: Any) -> list[Any]:
        return self.run(self.jitted, arrays)

    def step(self, *arrays: Any) -> list[Any]:
        return self.run(self.donating, arrays)

    def map(self, arrays: Sequence[Any], stacked: Sequence[int]) -> list[Any]:
        places = tuple(len(self.weights) + place for place in stacked)
        return self.run(functools.partial(self.mapping, places), arrays)

    def as_array(self, value: Any) -> Any:
        return value if isinstance(value, jax.Array) else super().as_array(value)

    def is_traced(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def untraced(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = jax.ensure_compile_time_eval()
        return context

    def run(self, jitted: Any, arrays: Sequence[Any]) -> list[Any]:
        # JAX would narrow the 64-bit types of a module from elsewhere.
        types: AbstractContextManager[object] = jax.enable_x64(True) if self.is_wide else nullcontext()
        with types:
            pairs = zip(arrays, self.inputs, strict=True)
            arrays = [array if array.dtype == own.dtype else array.astype(own.dtype) for array, own in pairs]
            try:
                return list(jitted(*self.weights, *arrays))
            except jax.errors.JaxRuntimeError as cause:
                raise Error(f"XLA cannot run the module: {summary_of(cause)}") from None

    def trace_map(self, stacked: tuple[int, ...], *arrays: Any) -> Any:
        def call(slices: dict[int, Any]) -> Any:
            return self.jitted(*(slices.get(place, array) for place, array in enumerate(arrays)))

        return jax.lax.map(call, {place: arrays[place] for place in stacked})


def export(data: bytes, name: str, shapes: modules.Shapes) -> jax.export.Exported:
    """The function for these shapes, as if JAX had exported it. Only JAX can fill in the rest of such an object."""
    serialized, inputs, results = modules.specialized(data, name, shapes)

    def stand_in(*_: Any) -> list[Any]:
        return [jax.numpy.zeros(own.shape, own.dtype) for own in results]

    types = [jax.ShapeDtypeStruct(own.shape, np.dtype(own.dtype)) for own in inputs]
    exported = jax.export.export(jax.jit(stand_in, keep_unused=True))(*types)
    return dataclasses.replace(exported, mlir_module_serialized=serialized, _get_vjp=None)
