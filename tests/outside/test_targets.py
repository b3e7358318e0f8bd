"""Why each work-around of src/targets/xla and src/targets/iree is there. A failure here means that one can go."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import models
import numpy as np
import pytest
import runtimes
from conftest import ROOT, quantize
from test_forms import own_results, sqnr

JUDGE = ROOT / "benches/judge/run.py"


def lowered(model, flags):
    samples = models.export(model)
    np.savez("first.npz", arg0=samples[0])
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", *flags.split())


def is_right_on_iree():
    """In a process of its own, since the compiler may crash."""
    command = [sys.executable, JUDGE, "out.mlir", "first.npz", "-o", "iree.npz", "--runtime", "iree"]
    compiles = subprocess.run(command, capture_output=True).returncode == 0
    return compiles and sqnr(own_results("out.mlir")[0], np.load("iree.npz")["out0"]) > 20


def test_iree_cannot_take_integer_depthwise_convolutions():
    lowered("convnet", "--emit integer")
    assert not is_right_on_iree()


def test_iree_cannot_take_an_odd_number_of_nibbles():
    lowered("convnet", "--target xla --preset w4a8")
    assert "tensor<15x7xi4>" in Path("out.mlir").read_text()
    assert not is_right_on_iree()


def export_norm_between_dots():
    def network(x):
        normed = jax.nn.standardize(x @ models.weights(0, 32, 384))
        return normed + normed @ models.weights(1, 384, 384)

    samples = np.random.default_rng(0).normal(0, 1, (8, 1, 128, 32)).astype(np.float32)
    Path("model.mlir").write_text(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)
    np.savez("first.npz", arg0=samples[0])


@pytest.mark.parametrize("preset", ["w8a8", "w8"])
def test_iree_takes_a_wide_norm_between_dots(preset):
    export_norm_between_dots()
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", "--target", "iree", "--preset", preset)
    assert is_right_on_iree()


def test_iree_fuses_a_cast_into_a_wide_reduction_without_barriers():
    """From such a kernel it generates vectors of thousands of lanes, though not in every run."""

    def reduction_writes_codes(target):
        quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", "--target", target, "--effort", "quick")
        flags = """--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-opt-level=O3
            --iree-opt-data-tiling --iree-llvmcpu-target-cpu=znver4 --compile-to=flow"""
        kernels = subprocess.check_output(["iree-compile", "out.mlir", *flags.split()], text=True)
        return re.search(r"func @\w+_reduction_.*writeonly:tensor<[\dx]+i8", kernels)

    export_norm_between_dots()
    assert reduction_writes_codes("xla") and not reduction_writes_codes("iree")


def test_xla_dequantizes_weights_while_it_compiles_unless_a_barrier_stops_it():
    def compiled_keeps_codes(form):
        lowered("transformer", f"--preset w8 {form}")
        backend = runtimes.jax.extend.backend.get_backend("cpu")
        executable = backend.compile_and_load(Path("out.mlir").read_text(), backend.devices()[:1])
        return "s8[32,32]" in executable.hlo_modules()[0].to_string()

    assert compiled_keeps_codes("--target xla") and not compiled_keeps_codes("--emit integer")
