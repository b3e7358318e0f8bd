"""A Hugging Face model goes through export, quantize and generation, and still gives PyTorch's logits."""

import os
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, quantize
from test_recipes import python, sqnr_db

TOKENIZER = ["--tokenizer", "checkpoint/tokenizer.json"]
PREFILL = 4


@pytest.fixture(autouse=True)
def with_the_package(monkeypatch):
    """.ci/run puts it, with its extension, beside the exporters."""
    package = Path(os.environ.get("QUANTIZE_EXPORTERS", "")).parent / "package"
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", str(package)))


def export(family, releases, words):
    """Through the package's command."""
    python(releases, ROOT / "tests/outside/tiny_language_model.py", family)
    python(releases, "-m", "quantize", *words.split(), "--cache-length=24", f"--prompt-length={PREFILL}")


def fidelity(module, runtime, *flags, releases="pinned"):
    """The worse of `score`, and of `prefill` with `decode`."""
    python(releases, ROOT / "tests/outside/run_language_model.py", module, runtime, *flags)
    exact, found = np.load("exact.npy"), np.load("found.npz")
    return min(sqnr_db(exact, found["scored"]), sqnr_db(exact[PREFILL - 1 :], found["stepwise"]))


@pytest.mark.parametrize("family, releases", [("gpt2", "pinned"), ("qwen2", "newest")])
def test_a_float_export_continues_a_prompt_as_pytorch_does(family, releases):
    export(family, releases, "checkpoint --preset float --eval text.txt --target xla -o float.mlir")
    assert fidelity("float.mlir", "xla", "--generate", releases=releases) > 90

    # Two calls of prefill and three of decode. The text ends where the cache does.
    words = Path("generated.txt").read_text().split()
    assert (len(words), words[11]) == (25, f"w{np.load('exact.npy')[10].argmax()}")


def test_both_runtimes_generate_from_a_quantized_model():
    export("llama", "pinned", "convert checkpoint -o model.mlirbc")
    for runtime, module, flags, least in [
        ("xla", "w4.mlirbc", "--preset w4 --external-weights xla.safetensors", 10),
        ("iree", "w4.mlirbc", "--preset w4 --external-weights iree.safetensors", 10),
        ("xla", "w8.mlir", "--preset w8 --quantize-state", 25),
        ("iree", "w8a8.mlir", "--preset w8a8 --quantize-state", 18),
    ]:
        quantize("model.mlirbc", "--calib", "text.txt", *TOKENIZER, *flags.split(), "--target", runtime, "-o", module)
        assert fidelity(module, runtime) > least, (runtime, flags)
