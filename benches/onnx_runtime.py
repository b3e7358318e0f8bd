"""Print the table of ONNX Runtime in docs/figures.md. Needs the packages of peers/requirements.txt.

Every file is made of the model's ONNX twin, and runs in ONNX Runtime's own fused kernels on one thread.
"""

import os
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from harness import PEERS, Workshop, measure, print_header, print_row
from scipy.special import log_softmax

FOR_CONVOLUTIONS = ["ort-default", "ort-reduced", "ort-tuned", "nncf"]
FOR_TRANSFORMERS = ["ort-dynamic", "ort-dynamic-reduced", "ort-tuned", "nncf"]

#: Our flags, the peers, and the samples to score on.
MODELS = {
    "resnet18": ("", FOR_CONVOLUTIONS, 128),
    "resnet50": ("", FOR_CONVOLUTIONS, 128),
    "efficientnet-lite0": ("", FOR_CONVOLUTIONS, 128),
    "mobilenetv3": ("", FOR_CONVOLUTIONS, 128),
    "minilm": ("", FOR_TRANSFORMERS, 128),
    "distilbert-sst2": ("", FOR_TRANSFORMERS, 436),
    "vit-base": ("", FOR_TRANSFORMERS, 48),
    "gpt2": ("--preset w4", ["ort-w4-int8", "ort-w4-float-head"], 8),
}


@dataclass
class Runner:
    name: str
    path: Path
    results: list[np.ndarray] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])

    def run(self, sample: dict[str, np.ndarray]) -> None:
        start = time.thread_time()
        self.results.append(self.session.run(None, sample)[0])
        self.seconds.append(time.thread_time() - start)


def files_of(workshop: Workshop, name: str, ours_only: bool) -> dict[str, Path]:
    """A peer's file is kept, since it does not depend on our build."""
    (flags, peers, _), folder = MODELS[name], workshop.zoo / name
    files = {tool: workshop.work / f"{name}.{tool}.onnx" for tool in ["quantize", *([] if ours_only else peers)]}
    for tool, path in files.items():
        if path.exists():
            continue
        if tool == "quantize":
            workshop.quantize(folder / "model.onnx", "--calib", folder / "calib", "-o", path, *flags.split())
        else:
            measure(sys.executable, PEERS, folder, "--peer", tool, "--child", path)
    return {"float": folder / "model.onnx", **files}


def print_rows(name: str, runners: list[Runner]) -> None:
    exact = np.concatenate(runners[0].results).astype(np.float64)
    expected = log_softmax(exact, -1)
    for runner in runners:
        found = np.concatenate(runner.results).astype(np.float64)
        noise = np.square(exact - found).sum() / np.square(exact).sum()
        kl = (np.exp(expected) * (expected - log_softmax(found, -1))).sum(-1).mean()
        figures = (f"{kl:.3g}", f"{-10 * np.log10(noise):.1f}") if noise else ("", "")
        milliseconds, megabytes = 1000 * statistics.median(runner.seconds), runner.path.stat().st_size / 1e6
        print_row(name, runner.name, *figures, f"{milliseconds:.2f}", f"{megabytes:.2f}")


def main() -> None:
    parser = Workshop.parser(__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--ours-only", action="store_true", help="leave the peers out")
    args = parser.parse_args()
    workshop = Workshop(args.zoo, args.work, args.binary)
    args.work.mkdir(parents=True, exist_ok=True)
    onnxruntime.disable_telemetry_events()

    print_header("Model", "Tool", "KL", "SQNR, dB", "ms", "MB")
    for name in args.models:
        runners = [Runner(tool, path) for tool, path in files_of(workshop, name, args.ours_only).items()]
        # The files take turns, so that all meet the same load.
        for path in sorted((args.zoo / name / "eval").glob("*.npz"))[: MODELS[name][2]]:
            with np.load(path) as arrays:
                sample = dict(arrays)
            for runner in runners:
                runner.run(sample)
        print_rows(name, runners)


if __name__ == "__main__":
    main()
