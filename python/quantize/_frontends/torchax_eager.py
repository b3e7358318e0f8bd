"""Runs a module's own Python code on torchax's tensors, with what torchax 0.0.13 lacks for that."""

import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import jax
import torch

from .torchax_import import torchax

#: PyTorch imports it before a method such as `new_ones` makes a tensor on torchax's device.
DEVICE_MODULE = "torch.privateuseone"
#: Of a constant with more elements, such as a mask for all positions, the module holds only the slices that are read.
MOST_CONSTANT_ELEMENTS = 1 << 16


@contextmanager
def on_torchax() -> Iterator[None]:
    stand_in = types.ModuleType(DEVICE_MODULE)
    sys.modules.setdefault(DEVICE_MODULE, stand_in)
    try:
        with torchax.default_env(), Replacements(), mock.patch.object(torchax.tensor.Tensor, "type_as", type_as):
            yield
    finally:
        if sys.modules[DEVICE_MODULE] is stand_in:
            del sys.modules[DEVICE_MODULE]


class Replacements(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))


def materialized(value: Any) -> Any:
    return value.torch() if isinstance(value, torchax.view.View) else value


def type_as(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """That of torchax changes `tensor` itself, and takes no view."""
    return tensor.to(other.dtype)


def copy_(target: torch.Tensor, source: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """torchax cannot copy from a view."""
    return target.copy_(materialized(source), *args, **kwargs)


def getitem(tensor: torch.Tensor, index: Any) -> torch.Tensor:
    """torchax cannot index a view by a tensor."""
    parts = index if isinstance(index, tuple) else (index,)
    is_gather = any(isinstance(part, torch.Tensor | list) for part in parts)
    if is_gather:
        return materialized(tensor)[index]
    if is_large_constant(tensor):
        with jax.ensure_compile_time_eval():
            return materialized(tensor[index])
    return tensor[index]


def is_large_constant(tensor: torch.Tensor) -> bool:
    if not isinstance(tensor, torchax.tensor.Tensor):
        return False
    return not isinstance(tensor.jax(), jax.core.Tracer) and tensor.jax().size > MOST_CONSTANT_ELEMENTS


def solve_triangular(a: Any, b: Any, *, upper: bool, left: bool = True, unitriangular: bool = False) -> torch.Tensor:
    """JAX would call LAPACK, which only XLA has. This inverts blocks on the diagonal, doubling their size each time."""
    matrix, values = torchax.interop.jax_view((a, b))
    columns = jax.numpy.arange(matrix.shape[-1])
    rows = columns[:, None]
    inverse = jax.numpy.where(rows == columns, jax.numpy.ones_like(matrix) if unitriangular else 1 / matrix, 0)
    is_read = rows < columns if upper else rows > columns
    for level in range((len(columns) - 1).bit_length()):
        joins_two_blocks = (rows ^ columns) >> level == 1
        inverse -= inverse @ jax.numpy.where(is_read & joins_two_blocks, matrix, 0) @ inverse
    return torchax.interop.torch_view(inverse @ values if left else values @ inverse)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.Tensor.copy_: copy_,
    torch.Tensor.__getitem__: getitem,
    torch.linalg.solve_triangular: solve_triangular,
}
