"""Exports a Flax model with a symbolic batch, and samples to calibrate it. Needs jax and flax."""

from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

model = nn.Sequential([nn.Conv(8, (3, 3)), nn.relu, lambda x: x.mean((1, 2)), nn.Dense(10)])
images = np.random.default_rng(0).normal(size=(32, 16, 16, 3)).astype(np.float32)
params = model.init(jax.random.key(0), images[:1])

# The closure makes the weights constants of the module.
forward = jax.jit(lambda x: model.apply(params, x))
shape = jax.export.symbolic_shape("batch, 16, 16, 3")
exported = jax.export.export(forward)(jax.ShapeDtypeStruct(shape, np.float32))

Path("model.mlirbc").write_bytes(exported.mlir_module_serialized)
np.save("calib.npy", images)
