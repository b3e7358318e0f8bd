"""Measure quantize beside ONNX Runtime and NNCF, and print its table in docs/figures.md.

    performance.py ZOO [--binary target/release/quantize] [--only PART...]

ZOO is a folder that zoo/export.py wrote. Run this with the packages of peers/requirements.txt.
The two sides of each ratio take turns, and each reports its best round.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import PEERS, THREADS, Cost, measure, print_header, print_row

INFERENCE_MODELS = ["resnet18", "resnet50", "efficientnet-lite0", "distilbert-sst2", "vit-base", "gpt2"]
JOB_MODELS = ["resnet18", "distilbert-sst2"]
DEFAULT_JOB_MODELS = ["resnet18", "resnet50", "distilbert-sst2", "vit-base"]
RUNS = 15

Row = tuple[str, str, str, str]


@dataclass
class Bench:
    zoo: Path
    binary: Path
    scratch: Path
    rounds: int

    def model(self, name: str) -> Path:
        return self.zoo / name / "model.mlir"

    def quantize(self, *arguments: object) -> Cost:
        return measure(self.binary, *arguments, "--threads", THREADS, "--quiet")

    def quick(self, name: str, samples: Path | None = None) -> Cost:
        calib = samples or self.zoo / name / "calib"
        return self.quantize(self.model(name), "--calib", calib, "--effort", "quick", "-o", self.scratch / "quick.mlir")

    def default(self, name: str, threads: int = THREADS) -> Cost:
        files = [self.model(name), "--calib", self.zoo / name / "calib", "-o", self.scratch / "default.mlir"]
        return measure(self.binary, *files, "--threads", threads, "--quiet")

    def median_ms(self, name: str, model: Path) -> float:
        cost = self.quantize("run", model, "--inputs", self.zoo / name / "eval" / "0000.npz", "--bench", RUNS)
        return float(cost.stdout.split()[-1])

    def in_turn(self, ours: Callable[[], float], theirs: Callable[[], float]) -> tuple[float, float]:
        pairs = [(ours(), theirs()) for _ in range(self.rounds)]
        return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)


def onnx_median_ms(folder: Path) -> float:
    """Runs in a process of its own, so that its threads are gone when ours are timed."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    with np.load(folder / "eval" / "0000.npz") as sample:
        feed = {value.name: sample[f"arg{i}"] for i, value in enumerate(session.get_inputs())}
    times = []
    for _ in range(RUNS + 1):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def inference(bench: Bench) -> Iterator[Row]:
    def peer(name: str) -> float:
        return float(measure(sys.executable, __file__, bench.zoo / name, "--time-onnx").stdout)

    for name in INFERENCE_MODELS:
        ours, theirs = bench.in_turn(partial(bench.median_ms, name, bench.model(name)), partial(peer, name))
        yield f"Float inference, {name}", f"{ours:.1f} ms", f"ONNX Runtime: {theirs:.1f} ms", f"{ours / theirs:.2f}"


def quantized(bench: Bench) -> Iterator[Row]:
    for name in JOB_MODELS:
        bench.quick(name)
        for form in ["qdq", "fused", "integer"]:
            model = bench.scratch / "form.mlir"
            bench.quantize("convert", bench.scratch / "quick.mlir", "--emit", form, "-o", model)
            ours, plain = bench.in_turn(*(partial(bench.median_ms, name, path) for path in (model, bench.model(name))))
            yield f"Inference of `{form}`, {name}", f"{ours:.1f} ms", f"Float: {plain:.1f} ms", f"{ours / plain:.2f}"


def whole_command(bench: Bench) -> Iterator[Row]:
    def own(name: str) -> float:
        return bench.quick(name).seconds

    def peer(name: str) -> float:
        report = measure(sys.executable, PEERS, bench.zoo / name, "--peer", "ort-minmax", "--eval-limit", 1)
        return float(json.loads(report.stdout)["wall_s"])

    for name in JOB_MODELS:
        ours, theirs = bench.in_turn(partial(own, name), partial(peer, name))
        yield f"`--effort quick`, {name}", f"{ours:.1f} s", f"`ort-minmax`: {theirs:.1f} s", f"{ours / theirs:.2f}"


def default_job(bench: Bench) -> Iterator[Row]:
    def own(name: str) -> float:
        return bench.default(name).cpu_seconds

    def peer(name: str) -> float:
        report = measure(sys.executable, PEERS, bench.zoo / name, "--peer", "nncf", "--eval-limit", 1)
        return float(json.loads(report.stdout)["cpu_s"])

    for name in DEFAULT_JOB_MODELS:
        ours, theirs = bench.in_turn(partial(own, name), partial(peer, name))
        yield f"CPU time of the default job, {name}", f"{ours:.1f} s", f"NNCF: {theirs:.1f} s", f"{ours / theirs:.2f}"


def threads(bench: Bench) -> Iterator[Row]:
    def seconds(name: str, count: int) -> float:
        return bench.default(name, count).seconds

    for name in JOB_MODELS:
        two, one = bench.in_turn(partial(seconds, name, 2), partial(seconds, name, 1))
        yield f"The default job on two threads, {name}", f"{two:.1f} s", f"One thread: {one:.1f} s", f"{two / one:.2f}"


def collecting(bench: Bench) -> Iterator[Row]:
    def seconds(command: str, flag: str, name: str) -> float:
        samples = bench.zoo / name / "calib"
        return bench.quantize(command, bench.model(name), flag, samples, "-o", bench.scratch / "out.npz").seconds

    for name in JOB_MODELS:
        ours, plain = bench.in_turn(
            partial(seconds, "calibrate", "--calib", name), partial(seconds, "run", "--inputs", name)
        )
        yield f"`calibrate`, {name}", f"{ours:.2f} s", f"`run`: {plain:.2f} s", f"{ours / plain:.2f}"


def convert(bench: Bench) -> Iterator[Row]:
    source, target = bench.model("gpt2"), bench.scratch / "copy.mlir"
    ours, copy = bench.in_turn(
        lambda: bench.quantize("convert", source, "-o", target).seconds, lambda: measure("cp", source, target).seconds
    )
    yield "`convert`, gpt2", f"{ours:.2f} s", f"`cp`: {copy:.2f} s", f"{ours / copy:.2f}"


def memory(bench: Bench) -> Iterator[Row]:
    # Hexadecimal weights are all but a thousandth of the text.
    ours, weights = bench.quick("gpt2").peak_mb, bench.model("gpt2").stat().st_size / 2e6
    yield "Peak memory, gpt2", f"{ours:.0f} MB", f"Float weights: {weights:.0f} MB", f"{ours / weights:.2f}"
    many = bench.scratch / "many"
    many.mkdir()
    for copy in range(10):
        for sample in (bench.zoo / "resnet18" / "calib").iterdir():
            (many / f"{copy}{sample.name}").symlink_to(sample.resolve())
    ours, few = bench.quick("resnet18", many).peak_mb, bench.quick("resnet18").peak_mb
    yield "Peak memory, resnet18, 1,280 samples", f"{ours:.0f} MB", f"128 samples: {few:.0f} MB", f"{ours / few:.2f}"


PARTS = {
    part.__name__: part
    for part in (inference, quantized, whole_command, default_job, threads, collecting, convert, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--time-onnx", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.time_onnx:
        print(onnx_median_ms(args.zoo))
        return
    print_header("Measure", "quantize", "Beside it", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.zoo, args.binary.resolve(), Path(scratch), args.rounds)
        for part in args.only:
            for row in PARTS[part](bench):
                print_row(*row)


if __name__ == "__main__":
    main()
