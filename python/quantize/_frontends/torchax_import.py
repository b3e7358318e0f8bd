"""Imports torchax, whose tables in 0.0.13 name operators that newer PyTorch has removed, and that no model can call."""

import sys
from contextlib import AbstractContextManager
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


with forgiving_torchax(torch._ops._OpNamespace), forgiving_torchax(torch._ops.OpOverloadPacket):
    import torchax
    import torchax.export
    import torchax.interop

    torchax.default_env()
