"""--verify runs each kind of file in its real runtime."""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
from conftest import DATA, DIGITS, ROOT, quantize
from test_exporters import CASES, arguments
from test_iree import attend, export, normal

SCHEMA = json.loads((ROOT / "schemas/report.schema.json").read_text())
DIGITS_JOB = [DIGITS, "--calib", DATA / "calib.npy", "--limit", 16, "--effort", "quick"]


def case(name):
    return [*arguments(CASES[0].with_name(name)), "--effort", "quick"]


@pytest.mark.parametrize(
    ("job", "flags", "runtime"),
    [
        (DIGITS_JOB, "--target xla -o out.mlirbc --external-weights w.safetensors", "xla"),
        (case("jax_symbolic_batch"), "--target xla -o out.mlir", "xla"),
        (case("jax_mlp_bf16"), "--target iree -o out.mlirbc --external-weights w.safetensors", "iree"),
        (case("torchax_convnet"), "-o out.tflite --io-type uint8 --nhwc-input", "litert"),
        (case("jax_symbolic_batch"), "-o out.tflite", "litert"),
    ],
)
def test_the_runtime_keeps_what_our_engine_does(job, flags, runtime):
    summary = quantize(*job, *flags.split(), "--verify", "always", "--report", "r.json")
    report = json.loads(Path("r.json").read_text())
    jsonschema.validate(report, SCHEMA)
    verified = report["verified"]
    assert (verified["runtime"], verified["agrees"], verified["samples"]) == (runtime, True, 4)
    assert abs(verified["sqnr_db"] - verified["engine_sqnr_db"]) < 4 and verified["sqnr_db"] > 25
    assert f"Verified: the file keeps {verified['sqnr_db']:.1f} dB" in summary


def test_a_miscompiled_file_is_status_3():
    """Without the barriers around its integer dots, IREE gets this attention wrong."""
    words = export(attend, [[normal(1, 7, 32)] for _ in range(8)])
    quantize(*words, "--effort", "quick", "--target", "iree", "-o", "out.mlir")
    lines = Path("out.mlir").read_text().splitlines()
    for number, line in enumerate(lines):
        if "optimization_barrier" in line and "xf32>" not in line:
            result, operand = (word for word in line.split() if word.startswith("%"))
            lines[number] = f"{result} = stablehlo.convert {operand} :{line.split(' :')[-1].split(' loc(')[0]}"
    Path("out.mlir").write_text("\n".join(lines))
    command = ["quantize", "compare", "model.mlir", "out.mlir", "--eval", "calib", "--verify", "always"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3 and "IREE disagrees with our engine" in done.stderr, done.stderr
