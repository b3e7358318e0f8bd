"""Train the bundled digit classifier with JAX, and export it with its samples.

    pip install jax scikit-learn
    python examples/digits/train.py

The data is scikit-learn's copy of the UCI handwritten digits; see calibration/README.md.
"""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
DATA = HERE.parent.parent / "calibration" / "digits"
CALIBRATION_SAMPLES = 128
EVALUATION_SAMPLES = 400
STEPS = 1500
SHAPES = {
    "conv1": (3, 3, 1, 16),
    "conv2": (3, 3, 16, 32),
    "conv3": (3, 3, 32, 32),
    "hidden": (512, 32),
    "classifier": (32, 10),
}

Parameters = dict[str, tuple[jax.Array, jax.Array]]


def network(parameters: Parameters, images: jax.Array) -> jax.Array:
    def layer(name: str, x: jax.Array) -> jax.Array:
        weight, bias = parameters[name]
        with jax.named_scope(name):
            if weight.ndim == 2:
                return x @ weight + bias
            layout = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(x, weight, (1, 1), "SAME", dimension_numbers=layout) + bias

    x = jax.nn.relu(layer("conv1", images))
    x = jax.nn.relu(layer("conv2", x))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = jax.nn.relu(layer("conv3", x) + x)
    x = jax.nn.relu(layer("hidden", x.reshape(len(x), -1)))
    return layer("classifier", x)


def loss(parameters: Parameters, images: jax.Array, labels: jax.Array) -> jax.Array:
    return -jax.nn.log_softmax(network(parameters, images))[jnp.arange(len(labels)), labels].mean()


def train(images: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Parameters:
    """Stochastic gradient descent with momentum."""
    parameters = {
        name: (jnp.asarray(random.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape)), jnp.zeros(shape[-1]))
        for name, shape in SHAPES.items()
    }
    velocity = jax.tree.map(jnp.zeros_like, parameters)
    gradient = jax.jit(jax.grad(loss))
    for _ in range(STEPS):
        batch = random.choice(len(images), 32)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient(parameters, images[batch], labels[batch]))
        parameters = jax.tree.map(lambda p, v: p - 0.01 * v, parameters, velocity)
    return parameters


def main() -> None:
    random = np.random.default_rng(0)
    digits = load_digits()
    order = random.permutation(len(digits.images))
    images = (digits.images[order, :, :, None] / 16).astype(np.float32)
    labels = digits.target[order].astype(np.int32)
    parameters = train(images[EVALUATION_SAMPLES:], labels[EVALUATION_SAMPLES:], random)

    def model(image: jax.Array) -> jax.Array:
        return network(parameters, image)

    # Keeps the scopes, which name the layers, and leaves out the paths of this machine.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    text = jax.export.export(jax.jit(model))(images[:1]).mlir_module()
    (HERE / "model.mlir").write_text(re.sub(r'"/[^"]*/', '"', text))
    np.save(DATA / "calib.npy", images[-CALIBRATION_SAMPLES:])
    np.save(DATA / "eval.npy", images[:EVALUATION_SAMPLES])
    np.save(DATA / "labels.npy", labels[:EVALUATION_SAMPLES])


if __name__ == "__main__":
    main()
