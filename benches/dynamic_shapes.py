"""Run StableHLO's programs with dynamic shapes under quantize and under XLA, and compare them.

    dynamic_shapes.py PROGRAMS [--binary target/release/quantize]

PROGRAMS is the `dynamic` folder of the conformance suite, which holds no expected values. Run this
with the packages of judge/requirements.txt. The exit status is 1 if any program differs.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from jax._src.interpreters.mlir import refine_polymorphic_shapes
from jaxlib.mlir import ir

sys.path.insert(0, str(Path(__file__).parent / "judge"))
import runtimes

SIZE = 3
DTYPES = {"f32": "float32", "f64": "float64", "i1": "bool", "i32": "int32", "i64": "int64", "ui32": "uint32"}


def sample(kind: str, random: np.random.Generator) -> np.ndarray:
    """Values for a type such as `3x4xf32`. A scalar `i64` is the size of the dynamic axes."""
    *sizes, element = kind.split("x")
    if kind == "i64":
        return np.array(SIZE)
    return random.uniform(0.1, 2.9, [int(size) for size in sizes]).round(1).astype(DTYPES[element])


def on_xla(text: str, kinds: list[str], inputs: list[np.ndarray], scratch: Path) -> list[np.ndarray]:
    """Calls the program from a function of static shapes, which JAX then propagates."""
    with runtimes.context(), ir.Location.unknown():
        signature = runtimes.entry(ir.Module.parse(text)).attributes["function_type"].value
        arguments, body = [], []
        for index, (kind, declared) in enumerate(zip(kinds, signature.inputs, strict=True)):
            if kind == "i64":
                body.append(f"%v{index} = stablehlo.constant dense<{SIZE}> : tensor<i64>")
            else:
                arguments.append(f"%a{index}: tensor<{kind}>")
                body.append(f"%v{index} = stablehlo.convert %a{index} : (tensor<{kind}>) -> {declared}")
        operands = ", ".join(f"%v{index}" for index in range(len(kinds)))
        results = ", ".join(f"%r{index}" for index in range(len(signature.results)))
        types = ", ".join(map(str, signature.results))
        body += [f"{results} = call @program({operands}) : {signature}", f"return {results} : {types}"]
        caller = f"func.func @main({', '.join(arguments)}) -> ({types}) {{ {' '.join(body)} }}"
        (scratch / "static.mlir").write_text(
            text.replace("func.func public @main", f"{caller} func.func private @program")
        )
        module = refine_polymorphic_shapes(runtimes.load(scratch / "static.mlir"))
    return runtimes.compile_xla(module)([array for array, kind in zip(inputs, kinds, strict=True) if kind != "i64"])


def verdict(program: Path, binary: Path, scratch: Path) -> str:
    text, random = program.read_text(), np.random.default_rng(0)
    header = next(line for line in text.splitlines() if "@main" in line).split("->")[0]
    kinds = [kind.replace("?", str(SIZE)) for kind in re.findall(r"tensor<([^>]*)>", header)]
    try:
        inputs = [sample(kind, random) for kind in kinds]
        expected = on_xla(text, kinds, inputs, scratch)
    except (runtimes.Rejected, ir.MLIRError, KeyError, ValueError):
        return "not run by XLA at this size"
    np.savez(scratch / "in.npz", allow_pickle=False, **{f"arg{index}": array for index, array in enumerate(inputs)})
    command = [str(binary), "run", str(program), "--inputs", f"{scratch}/in.npz", "-o", f"{scratch}/out.npz", "--quiet"]
    if subprocess.run(command, check=False).returncode == 0:
        with np.load(scratch / "out.npz") as found:
            pairs = [(found[f"out{index}"], array) for index, array in enumerate(expected)]
        if all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True) for a, b in pairs):
            return "agree"
    print(f"{program.name} differs")
    return "differ"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as scratch:
        counts = Counter(
            verdict(program, args.binary, Path(scratch)) for program in sorted(args.programs.glob("*.mlir"))
        )
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return 0 if counts["agree"] and not counts["differ"] else 1


if __name__ == "__main__":
    sys.exit(main())
