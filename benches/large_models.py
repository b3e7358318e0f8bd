"""The time of a language model's job beside llama.cpp's tools, and how it grows with the layers of a wide model.

Needs what gguf_files.py needs, and shares its folder. Run it on an idle machine, since it measures wall time too.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from gguf_files import MATRIX_WINDOWS, TEXTS, WINDOW, Bench
from harness import THREADS, Cost, measure, print_header, print_row

LAYERS = (1, 2, 4)


def quantize(*arguments: object) -> Cost:
    return measure(sys.executable, "-m", "quantize", *arguments, "--threads", THREADS)


def serial_share(cost: Cost) -> float:
    """Of the CPU time, if threads are idle only while one works alone."""
    return (THREADS * cost.seconds - cost.cpu_seconds) / (THREADS - 1) / cost.cpu_seconds


def peer_seconds(bench: Bench, scratch: Path) -> dict[str, float]:
    """CPU time, with an importance matrix and without."""
    programs, matrix, file = bench.llama / "build" / "bin", scratch / "matrix.gguf", scratch / "peer.gguf"
    text = ["-f", bench.wikitext / "calib.txt", "-c", WINDOW, "-b", WINDOW, "--chunks", MATRIX_WINDOWS, "--no-ppl"]
    steps: dict[str, list[object]] = {
        "llama-imatrix": ["llama-imatrix", "-m", bench.template(), *text, "-t", THREADS, "-o", matrix],
        "llama-quantize --imatrix": ["llama-quantize", "--imatrix", matrix, bench.template(), file, "Q4_K_M", THREADS],
        "llama-quantize": ["llama-quantize", bench.template(), file, "Q4_K_M", THREADS],
    }
    print_header("Peer", "CPU, s", "Wall, s", "Peak, MB")
    seconds = []
    for name, words in steps.items():
        cost = measure(programs / str(words[0]), *words[1:])
        print_row(f"`{name}`", *(f"{figure:.0f}" for figure in (cost.cpu_seconds, cost.seconds, cost.peak_mb)))
        seconds.append(cost.cpu_seconds)
    return {"matrix": seconds[0] + seconds[1], "plain": seconds[2]}


def beside_llama_cpp(bench: Bench, scratch: Path) -> None:
    calib = ["--calib", bench.wikitext / "calib.txt"]
    jobs: dict[str, tuple[list[object], str]] = {
        "given": ([*calib, "--extra-calib", bench.own_text()], "matrix"),
        "default": (calib, "matrix"),
        "quick": (["--effort", "quick"], "plain"),
    }
    model = [bench.checkpoint, "--gguf-template", bench.template(), "--preset", "q4_k"]
    costs = [quantize(*model, *flags, "-o", bench.work / f"{name}-q4_k.gguf") for name, (flags, _) in jobs.items()]
    peer = peer_seconds(bench, scratch)
    print_header("Job", "CPU, s", "Over the peer's", "Wall, s", "Serial share", "Peak, MB")
    for (name, (_, beside)), cost in zip(jobs.items(), costs, strict=True):
        times = f"{cost.cpu_seconds:.0f}", f"{cost.cpu_seconds / peer[beside]:.2f}", f"{cost.seconds:.0f}"
        print_row(name, *times, f"{serial_share(cost):.1%}", f"{cost.peak_mb:.0f}")


def accuracy(bench: Bench) -> None:
    print_header("File", "MB", *(f"KL on {text}" for text in TEXTS))
    for file in sorted(bench.work.glob("*-q4_k.gguf")):
        figures = bench.figures(*file.stem.split("-"))
        print_row(file.name, f"{figures['bytes'] / 1e6:.0f}", *(f"{figures[text]:.4f}" for text in TEXTS))


def by_layers(bench: Bench, counts: list[int]) -> None:
    print_header("Layers", "CPU, s", "Wall, s", "Peak, MB")
    for count in counts:
        with tempfile.TemporaryDirectory(dir=bench.work) as name:
            folder, tokenizer = Path(name), bench.checkpoint / "tokenizer.json"
            writer = Path(__file__).with_name("random_llama.py")
            measure(sys.executable, writer, folder / "model", tokenizer, "--size", "8B", "--layers", count)
            files = ["-o", folder / "out.mlirbc", "--external-weights", folder / "out.safetensors"]
            calib = ["--calib", bench.wikitext / "calib.txt"]
            cost = quantize(folder / "model", "--preset", "w4", *calib, "--memory", "6GB", *files)
        print_row(count, *(f"{figure:.0f}" for figure in (cost.cpu_seconds, cost.seconds, cost.peak_mb)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path, help="the folder of a SmolLM2")
    parser.add_argument("wikitext", type=Path, help="a folder with calib.txt and eval.txt")
    parser.add_argument("work", type=Path, help="keeps the files and their KL; delete *-q4_k.* after a new build")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's source tree")
    parser.add_argument("--only", choices=["time", "accuracy", "layers"])
    parser.add_argument("--layers", type=int, nargs="+", default=list(LAYERS), help="of a model with 8B's widths")
    parser.set_defaults(threads=THREADS)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(args)
    if args.only in (None, "time"):
        with tempfile.TemporaryDirectory(dir=args.work) as scratch:
            beside_llama_cpp(bench, Path(scratch))
    if args.only in (None, "accuracy"):
        accuracy(bench)
    if args.only in (None, "layers"):
        by_layers(bench, args.layers)


if __name__ == "__main__":
    main()
