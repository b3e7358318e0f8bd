"""The judge's scores for many modules of one model, whose float module is compiled and run only once."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "judge"))
import runtimes
import score


@dataclass
class Compiled:
    module: Any
    run: runtimes.Runner

    @staticmethod
    def of(path: Path, runtime: str) -> "Compiled":
        module = runtimes.load(path)
        return Compiled(module, runtimes.RUNTIMES[runtime](module))


class Judge:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.float = Compiled.of(folder / "model.mlir", "xla")
        self.paths = sorted(folder.glob("eval/*.npz"))
        self.exact: dict[bytes, list[np.ndarray]] = {}

    def exact_results(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        key = hashlib.sha256(b"".join(array.tobytes() for array in inputs)).digest()
        if key not in self.exact:
            self.exact[key] = self.float.run(inputs)
        return self.exact[key]

    def score(self, compiled: Compiled, samples: slice) -> dict[str, Any]:
        """What `score.py` prints, but for its times."""
        labels = self.folder / "labels.npy"
        modules = {"float": self.float.module, "quant": compiled.module}
        ready = {"ready": lambda module: compiled.run if module is compiled.module else self.exact_results}
        with mock.patch.dict(runtimes.RUNTIMES, ready):
            report = score.evaluate(
                modules, "ready", self.paths[samples], np.load(labels)[samples] if labels.exists() else None
            )
        return report | score.Coverage(compiled.module).report() | {"bytes": score.weight_bytes(compiled.module)}
