"""The recipes of docs/exporting.md, and the newest JAX's files, end in models that the pinned consumers take.

QUANTIZE_EXPORTERS names the folder that .ci/install-exporters has filled.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import runtimes
from conftest import ROOT, quantize

GUIDE = (ROOT / "docs/exporting.md").read_text()
RECIPES = re.findall(r"^    python (\S+\.py)\n    quantize (.*)$", GUIDE, re.MULTILINE)
assert len(RECIPES) == len(list(ROOT.glob("examples/export/from_*.py")))
NEWEST = ROOT / "tests/newest"


def python(environment, *arguments):
    if "QUANTIZE_EXPORTERS" not in os.environ:
        pytest.skip("needs QUANTIZE_EXPORTERS")
    # The judge's settings, such as 64-bit types, are not a user's.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    program = Path(os.environ["QUANTIZE_EXPORTERS"], environment, "bin/python")
    result = subprocess.run([program, *arguments], capture_output=True, text=True, env=variables)
    assert result.returncode == 0, result.stderr


def sqnr_db(exact, found):
    return 10 * np.log10(np.sum(exact**2) / np.sum((exact - found) ** 2))


@pytest.mark.parametrize("releases", ["pinned", "newest"])
@pytest.mark.parametrize("script, command", RECIPES, ids=[Path(script).stem for script, _ in RECIPES])
def test_a_recipe_ends_in_a_model_that_the_judge_accepts(script, command, releases):
    python("newest-tensorflow" if releases == "newest" and "keras" in script else releases, ROOT / script)
    quantize(*shlex.split(command))
    (output,) = Path().glob("model.quant.*")
    assert "!quant.uniform" in output.read_text()
    subprocess.run([sys.executable, ROOT / "benches/judge/verify.py", output], check=True)


def test_the_newest_jax_can_write_for_an_older_version_as_documented():
    (way_out,) = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    python("newest", "-c", (ROOT / "examples/export/from_jax.py").read_text() + way_out)
    assert b"StableHLO_v1.17.0" in Path("model.mlirbc").read_bytes()
    quantize("--calib", "calib.npy", "model.mlirbc")


def test_every_form_of_the_newest_jax_runs_in_the_pinned_xla():
    python("newest", NEWEST / "make.py", ".")
    modules = sorted(Path().glob("*.mlir*"))
    assert len(modules) >= 20
    for module in modules:
        exact = np.load(module.name.split(".")[0] + ".npy")
        quantize("convert", module, "-o", "converted")
        quantize(module, "--calib", "x.npy", "--effort", "quick", "--target", "xla", "-o", "quantized")
        for output, least in [("converted", 100), ("quantized", 25)]:
            loaded = runtimes.load(Path(output))
            # XLA compiles static shapes only.
            if "symbolic" not in module.name:
                (found,) = runtimes.compile_xla(loaded)([np.load("x.npy")])
                assert sqnr_db(exact, found) > least, (module, output)


@pytest.mark.parametrize("name", ["arithmetic", "compressed", "running_sum"])
def test_new_operations_reach_iree_and_litert(name):
    arguments = [NEWEST / f"{name}.plain.mlirbc", "--calib", NEWEST / "x.npy"]
    quantize(*arguments, "--target", "iree", "-o", "iree.mlir")
    (found,) = runtimes.compile_iree(runtimes.load(Path("iree.mlir")))([np.load(NEWEST / "x.npy")])
    assert sqnr_db(np.load(NEWEST / f"{name}.npy"), found) > 25

    quantize(*arguments, "--target", "litert", "--verify", "always", "-o", "model.tflite")


def test_the_table_of_operations_holds_the_pinned_release():
    subprocess.run([sys.executable, ROOT / "tools/operation_table.py", "--check"], check=True)
