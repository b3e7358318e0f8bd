"""`tf.function`, `tf.Module` and whatever else TensorFlow can trace, as a module in the TF dialect."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .._arrays import TensorType, arrays_in, map_arrays
from .._interface import signature_of
from .._readings import Arguments
from .framework import Export, Framework, Tracing, changes_state


def adapt(model: Any) -> Framework:
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        args, kwargs = model.structured_input_signature
        return TensorFlowFunction(model, model.function_type, args, kwargs)
    function = model if hasattr(model, "input_signature") else model.__call__
    return TensorFlowFunction(model, signature_of(function), getattr(function, "input_signature", None) or (), {})


def type_of(tensor: Any) -> TensorType:
    shape = ("?" if size is None else size for size in (tensor.shape if tensor.shape.rank else ()))
    return TensorType(shape, tensor.dtype.as_numpy_dtype)


class TensorFlowFunction(Framework):
    draws_random_numbers = True

    def __init__(self, function: Callable[..., Any], signature: Any, args: Any = (), kwargs: Any = None) -> None:
        """`args` and `kwargs` are the specs that the function is bound to, if any."""
        self.function, self.signature = function, signature
        self.rounds_coarsely = bool(tf.config.list_logical_devices("GPU"))
        if not args and not kwargs:
            return
        specs = dict(signature.bind(*args, **kwargs).arguments)
        shapes = [spec.shape for spec in arrays_in(specs).values()]
        if all(shape.is_fully_defined() for shape in shapes):
            self.declared = map_arrays(type_of, specs)
        elif all(shape[1:].is_fully_defined() for shape in shapes):
            self.example = map_arrays(one_row_of, specs)

    def run(self, arguments: Arguments) -> Any:
        tensors = list(map(tf.constant, arrays_in(arguments).values()))
        before = [(variable, tf.identity(variable)) for variable in self.variables_for(arguments, tensors)]
        results = self.call(self.function, arguments, tensors)
        changed = [(variable, value) for variable, value in before if not is_unchanged(variable, value)]
        for variable, value in changed:
            variable.assign(value)
        if changed:
            raise changes_state(f"its variable `{changed[0][0].name}`")
        return results

    def variables_for(self, arguments: Arguments, tensors: list[Any]) -> Any:
        """A `tf.function` knows its variables only once it is traced."""
        if hasattr(self.function, "get_concrete_function"):
            return self.call(self.function.get_concrete_function, arguments, tensors).variables
        return getattr(self.function, "variables", ())

    def export(self, tracing: Tracing) -> Export:
        traced = []

        def model(*tensors: Any) -> list[Any]:
            results = self.call(self.function, tracing.arguments, tensors)
            traced.append(map_arrays(type_of, results))
            return list(arrays_in(results).values())

        specs = []
        for name, own in zip(self.names(tracing.arguments), tracing.types, strict=True):
            shape = [size if isinstance(size, int) else None for size in own.shape]
            specs.append(tf.TensorSpec(shape, own.dtype, name.lstrip("_")))
        function = tf.function(model, autograph=False).get_concrete_function(*specs)
        frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
        # The debug info holds the names of the nodes.
        text = tf.mlir.experimental.convert_function(frozen, "tf-standard-pipeline", show_debug_info=True)
        return Export(self.with_plain_names(text, frozen.name.decode()).encode(), traced[-1])

    def with_plain_names(self, text: str, function: str) -> str:
        """Without the function's number and Python's tracebacks, a module is the same wherever it is made."""
        text = re.sub(r'loc\("[^"\n]*":\d+:\d+\)', "loc(unknown)", text.replace(function, "main"))
        return re.sub(r'= loc\("([^"\n]*/[^"\n]*)"', lambda node: f'= loc("{self.layer_of(node[1])}"', text)

    def layer_of(self, node: str) -> str:
        return node

    @staticmethod
    def to_framework(array: Any, dtype: np.dtype[Any]) -> Any:
        return tf.constant(np.asarray(array, dtype))


def is_unchanged(variable: Any, value: Any) -> bool:
    return bool(np.asarray(variable).tobytes() == np.asarray(value).tobytes())


def one_row_of(spec: Any) -> np.ndarray:
    return np.ones([size or 1 for size in spec.shape], tf.as_dtype(spec.dtype).as_numpy_dtype)
