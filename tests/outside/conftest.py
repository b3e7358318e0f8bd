"""Checks with tools that share no code with quantize. They run the binary that is on the PATH."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples/digits/model.mlir"
DATA = ROOT / "calibration/digits"

sys.path.insert(0, str(ROOT / "benches/judge"))
# These tests run the files themselves. test_verify.py asks for the check by its flag.
os.environ["QUANTIZE_VERIFY"] = "never"


def quantize(*arguments):
    result = subprocess.run(["quantize", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
