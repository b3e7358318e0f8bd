"""Time every spelling of each kind of unit, which is how each target's spellings.rs was chosen.

Each case is a chain of equal layers, too large for the caches in float. It is quantized once for each spelling, and
`quantize bench` gives the speed over float on one thread. Needs the packages of judge/requirements.txt.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from harness import print_header, print_row

SPELLINGS = ["integer", "patches", "taps", "split", "planes", "float"]
MATRIX_FLAGS = ["--activations dynamic", "--preset w8", "--preset w4 --activations dynamic", "--preset w4"]
RANDOM = np.random.default_rng(0)

Layer = Callable[[jax.Array], jax.Array]


def weights(*shape: int) -> np.ndarray:
    return np.asarray(RANDOM.normal(0, np.prod(shape[:-1]) ** -0.5, shape), np.float32)


def matrix(x: jax.Array) -> jax.Array:
    return x @ weights(x.shape[-1], x.shape[-1])


def convolution(x: jax.Array, groups: int = 1) -> jax.Array:
    kernel, axes = weights(3, 3, x.shape[-1] // groups, x.shape[-1]), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=axes, feature_group_count=groups)


def depthwise(x: jax.Array) -> jax.Array:
    return convolution(x, x.shape[-1])


CASES: dict[str, tuple[Layer, tuple[int, ...], list[str]]] = {
    "one-row": (matrix, (1, 2048), MATRIX_FLAGS),
    "few-rows": (matrix, (16, 2048), MATRIX_FLAGS),
    "many-rows": (matrix, (128, 2048), MATRIX_FLAGS),
    "convolution": (convolution, (1, 56, 56, 64), [""]),
    "small-convolution": (convolution, (1, 7, 7, 512), [""]),
    "depthwise": (depthwise, (1, 56, 56, 144), [""]),
}


def export(layer: Layer, shape: tuple[int, ...], folder: Path) -> None:
    def chain(x: jax.Array) -> jax.Array:
        for _ in range(8):
            x = jnp.maximum(layer(x), 0)
        return x

    samples = RANDOM.normal(0, 1, (2, *shape)).astype(np.float32)
    (folder / "model.mlirbc").write_bytes(jax.export.export(jax.jit(chain))(samples[0]).mlir_module_serialized)
    np.save(folder / "x.npy", samples)


def speed_up(binary: Path, folder: Path, target: str, flags: str, spelling: str) -> str:
    def quantize(arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(binary), *arguments.split(), "--target", target]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    (folder / "spec.toml").write_text(f'[[unit]]\nspelling = "{spelling}"\n')
    written = quantize(f"model.mlirbc --calib x.npy --effort quick --spec spec.toml -o out.mlirbc {flags}")
    written.check_returncode()
    if f"has no `{spelling}`" in written.stderr:
        return ""
    timed = quantize("bench model.mlirbc out.mlirbc --threads 1 --json")
    return f"{json.loads(timed.stdout)['speed_up']:.2f}" if timed.returncode == 0 else "fails"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--targets", nargs="+", choices=["xla", "iree"], default=["xla", "iree"])
    args = parser.parse_args()
    print_header("Case", "Flags", "Target", *SPELLINGS)
    for name in args.cases:
        layer, shape, all_flags = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            export(layer, shape, Path(folder))
            for flags in all_flags:
                for target in args.targets:
                    cells = [speed_up(args.binary.resolve(), Path(folder), target, flags, own) for own in SPELLINGS]
                    print_row(name, flags, target, *cells)


if __name__ == "__main__":
    main()
