"""Narrow integers, small floats and rotations give our engine's numbers on XLA and IREE."""

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from conftest import quantize
from test_files import check, on_iree, on_xla, sorted_weights, write


def export_tied_table(tokens):
    """Its matrices are large enough for the targets' own spellings."""

    def network(ids):
        table = jnp.asarray(models.weights(0, 512, 256))
        return jnp.tanh(16 * table[ids] @ models.weights(1, 256, 256)) @ table.T

    samples = np.random.default_rng(0).integers(0, 512, (4, tokens), dtype=np.int32)
    with open("model.mlir", "w") as file:
        file.write(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)
    return samples[0]


def run(target, sample):
    if target == "xla":
        return on_xla("out.mlirbc", [*sorted_weights(), sample])
    return on_iree("out.mlirbc", sample, "--parameters=model=w.safetensors")


def output(target):
    return f"--target {target} -o out.mlirbc --external-weights w.safetensors"


@pytest.mark.parametrize("target", ["xla", "iree"])
@pytest.mark.parametrize(
    ("flags", "tokens"), [("--preset w3", 1), ("--preset w5 --rotate run-time", 6), ("--preset w2a8", 40)]
)
def test_large_matrices_and_tables_are_unpacked(target, flags, tokens):
    sample = export_tied_table(tokens)
    quantize("model.mlir", "--calib", "x.npy", "--effort", "quick", *f"{flags} {output(target)}".split())
    check(run(target, sample), "out.mlirbc")


@pytest.mark.parametrize(
    ("target", "model", "flags"),
    [
        ("xla", "convnet", "--preset fp8"),
        ("xla", "convnet", "--preset w5a8"),
        ("xla", "convnet", "--preset w3a8 --group-size 8"),
        ("xla", "transformer", "--preset fp8"),
        ("xla", "transformer", "--preset mxfp4"),
        ("xla", "transformer", "--preset nvfp4"),
        ("iree", "convnet", "--preset w5a8"),
        ("iree", "convnet", "--preset w3a8 --group-size 8"),
        ("iree", "transformer", "--preset fp8"),
        ("iree", "convnet", "--preset fp8"),
    ],
)
def test_small_networks_run_in_every_format(target, model, flags):
    sample = write(model, f"{flags} {output(target)}")
    check(run(target, sample), "out.mlirbc")


@pytest.mark.parametrize("preset", ["fp8", "mxfp4", "nvfp4"])
def test_xla_takes_small_floats_inside_the_module(preset):
    for path in ["out.mlir", "out.mlirbc"]:
        sample = write("transformer", f"--preset {preset} --target xla -o {path}")
        check(on_xla(path, [sample]), path)
