"""`device="jax"`, on the CPU."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quantize
import torch
from conftest import DATA, DIGITS, normal
from quantize._host import devices
from test_architectures import HEADS, build

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")


@pytest.fixture
def notes(caplog):
    caplog.set_level(logging.INFO, "quantize")
    return lambda: "\n".join(caplog.messages)


def spy(monkeypatch, method):
    """The arguments of each call."""
    calls, original = [], getattr(devices.Devices, method)
    monkeypatch.setattr(devices.Devices, method, lambda self, *given: calls.append(given) or original(self, *given))
    return calls


def noise(report):
    """The KL divergence grows with it, and any model has it."""
    return 10 ** (-report.outputs[0].sqnr_db / 10)


# Under `high`, one code that rounds the other way changes all later layers, and so few weights do not average that out.
@pytest.mark.parametrize(
    ("preset", "effort", "tolerance"), [("fp8", "quick", 0.05), ("w4a8", "standard", 0.05), ("w4a8", "high", 0.2)]
)
def test_a_convolutional_network_loses_as_much_as_on_the_engine(preset, effort, tolerance, notes):
    job = {"calib": DATA / "calib.npy", "eval": DATA / "eval.npy", "preset": preset, "effort": effort}
    engine = quantize.quantize(DIGITS, **job)
    on_jax = quantize.quantize(DIGITS, device="jax", **job)
    assert "JAX computed on 1 device" in notes() and "built-in engine" not in notes()
    assert noise(on_jax.report) == pytest.approx(noise(engine.report), rel=tolerance)
    # Saving runs nothing, and must not warn of that.
    on_jax.save("model.mlir")


def test_the_layers_of_a_language_model_share_their_programs(notes, monkeypatch):
    text, other = torch.randint(3, 64, (2, 8, 32), generator=torch.Generator().manual_seed(2))
    model = build("llama", HEADS | {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16, "num_hidden_layers": 4})
    module = quantize.convert(model, cache_length=32, prompt_length=8)
    loaded = spy(monkeypatch, "load")
    engine, on_jax = (quantize.quantize(module, text, eval=other, preset="w4", device=name) for name in ("cpu", "jax"))
    assert "built-in engine" not in notes()
    assert noise(on_jax.report) == pytest.approx(noise(engine.report), rel=0.05)
    assert max(map(loaded.count, loaded)) >= 4


def test_a_wide_layer_is_solved_on_the_device(monkeypatch):
    weight, mixing = normal(512, 512) / 20, normal(512, 512, seed=1) * np.geomspace(1, 0.01, 512, dtype="f")[:, None]
    rows = list(normal(6, 512, 512, seed=2) @ mixing)
    job = {"calib": rows[:4], "eval": rows[4:], "preset": "w4", "batch_size": 512}
    products, factors = spy(monkeypatch, "product"), spy(monkeypatch, "cholesky")
    engine, on_jax = (quantize.quantize(lambda x: x @ weight, device=name, **job).report for name in ("cpu", "jax"))
    assert factors and products
    assert noise(on_jax) == pytest.approx(noise(engine), rel=0.05)
    nearest = quantize.quantize(lambda x: x @ weight, eval=rows[4:], preset="w4", batch_size=512).report
    assert noise(on_jax) < noise(nearest) / 2


def test_activations_stay_on_the_device_while_the_budget_has_room(monkeypatch):
    weights, rows = normal(3, 16, 16) / 4, list(normal(4, 512, 16, seed=1))

    def residual(x):
        for weight in weights:
            x += jnp.tanh(x / 2) @ weight
        return x

    uploads, counts, codes = spy(monkeypatch, "upload"), [], []
    for memory in ("1GB", "100KB"):
        quantize.quantize(residual, rows, preset="w4", device="jax", memory=memory, batch_size=512, output="model.mlir")
        counts.append(sum(list(shape) == [512, 16] for _, _, shape, _ in uploads))
        codes.append(Path("model.mlir").read_text())
        uploads.clear()
    assert counts[0] + 2 * len(rows) <= counts[1]
    assert codes[0] == codes[1]


def test_open_sizes_are_compiled_for_each_shape(notes):
    weight, rows = normal(16, 8), [normal(count, 16, seed=count) for count in (40, 50, 60)]
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 16"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: jnp.tanh(x @ weight + 1)))(shape)
    engine, on_jax = (quantize.quantize(exported, rows, device=name).report for name in ("cpu", "jax"))
    assert "JAX computed" in notes() and "built-in engine" not in notes()
    assert noise(on_jax) == pytest.approx(noise(engine), rel=0.05)


def test_what_xla_cannot_do_goes_to_the_engine_with_a_note(notes, monkeypatch):
    weights, rows = normal(3, 16, 16) / 4, list(normal(4, 64, 16, seed=1))

    def loop(x):
        return jax.lax.scan(lambda x, weight: (jnp.tanh(x @ weight), None), x, weights)[0]

    engine, on_jax = (quantize.quantize(loop, rows, batch_size=64, device=name).report for name in ("cpu", "jax"))
    assert "built-in engine did a part of the work, since XLA has no quantized types" in notes()
    assert noise(on_jax) == pytest.approx(noise(engine), rel=0.05)

    monkeypatch.setattr(devices, "with_static_shapes", lambda *_: "no module")
    for name in ("cpu", "jax"):
        quantize.calibrate(DIGITS, DATA / "calib.npy", device=name, output=f"{name}.stats")
    assert "since XLA cannot compile it" in notes()
    assert Path("jax.stats").read_bytes() == Path("cpu.stats").read_bytes()


def test_the_command_gives_the_same_bytes_on_four_devices():
    job = {"calib": DATA / "calib.npy", "eval": DATA / "eval.npy", "limit": 64, "device": "jax"}
    quantize.quantize(DIGITS, output="one.mlir", **job)
    words = [DIGITS, "-o", "four.mlir", *(f"--{name}={value}" for name, value in job.items())]
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    run = subprocess.run([sys.executable, "-m", "quantize", *words], env=environment, capture_output=True, text=True)
    assert run.returncode == 0 and "JAX computed on 4 devices" in run.stderr, run.stderr
    assert Path("four.mlir").read_bytes() == Path("one.mlir").read_bytes()


@pytest.mark.parametrize(("option", "package"), [("device", "jax"), ("cluster", "ray")])
def test_a_missing_package_is_named_before_a_sample_is_read(option, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(quantize.Error, match=rf"(?s)needs the Python package `{package}`.*\[{package}\]"):
        quantize.quantize(DIGITS, (1 / 0 for _ in range(1)), **{option: package})


def test_a_device_without_work_gets_a_warning():
    with pytest.warns(quantize.QuantizeWarning, match="`device` has no effect"):
        quantize.inspect(DIGITS, device="jax")
