"""Time the Python package beside the command line, on the same module and samples, and compare their bytes.

Run it with a Python that has the package, built from the same commit as --binary. Python is handed the samples as a
generator of arrays. Its time is that of `quantize` and `save`; the last column adds the start of the interpreter.
"""

import argparse
import sys
import time
from pathlib import Path

from harness import THREADS, Workshop, measure, print_header, print_row

JOBS = ["resnet18 quick", "resnet18 standard", "minilm quick", "minilm standard"]


def in_python(model: str, calib: str, effort: str, output: str) -> None:
    import numpy as np
    from quantize import quantize

    started = time.perf_counter()
    samples = (dict(np.load(path)) for path in sorted(Path(calib).iterdir()))
    quantize(model, samples, effort=effort, threads=THREADS).save(output)
    print(time.perf_counter() - started)


def compare(workshop: Workshop, job: str, rounds: int) -> None:
    """The two take turns, and the least time of each counts."""
    name, effort = job.split()
    model, calib = workshop.model(name), workshop.zoo / name / "calib"
    theirs, ours = workshop.work / "command.mlir", workshop.work / "python.mlir"
    commands, processes = [], []
    for _ in range(rounds):
        commands.append(workshop.quantize(model, "--calib", calib, "--effort", effort, "-o", theirs))
        processes.append(measure(sys.executable, __file__, "--child", model, calib, effort, ours))

    command, call = min(cost.seconds for cost in commands), min(float(cost.stdout) for cost in processes)
    process = min(cost.seconds for cost in processes)
    cpu_ratio = min(cost.cpu_seconds for cost in processes) / min(cost.cpu_seconds for cost in commands)
    is_same = "yes" if theirs.read_bytes() == ours.read_bytes() else "NO"
    ratios = (f"{ratio:.2f}" for ratio in (call / command, process / command, cpu_ratio))
    print_row(name, effort, is_same, f"{command:.2f}", f"{call:.2f}", *ratios)


def main() -> None:
    parser: argparse.ArgumentParser = Workshop.parser(__doc__)
    parser.add_argument("--jobs", nargs="*", default=JOBS, help="each a model of the zoo and an effort")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print_header("Model", "Effort", "Same bytes", "Command, s", "Python, s", "Ratio", "With start-up", "Its CPU time")
    for job in args.jobs:
        compare(Workshop(args.zoo, args.work, args.binary), job, args.rounds)


if __name__ == "__main__":
    in_python(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
