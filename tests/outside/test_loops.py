"""Scanned layers and gathered experts, as JAX writes them, run on real compilers."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import runtimes
import score
from conftest import quantize

RANDOM = np.random.default_rng(0)
LAYERS, TOKENS, HEADS, WIDTH = 4, 8, 2, 32


def weight(*shape):
    return (RANDOM.standard_normal(shape) / shape[-2] ** 0.5).astype(np.float32)


STACKS = {name: weight(LAYERS, WIDTH, WIDTH) for name in ["query", "key", "value", "output", "up", "down"]}
STACKS |= {"gain": np.exp(RANDOM.standard_normal((LAYERS, WIDTH), np.float32) / 2), "bias": weight(LAYERS, WIDTH)}
EXPERTS = weight(4, WIDTH, WIDTH)


def block(x, layer):
    normed = jax.nn.standardize(x) * layer["gain"] + layer["bias"]
    query, key, value = ((normed @ layer[name]).reshape(TOKENS, HEADS, -1) for name in ["query", "key", "value"])
    probabilities = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", query, key) / 8)
    x += jnp.einsum("hqk,khd->qhd", probabilities, value).reshape(TOKENS, WIDTH) @ layer["output"]
    x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"] + layer["bias"]) @ layer["down"]
    return x, x.mean(0)


def transformer(x):
    last, means = jax.lax.scan(block, x, STACKS)
    return jnp.concatenate([last, means])


def mixture(x):
    return jnp.einsum("bi,bio->bo", x, jnp.asarray(EXPERTS)[x[:, :4].argmax(1)])


def run_quantized(function, flags, runtime):
    """The quantized module's text, and its SQNR on the runtime."""
    samples = RANDOM.standard_normal((65, TOKENS, WIDTH), np.float32)
    np.save("calib.npy", samples[1:])
    Path("model.mlir").write_text(jax.export.export(jax.jit(function))(samples[0]).mlir_module())
    quantize("model.mlir", "--calib", "calib.npy", "-o", "out.mlir", *flags.split())
    exact = np.asarray(function(samples[0]))
    (result,) = runtimes.RUNTIMES[runtime](runtimes.load(Path("out.mlir")))([samples[0]])
    return Path("out.mlir").read_text(), 10 * np.log10(np.sum(exact**2) / np.sum((exact - result) ** 2))


@pytest.mark.parametrize(
    ("flags", "runtime", "least_db"),
    [
        ("--emit qdq", "xla", 28),
        ("--emit qdq", "iree", 28),
        ("--target xla", "xla", 28),
        ("--target iree", "iree", 28),
        ("--target xla --preset w4", "xla", 12),
    ],
)
def test_a_scanned_transformer_stays_a_loop(flags, runtime, least_db):
    text, sqnr_db = run_quantized(transformer, flags, runtime)
    assert (text.count("stablehlo.while"), text.count("stablehlo.dot_general")) == (1, 8)
    assert sqnr_db > least_db
    if "w4" not in flags:
        module = runtimes.load(Path("out.mlir"))
        assert score.Coverage(module).report()["ops_both_operands"] == 8


@pytest.mark.parametrize("runtime", ["xla", "iree"])
def test_gathered_experts_multiply_as_integers(runtime):
    text, sqnr_db = run_quantized(mixture, f"--target {runtime}", runtime)
    assert f"xi8>) -> tensor<{TOKENS}x{WIDTH}xi32>" in text
    assert sqnr_db > 35
