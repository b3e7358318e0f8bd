"""Runs a module with the XLA in JAX, as a function that `jax.jit` can trace."""

import dataclasses
import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from .._errors import Error, summary_of, with_help
from . import Function, parse_type

Shapes = tuple[tuple[int, ...], ...]


def parse(data: bytes) -> ir.Module:
    context = make_ir_context()
    context.allow_unregistered_dialects = True
    try:
        if b"StableHLO_v" in data[:32]:
            return stablehlo.deserialize_portable_artifact(context, data)
        return ir.Module.parse(data, context)
    except (ir.MLIRError, ValueError) as cause:
        message = f"JAX cannot read the module: {summary_of(cause)}"
        raise Error(with_help(message, "it must be written for the target xla")) from None


def functions_of(module: ir.Module) -> dict[str, Any]:
    return {op.name.value: op for op in module.body.operations if op.operation.name == "func.func"}


def is_public(function: Any) -> bool:
    return "sym_visibility" not in function.attributes or function.visibility.value == "public"


def argument_marks(function: Any) -> list[Any]:
    if "arg_attrs" not in function.attributes:
        return [{} for _ in function.arguments]
    return list(map(ir.DictAttr, function.arg_attrs))


class XlaProgram:
    def __init__(self, module: Path, weights: Path | None) -> None:
        self.data = module.read_bytes()
        self.weights: dict[str, Any] = {}
        if weights:
            from safetensors.numpy import load_file

            self.weights = jax.device_put(load_file(weights))
        self.module = parse(self.data)
        self.names = [name for name, function in functions_of(self.module).items() if is_public(function)]

    def function(self, name: str) -> Function:
        return XlaFunction(self, name)


load = XlaProgram


class XlaFunction(Function):
    def __init__(self, program: XlaProgram, name: str) -> None:
        self.data, self.name = program.data, name
        function = functions_of(program.module)[name]
        marks = argument_marks(function)
        # The tensors of a weights file are the leading arguments.
        self.weights = [program.weights[own["quantize.weight"].value] for own in marks if "quantize.weight" in own]
        self.inputs = [parse_type(str(own)) for own in function.type.inputs][len(self.weights) :]
        types = [*self.inputs, *(parse_type(str(own)) for own in function.type.results)]
        self.is_wide = any(jax.dtypes.canonicalize_dtype(own.dtype) != own.dtype for own in types)

        self.exported_for = functools.cache(self.export)
        self.jitted = jax.jit(jax.custom_batching.sequential_vmap(self.trace))
        updated = [place for place, own in enumerate(marks) if "tf.aliasing_output" in own]
        self.donating = jax.jit(self.trace, donate_argnums=updated)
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

    def trace(self, *arrays: Any) -> Any:
        return self.exported_for(tuple(array.shape for array in arrays)).call(*arrays)

    def trace_map(self, stacked: tuple[int, ...], *arrays: Any) -> Any:
        def call(slices: dict[int, Any]) -> Any:
            return self.jitted(*(slices.get(place, array) for place, array in enumerate(arrays)))

        return jax.lax.map(call, {place: arrays[place] for place in stacked})

    def export(self, shapes: Shapes) -> jax.export.Exported:
        """The function for these shapes, as if JAX had exported it. Only JAX can fill in the rest of such an object."""
        module = parse(self.data)
        main = make_main(module, self.name)
        if any("?" in own.shape for own in self.inputs):
            main = fix_shapes(module, main, shapes)
        inputs, results = ([parse_type(str(own)) for own in types] for types in (main.type.inputs, main.type.results))
        if any("?" in own.shape for own in results):
            raise Error(f"XLA needs static shapes, and the results are {results} even for arguments of {inputs}")

        def stand_in(*_: Any) -> list[Any]:
            return [jax.numpy.zeros(own.shape, own.dtype) for own in results]

        types = [jax.ShapeDtypeStruct(own.shape, np.dtype(own.dtype)) for own in inputs]
        exported = jax.export.export(jax.jit(stand_in, keep_unused=True))(*types)
        serialized = stablehlo.serialize_portable_artifact(module, stablehlo.get_current_version(), True)
        return dataclasses.replace(exported, mlir_module_serialized=serialized, _get_vjp=None)


def make_main(module: ir.Module, name: str) -> Any:
    """XLA compiles one public function, and wants it to be called `main`."""
    functions = functions_of(module)
    with module.context:
        for other, function in functions.items():
            ir.SymbolTable.set_visibility(function, "public" if other == name else "private")
        if name != "main":
            for old, new in (("main", f"{name}.not_main"), (name, "main")):
                rename(functions, old, new)
        PassManager.parse("builtin.module(symbol-dce)").run(module.operation)
    return functions_of(module)["main"]


def rename(functions: dict[str, Any], old: str, new: str) -> None:
    if old not in functions:
        return
    for user in functions.values():
        ir.SymbolTable.replace_all_symbol_uses(old, new, user)
    ir.SymbolTable.set_symbol_name(functions[old], new)


@functools.cache
def register_passes() -> None:
    stablehlo.register_stablehlo_passes()


def fix_shapes(module: ir.Module, main: Any, shapes: Shapes) -> Any:
    """Gives the arguments of `main` these shapes, and all else the shapes that follow."""
    register_passes()
    with module.context, ir.Location.unknown():
        pairs = zip(shapes, main.type.inputs, strict=True)
        types = ",".join(str(ir.RankedTensorType.get(shape, own.element_type)) for shape, own in pairs)
        passes = [
            f"stablehlo-refine-arguments{{types='{types}'}}",
            "inline",
            "func.func(chlo-legalize-to-stablehlo,shape-legalize-to-stablehlo)",
            "stablehlo-refine-shapes",
            "func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions)",
        ]
        try:
            PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
        except ir.MLIRError as cause:
            raise Error(f"the model does not take the shapes {shapes}: {summary_of(cause)}") from None
    return functions_of(module)["main"]
