"""Memory that must not grow, and offsets past 2^32."""

import os
import sys
from pathlib import Path

import pytest
from conftest import ROOT, quantize

sys.path.insert(0, str(ROOT / "benches"))
import harness
import scale


def peak_mb(*flags):
    return harness.measure("quantize", "model.mlir", "--calib", "x.npy", "-o", "out.mlir", *flags).peak_mb


def test_memory_does_not_grow_with_the_samples():
    scale.write_wide_model(Path("model.mlir"), 4096, 2)
    peaks = []
    for count in [16, 4096]:
        scale.write_samples(Path("x.npy"), count, 4096)
        peaks.append(peak_mb("--effort", "quick"))
    assert Path("x.npy").stat().st_size > 60e6
    assert peaks[1] < peaks[0] + 3


@pytest.mark.skipif("QUANTIZE_LARGE_TESTS" not in os.environ, reason="needs a release build, and 6 GB of disk")
def test_a_constant_of_more_than_four_gigabytes_of_text():
    scale.write_wide_model(Path("model.mlir"), 1024, 537_600)
    scale.write_samples(Path("x.npy"), 16, 1024)
    assert Path("model.mlir").stat().st_size > 2**32
    assert peak_mb() < 2 * 2202
    quantize("compare", "model.mlir", "out.mlir", "--eval", "x.npy", "--target-sqnr", 30)
