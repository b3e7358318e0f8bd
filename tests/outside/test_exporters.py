"""What we make of each exporter's module passes the real verifier."""

import os
from pathlib import Path

import pytest
import runtimes
from conftest import quantize

MODELS = sorted(Path(os.environ["QUANTIZE_SHARED"], "exporters").glob("*/model.mlir"))
CASES = [model.parent for model in MODELS if "__elided__" not in model.read_text()]
assert len(CASES) > 40


def arguments(case):
    weights = [argument for file in case.glob("weights.*") for argument in ("--weights", file)][:2]
    return [max(case.glob("model.mlir*")), "--calib", case / "calib", *weights]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_default_output_verifies(case):
    quantize(*arguments(case), "-o", "out.mlir")
    runtimes.load(Path("out.mlir"))


@pytest.mark.parametrize("name", ["tf_bf16_cast", "tf_bf16_islands", "tf_convnet", "tf_keras_saved_model"])
def test_tensorflows_placement_lowers(name):
    quantize(*arguments(CASES[0].with_name(name)), "--tf-compatible", "-o", "prepared.mlir")
    quantize("convert", "prepared.mlir", "--emit", "integer", "-o", "out.mlir")
    runtimes.load(Path("out.mlir"))
