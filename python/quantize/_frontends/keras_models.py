"""Keras models on TensorFlow or JAX. One on PyTorch is a PyTorch module like any other."""

import re
from contextlib import nullcontext
from inspect import Parameter, Signature
from typing import Any
from unittest import mock

import keras
import numpy as np

from .._interface import signature_of
from .framework import Framework

#: Parameters that Keras fills in itself.
IMPLICIT = ("training", "mask")


def adapt(model: Any) -> Framework:
    parameters = signature_of(model.call).parameters.values()
    signature = Signature([own for own in parameters if own.name not in IMPLICIT and own.kind != Parameter.VAR_KEYWORD])
    framework = on_jax(model, signature) if keras.backend.backend() == "jax" else on_tensorflow(model, signature)
    framework.example = example_of(model, signature)
    return framework


def on_jax(model: Any, signature: Signature) -> Framework:
    from .jax_models import JaxFunction

    def function(*args: Any, **kwargs: Any) -> Any:
        # Each layer opens a scope. That of the model itself has a name such as `sequential_3`, which no spec could use.
        with mock.patch.object(model, "_open_name_scope", nullcontext):
            return model(*args, **kwargs)

    return JaxFunction(function, signature)


def on_tensorflow(model: Any, signature: Signature) -> Framework:
    from .tensorflow_models import TensorFlowFunction

    names = {layer.name for layer in model._flatten_layers(include_self=False)}

    class KerasFunction(TensorFlowFunction):
        def layer_of(self, node: str) -> str:
            """`block/fc` for `model/block/fc_1/Tensordot/MatMul`. A layer's second call has a number."""
            layers = []
            for scope in node.split("/")[1:-1]:
                layers += [name for name in (scope, re.sub(r"_\d+$", "", scope)) if name in names][:1]
            return "/".join(layers) or node

    return KerasFunction(model, signature)


def example_of(model: Any, signature: Signature) -> dict[str, Any] | None:
    """Of a functional or sequential model whose inputs have known sizes but for the batch."""
    inputs = getattr(model, "inputs", None)
    if inputs:
        inputs = inputs[0] if isinstance(model, keras.Sequential) else model.input
    if inputs is None or any(None in own.shape[1:] for own in keras.tree.flatten(inputs)):
        return None
    arrays = keras.tree.map_structure(lambda own: np.ones([size or 1 for size in own.shape], own.dtype), inputs)
    return dict(signature.bind(arrays).arguments)
