"""JAX functions, Flax NNX modules and `jax.export.Exported`."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
import numpy as np

from .._arrays import TensorType, arrays_in, map_arrays
from .._errors import Error, with_help
from .._interface import ANY_ARGUMENTS, signature_of
from .._readings import Arguments
from . import is_instance, jax_export, rows
from .framework import Export, Framework, Tracing

#: The attribute in which a copy of an NNX module holds its path. It survives the copies that `nnx.scan` makes.
PATH_ATTRIBUTE = "_quantize_path"


def adapt(model: Any) -> Framework:
    if isinstance(model, jax.export.Exported):
        return ExportedFunction(model)
    if is_instance(model, "flax.nnx", "Module"):
        return NnxModule(model)
    return JaxFunction(model, signature_of(model))


class JaxFunction(Framework):
    def __init__(self, function: Callable[..., Any], signature: Any) -> None:
        self.function, self.signature = function, signature
        self.compiled: dict[str, Any] = {}
        self.rounds_coarsely = jax.default_backend() != "cpu"

    def run(self, arguments: Arguments) -> Any:
        def flat(*arrays: Any) -> list[Any]:
            return list(arrays_in(self.call(self.function, arguments, arrays)).values())

        # Rows are tried one by one, and should share a compilation.
        compiled = self.compiled.setdefault(repr(map_arrays(TensorType.of, arguments)), jax.jit(flat))
        return compiled(*arrays_in(arguments).values())

    def export(self, tracing: Tracing) -> Export:
        traced = []

        def flat(*arrays: Any) -> Any:
            results = self.call(self.function, tracing.arguments, arrays)
            traced.append(map_arrays(TensorType.of, results))
            return jax_export.with_names(arrays_in(results))

        names, most = self.names(tracing.arguments), {}
        try:
            exported = jax_export.export(flat, names, tracing.types)
        except Exception:
            if not tracing.largest:
                raise
            # A slice of a table of positions, for one, has a known length only if the sequence has a bound.
            most = tracing.largest
            exported = jax_export.export(flat, names, tracing.types, most=most)
        return Export(exported.mlir_module_serialized, traced[-1], most=most)

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    @staticmethod
    def to_framework(array: Any, dtype: np.dtype[Any]) -> Any:
        return jax.numpy.asarray(array)


class ExportedFunction(JaxFunction):
    def __init__(self, exported: jax.export.Exported) -> None:
        super().__init__(exported.call, ANY_ARGUMENTS)
        if len(exported.platforms) > 1:
            message = f"the function is exported for several platforms: {', '.join(exported.platforms)}"
            raise Error(with_help(message, "export it for one; the quantized module runs on any"))
        self.exported = exported
        args, kwargs = exported.in_tree.unflatten(map(TensorType.of, exported.in_avals))
        self.declared = dict(self.signature.bind(*args, **kwargs).arguments)

    def export(self, tracing: Tracing) -> Export:
        exported = self.exported
        # The module itself is best, but it lacks the arguments that the function does not read.
        if len(exported.module_kept_var_idx) < len(exported.in_avals):
            return super().export(tracing)
        results = exported.out_tree.unflatten(map(TensorType.of, exported.out_avals))
        return Export(exported.mlir_module_serialized, results)


class NnxModule(JaxFunction):
    def __init__(self, model: Any) -> None:
        super().__init__(nnx_function(model), signature_of(model))
        self.model = model

    def run_in_turn(self, calls: list[Arguments]) -> list[list[np.ndarray]]:
        """`run` starts from the same variables each time, which would hide a cache or other state."""
        nnx = sys.modules["flax.nnx"]
        copy = nnx.clone(self.model)
        _, _, streams, others = nnx.split(nnx.clone(copy), (nnx.Param, nnx.BatchStat), nnx.RngState, ...)
        if not jax.tree.leaves(others):
            return super().run_in_turn(calls)
        copy.eval()
        results = []
        for call in calls:
            nnx.update(copy, streams)
            results.append(rows.flat(self.call(copy, call, map(jax.numpy.asarray, arrays_in(call).values()))))
        return results


def nnx_function(model: Any) -> Callable[..., Any]:
    """Calls a copy of `model` in inference mode, whose submodules put their paths in the locations."""
    nnx = sys.modules["flax.nnx"]
    copy = nnx.clone(model)
    copy.eval()
    kinds = set()
    for path, node in nnx.iter_graph(copy):
        if path and isinstance(node, nnx.Module) and callable(node):
            setattr(node, PATH_ATTRIBUTE, ".".join(map(str, path)))
            kinds.add(type(node))
    graph, state = nnx.split(copy)

    def function(*args: Any, **kwargs: Any) -> Any:
        # Only a module that is made inside a trace may change its variables there, as a random stream does.
        with scopes_on(kinds):
            return nnx.merge(graph, state, copy=True)(*args, **kwargs)

    return function


@contextmanager
def scopes_on(kinds: set[type]) -> Iterator[None]:
    """Python looks for `__call__` on the class, so the classes are patched. Modules without a path are unaffected."""

    def scoped(call: Any) -> Any:
        @functools.wraps(call)
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            with ExitStack() as scope:
                if path := getattr(self, PATH_ATTRIBUTE, None):
                    scope.enter_context(jax.named_scope(path))
                return call(self, *args, **kwargs)

        return wrapper

    # A subclass that inherits `__call__` must wrap the original, and not its parent's wrapper.
    wrappers = {kind: scoped(kind.__call__) for kind in kinds}
    with ExitStack() as patches:
        for kind, wrapper in wrappers.items():
            patches.enter_context(mock.patch.object(kind, "__call__", wrapper))
        yield
