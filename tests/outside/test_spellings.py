"""The fast spellings give our engine's numbers on XLA and IREE, and the compilers still need their tricks."""

import json
import re
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
import runtimes
from conftest import quantize
from test_forms import own_results, results_on, sqnr


def export(network, *shape):
    samples = np.random.default_rng(0).normal(0, 1, (4, *shape)).astype(np.float32)
    Path("model.mlir").write_text(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)
    return samples


def export_layers():
    """Many rows through one matrix, and one row through another."""
    return export(
        lambda x: jnp.tanh(x @ models.weights(0, 224, 320)).mean(0)[None] @ models.weights(1, 320, 208), 40, 224
    )


def optimized(module):
    backend = jax.extend.backend.get_backend("cpu")
    return backend.compile_and_load(module, backend.devices()[:1]).hlo_modules()[0].to_string()


@pytest.mark.parametrize("target", ["xla", "iree"])
@pytest.mark.parametrize("flags", ["", "--preset w8", "--preset w4 --activations dynamic"])
def test_the_compilers_agree_on_large_matrices(target, flags):
    samples = export_layers()
    quantize(
        "--calib", "x.npy", "model.mlir", "-o", "out.mlir", "--effort", "quick", "--target", target, *flags.split()
    )
    assert sqnr(own_results("out.mlir"), results_on(target, "out.mlir", samples)) > 45


def test_iree_takes_4_bit_rows_that_end_within_a_vector():
    samples = export(lambda x: x @ models.weights(0, 64, 50), 1, 64)
    quantize("model.mlir", "--preset", "w4", "--target", "iree", "-o", "out.mlir")
    assert sqnr(own_results("out.mlir"), results_on("iree", "out.mlir", samples)) > 80


def test_iree_takes_dynamic_scales_with_a_dynamic_batch():
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 64), np.float32)
    exported = jax.export.export(jax.jit(lambda x: jnp.tanh(x @ models.weights(0, 64, 64))))(rows)
    Path("model.mlir").write_text(exported.mlir_module())
    quantize("model.mlir", "--activations", "dynamic", "--target", "iree", "-o", "out.mlir")
    sample = np.random.default_rng(0).normal(0, 1, (3, 64)).astype(np.float32)
    assert sqnr(np.asarray(exported.call(sample)), results_on("iree", "out.mlir", [sample])[0]) > 30


def test_iree_expands_packed_codes_at_load_unless_they_are_to_stay_packed():
    def calls_unpack(*flags):
        quantize("model.mlir", "--preset", "w4", "--target", "iree", "-o", "out.mlirbc", *flags)
        command = ["iree-compile", "out.mlirbc", "--iree-hal-target-backends=llvm-cpu", *runtimes.IREE_FLAGS]
        text = subprocess.check_output(
            [*command, "--compile-to=global-optimization", "--mlir-elide-elementsattrs-if-larger=8"], text=True
        )
        return "arith.shrsi" in text.split("@main")[-1]

    export(lambda x: x @ models.weights(0, 2048, 2048), 2, 2048)
    assert not calls_unpack() and calls_unpack("--keep-weights-packed")


def test_xla_keeps_its_integer_kernels_from_a_dot_with_one_row():
    """A failure here means that the table can give one row the integer spelling."""

    def calls_library(rows):
        operands = np.zeros((rows, 512), np.int8), np.zeros((512, 512), np.int8)
        dot = jax.jit(lambda x, w: jnp.dot(x, w, preferred_element_type=jnp.int32))
        return "ynn_fusion" in optimized(dot.lower(*operands).as_text())

    assert calls_library(2) and not calls_library(1)


def test_xla_widens_the_bytes_inside_a_dot_with_one_row_and_nothing_else():
    export(lambda x: jnp.tanh(x) @ models.weights(0, 256, 256), 1, 256)
    quantize("model.mlir", "--activations", "dynamic", "--target", "xla", "-o", "out.mlir")
    (fusion,) = [body for body in optimized(Path("out.mlir").read_text()).split("\n\n") if " dot(" in body]
    assert "s8[256,256]" in fusion and "ENTRY" not in fusion and " multiply(" not in fusion.split(" dot(")[0]


@pytest.mark.parametrize("target", ["xla", "iree"])
def test_bench_times_both_models(target):
    export_layers()
    quantize("model.mlir", "--activations", "dynamic", "-o", "out.mlirbc", "--external-weights", "out.safetensors")
    found = json.loads(quantize("bench", "model.mlir", "out.mlirbc", "--target", target, "--json"))
    assert 0 < found["quantized_ms"] < 1e3 and found["speed_up"] == found["float_ms"] / found["quantized_ms"]
    assert 3 < found["float_bytes"] / found["quantized_bytes"] < 4

    quantize("convert", "out.mlirbc", "--target", {"xla": "iree", "iree": "xla"}[target], "-o", "other.mlir")
    refused = subprocess.run(["quantize", "bench", "model.mlir", "other.mlir", "--target", target], capture_output=True)
    assert refused.returncode == 1 and b"was written for" in refused.stderr


def test_tuning_records_spellings_that_give_the_same_module_again():
    export_layers()
    common = ["model.mlir", "--activations", "dynamic", "--target", "xla"]
    quantize(*common, "--tune", "--write-spec", "spec.toml", "-o", "tuned.mlir")
    assert len(re.findall('spelling = "(integer|float)"', Path("spec.toml").read_text())) == 2
    quantize(*common, "--spec", "spec.toml", "-o", "again.mlir")
    assert Path("again.mlir").read_text() == Path("tuned.mlir").read_text()
