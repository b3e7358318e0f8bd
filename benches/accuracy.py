"""Print the tables of accuracy in docs/figures.md. Needs the packages of judge/requirements.txt."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import Workshop, print_header, print_row
from judging import Compiled, Judge

# Each model's evaluation samples, and its presets with the best peer for each.
CASES: dict[str, tuple[int, dict[str, str | None]]] = {
    "resnet18": (
        128,
        {
            "": "ort-tuned",
            "--full-integer": "nncf",
            "--preset w4a8": None,
            "--preset w4a4": None,
            "--preset w8a16": None,
        },
    ),
    "resnet50": (128, {"": "nncf"}),
    "efficientnet-lite0": (128, {"": "ort-tuned"}),
    "distilbert-sst2": (436, {"": "nncf"}),
    "vit-base": (48, {"": "ort-tuned"}),
    "gpt2": (16, {"": "nncf", "--preset w4": "nncf-w4"}),
    "smollm2-135m": (16, {"--preset w4": "nncf-w4"}),
}
STEPS = ["smoothing", "ranges", "rounding", "bias", "spread"]


def judged(workshop: Workshop, judge: Judge, module: Path, samples: slice) -> dict[str, Any]:
    return judge.score(Compiled.of(workshop.converted(module, "--emit qdq"), "xla"), samples)


def presets(workshop: Workshop, names: Sequence[str], efforts: Sequence[str], peers: Path | None) -> None:
    print_header("Model", "Made by", "KL", "SQNR, dB", "Both operands", "Weights, MB", "Wall, CPU s", "Peak, MB")

    def row(name: str, maker: str, report: dict[str, Any], size: int, seconds: list[float], peak_mb: float) -> None:
        coverage = f"{report['ops_both_operands']} of {report['ops']}"
        times = ", ".join(f"{each:.0f}" for each in seconds)
        print_row(name, maker, report["kl"], report["sqnr_db"], coverage, f"{size / 1e6:.1f}", times, f"{peak_mb:.0f}")

    for name in names:
        judge, (samples, cases) = Judge(workshop.zoo / name), CASES[name]
        for preset, peer in cases.items():
            for flags in (f"{preset} --effort {effort}".strip() for effort in efforts):
                module, cost = workshop.quantized(name, flags)
                report = judged(workshop, judge, module, slice(samples))
                row(name, f"`{flags}`", report, report["bytes"], [cost.seconds, cost.cpu_seconds], cost.peak_mb)
            if peers and peer:
                report = workshop.peer(peers, name, peer, samples)
                seconds, peak_mb = [report["wall_s"], report["cpu_s"]], report["peak_rss_mib"] * 2**20 / 1e6
                row(name, f"`{peer}`", report, report["weight_bytes"], seconds, peak_mb)


def steps(workshop: Workshop) -> None:
    """Scored by `quantize compare`, which needs no compiling."""
    cases = [("resnet18", "--preset w4a8"), ("efficientnet-lite0", ""), ("minilm", "")]
    print_header("Flags", *(f"{name} {preset}".strip() for name, preset in cases))
    without = [f"--effort standard --without {step}" for step in STEPS]
    high_without = [f"--effort high --without {step}" for step in ["spread", "polish"]]
    for flags in ["--effort quick", *without, "--effort standard", *high_without, "--effort high"]:
        cells = []
        for name, preset in cases:
            module, _ = workshop.quantized(name, f"{preset} {flags}".strip())
            samples = workshop.zoo / name / "eval"
            table = workshop.quantize("compare", workshop.model(name), module, "--eval", samples, "--limit", 128)
            cells.append(" ".join(table.stdout.split("out0")[1].split()[:2]))
        print_row(f"`{flags}`", *cells)


def searches(workshop: Workshop) -> None:
    """Each is scored on evaluation samples that it never saw."""
    print_header("Model", "Flags", "KL", "SQNR, dB", "Top-1, float and quantized", "Weights, MB", "CPU s", "Verdict")

    def row(judge: Judge, flags: str, unseen: slice, *more: object) -> None:
        module, cost = workshop.quantized(judge.folder.name, flags, *more)
        report = judged(workshop, judge, module, unseen)
        verdict = "".join(line for line in cost.stdout.splitlines() if line.startswith("Target"))
        top1 = f"{report['float_top1']:.1%}, {report['quant_top1']:.1%}"
        print_row(judge.folder.name, f"`{flags}`", report["kl"], report["sqnr_db"], top1,
                  f"{report['bytes'] / 1e6:.1f}", f"{cost.cpu_seconds:.0f}", verdict)  # fmt: skip

    judge = Judge(workshop.zoo / "resnet18")
    for goal in ["--effort standard", "--target-sqnr 26"]:
        row(judge, f"--preset w4a8 {goal}", slice(128))

    judge = Judge(workshop.zoo / "distilbert-sst2")
    seen, pin = workshop.work / "seen", workshop.work / "pin.toml"
    seen.mkdir(exist_ok=True)
    for path in judge.paths[::2]:
        shutil.copy(path, seen)
    np.save(workshop.work / "labels.npy", np.load(judge.folder / "labels.npy")[::2])
    pin.write_text('[[unit]]\nname = "dot_6"\npreset = "float"\n')
    more = ["--spec", pin, "--eval", seen, "--labels", workshop.work / "labels.npy"]
    row(judge, "--preset w4a4 --max-drop 1", slice(1, None, 2), *more)


def main() -> None:
    parser = Workshop.parser(__doc__)
    parser.add_argument("table", choices=["presets", "steps", "searches"])
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--efforts", nargs="+", default=["standard", "high"])
    parser.add_argument("--peers", type=Path, metavar="PYTHON", help="one with the packages of peers/requirements.txt")
    args = parser.parse_args()
    workshop = Workshop(args.zoo, args.work, args.binary)
    if args.table == "presets":
        presets(workshop, args.models, args.efforts, args.peers)
    else:
        {"steps": steps, "searches": searches}[args.table](workshop)


if __name__ == "__main__":
    main()
