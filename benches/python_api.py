"""Time the Python package beside the command line, on the same module and samples, and compare their bytes.
Then measure its peak memory on ever more samples, and how soon it honours Ctrl-C.

Run it with a Python that has the package, built from the same commit as --binary. Python is handed the samples as
arrays. Its time is that of `quantize` and `save`; the last column adds starting Python and loading the arrays.
"""

import argparse
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import THREADS, Workshop, measure, print_header, print_row
from quantize import quantize

JOBS = ["resnet18 quick", "resnet18 standard", "minilm quick", "minilm standard"]
SECONDS_UNTIL_CTRL_C = [0.05, 0.2, 0.5, 1, 2, 4, 6]


def samples_in(folder: Path) -> Iterator[dict[str, np.ndarray]]:
    return (dict(np.load(path)) for path in sorted(folder.iterdir()))


def timed_call(model: str, calib: str, effort: str, output: str) -> None:
    samples = list(samples_in(Path(calib)))
    started, cpu_started = time.perf_counter(), time.process_time()
    quantize(model, samples, effort=effort, threads=THREADS).save(output)
    print(time.perf_counter() - started, time.process_time() - cpu_started)


def streamed_call(model: str, calib: str, effort: str, count: str) -> None:
    endless = itertools.chain.from_iterable(map(samples_in, itertools.repeat(Path(calib))))
    quantize(model, itertools.islice(endless, int(count)), effort=effort, threads=THREADS)


CHILDREN = {"timed_call": timed_call, "streamed_call": streamed_call}


def compare_times(workshop: Workshop, job: str, rounds: int) -> None:
    """The two take turns, and the least time of each counts."""
    name, effort = job.split()
    model, calib = workshop.model(name), workshop.zoo / name / "calib"
    theirs, ours = workshop.work / "command.mlir", workshop.work / "python.mlir"
    commands, processes = [], []
    for _ in range(rounds):
        commands.append(workshop.quantize(model, "--calib", calib, "--effort", effort, "-o", theirs))
        processes.append(measure(sys.executable, __file__, "timed_call", model, calib, effort, ours))

    seconds, cpu_seconds = min(cost.seconds for cost in commands), min(cost.cpu_seconds for cost in commands)
    call, call_cpu = np.min([list(map(float, cost.stdout.split())) for cost in processes], axis=0)
    process_cpu = min(cost.cpu_seconds for cost in processes)
    figures = (cpu_seconds, call_cpu, call_cpu / cpu_seconds, call / seconds, process_cpu / cpu_seconds)
    is_same = "yes" if theirs.read_bytes() == ours.read_bytes() else "NO"
    print_row(name, effort, is_same, *(f"{own:.2f}" for own in figures))


def compare_memory(workshop: Workshop, job: str, counts: list[int]) -> None:
    name, effort = job.split()
    call = (sys.executable, __file__, "streamed_call", workshop.model(name), workshop.zoo / name / "calib", effort)
    print_row(name, effort, *(f"{measure(*call, count).peak_mb:.0f}" for count in counts))


def seconds_to_stop(workshop: Workshop, job: str, delay: float) -> float | None:
    """None if the job ends first."""
    name, effort = job.split()
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    due = time.perf_counter() + delay
    timer.start()
    try:
        quantize(workshop.model(name), samples_in(workshop.zoo / name / "calib"), effort=effort, threads=THREADS)
        timer.cancel()
    except KeyboardInterrupt:
        return time.perf_counter() - due
    return None


def main() -> None:
    parser: argparse.ArgumentParser = Workshop.parser(__doc__)
    parser.add_argument("--time", nargs="*", default=JOBS, help="each a model of the zoo and an effort")
    parser.add_argument("--memory", nargs="*", default=["resnet18 quick", "minilm standard"], help="the same")
    parser.add_argument("--ctrl-c", nargs="*", default=["resnet18 standard"], help="the same")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--counts", nargs="*", type=int, default=[128, 1024], help="of samples, for --memory")
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would ignore it.
    args.work.mkdir(parents=True, exist_ok=True)
    workshop = Workshop(args.zoo, args.work, args.binary)

    print_header("Model", "Effort", "Same bytes", "Command, CPU s", "Python", "Ratio", "In wall time", "With start-up")
    for job in args.time:
        compare_times(workshop, job, args.rounds)
    print_header("Model", "Effort", *(f"Peak MB, {count} samples" for count in args.counts))
    for job in args.memory:
        compare_memory(workshop, job, args.counts)
    print_header("Model", "Effort", *(f"Ctrl-C after {delay} s" for delay in SECONDS_UNTIL_CTRL_C))
    for job in args.ctrl_c:
        waits = [seconds_to_stop(workshop, job, delay) for delay in SECONDS_UNTIL_CTRL_C]
        print_row(*job.split(), *("ended" if wait is None else f"{wait:.2f}" for wait in waits))


if __name__ == "__main__":
    if child := CHILDREN.get("".join(sys.argv[1:2])):
        child(*sys.argv[2:])
    else:
        main()
