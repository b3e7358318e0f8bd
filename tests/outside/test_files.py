"""Bytecode and external weights load in the real consumers, and give what our engine does."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.extend.backend
import models
import numpy as np
import pytest
import runtimes
from conftest import quantize
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from safetensors.numpy import load_file
from test_forms import own_results, sqnr

CASES = [("transformer", "--preset w4 --group-size 8"), ("transformer", "--preset w8a8"), ("convnet", "--preset w4a8")]


def write(model: str, flags: str) -> np.ndarray:
    """Returns the first sample."""
    samples = models.export(model)
    quantize("--calib", "x.npy", "--effort", "quick", "model.mlir", *flags.split())
    return samples[0]


def on_xla(path: str, arguments: list[np.ndarray]) -> np.ndarray:
    backend = jax.extend.backend.get_backend("cpu")
    program = backend.compile_and_load(Path(path).read_bytes(), backend.devices()[:1])
    return np.asarray(program.execute([jax.device_put(argument) for argument in arguments])[0])


def on_iree(path: str, sample: np.ndarray, *flags: str) -> np.ndarray:
    device = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    subprocess.run(["iree-compile", path, "-o", "out.vmfb", *device, *runtimes.IREE_FLAGS], check=True)
    np.save("sample.npy", sample)
    run = ["iree-run-module", "--module=out.vmfb", "--function=main", "--input=@sample.npy", "--output=@result.npy"]
    subprocess.run([*run, *flags], check=True)
    return np.load("result.npy")


def check(result: np.ndarray, path: str) -> None:
    """The runtime may round a rare value the other way, but adds less noise than quantizing did."""
    own = own_results(path)[0]
    assert sqnr(own, result) > sqnr(own_results("model.mlir")[0], own) + 3 > 10


def sorted_weights() -> list[np.ndarray]:
    return [tensor for _, tensor in sorted(load_file("w.safetensors").items())]


@pytest.mark.parametrize(("model", "flags"), CASES)
@pytest.mark.parametrize("path", ["out.mlir", "out.mlirbc"])
def test_xla_takes_the_weights_as_leading_arguments(model: str, flags: str, path: str) -> None:
    sample = write(model, f"{flags} --target xla -o {path} --external-weights w.safetensors")
    check(on_xla(path, [*sorted_weights(), sample]), path)


@pytest.mark.parametrize(("model", "flags"), CASES)
def test_iree_takes_the_weights_as_parameters(model: str, flags: str) -> None:
    path = "out.mlirbc" if "w8a8" in flags else "out.mlir"
    sample = write(model, f"{flags} --target iree -o {path} --external-weights w.safetensors")
    check(on_iree(path, sample, "--parameters=model=w.safetensors"), path)


def test_the_decoders_of_the_qdq_form_compute_what_their_marks_say() -> None:
    sample = write("transformer", "--preset w4 --group-size 8 --emit qdq -o out.mlir --external-weights w.safetensors")
    check(runtimes.compile_xla(runtimes.load(Path("out.mlir")))([*sorted_weights(), sample])[0], "out.mlir")


@pytest.mark.parametrize(("model", "flags"), CASES)
def test_both_compilers_take_portable_artifacts(model: str, flags: str) -> None:
    sample = write(model, f"{flags} --target xla -o xla.mlirbc")
    write(model, f"{flags} --target iree -o iree.mlirbc")
    assert all(b"StableHLO_v1.10.0" in Path(path).read_bytes()[:32] for path in ["xla.mlirbc", "iree.mlirbc"])
    check(on_xla("xla.mlirbc", [sample]), "xla.mlirbc")
    check(on_iree("iree.mlirbc", sample), "iree.mlirbc")


@pytest.mark.parametrize("model", ["convnet", "transformer"])
@pytest.mark.parametrize("form", ["qcast", "qdq", "fused", "integer"])
def test_mlir_reads_the_same_module_from_bytecode_as_from_text(model: str, form: str) -> None:
    def text_of(module: ir.Module) -> str:
        return module.operation.get_asm(print_generic_op_form=True)

    write(model, f"--emit {form} -o out.mlir")
    quantize("convert", "out.mlir", "-o", "out.mlirbc")
    from_text = runtimes.load(Path("out.mlir"))
    if form == "qcast":
        assert text_of(runtimes.load(Path("out.mlirbc"))) == text_of(from_text)
        return
    # An artifact does not tell a default from an absent attribute, so both go through one.
    artifacts = [Path("out.mlirbc").read_bytes(), stablehlo.serialize_portable_artifact(from_text, "1.10.0")]
    ours, theirs = (stablehlo.deserialize_portable_artifact(runtimes.context(), artifact) for artifact in artifacts)
    assert text_of(ours) == text_of(theirs)


SHARDED_RUN = """
import jax, jax.extend.backend, numpy as np

backend = jax.extend.backend.get_backend("cpu")
options = jax.extend.backend.get_compile_options(1, 2, np.array([[0, 1]]))
options.executable_build_options.use_spmd_partitioning = True
options.executable_build_options.use_shardy_partitioner = True
program = backend.compile_and_load(open("out.mlir").read(), backend.devices(), options)
print(program.hlo_modules()[0].to_string())
"""


def export_sharded() -> np.ndarray:
    """A layer whose weight is split between two devices by its columns. Returns the first sample."""
    mesh = jax.sharding.AbstractMesh((2,), ("model",))
    columns = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "model"))

    def network(x: jax.Array) -> jax.Array:
        hidden = x @ jax.lax.with_sharding_constraint(models.weights(0, 32, 48), columns)
        return jax.lax.with_sharding_constraint(jax.nn.relu(hidden), columns) @ models.weights(1, 48, 8)

    samples = np.random.default_rng(0).normal(0, 1, (16, 4, 32)).astype(np.float32)
    Path("model.mlir").write_text(jax.export.export(jax.jit(network))(samples[0]).mlir_module())
    np.save("x.npy", samples)
    return samples[0]


def test_xla_splits_the_codes_of_a_sharded_weight_and_still_runs_on_one_device() -> None:
    sample = export_sharded()
    for path in ["out.mlir", "out.mlirbc"]:
        quantize("--calib", "x.npy", "model.mlir", "--target", "xla", "-o", path)
        check(on_xla(path, [sample]), path)
    two_devices = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert "s8[32,24]" in subprocess.check_output([sys.executable, "-c", SHARDED_RUN], env=two_devices, text=True)


@pytest.mark.parametrize("form", ["--target iree", "--emit qdq"])
def test_iree_takes_a_sharded_model(form: str) -> None:
    sample = export_sharded()
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", *form.split())
    check(on_iree("out.mlir", sample), "out.mlir")
