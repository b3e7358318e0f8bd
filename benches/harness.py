"""What the benchmarks share: running quantize and its peers, and what that costs."""

import argparse
import json
import os
import re
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

THREADS = 2
PEERS = Path(__file__).parent / "peers" / "peers.py"


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: str


def measure(*command: object) -> Cost:
    """A child inherits its parent's peak memory, so GNU time stands between them."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    # The benchmarks run each file in its runtime themselves.
    environment = os.environ | {"QUANTIZE_VERIFY": "never"}
    result = subprocess.run(["time", "--format=%U %S %M", *words], capture_output=True, text=True, env=environment)
    if result.returncode != 0:
        raise SystemExit(f"failed: {' '.join(words)}\n{result.stderr}")
    user, system, peak_kib = map(float, result.stderr.split()[-3:])
    return Cost(time.perf_counter() - start, user + system, peak_kib * 1024 / 1e6, result.stdout)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


@dataclass
class Workshop:
    """Quantizes zoo models, and keeps each result so that several benchmarks can use it."""

    zoo: Path
    work: Path
    binary: Path

    @staticmethod
    def parser(description: str | None) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("zoo", type=Path, help="a folder that zoo/export.py wrote")
        parser.add_argument("work", type=Path, help="keeps the quantized modules; empty it after a new build")
        parser.add_argument("--binary", type=Path, default=Path("target/release/quantize"))
        return parser

    def quantize(self, *arguments: object) -> Cost:
        return measure(self.binary.resolve(), *arguments, "--threads", THREADS)

    def model(self, name: str) -> Path:
        return self.zoo / name / "model.mlir"

    def quantized(self, name: str, flags: str, *more: object) -> tuple[Path, Cost]:
        """The qcast form, and what making it cost."""
        os.makedirs(self.work, exist_ok=True)
        module = self.work / (re.sub(r"\W+", "_", f"{name} {flags}") + ".mlir")
        record = module.with_suffix(".json")
        if not record.exists():
            calib = self.zoo / name / "calib"
            cost = self.quantize(self.model(name), "--calib", calib, "-o", module, *flags.split(), *more)
            record.write_text(json.dumps(asdict(cost)))
        return module, Cost(**json.loads(record.read_text()))

    def converted(self, module: Path, flags: str) -> Path:
        converted = self.work / (re.sub(r"\W+", "_", f"{module.parent.name} {module.stem} {flags}") + ".mlir")
        self.quantize("convert", module, "-o", converted, *flags.split())
        return converted

    def peer(self, python: Path, name: str, peer: str, samples: int) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(
            measure(python, PEERS, self.zoo / name, "--peer", peer, "--eval-limit", samples).stdout
        )
        return report
