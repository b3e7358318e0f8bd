"""Keras models on TensorFlow or JAX. One on PyTorch is a PyTorch module like any other."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from inspect import Parameter, Signature
from typing import Any
from unittest import mock

import keras
import numpy as np

from .._arrays import arrays_in, is_array
from .._interface import signature_of
from .._readings import Arguments
from .agreement import LayerRecord
from .framework import Framework, changes_state


def adapt(model: Any) -> Framework:
    # A graph of layers makes its masks itself, and takes all its inputs as one argument.
    is_graph = isinstance(model, keras.Function | keras.Sequential)
    parameters = list(signature_of(model.call).parameters.values())
    taken = parameters[:1] if is_graph else [parameter for parameter in parameters if parameter.name != "training"]
    signature = Signature(taken)
    framework = framework_for(model, inference_function(model, signature), signature)
    framework.example = example_of(model, signature)
    return framework


class AssignmentWatcher(keras.StatelessScope):
    """Notes the variables that a call would change. A model does not list the state of its recurrent layers."""

    def __init__(self) -> None:
        super().__init__()
        self.assigned: list[Any] = []

    def add_update(self, update: tuple[Any, Any]) -> None:
        self.assigned.append(update[0])
        super().add_update(update)


def inference_function(model: Any, signature: Signature) -> Callable[..., Any]:
    """Calls `model` as `predict` does, and leaves its variables as they are."""
    parameters = signature.parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is Parameter.POSITIONAL_OR_KEYWORD]
    takes_any_number = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters)

    def function(*args: Any, **kwargs: Any) -> Any:
        # `training` may stand between the other parameters.
        if not takes_any_number:
            args, kwargs = args[:1], kwargs | dict(zip(names[1:], args[1:], strict=False))
        # Building a layer assigns to its variables too.
        was_built = model.built
        with AssignmentWatcher() as scope:
            results = model(*args, **kwargs | {"training": False})
        metrics = {id(variable) for variable in model.metrics_variables}
        for variable in scope.assigned if was_built else []:
            if id(variable) not in metrics and variable.name != "seed_generator_state":
                raise changes_state(f"its variable `{variable.path}`")
        return results

    return function


def framework_for(model: Any, function: Callable[..., Any], signature: Signature) -> Framework:
    on_backend = on_jax if keras.backend.backend() == "jax" else on_tensorflow
    return on_backend(model, function, signature)


class KerasModel(Framework):
    """What is the same on both backends."""

    model: Any
    function: Callable[..., Any]

    def may_be_by_position(self, arguments: Arguments) -> bool:
        """Keras's own tuples are `(x, y)`, so only zeros and ones for each position are taken for a mask."""
        mask: Any = arguments.get("mask")
        is_optional = "mask" in arguments and self.signature.parameters["mask"].default is not Parameter.empty
        return not (is_optional and is_array(mask)) or is_mask(mask, arguments)

    def with_layer_record(self) -> tuple[Framework, LayerRecord]:
        record = LayerRecord()

        def recorder(*args: Any, **kwargs: Any) -> Any:
            with recording_layers(record):
                self.function(*args, **kwargs)
            return dict(record.arrays)

        return framework_for(self.model, recorder, self.signature), record


def is_mask(mask: np.ndarray, arguments: Arguments) -> bool:
    inputs = next(iter(arrays_in(arguments).values()))
    return bool(mask.ndim > 1 and mask.shape[:2] == inputs.shape[:2] and np.isin(mask, (0, 1)).all())


@contextmanager
def recording_layers(record: LayerRecord) -> Iterator[None]:
    """Python looks for `__call__` on the class, and a layer would track what is set on itself."""
    call = keras.Layer.__call__
    paths: list[str] = []

    def recorded(layer: Any, *args: Any, **kwargs: Any) -> Any:
        paths.append(layer.name)
        with ExitStack() as scope:
            scope.callback(paths.pop)
            add_outputs = scope.enter_context(record.layer("/".join(paths[1:]), type(layer), (args, kwargs)))
            outputs = call(layer, *args, **kwargs)
            add_outputs(outputs)
        return outputs

    record.clear()
    with mock.patch.object(keras.Layer, "__call__", recorded):
        yield


def on_jax(model: Any, function: Callable[..., Any], signature: Signature) -> Framework:
    from .jax_models import JaxFunction

    def without_outer_scope(*args: Any, **kwargs: Any) -> Any:
        # Each layer opens a scope. That of the model itself has a name such as `sequential_3`, which no spec could use.
        with mock.patch.object(model, "_open_name_scope", nullcontext):
            return function(*args, **kwargs)

    class KerasOnJax(KerasModel, JaxFunction):
        def run(self, arguments: Arguments) -> Any:
            """Not traced, or the export would be checked against itself."""
            tensors = map(keras.ops.convert_to_tensor, arrays_in(arguments).values())
            return self.call(function, arguments, tensors)

    framework = KerasOnJax(without_outer_scope, signature)
    framework.model = model
    return framework


def on_tensorflow(model: Any, function: Callable[..., Any], signature: Signature) -> Framework:
    from .tensorflow_models import TensorFlowFunction

    names = {layer.name for layer in model._flatten_layers(include_self=False)}

    class KerasOnTensorFlow(KerasModel, TensorFlowFunction):
        def layer_of(self, node: str) -> str:
            """`block/fc` for `model/block/fc_1/Tensordot/MatMul`. A layer's second call has a number."""
            layers = []
            for scope in node.split("/")[1:-1]:
                layers += [name for name in (scope, re.sub(r"_\d+$", "", scope)) if name in names][:1]
            return "/".join(layers) or node

    framework = KerasOnTensorFlow(function, signature)
    framework.model = model
    return framework


def example_of(model: Any, signature: Signature) -> dict[str, Any] | None:
    """Of a functional or sequential model whose inputs have known sizes but for the batch."""
    inputs = getattr(model, "inputs", None)
    if inputs:
        inputs = inputs[0] if isinstance(model, keras.Sequential) else model.input
    if inputs is None or any(None in own.shape[1:] for own in keras.tree.flatten(inputs)):
        return None
    arrays = keras.tree.map_structure(lambda own: np.ones([size or 1 for size in own.shape], own.dtype), inputs)
    return dict(signature.bind(arrays).arguments)
