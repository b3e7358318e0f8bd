"""Writes the values of quantized weights into a copy of the user's PyTorch module."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from . import _native
from ._errors import UsageError, warn
from ._inputs import weights_file
from ._jobs import finish

#: A module, and its name for a tensor.
Owner = tuple[torch.nn.Module, str]


def with_quantized_weights(model: Any, module: _native.Module, parameter_of: Mapping[str, str], dtype: Any) -> Any:
    """Changes `model`. `parameter_of` has its name for each key of the library, unless values are to tell."""
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise UsageError(f"`dtype` must be a float type of PyTorch, such as `torch.float32`, not {dtype!r}")
    tensors = dict((*model.named_parameters(), *model.named_buffers()))
    floats = {name: tensor.detach() for name, tensor in tensors.items() if tensor.is_floating_point()}
    weights = finish(_native.effective_weights(module, None if parameter_of else weights_file(floats)))
    owners = owners_of(model, tensors)
    del tensors, floats
    if dtype is not None:
        model.to(dtype)

    without_bias, names = [], set(model.state_dict())
    for number in range(len(weights)):
        weight = weights[number]
        key, offset, shape, strides = weight.place()
        name = parameter_of.get(key, key)
        own = untied(model, owners[name], *weight.readers())
        tensor = getattr(*own[0])
        # Its memory may be that of a file, or in another order.
        values = tensor.detach().clone(memory_format=torch.contiguous_format)
        view = values.view(-1).as_strided(shape, strides, offset)
        view.copy_(torch.frombuffer(weight.values(), dtype=torch.float32).view(shape))
        tensor.data = values if tensor.is_contiguous() else torch.empty_like(tensor).copy_(values)
        if (bias := weight.bias()) and not add_bias(own, bias, offset, shape, strides):
            without_bias.append(name)

    if weights.rounds_activations():
        warn("the copy has the quantized weights, but leaves out the rounding of activations, so it loses less")
    if without_bias:
        warn(f"the copy has no place for the corrected bias of {', '.join(without_bias)}, so it may lose more")
    if hasattr(model, "save_pretrained") and any(name.endswith("bias") for name in set(model.state_dict()) - names):
        warn("the copy has new biases, which `from_pretrained` would drop; measure it as it is, without saving it")
    return model


def owners_of(model: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, list[Owner]]:
    by_identity: dict[int, list[Owner]] = {}
    for module in model.modules():
        for attribute, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            by_identity.setdefault(id(tensor), []).append((module, attribute))
    return {name: by_identity[id(tensor)] for name, tensor in tensors.items()}


def untied(model: Any, owners: list[Owner], is_table: bool, is_multiplied: bool) -> list[Owner]:
    """Those that get a weight. If a table and its head have different settings, each gets a tensor of its own."""
    tables = [owner for owner in owners if isinstance(owner[0], torch.nn.Embedding)]
    others = [owner for owner in owners if owner not in tables]
    if not tables or not others or is_table == is_multiplied:
        return others + tables
    if (shared := getattr(*others[0])) is getattr(*tables[0]):
        apart = torch.nn.Parameter(shared.detach().clone(), shared.requires_grad)
        for owner in others:
            setattr(*owner, apart)
        if hasattr(getattr(model, "config", None), "tie_word_embeddings"):
            model.config.tie_word_embeddings = False
    return tables if is_table else others


def add_bias(owners: list[Owner], shifts: list[float], offset: int, shape: list[int], strides: list[int]) -> bool:
    """To the bias beside the weight, which a layer without one is given. False if there can be none."""
    layer, attribute = owners[0]
    weight, name = getattr(layer, attribute), attribute.replace("weight", "bias")
    # The first row of the matrix has one element of each channel.
    first_row = offset + np.dot(strides, np.unravel_index(np.arange(len(shifts)), shape))
    along = enumerate(np.unravel_index(first_row, weight.shape))
    axis, channels = next(((axis, own) for axis, own in along if len(set(own)) == len(shifts)), (None, None))
    if axis is None or name == attribute or not hasattr(layer, name):
        return False
    if getattr(layer, name) is None:
        setattr(layer, name, torch.nn.Parameter(weight.new_zeros(weight.shape[axis]), weight.requires_grad))
    bias = getattr(layer, name)
    if not isinstance(bias, torch.Tensor) or bias.shape != (weight.shape[axis],):
        return False
    bias.data = bias.detach().index_add(0, torch.as_tensor(channels, device=bias.device), bias.new_tensor(shifts))
    return True
