"""Small networks with the features that consumers stumble over, and samples for them."""

import jax
import jax.numpy as jnp
import numpy as np


def weights(seed, *shape):
    return np.random.default_rng(seed).normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)


def convnet(x):
    """NCHW, with strides, a depthwise convolution, ReLU6, a shortcut and both pools."""

    def layer(x, seed, outputs, size, stride=1, groups=1):
        kernel = weights(seed, outputs, x.shape[1] // groups, size, size)
        # PyTorch's padding, which is not SAME where there is a stride.
        padding = [(size // 2, size // 2)] * 2
        x = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, feature_group_count=groups)
        return x * np.exp(weights(seed + 10, outputs))[:, None, None] + weights(seed + 20, outputs)[:, None, None]

    x = jnp.clip(layer(x, 0, 16, 3, stride=2), 0, 6)
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "VALID")
    x = jax.nn.relu(x + layer(jax.nn.relu(layer(x, 1, 16, 3, groups=16)), 2, 16, 1))
    x = jax.nn.relu(layer(x, 3, 15, 1, stride=2))
    return x.mean((2, 3)) @ weights(4, 7, 15).T + weights(5, 7)


def transformer(ids):
    """An embedding that is tied to the head, a norm, and masked attention."""
    table = jnp.asarray(weights(0, 50, 32) * 4)
    x = table[ids]
    normed = jax.nn.standardize(x) * np.exp(weights(1, 32)) + weights(2, 32)
    q, k, v = (jnp.einsum("btd,hed->bhte", normed, weights(seed, 2, 16, 32)) for seed in (3, 4, 5))
    mask = np.where(np.tri(ids.shape[1], dtype=bool), 0, -np.inf).astype(np.float32)
    scores = jnp.einsum("bhte,bhse->bhts", q, k) / 4 + mask
    mixed = jnp.einsum("bhts,bhse->bthe", jax.nn.softmax(scores), v).reshape(x.shape)
    return (x + jax.nn.gelu(mixed @ weights(6, 32, 32).T + weights(7, 32))) @ table.T


def export(name):
    """Writes model.mlir and x.npy, and returns the samples."""
    random = np.random.default_rng(1)
    network, samples = {
        "convnet": (convnet, random.normal(0.5, 1, (48, 1, 3, 12, 12)).astype(np.float32)),
        "transformer": (transformer, random.integers(0, 50, (48, 1, 8), dtype=np.int32)),
    }[name]
    with open("model.mlir", "w") as file:
        file.write(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)
    return samples
