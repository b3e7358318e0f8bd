"""The package's tests. They need it on the path with its extension, and the `quantize` binary to compare with."""

import gc
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples/digits/model.mlir"
DATA = ROOT / "calibration/digits"

# The models are tiny, so XLA takes far longer to optimize them than to run them.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# The tests run what is written themselves, and one asks for the check by its option.
os.environ["QUANTIZE_VERIFY"] = "never"
# The frameworks make millions of objects as they load and trace, which each collection would go through.
gc.set_threshold(1_000_000)
# A shell's background job ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()


def command(*arguments):
    result = subprocess.run(["quantize", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def saved(module):
    module.save("saved.mlir")
    return Path("saved.mlir").read_text()


def sqnr_db(exact, found):
    exact, found = (np.asarray(own, np.float64) for own in (exact, found))
    assert exact.shape == found.shape
    return 10 * np.log10(np.sum(exact**2) / np.sum((exact - found) ** 2))


def assert_as_reported(report, exact, found, output=0):
    reported = report.outputs[output].sqnr_db
    assert 20 < reported < 80
    assert sqnr_db(exact, found) == pytest.approx(reported, abs=1)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def batches(rows, size):
    return (rows[start : start + size] for start in range(0, len(rows), size))


def layers(report):
    return [unit.layer for unit in report.units]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
