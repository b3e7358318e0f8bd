"""Bytecode and external weights load in the real consumers, and give what our engine does."""

import subprocess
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
