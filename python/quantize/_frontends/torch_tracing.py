"""Traces PyTorch modules that carry a cache to StableHLO, with their weights as arguments, and joins the functions."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
import torch
from jax.extend.mlir import ir
from jax.interpreters.mlir import dtype_to_ir_type, make_ir_context

from .._arrays import to_numpy
from .jax_export import without_tracebacks
from .torch_state import on_scratch_attributes
from .torchax_eager import on_torchax
from .torchax_import import torchax

call_jax, jax_view, torch_view = torchax.interop.call_jax, torchax.interop.jax_view, torchax.interop.torch_view

Types = Mapping[str, jax.ShapeDtypeStruct]


def positions_from(start: torch.Tensor, count: int) -> torch.Tensor:
    return call_jax(lambda start: start + jax.numpy.arange(count), start)


@contextmanager
def layer_names(model: torch.nn.Module) -> Iterator[None]:
    """Puts the whole path of each submodule in the locations of its operations, since a parent may not be called."""
    with ExitStack() as patches:
        for path, module in model.named_modules():
            if path:
                patches.enter_context(mock.patch.object(module, "forward", jax.named_scope(path)(module.forward)))
        yield


def with_module_paths(text: str, model: torch.nn.Module) -> str:
    """Each location names its layer as PyTorch does: `layers.3.mlp` for `jit(flat)/layers.3/layers.3.mlp/aten::mul`.

    A scope within a module may name one of its parameters.
    """
    modules, parameters = {path for path, _ in model.named_modules()}, dict(model.named_parameters())

    def rename(location: re.Match[str]) -> str:
        layer = None
        for scope in location[1].split("/"):
            if scope in modules:
                layer = scope
            elif f"{layer}.{scope}" in parameters:
                layer = f"{layer}.{scope}"
        return f'loc("{layer}"' if layer else location[0]

    return re.sub(r'loc\("jit\(\w+\)/([^"\n]*)"', rename, text)


class Bound(torch.nn.Module):
    """Lets `functional_call` run any function of a model, and not only its `forward`."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Mapping[str, torch.Tensor]]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, **inputs: torch.Tensor) -> Mapping[str, torch.Tensor]:
        return self.function(self.model, **inputs)


def trace(
    model: torch.nn.Module,
    function: Callable[..., Mapping[str, torch.Tensor]],
    inputs: Types,
    keys: Mapping[str, str],
    keeps_inputs: bool = False,
) -> str:
    """The StableHLO of `function(model, **inputs)`, which returns its results by name.

    `keys` maps parameters to their keys in a checkpoint. Those that the function reads become arguments of that name,
    after the inputs, and their values are never looked at. Other parameters and buffers become constants. A result
    with the name of an input is that input's next value, and may reuse its buffer. An input that is not read is
    left out, unless `keeps_inputs`.
    """
    shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
    weights = {name: jax.ShapeDtypeStruct(shapes[name], "float32") for name in keys}
    flat, result_names = as_jax_function(model, function, list(inputs), list(keys))
    with without_tracebacks():
        exported = jax.export.export(jax.jit(flat))(*inputs.values(), *weights.values())
    names = [*inputs, *keys.values()]
    with make_ir_context():
        module = ir.Module.parse(exported.mlir_module())
        arguments = [names[kept] for kept in exported.module_kept_var_idx]
        if keeps_inputs:
            arguments = restore_inputs(main_of(module), arguments, inputs)
        name_signature(main_of(module), arguments, result_names)
        return with_module_paths(module.operation.get_asm(enable_debug_info=True), model)


def as_jax_function(
    model: torch.nn.Module, function: Callable[..., Mapping[Any, torch.Tensor]], inputs: list[str], weights: list[str]
) -> tuple[Callable[..., tuple[jax.Array, ...]], list[Any]]:
    """A function of the `inputs` and the parameters `weights`, and a list that gets the keys of its results."""
    tensors = dict(model.named_parameters()) | dict(model.named_buffers())
    constants = {name: to_numpy(tensor) for name, tensor in tensors.items() if name not in weights}
    result_keys: list[Any] = []

    def flat(*arguments: jax.Array) -> tuple[jax.Array, ...]:
        given = dict(zip([*inputs, *weights], torch_view(arguments), strict=True))
        state = {name: given.pop(name) for name in weights}
        with jax.ensure_compile_time_eval():
            state |= {name: torch_view(jax.numpy.asarray(value)) for name, value in constants.items()}
        state = {f"model.{name}": value for name, value in state.items()}
        with on_scratch_attributes(model), on_torchax(), torch.no_grad(), layer_names(model):
            results = torch.func.functional_call(Bound(model, function), state, kwargs=given)
        result_keys[:] = results
        return jax_view(tuple(results.values()))

    return flat, result_keys


def main_of(module: ir.Module) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def restore_inputs(function: Any, arguments: list[str], inputs: Types) -> list[str]:
    """Gives `function` the `inputs` that JAX has dropped from its `arguments`, and returns the new ones."""
    if inputs.keys() <= set(arguments):
        return arguments
    block = function.entry_block
    types = {name: tensor_type(own) for name, own in inputs.items()}
    types |= {name: argument.type for name, argument in zip(arguments, block.arguments, strict=True)}
    # A block can only get arguments at its end.
    added = {name: block.add_argument(own, ir.Location.unknown()) for name, own in types.items()}
    for name in arguments:
        block.arguments[0].replace_all_uses_with(added[name])
        block.erase_argument(0)
    function.function_type = ir.TypeAttr.get(ir.FunctionType.get(list(types.values()), function.type.results))
    return list(types)


def tensor_type(array: jax.ShapeDtypeStruct) -> ir.Type:
    return ir.RankedTensorType.get(array.shape, dtype_to_ir_type(array.dtype), loc=ir.Location.unknown())


def name_signature(function: Any, arguments: list[str], results: list[str]) -> None:
    def alias(name: str) -> dict[str, ir.Attribute]:
        if name not in results:
            return {}
        return {"tf.aliasing_output": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), results.index(name))}

    for argument, name in zip(function.arguments, arguments, strict=True):
        argument.set_location(ir.Location.name(name))
    function.arg_attrs = ir.ArrayAttr.get([ir.DictAttr.get(alias(name)) for name in arguments])
    labels = [ir.DictAttr.get({"jax.result_info": ir.StringAttr.get(name)}) for name in results]
    function.result_attrs = ir.ArrayAttr.get(labels)


def join(functions: Mapping[str, str]) -> str:
    """One module with the `main` of each traced module as a public function, under its name here."""
    with make_ir_context(), ir.Location.unknown():
        joined = ir.Module.create()
        for name, text in functions.items():
            module = ir.Module.parse(text)
            for function in list(module.body.operations):
                old = function.name.value
                new = name if old == "main" else f"{name}_{old}"
                for user in module.body.operations:
                    ir.SymbolTable.replace_all_symbol_uses(old, new, user)
                ir.SymbolTable.set_symbol_name(function, new)
            for function in list(module.body.operations):
                joined.body.append(function)
        joined.operation.verify()
        return joined.operation.get_asm(enable_debug_info=True)


def with_attribute(text: str, name: str, value: str) -> str:
    """The module with a string as its attribute."""
    with make_ir_context():
        module = ir.Module.parse(text)
        module.operation.attributes[name] = ir.StringAttr.get(value)
        return module.operation.get_asm(enable_debug_info=True)
