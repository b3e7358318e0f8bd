"""Exports a flat JAX function. The models of every framework but TensorFlow come this way."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any

import jax

from .._arrays import TensorType
from .._trees import TreePath


@contextmanager
def without_tracebacks() -> Iterator[None]:
    """Then the locations hold the names of layers and nothing else, and a module is the same wherever it is made."""
    limit = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", limit)


def export(
    function: Callable[..., Any],
    names: list[str],
    types: list[TensorType],
    least: Mapping[str, int] | None = None,
    most: Mapping[str, int] | None = None,
) -> jax.export.Exported:
    """`least` and `most` bound the sizes that have names."""

    def model(*arrays: Any) -> Any:
        return function(*arrays)

    # JAX names the arguments of the module after these.
    model.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])  # type: ignore[attr-defined]
    constraints = [f"{name} >= {size}" for name, size in (least or {}).items()]
    constraints += [f"{name} <= {size}" for name, size in (most or {}).items()]
    scope = jax.export.SymbolicScope(constraints)
    shapes = [jax.export.symbolic_shape(", ".join(map(str, own.shape)), scope=scope) for own in types]
    specs = [jax.ShapeDtypeStruct(shape, own.dtype) for shape, own in zip(shapes, types, strict=True)]
    with without_tracebacks():
        return jax.export.export(jax.jit(model, keep_unused=True), platforms=["cpu"])(*specs)


def with_names(results: Mapping[TreePath, Any]) -> Any:
    """What a flat function returns, so that the module names each result as the model's dicts and dataclasses do."""
    names = ["_".join(map(str, path)) or "result" for path in results]
    has_keys = any(isinstance(step, str) for path in results for step in path)
    if not has_keys or len(set(names)) < len(names):
        return tuple(results.values())
    # JAX would sort the keys of a plain dict.
    return OrderedDict(zip(names, results.values(), strict=True))
