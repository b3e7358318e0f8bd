"""Reads modules with JAX's MLIR, and cuts out one function for given shapes."""

import functools
from typing import Any

from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from .._arrays import TensorType
from .._errors import Error, summary_of, with_help
from . import parse_type

Shapes = tuple[tuple[int, ...], ...]

#: That of the modules which the library writes.
STABLEHLO_VERSION = "1.17.0"


def parse(data: bytes) -> ir.Module:
    context = make_ir_context()
    context.allow_unregistered_dialects = True
    try:
        if b"StableHLO_v" in data[:32]:
            return stablehlo.deserialize_portable_artifact(context, data)
        return ir.Module.parse(data, context)
    except (ir.MLIRError, ValueError) as cause:
        message = f"JAX cannot read the module: {summary_of(cause)}"
        raise Error(with_help(message, "it must be written with a target")) from None


def with_attribute(artifact: bytes, name: str, value: str) -> bytes:
    """The portable artifact with a string as its module's attribute."""
    module = parse(artifact)
    module.operation.attributes[name] = ir.StringAttr.get(value, module.context)
    return stablehlo.serialize_portable_artifact(module, STABLEHLO_VERSION, True)


def functions_of(module: ir.Module) -> dict[str, Any]:
    return {op.name.value: op for op in module.body.operations if op.operation.name == "func.func"}


def is_public(function: Any) -> bool:
    return "sym_visibility" not in function.attributes or function.visibility.value == "public"


def argument_marks(function: Any) -> list[Any]:
    if "arg_attrs" not in function.attributes:
        return [{} for _ in function.arguments]
    return list(map(ir.DictAttr, function.arg_attrs))


def argument_names(function: Any) -> list[str]:
    """Of a function whose arguments all have a name for their location."""
    return [argument.location.name_str for argument in function.arguments]


def entry_points(module: ir.Module) -> dict[str, Any]:
    return {name: function for name, function in functions_of(module).items() if is_public(function)}


def types_of(types: Any) -> list[TensorType]:
    return [parse_type(str(own)) for own in types]


def is_dynamic(types: list[TensorType]) -> bool:
    return any("?" in own.shape for own in types)


def specialized(data: bytes, name: str, shapes: Shapes) -> tuple[bytes, list[TensorType], list[TensorType]]:
    """A portable artifact whose `main` is that function for these shapes, and the types that it takes and gives."""
    module = parse(data)
    main = make_main(module, name)
    if is_dynamic(types_of(main.type.inputs)):
        main = fix_shapes(module, main, shapes)
    inputs, results = types_of(main.type.inputs), types_of(main.type.results)
    if is_dynamic(results):
        raise Error(f"the compiler needs static shapes, and the results are {results} even for arguments of {inputs}")
    return stablehlo.serialize_portable_artifact(module, STABLEHLO_VERSION, True), inputs, results


def make_main(module: ir.Module, name: str) -> Any:
    """XLA compiles one public function, and wants it to be called `main`."""
    functions = functions_of(module)
    with module.context:
        for other, function in functions.items():
            function.attributes["sym_visibility"] = ir.StringAttr.get("public" if other == name else "private")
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
