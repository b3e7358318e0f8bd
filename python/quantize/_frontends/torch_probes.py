"""Looks into a call of a PyTorch module: at its layers, the size of its integers, and what rounding does to it."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .agreement import LayerRecord

#: Operators whose sums another implementation takes in another order.
SUMS = {"mm", "addmm", "bmm", "baddbmm", "convolution"}
#: Operators that choose among values, and that break a tie in their own way.
CHOICES = {"argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median", "max_pool2d_with_indices"}

#: Later inputs may be larger than the samples, so integers from a 128th of the range of `int32` up count as wide.
LEAST_WIDE_INTEGER = 2**24
#: A token id times this may not fit either, whatever ids the samples hold.
LEAST_WIDE_FACTOR = 2**14


@contextmanager
def recording_layers(model: torch.nn.Module, record: LayerRecord) -> Iterator[None]:
    def recorded(path: str, module: torch.nn.Module) -> Any:
        forward = module.forward

        @functools.wraps(forward)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with record.layer(path, type(module), (args, kwargs)) as add_outputs:
                outputs = forward(*args, **kwargs)
                add_outputs(outputs)
            return outputs

        return wrapper

    record.clear()
    with ExitStack() as patches:
        for path, module in model.named_modules():
            patches.enter_context(mock.patch.object(module, "forward", recorded(path, module)))
        yield


class RoundingNoise(TorchDispatchMode):
    """Disturbs sums and the operands of choices by a `share` of their size."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        if name in CHOICES and args[0].is_floating_point():
            sizes = args[0].abs().nan_to_num(posinf=0)
            # Zeros tie too, as those after a ReLU do.
            usual = sizes[sizes > 0].median().nan_to_num(1)
            args = (args[0] + self.share * (sizes + usual) * torch.randn_like(sizes), *args[1:])
        result = operator(*args, **(kwargs or {}))
        if name in SUMS and result.is_floating_point():
            return result * (1 + self.share * torch.randn_like(result))
        return result


class WideIntegers(TorchDispatchMode):
    """Notes whether a call computes with integers that need 64 bits."""

    are_seen = False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__.strip("_")
        # An empty tensor holds whatever its memory did, and so do its views, until it is written in place.
        if "empty" in name or operator.is_view:
            return result
        values = pytree.tree_leaves(args[1:] if operator._schema.is_mutable else args) + pytree.tree_leaves(result)
        self.are_seen |= any(magnitude(value) >= LEAST_WIDE_INTEGER for value in values if is_int64(value))
        if is_int64(result) and name == "mul":
            self.are_seen |= any(isinstance(factor, int) and abs(factor) >= LEAST_WIDE_FACTOR for factor in args)
        if is_int64(result) and name.endswith(("lshift", "left_shift")):
            self.are_seen |= 2 ** magnitude(torch.as_tensor(args[1])) >= LEAST_WIDE_FACTOR
        return result


def is_int64(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype == torch.int64


def magnitude(tensor: torch.Tensor) -> int:
    return max(int(tensor.max()), -int(tensor.min())) if tensor.numel() else 0
