"""Runs the user's PyTorch module without leaving a trace on it, or on the random generators."""

import collections
import copy
import random
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from .._errors import Error, with_help

#: A subclass of these may refuse to be changed.
CONTAINERS = (dict, collections.OrderedDict, collections.defaultdict, list, set, collections.deque)


@contextmanager
def inference_mode_of(model: torch.nn.Module) -> Iterator[None]:
    """`model.eval()`, after which each submodule gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, is_training in modes:
            # A module may do more in `train`, as one of LoRA does, which splits the weights that `eval` has merged.
            if module.training != is_training:
                module.train(is_training)


@contextmanager
def without_cache(model: torch.nn.Module) -> Iterator[None]:
    """A decoder of Hugging Face would return its cache, which is no tree of tensors."""
    with ExitStack() as patches:
        for config in (getattr(module, "config", None) for module in model.modules()):
            if getattr(config, "use_cache", None) is True:
                patches.enter_context(mock.patch.object(config, "use_cache", False))
        yield


@contextmanager
def on_scratch_attributes(model: torch.nn.Module) -> Iterator[None]:
    """Each submodule works on copies of its attributes and buffers, and then gets the originals back.

    Parameters are too large to copy, so only those that a call is known to change are.
    """
    copies: dict[int, Any] = {}

    def scratch(value: Any, copies_parameters: bool) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, torch.nn.Parameter):
            return copy.deepcopy(value) if copies_parameters else value
        if torch.is_tensor(value):
            return copies.setdefault(id(value), value.detach().clone())
        if type(value) not in CONTAINERS:
            return value
        container = copies[id(value)] = copy.copy(value)
        if isinstance(container, dict | list):
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                container[key] = scratch(container[key], copies_parameters)
        return container

    originals = [(module, dict(vars(module))) for module in model.modules()]
    try:
        for module, attributes in originals:
            # An embedding with `max_norm` shortens the rows that it reads.
            copies_parameters = attributes.get("max_norm") is not None
            vars(module).update({name: scratch(value, copies_parameters) for name, value in attributes.items()})
        yield
    finally:
        for module, attributes in originals:
            vars(module).clear()
            vars(module).update(attributes)


def state_of(model: torch.nn.Module) -> dict[str, Any]:
    """Its buffers, and the attributes that are tensors or numbers, by their paths."""
    state = dict(model.named_buffers())
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if torch.is_tensor(value) or isinstance(value, int | float):
                state[f"{path}.{name}" if path else name] = value
    return state


def changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """The paths at which two results of `state_of` differ by more than rounding."""

    def is_same(old: Any, new: Any) -> bool:
        if not torch.is_tensor(old) or not torch.is_tensor(new):
            return type(old) is type(new) and old == new
        return old.shape == new.shape and torch.allclose(old.double(), new.double(), atol=0, equal_nan=True)

    return [path for path, value in after.items() if not is_same(before.get(path), value)]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The generators of PyTorch, NumPy and Python start from `seed`, and afterwards go on where they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def copier_of(model: torch.nn.Module) -> Callable[[], Any]:
    """Copies the model later, unless it has been changed by then. A copy made now would double its memory."""
    checksums = checksums_of(model)

    def copied() -> Any:
        if changed := checksums.items() ^ checksums_of(model).items():
            message = f"the model has changed since it was quantized: `{min(changed)[0]}` differs"
            raise Error(with_help(message, "quantize it again"))
        return copy.deepcopy(model)

    return copied


def checksums_of(model: torch.nn.Module) -> dict[str, int]:
    """A tensor's own version misses what is done through its `data`, such as the merging of a LoRA."""
    return {
        name: zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.numel() and not tensor.is_meta
    }
