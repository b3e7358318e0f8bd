"""Why each work-around of src/lower/target.rs is there. A failure here means that one can go."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import models
import numpy as np
import operators
import pytest
import runtimes
from conftest import DATA, DIGITS, ROOT, quantize
from test_forms import own_results, sqnr

JUDGE = ROOT / "benches/judge/run.py"

RUN_TFLITE = """
import numpy as np
from ai_edge_litert.interpreter import Interpreter

model = Interpreter("model.tflite")
types = {tensor["index"]: tensor["dtype"] for tensor in model.get_tensor_details()}
convolutions = [op for op in model._get_ops_details() if "CONV" in op["op_name"]]
print({types[op["inputs"][0]].__name__ for op in convolutions})
model.allocate_tensors()
results = []
for sample in np.load("x.npy"):
    model.set_tensor(model.get_input_details()[0]["index"], sample)
    model.invoke()
    results.append(model.get_tensor(model.get_output_details()[0]["index"]))
np.save("tflite.npy", results)
"""

LIST_OPERATORS = """
from ai_edge_litert.interpreter import Interpreter

print([op["op_name"] for op in Interpreter("model.tflite")._get_ops_details()])
"""


def lowered(model, flags):
    samples = models.export(model)
    np.savez("first.npz", arg0=samples[0])
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", *flags.split())


def is_right_on_iree():
    """In a process of its own, since the compiler may crash."""
    command = [sys.executable, JUDGE, "out.mlir", "first.npz", "-o", "iree.npz", "--runtime", "iree"]
    compiles = subprocess.run(command, capture_output=True).returncode == 0
    return compiles and sqnr(own_results("out.mlir")[0], np.load("iree.npz")["out0"]) > 20


def converts_to_tflite():
    command = [sys.executable, ROOT / "examples/targets/to_tflite.py", "out.mlir", "model.tflite"]
    return subprocess.run(command, capture_output=True).returncode == 0


def kernels_of_right_tflite():
    """The types that its convolutions take."""
    runtimes.load(Path("out.mlir"))
    assert converts_to_tflite()
    types = subprocess.check_output([sys.executable, "-c", RUN_TFLITE], text=True)
    exact = own_results("model.mlir")
    assert sqnr(exact, np.load("tflite.npy")) > sqnr(exact, own_results("out.mlir")) - 1
    return types.strip()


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


def test_litert_cannot_take_a_broadcast_bias():
    quantize("--calib", DATA / "calib.npy", DIGITS, "-o", "out.mlir", "--emit", "fused", "--full-integer")
    assert not converts_to_tflite()


@pytest.mark.parametrize("preset", ["w8a8", "w4a8"])
@pytest.mark.parametrize("model", ["convnet", "digits"])
def test_litert_runs_its_target_with_integer_kernels(model, preset):
    if model == "digits":
        Path("model.mlir").write_text(DIGITS.read_text())
        np.save("x.npy", np.load(DATA / "calib.npy")[:, None])
    else:
        models.export(model)
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", "--target", "litert", "--preset", preset)
    assert kernels_of_right_tflite() == "{'int8'}"


def test_the_converter_takes_gates_pools_and_changes_of_scale_and_keeps_no_large_bias():
    def network(x):
        x = jax.lax.reduce_window(
            operators.conv_nchw(x), -np.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)]
        )
        return operators.squeeze_and_excite(x)

    samples = np.random.default_rng(0).normal(0, 1, (16, 1, 3, 64, 64)).astype(np.float32)
    Path("model.mlir").write_text(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)
    Path("spec.toml").write_text('[[unit]]\nname = "conv_5"\nactivations = { symmetric = true }\n')
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", "--target", "litert", "--spec", "spec.toml")
    assert kernels_of_right_tflite() == "{'int8'}"
    written = Path("model.tflite").read_bytes()
    assert len(written) < 4 * 8 * 64 * 64 // 2 and "STABLEHLO" not in subprocess.check_output(
        [sys.executable, "-c", LIST_OPERATORS], text=True
    )


def export_convolution(shape, kernel, padding="SAME", **options):
    def network(x):
        axes = jax.lax.conv_dimension_numbers(shape, kernel, ("NHWC", "OHWI", "NHWC") if len(shape) == 4 else None)
        strides = [1] * (len(shape) - 2)
        return jax.lax.conv_general_dilated(
            x, models.weights(0, *kernel), strides, padding, dimension_numbers=axes, **options
        )

    samples = np.random.default_rng(0).normal(0, 1, (16, *shape)).astype(np.float32)
    Path("model.mlir").write_text(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)


@pytest.mark.parametrize(
    ("shape", "kernel", "groups"),
    [((1, 6, 6, 8), (8, 3, 3, 4), 2), ((1, 6, 6, 4), (8, 3, 3, 1), 4), ((1, 4, 12), (6, 4, 3), 1)],
)
def test_litert_gets_unusual_convolutions_in_float(shape, kernel, groups):
    export_convolution(shape, kernel, feature_group_count=groups)
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", "--target", "litert")
    assert kernels_of_right_tflite() == "{'float32'}"


def test_litert_is_refused_a_transposed_convolution():
    export_convolution((1, 5, 5, 4), (4, 3, 3, 4), [(1, 2), (1, 2)], lhs_dilation=(2, 2))
    command = ["quantize", "--calib", "x.npy", "model.mlir", "--target", "litert"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "is transposed" in result.stderr
