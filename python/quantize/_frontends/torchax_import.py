"""Imports torchax so that it loads on the newest PyTorch, and changes nothing for the user's own code."""

import sys
from contextlib import AbstractContextManager, ExitStack
from typing import Any
from unittest import mock

import torch

__all__ = ["torchax"]


def forgiving_torchax(kind: Any) -> AbstractContextManager[object]:
    """Gives torchax a placeholder for each operator that it asks a `kind` of object for in vain."""
    look_up = kind.__getattr__

    def look_up_or_invent(owner: object, name: str) -> object:
        try:
            return look_up(owner, name)
        except AttributeError:
            if not sys._getframe(1).f_globals["__name__"].startswith("torchax"):
                raise
            return mock.Mock()

    return mock.patch.object(kind, "__getattr__", look_up_or_invent)


def without_jax_device() -> AbstractContextManager[object]:
    """torchax would make `jax` PyTorch's accelerator for good, after which a loader with `pin_memory` fails."""
    patches = ExitStack()
    patches.enter_context(mock.patch.object(torch.utils, "rename_privateuse1_backend"))
    patches.enter_context(mock.patch.object(torch, "_register_device_module"))
    return patches


is_the_users = "torchax" in sys.modules
has_fast_attention = torch.backends.mha.get_fastpath_enabled()

# The tables of torchax 0.0.13 name operators that newer PyTorch has removed, and that no model can call.
with forgiving_torchax(torch._ops._OpNamespace), forgiving_torchax(torch._ops.OpOverloadPacket), without_jax_device():
    import torchax
    import torchax.export
    import torchax.interop
    import torchax.view

    torchax.default_env()

torch.backends.mha.set_fastpath_enabled(has_fast_attention)
if not is_the_users:
    # The same device, under the name that it has until it is renamed.
    torchax.tensor.Tensor.device = torchax.view.View.device = property(lambda _: torch.device("privateuseone", 0))
