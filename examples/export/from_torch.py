"""Exports a PyTorch model whose weights are arguments named after its checkpoint's keys.

Needs torch, torchax, jax and safetensors.
"""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_model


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


# The tables of torchax 0.0.13 name operators that newer PyTorch has removed, and that no model can call.
with forgiving_torchax(torch._ops._OpNamespace), forgiving_torchax(torch._ops.OpOverloadPacket):
    import torchax.export

    torchax.default_env()

model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 8, 3),
    torch.nn.BatchNorm2d(8),
    torch.nn.ReLU(),
    torch.nn.Flatten(),
    torch.nn.Linear(8 * 14 * 14, 10),
).eval()
images = torch.randn(32, 3, 16, 16)
save_model(model, "model.safetensors")

program = torch.export.export(model, (images[:1],))
states, apply = torchax.export.exported_program_to_jax(program)
signature = program.graph_signature
names = [*signature.parameters, *signature.buffers, *signature.lifted_tensor_constants]
values = dict(zip(names, states, strict=True))

# What the checkpoint holds becomes an argument, and anything else a constant. Tied weights are saved once.
tensors = model.state_dict()
saved = {tensors[key].data_ptr(): key for key in safe_open("model.safetensors", "pt").keys()}  # noqa: SIM118
keys = {name: saved[tensors[name].data_ptr()] for name in names if name in tensors}
checkpoint = {key: values[name] for name, key in keys.items()}


def forward(weights: dict[str, jax.Array], images: jax.Array) -> jax.Array:
    return apply(
        [weights[keys[name]] if name in keys else values[name] for name in names],
        (images,),
    )[0]


exported = jax.export.export(jax.jit(forward))(checkpoint, images[:1].numpy())

Path("model.mlir").write_text(exported.mlir_module())
np.savez("calib.npz", images=images.numpy())
