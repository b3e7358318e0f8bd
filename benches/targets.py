"""Print the zoo's table of speeds in docs/figures.md. Needs the packages of judge/requirements.txt, and onnxruntime."""

import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
from harness import THREADS, Workshop, measure, print_header, print_row
from judging import Compiled, Judge
from onnxruntime import quantization

MODELS = ["resnet18", "resnet50", "efficientnet-lite0", "distilbert-sst2", "minilm", "vit-base"]
CONVNETS = MODELS[:3]
SAMPLES = 16


def onnx_runtime_milliseconds(folder: Path, work: Path) -> str:
    """Of the float model and of its int8 twin, on one thread. For speed, one sample may give the ranges."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sample = np.load(min(folder.glob("eval/*.npz")))["arg0"]
    feed = {onnxruntime.InferenceSession(folder / "model.onnx").get_inputs()[0].name: sample}

    class OneSample(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        folder / "model.onnx", work / "int8.onnx", OneSample(), per_channel=True, activation_type=unsigned
    )
    best = []
    for model in (folder / "model.onnx", work / "int8.onnx"):
        session, spent = onnxruntime.InferenceSession(model, options), []
        for _ in range(20):
            start = time.perf_counter()
            session.run(None, feed)
            spent.append(time.perf_counter() - start)
        best.append(f"{1e3 * min(spent):.1f}")
    return ", ".join(best)


def print_rows(workshop: Workshop, name: str, targets: list[str]) -> None:
    judge = Judge(workshop.zoo / name)
    module, _ = workshop.quantized(name, f"--effort quick --limit {SAMPLES}")

    def sqnr(flags: str, runtime: str) -> object:
        return judge.score(Compiled.of(workshop.converted(module, flags), runtime), slice(SAMPLES))["sqnr_db"]

    expected = sqnr("--emit qdq", "xla")
    for target in targets:
        cells = []
        for threads in (1, THREADS):
            command = ["bench", workshop.model(name), module, "--target", target, "--threads", threads, "--json"]
            speeds = json.loads(measure(workshop.binary.resolve(), *command).stdout)
            cells.append(f"{speeds['float_ms']:.1f}, {speeds['quantized_ms']:.1f}: {speeds['speed_up']:.2f}")
        print_row(name, target, *cells, sqnr(f"--target {target}", target), expected)
    if name in CONVNETS:
        print_row(name, "ONNX Runtime", onnx_runtime_milliseconds(workshop.zoo / name, workshop.work), "", "", "")


def main() -> None:
    parser = Workshop.parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--targets", nargs="+", choices=["xla", "iree"], default=["xla", "iree"])
    args = parser.parse_args()
    print_header("Model", "Target", "One thread", f"{THREADS} threads", "SQNR, dB", "`qdq` on XLA")
    for name in args.models:
        print_rows(Workshop(args.zoo, args.work, args.binary), name, args.targets)


if __name__ == "__main__":
    main()
