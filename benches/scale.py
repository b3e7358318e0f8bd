"""Print a table of docs/figures.md: what ten times the job costs, and a module of more than 4 GB."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import THREADS, measure, print_header, print_row

WIDTH = 16
OPERATIONS_PER_LAYER = 10


def hexadecimal(array: np.ndarray) -> str:
    return array.astype("<f4").tobytes().hex()


def write_deep_model(path: Path, operations: int) -> None:
    """Residual layers, each with weights of its own."""
    random, row, matrix = np.random.default_rng(0), f"tensor<1x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    layers = operations // OPERATIONS_PER_LAYER
    with path.open("w") as file:
        file.write(f"func.func @main(%x0: {row}) -> {row} {{\n")
        for n in range(layers):
            weight, bias = random.normal(0, 0.25, (WIDTH, WIDTH)), random.normal(0, 0.1, WIDTH)
            file.write(f"""%w{n} = stablehlo.constant dense<"0x{hexadecimal(weight)}"> : {matrix}
                %b{n} = stablehlo.constant dense<"0x{hexadecimal(bias)}"> : tensor<{WIDTH}xf32>
                %k{n} = stablehlo.constant dense<{layers**-0.5:.6e}> : tensor<f32>
                %d{n} = stablehlo.dot %x{n}, %w{n} : ({row}, {matrix}) -> {row}
                %s{n} = stablehlo.broadcast_in_dim %b{n}, dims = [1] : (tensor<{WIDTH}xf32>) -> {row}
                %a{n} = stablehlo.add %d{n}, %s{n} : {row}
                %t{n} = stablehlo.tanh %a{n} : {row}
                %f{n} = stablehlo.broadcast_in_dim %k{n}, dims = [] : (tensor<f32>) -> {row}
                %m{n} = stablehlo.multiply %t{n}, %f{n} : {row}
                %x{n + 1} = stablehlo.add %x{n}, %m{n} : {row}\n""")
        file.write(f"return %x{layers} : {row}\n}}\n")


def write_wide_model(path: Path, rows: int, columns: int) -> None:
    """One dot, whose weight repeats a block of 64 rows."""
    block = hexadecimal(np.random.default_rng(0).normal(0, 1, (64, columns)))
    x, w, y = (f"tensor<{a}x{b}xf32>" for a, b in [(1, rows), (rows, columns), (1, columns)])
    with path.open("w") as file:
        file.write(f'func.func @main(%x: {x}) -> {y} {{\n%w = stablehlo.constant dense<"0x')
        file.writelines([block] * (rows // 64))
        file.write(f'"> : {w}\n%y = stablehlo.dot %x, %w : ({x}, {w}) -> {y}\nreturn %y : {y}\n}}\n')


def write_samples(path: Path, count: int, width: int) -> None:
    np.save(path, np.random.default_rng(1).normal(0, 1, (count, width)).astype(np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
    parser.add_argument("--skip-large", action="store_true", help="it needs 6 GB of disk and 4 GB of memory")
    args = parser.parse_args()
    print_header("Job", "Time, s", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as scratch:
        model, samples, output = (Path(scratch) / name for name in ["model.mlir", "x.npy", "out.mlir"])

        def row(job: str, *flags: str) -> None:
            cost = measure(args.binary.resolve(), model, "--calib", samples, "-o", output, "--threads", THREADS, *flags)
            print_row(job, f"{cost.seconds:.1f}", f"{cost.peak_mb:.0f}")

        for operations, count in [(10_000, 128), (100_000, 128), (10_000, 1280)]:
            write_deep_model(model, operations)
            write_samples(samples, count, WIDTH)
            row(f"{operations:,} operations, {count:,} samples", "--target", "xla")
        if not args.skip_large:
            write_wide_model(model, 1024, 537_600)
            write_samples(samples, 128, 1024)
            for effort in ["quick", "standard"]:
                row(f"One weight of 2,202 MB in 4.4 GB of text, `--effort {effort}`", "--effort", effort)


if __name__ == "__main__":
    main()
