"""Print the table of LiteRT in docs/figures.md. Needs the packages of peers/litert-requirements.txt."""

import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness import Workshop, measure, print_header, print_row
from scipy.special import log_softmax
from tflite_micro.python.tflite_micro import runtime as micro

STATIC = ["resnet18", "efficientnet-lite0", "mobilenetv2", "mobilenetv3", "unet", "keywords"]
TRANSFORMERS = ["minilm", "distilbert-sst2", "whisper-encoder"]
ON_MICROCONTROLLERS = ["resnet18", "keywords"]
SAMPLES = 64
ROUNDS = 30

Sample = list[np.ndarray]


def read_sample(path: Path) -> Sample:
    with np.load(path) as arrays:
        listed = [arrays[f"arg{position}"] for position in range(len(arrays))]
    return [np.ascontiguousarray(array.transpose(0, 2, 3, 1)) if array.ndim == 4 else array for array in listed]


class Model:
    def __init__(self, path: Path, resolver: OpResolverType = OpResolverType.AUTO) -> None:
        self.interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver)
        self.interpreter.allocate_tensors()

    def run(self, sample: Sample) -> np.ndarray:
        for array, port in zip(sample, self.interpreter.get_input_details(), strict=True):
            scale, zero_point = port["quantization"]
            codes = np.clip(np.rint(array / scale) + zero_point, -128, 127) if scale else array
            self.interpreter.set_tensor(port["index"], codes.astype(port["dtype"]))
        self.interpreter.invoke()
        port = self.interpreter.get_output_details()[0]
        result, (scale, zero_point) = (
            self.interpreter.get_tensor(port["index"]).astype(np.float64),
            port["quantization"],
        )
        return np.asarray((result - zero_point) * scale if scale else result)

    def results(self, samples: list[Sample]) -> np.ndarray:
        return np.concatenate([self.run(sample) for sample in samples])

    def milliseconds(self) -> float:
        """Processor time of one call, after another that warms the caches."""
        self.interpreter.invoke()
        start = time.thread_time()
        self.interpreter.invoke()
        return 1000 * (time.thread_time() - start)


def sqnr(exact: np.ndarray, actual: np.ndarray) -> str:
    return f"{10 * np.log10(np.square(exact).sum() / np.square(exact - actual).sum()):.1f}"


def kl(exact: np.ndarray, actual: np.ndarray) -> str:
    p, q = log_softmax(exact, -1), log_softmax(actual, -1)
    return f"{(np.exp(p) * (p - q)).sum(-1).mean():.2g}"


def agreement_of_microcontroller(path: Path, samples: list[Sample], expected: np.ndarray) -> str:
    interpreter, same = micro.Interpreter.from_file(str(path), arena_size=1 << 24), 0
    grid = interpreter.get_input_details(0)["quantization_parameters"]
    for (image,), logits in zip(samples, expected, strict=True):
        codes = np.clip(np.rint(image / grid["scales"][0]) + grid["zero_points"][0], -128, 127)
        interpreter.set_input(codes.astype(np.int8), 0)
        interpreter.invoke()
        same += int(interpreter.get_output(0).argmax() == logits.argmax())
    return f"{same} of {len(samples)}"


def write_ours(workshop: Workshop, name: str, folder: Path) -> float:
    """From the first samples, which the peer gets too. Returns the SQNR of the report."""
    for split in ("calib", "eval"):
        (folder / split).mkdir(exist_ok=True)
        for path in sorted((workshop.zoo / name / split).glob("*.npz"))[:SAMPLES]:
            shutil.copy(path, folder / split)
    flags = ["--nhwc-input", "--io-type", "int8", "--require-integer"] if name in STATIC else []
    samples = ["--calib", folder / "calib", "--eval", folder / "eval"]
    summary = workshop.quantize(workshop.model(name), *samples, *flags, "-o", folder / "ours.tflite").stdout
    return next(float(line.split()[1]) for line in summary.splitlines() if line.startswith("out0"))


def print_model(workshop: Workshop, name: str, data: Path, reference_samples: int) -> None:
    folder = workshop.work / name
    if not (folder / "peer.tflite").exists():
        flags = [] if name in STATIC else ["--dynamic"]
        measure(sys.executable, Path(__file__).parent / "peers/ai_edge.py", name, folder, "--data", data, *flags)
    reported = write_ours(workshop, name, folder)
    samples = [read_sample(path) for path in sorted((folder / "eval").glob("*.npz"))]
    files = [folder / "ours.tflite", folder / "peer.tflite"]
    exact, models = Model(folder / "float.tflite").results(samples), [Model(file) for file in files]
    results = [model.results(samples) for model in models]
    rounds = [[model.milliseconds() for model in models] for _ in range(ROUNDS)]

    few = samples[:reference_samples]
    reference = Model(files[0], OpResolverType.BUILTIN_REF).results(few)
    print_row(
        name,
        ", ".join(f"{file.stat().st_size / 1e6:.3g}" for file in files),
        f"{statistics.median(ours / peer for ours, peer in rounds):.2f}",
        ", ".join(kl(exact, own) for own in results),
        ", ".join(sqnr(exact, own) for own in results),
        f"{reported:.1f}",
        ", ".join(sqnr(exact[: len(few)], own[: len(few)]) for own in (reference, results[0])),
        agreement_of_microcontroller(files[0], few, reference) if name in ON_MICROCONTROLLERS else "",
    )


def main() -> None:
    parser = Workshop.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="as for zoo/export.py")
    parser.add_argument("--models", nargs="+", choices=STATIC + TRANSFORMERS, default=STATIC + TRANSFORMERS)
    parser.add_argument("--reference-samples", type=int, default=16, help="for the slow kernels")
    args = parser.parse_args()
    print_header("Model", "MB", "Time", "KL", "SQNR, dB", "Report", "Reference kernels, XNNPACK", "Same class on Micro")
    for name in args.models:
        print_model(Workshop(args.zoo, args.work, args.binary), name, args.data, args.reference_samples)


if __name__ == "__main__":
    main()
