"""Every form and target passes the real verifier, and XLA and IREE compute what our engine does."""

from pathlib import Path

import jax.extend.mlir
import models
import numpy as np
import pytest
import runtimes
from conftest import DATA, DIGITS, quantize


def sqnr(exact, approximate):
    return 10 * np.log10(np.square(exact).sum() / max(np.square(exact - approximate).sum(), 1e-30))


def own_results(module):
    quantize("run", module, "--inputs", "x.npy", "-o", "own.npz")
    return np.load("own.npz")["out0"]


def results_on(runtime, module, samples):
    run = runtimes.RUNTIMES[runtime](runtimes.load(Path(module)))
    return np.stack([run([sample])[0] for sample in samples])


def check(model, runtime, flags):
    """The runtime may round a rare value the other way, but adds less noise than quantizing did."""
    samples = models.export(model)
    quantize("--calib", "x.npy", "model.mlir", "-o", "out.mlir", *flags.split())
    own = own_results("out.mlir")
    loss = sqnr(own_results("model.mlir"), own)
    assert loss > (3 if "a4" in flags else 12)
    theirs = results_on(runtime, "out.mlir", samples)
    if "fused" in flags and "--full-integer" in flags:
        # StableHLO's lowering rounds differently between the units, so only the accuracy can agree.
        assert sqnr(own, theirs) > loss and sqnr(own_results("model.mlir"), theirs) > loss - 1.5
    else:
        assert sqnr(own, theirs) > loss + 3


def test_the_example_keeps_its_accuracy_on_xla():
    quantize("--calib", DATA / "calib.npy", DIGITS, "-o", "qcast.mlir")
    runtimes.load(Path("qcast.mlir"))
    quantize("convert", "qcast.mlir", "--emit", "qdq", "-o", "qdq.mlir")
    classes = results_on("xla", "qdq.mlir", np.load(DATA / "eval.npy")[:, None]).argmax(-1).ravel()
    assert (classes == np.load(DATA / "labels.npy")).mean() > 0.975


@pytest.mark.parametrize("model", ["convnet", "transformer"])
@pytest.mark.parametrize("form", ["--emit qdq", "--emit fused", "--emit integer", "--target xla"])
@pytest.mark.parametrize(
    "flags",
    ["", "--preset w4a8", "--preset w4a4", "--preset w8a16", "--preset w8", "--preset w4 --group-size 8"]
    + ["--full-integer", "--weight-granularity tensor"],
)
def test_xla_agrees(model, form, flags):
    if (model, form, flags) == ("convnet", "--emit fused", "--preset w8a16"):
        # The verifier accepts it, but the upstream pass cannot pad a 16-bit convolution.
        with pytest.raises(runtimes.Rejected, match="^quant lowering"):
            check(model, "xla", f"{form} {flags}")
        return
    check(model, "xla", f"{form} {flags}")
    if "integer" in form or "xla" in form:
        assert "!quant" not in Path("out.mlir").read_text()
    artifact = jax.extend.mlir.serialize_portable_artifact(Path("out.mlir").read_text(), "1.10.0")
    if not flags:
        Path("out.mlirbc").write_bytes(artifact)
        np.testing.assert_array_equal(own_results("out.mlirbc"), own_results("out.mlir"))


@pytest.mark.parametrize("model", ["convnet", "transformer"])
@pytest.mark.parametrize(
    "flags", ["", "--preset w4a8", "--preset w8a16", "--preset w8", "--preset w4 --group-size 8", "--full-integer"]
)
def test_iree_agrees(model, flags):
    check(model, "iree", f"--target iree {flags}")


@pytest.mark.parametrize("form", ["qdq", "fused", "integer"])
def test_iree_takes_every_form_without_convolutions(form):
    check("transformer", "iree", f"--emit {form}")
