"""Exports a PyTorch model whose weights are arguments named after its checkpoint's keys.

Needs torch, torchax, jax and safetensors.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_model

# The checkout's Python package serves if none is installed. These parts of it need no extension module.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))

from quantize._frontends.torchax_import import torchax  # noqa: E402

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
