"""The example that calibrates on another engine gives the local run's ranges."""

import os
import re
import subprocess
import sys

import numpy as np
from conftest import DATA, DIGITS, ROOT, quantize

EXAMPLES = ROOT / "examples/calibration"


def ranges(*arguments):
    text = quantize(DIGITS, "--emit", "stats", "-o", "-", *arguments)
    return np.array(re.findall(r"layerStats = dense<\[(.*?), (.*?)\]", text), dtype=float)


def test_on_several_xla_devices():
    quantize(DIGITS, "--emit", "instrumented", "-o", "instrumented.mlir")
    command = [sys.executable, EXAMPLES / "on_xla_devices.py", "instrumented.mlir", DATA / "calib.npy", "results.npz"]
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    assert "on 4 devices" in subprocess.check_output(command, env=environment, text=True)
    quantize("merge", "results.npz", "-o", "remote.stats")
    for method in ["min-max", "average-min-max", "percentile", "mse"]:
        local = ranges("--calib", DATA / "calib.npy", "--method", method)
        assert len(local) == 5
        np.testing.assert_allclose(ranges("--stats", "remote.stats", "--method", method), local, rtol=2e-3)
