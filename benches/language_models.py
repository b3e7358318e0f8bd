"""Print the tables of language models in docs/figures.md.

MODELS holds a Hugging Face folder for each of gpt2, smollm2, llama1b (random_llama.py) and whisper. TEXTS holds
calib.txt and eval.txt, and what speech_samples.py makes of them. It needs the Python package, whose command is
measured.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import Cost, measure, print_header, print_row
from quantize import LanguageModel, load
from scipy.special import log_softmax
from tokenizers import Tokenizer

JOBS = [
    "gpt2 --preset w8a8",
    "gpt2 --preset w8a8 --quantize-state",
    "gpt2 --preset w4",
    "smollm2 --preset w8a8",
    "smollm2 --preset w4",
    "whisper --preset w8a8",
    "llama1b --preset w4 --effort quick",
    "llama1b --preset w4",
]
WINDOWS = 2
COMMAND = (sys.executable, "-m", "quantize")


@dataclass
class Bench:
    models: Path
    texts: Path
    work: Path

    def tokenizer(self, name: str) -> Path:
        return self.models / name / "tokenizer.json"

    def samples(self, name: str, split: str) -> list[object]:
        return [f"--{split}", self.texts / (f"{split}.npy" if name == "whisper" else f"{split}.txt")]

    def module(self, job: str) -> Path:
        return self.work / ("-".join(job.replace("--", "").split()) + ".mlirbc")

    def write(self, module: Path, *arguments: object) -> Cost:
        weights = module.with_suffix(".safetensors")
        return measure(*COMMAND, *arguments, "-o", module, "--external-weights", weights)

    def quantize(self, job: str) -> None:
        """Random weights have no accuracy worth measuring."""
        name, *flags = job.split()
        arguments = [self.models / name, *flags]
        if "quick" not in flags:
            arguments += self.samples(name, "calib") + ([] if name == "llama1b" else self.samples(name, "eval"))
        module = self.module(job)
        cost = self.write(module, *arguments)
        size = sum(file.stat().st_size for file in (module, module.with_suffix(".safetensors")))
        figures = [line for line in cost.stdout.splitlines() if line.startswith(("KL:", "Perplexity:", "decode.out0"))]
        print_row(job, f"{size / 1e6:.1f}", f"{cost.cpu_seconds:.0f}", f"{cost.peak_mb:.0f}", "; ".join(figures))

    def compare_runtimes(self, job: str) -> None:
        """The KL of the first windows of the text, from our engine and from each runtime's own generation."""
        name = job.split()[0]
        float_module, lowered, short = (self.work / file for file in ("float.mlirbc", "lowered.mlirbc", "short.txt"))
        self.write(float_module, "convert", self.models / name, "--target", "xla")
        exact, tokenizer = load(float_module).compile("xla"), Tokenizer.from_file(str(self.tokenizer(name)))
        ids = tokenizer.encode((self.texts / "eval.txt").read_text()[:20_000]).ids[: WINDOWS * exact.capacity + 1]
        short.write_text(tokenizer.decode(ids))
        windows = np.reshape(ids[:-1], (WINDOWS, -1)).tolist()

        def predictions(model: LanguageModel) -> np.ndarray:
            logits = [model.teacher_forced(window, 1) for window in windows]
            return np.asarray(log_softmax(np.concatenate(logits).astype(np.float64), axis=-1))

        reference, cells, report = predictions(exact), [], self.work / "report.json"
        for runtime in ("xla", "iree"):
            self.write(lowered, "convert", self.module(job), "--target", runtime)
            measure(*COMMAND, "compare", self.models / name, lowered, "--eval", short, "--report", report)
            theirs = (np.exp(reference) * (reference - predictions(load(lowered).compile(runtime)))).sum(-1).mean()
            cells += [f"{json.loads(report.read_text())['language']['kl_mean']:.4f}", f"{theirs:.4f}"]
        print_row(job, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for folder in ("models", "texts", "work"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--jobs", nargs="*", default=JOBS, help="each a model's folder and flags")
    parser.add_argument(
        "--generate", nargs="*", default=[JOBS[1], JOBS[2], JOBS[4]], help="jobs to run on XLA and IREE"
    )
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.models, args.texts, args.work)
    print_header("Job", "MB", "CPU, s", "Peak, MB", "Figures")
    for job in args.jobs:
        bench.quantize(job)
    print_header("Job", "KL of `xla` form, ours", "On XLA", "KL of `iree` form, ours", "On IREE")
    for job in args.generate:
        bench.compare_runtimes(job)


if __name__ == "__main__":
    main()
