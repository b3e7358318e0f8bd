"""Print the tables of sizes and formats in docs/figures.md, and draw KL against size.

Needs the packages of judge/requirements.txt, and matplotlib for --plot.
"""

import csv
import functools
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from harness import Workshop, print_header, print_row
from judging import Compiled, Judge

EVALUATION_SAMPLES = {"gpt2": 16, "smollm2-135m": 16, "resnet18": 128, "vit-base": 48}
PEERS = Path(__file__).parent / "peers" / "kl_by_size.csv"
W4A4 = "--preset w4a4 --activations dynamic"
FOUR_BIT_FLOATS = [
    f"--preset {name} --effort {effort}" for name in ("mxfp4", "nvfp4") for effort in ("quick", "standard")
]

#: For each table, the flags for each model.
TABLES = {
    "sizes": {
        "gpt2": ["--preset w4", "--max-size 94.5MB", "--max-size 80MB"],
        "smollm2-135m": ["--preset w4", "--max-size 97MB", "--max-size 80MB"],
        "resnet18": ["--preset w4a8", "--preset w4a8 --max-bits 4.25"],
    },
    "high": {
        "gpt2": ["--max-size 80MB --effort high"],
        "resnet18": ["--preset w4a8 --max-bits 4.25 --effort high"],
    },
    "floats": {
        "resnet18": ["--preset fp8", *FOUR_BIT_FLOATS],
        "vit-base": ["--preset fp8"],
        "gpt2": ["--preset fp8", *FOUR_BIT_FLOATS],
    },
    "rotations": {"gpt2": [f"{W4A4} --rotate {where}" for where in ("off", "folded", "run-time")]},
}


@dataclass
class Figures:
    megabytes: float
    kl: float
    sqnr_db: float
    cpu_seconds: float


@functools.lru_cache(maxsize=1)
def judge_of(folder: Path) -> Judge:
    return Judge(folder)


def figures(workshop: Workshop, name: str, flags: str) -> Figures:
    """The size is that of the weights file, and XLA runs what `convert` makes of that file."""
    stem = re.sub(r"\W+", "_", f"size {name} {flags}")
    module, weights, qdq, record = (
        workshop.work / f"{stem}.{end}" for end in ("mlirbc", "safetensors", "mlir", "json")
    )
    if not record.exists():
        files = ["--calib", workshop.zoo / name / "calib", "-o", module, "--external-weights", weights]
        cost = workshop.quantize(workshop.model(name), *files, *flags.split())
        workshop.quantize("convert", module, "--emit", "qdq", "-o", qdq)
        report = judge_of(workshop.zoo / name).score(Compiled.of(qdq, "xla"), slice(EVALUATION_SAMPLES[name]))
        found = Figures(weights.stat().st_size / 1e6, report["kl"], report["sqnr_db"], cost.cpu_seconds)
        record.write_text(json.dumps(asdict(found)))
        qdq.unlink()
    return Figures(**json.loads(record.read_text()))


def plot(workshop: Workshop, path: Path) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import FormatStrFormatter

    with PEERS.open() as file:
        peers = list(csv.DictReader(file))
    names = list(dict.fromkeys(row["model"] for row in peers))
    figure, panels = plt.subplots(1, len(names), figsize=(9, 3.8), sharey=True, layout="constrained")
    for panel, name in zip(panels, names, strict=True):
        ours = [figures(workshop, name, flags) for flags in TABLES["sizes"][name] if "--max-size" in flags]
        panel.plot([own.megabytes for own in ours], [own.kl for own in ours], "o-", label="quantize --max-size")
        for peer, marker in (("llama.cpp", "s"), ("NNCF", "^")):
            rows = [row for row in peers if (row["model"], row["peer"]) == (name, peer)]
            panel.plot(*([float(row[key]) for row in rows] for key in ("megabytes", "kl")), marker, label=peer)
        panel.set(title=name, xlabel="Weights, MB", yscale="log")
        panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.grid(alpha=0.3, which="both")
    panels[0].set_ylabel("KL divergence from the float model")
    panels[-1].legend(loc="lower left")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = Workshop.parser(__doc__)
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument("--models", nargs="+", choices=EVALUATION_SAMPLES, default=list(EVALUATION_SAMPLES))
    parser.add_argument("--plot", type=Path, metavar="PNG")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    workshop = Workshop(args.zoo, args.work, args.binary)
    for table in args.tables:
        print_header("Model", "Flags", "Weights, MB", "KL", "SQNR, dB", "CPU s")
        for name in (name for name in TABLES[table] if name in args.models):
            for flags in TABLES[table][name]:
                own = figures(workshop, name, flags)
                print_row(name, f"`{flags}`", f"{own.megabytes:.2f}", own.kl, own.sqnr_db, f"{own.cpu_seconds:.0f}")
    if args.plot:
        plot(workshop, args.plot)


if __name__ == "__main__":
    main()
