"""Our GGUF files beside llama.cpp's own of the same size, all judged and timed by llama.cpp.

Both tools get the same WikiText. The peer also gets a second importance matrix, from the varied text that we fit to.
Needs the quantize package with Transformers, gguf, matplotlib, and a source tree of llama.cpp that is built in `build`.
"""

import argparse
import json
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import THREADS, measure, print_header, print_row

WINDOW, WINDOWS, MATRIX_WINDOWS, OWN_TOKENS = 256, 16, 64, 8192
TYPES = ("Q2_K", "Q3_K_M", "IQ4_XS", "Q4_K_M")
TIMED_TYPES = ("Q2_K", "Q3_K", "Q4_K", "IQ4_XS", "IQ4_NL", "Q4_0", "Q5_K", "Q5_0", "Q6_K", "Q8_0")
TEXTS = ("WikiText", "Source code", "Chat")
#: Who makes a file: llama.cpp with either matrix, or we.
MAKERS = {"wikitext": "llama.cpp, WikiText", "varied": "llama.cpp, varied text", "ours": "quantize --max-size"}


class Bench:
    """Each file and each figure is made once, and kept in `work`."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.checkpoint, self.wikitext, self.work, self.llama = args.checkpoint, args.wikitext, args.work, args.llama
        self.threads = args.threads

    def run(self, program: str, *arguments: object) -> str:
        return measure(self.llama / "build" / "bin" / program, *arguments).stdout

    def run_on_text(self, program: str, model: Path, text: Path, *arguments: object) -> str:
        sizes = ["-c", WINDOW, "-b", WINDOW, "-t", self.threads]
        return self.run(program, "-m", model, "-f", text, "--no-escape", *sizes, *arguments)

    @cached_property
    def tokenizer(self) -> Any:
        import transformers

        return transformers.AutoTokenizer.from_pretrained(self.checkpoint)

    def template(self) -> Path:
        if not (file := self.work / "BF16.gguf").exists():
            converter = self.llama / "convert_hf_to_gguf.py"
            measure(sys.executable, converter, self.checkpoint, "--outtype", "bf16", "--outfile", file)
        return file

    def own_text(self) -> Path:
        """What our job would have the model write each time."""
        if not (file := self.work / "own.jsonl").exists():
            import transformers
            from quantize._frontends.self_sampling import sample

            model = transformers.AutoModelForCausalLM.from_pretrained(self.checkpoint).eval()
            texts = sample(model, self.tokenizer, OWN_TOKENS, lambda *_: None)
            file.write_text("".join(json.dumps({"input_ids": text}) + "\n" for text in texts))
        return file

    def matrix(self, maker: str) -> Path:
        if not (file := self.work / f"matrix-{maker}.gguf").exists():
            text = (self.wikitext / "calib.txt").read_text("utf-8")
            if maker == "varied":
                own = [json.loads(line)["input_ids"] for line in self.own_text().read_text().splitlines()]
                text = "".join(map(self.tokenizer.decode, own)) + text
            (source := file.with_suffix(".txt")).write_text(text, "utf-8")
            counted = ["--chunks", MATRIX_WINDOWS, "--no-ppl", "--parse-special", "-o", file]
            self.run_on_text("llama-imatrix", self.template(), source, *counted)
        return file

    def judged_text(self, name: str) -> tuple[Path, list[object]]:
        """Also the arguments that name the float model's logits for it."""
        if not (file := self.work / f"{name}.txt").exists():
            from real_size import texts_for

            for own, ids in texts_for(self.tokenizer, self.wikitext).items():
                (self.work / f"{own}.txt").write_text(self.tokenizer.decode(ids.flatten()), "utf-8")
        base: list[object] = ["--kl-divergence-base", file.with_suffix(".logits"), "--chunks", WINDOWS]
        if not file.with_suffix(".logits").exists():
            self.run_on_text("llama-perplexity", self.template(), file, *base)
        return file, base

    def model(self, maker: str, kind: str) -> Path:
        if (file := self.work / f"{maker}-{kind}.gguf").exists():
            return file
        if maker != "ours":
            self.run("llama-quantize", "--imatrix", self.matrix(maker), self.template(), file, kind, self.threads)
            return file
        texts = ["--calib", self.wikitext / "calib.txt", "--extra-calib", self.own_text()]
        size = min(self.figures(peer, kind)["bytes"] for peer in ("wikitext", "varied"))
        job = [self.checkpoint, "--gguf-template", self.template(), *texts, "--max-size", size, "-o", file]
        cost = measure(sys.executable, "-m", "quantize", *job, "--memory", "2GB", "--threads", self.threads)
        print(f"{file.name}: {cost.cpu_seconds:.0f} CPU seconds, {cost.peak_mb:.0f} MB", file=sys.stderr)
        return file

    def figures(self, maker: str, kind: str) -> dict[str, float]:
        if not (record := self.work / f"{maker}-{kind}.json").exists():
            file = self.model(maker, kind)
            found: dict[str, float] = {"bytes": file.stat().st_size}
            for name in TEXTS:
                text, base = self.judged_text(name)
                printed = self.run_on_text("llama-perplexity", file, text, *base, "--kl-divergence")
                found[name] = float(re.findall(r"Mean\s+KLD:\s+(\S+)", printed)[0])
            record.write_text(json.dumps(found))
        figures: dict[str, float] = json.loads(record.read_text())
        return figures

    def tokens_per_second(self, file: Path) -> float:
        """Of decoding, in the best of three rounds."""
        timed = ["-m", file, "-p", 0, "-n", 32, "-r", 3, "-t", self.threads, "-o", "json"]
        return float(max(json.loads(self.run("llama-bench", *timed))[0]["samples_ts"]))

    def speed_ratio(self, kind: str) -> float:
        """The two files take turns."""
        best = dict.fromkeys(("ours", "wikitext"), 0.0)
        for maker in 2 * list(best):
            best[maker] = max(best[maker], self.tokens_per_second(self.model(maker, kind)))
        return best["ours"] / best["wikitext"]


def time_types(bench: Bench) -> None:
    """The template with all matrices in one type. No kernel's time depends on the values."""
    import gguf
    import numpy as np

    reader, file, rates = gguf.GGUFReader(bench.template()), bench.work / "one-type.gguf", {}
    for name in TIMED_TYPES:
        kind = gguf.GGMLQuantizationType[name]
        writer = gguf.GGUFWriter(file, reader.fields["general.architecture"].contents())
        for key, field in reader.fields.items():
            if not key.startswith(("GGUF.", "general.architecture")):
                writer.add_key_value(key, field.contents(), *field.types)
        for tensor in reader.tensors:
            if len(tensor.shape) == 1:
                writer.add_tensor(tensor.name, tensor.data)
            else:
                shape = gguf.quant_shape_to_byte_shape(tensor.shape[::-1].tolist(), kind)
                writer.add_tensor(tensor.name, np.zeros(shape, np.uint8), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        rates[name] = bench.tokens_per_second(file)
        file.unlink()
    print_header("Type", "Tokens a second", "Time over that of Q4_K")
    for name, rate in rates.items():
        print_row(name, f"{rate:.1f}", f"{rates['Q4_K'] / rate:.2f}")


def plot(bench: Bench, path: Path) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

    figure, panels = plt.subplots(1, len(TEXTS), figsize=(10, 3.6), sharey=True, layout="constrained")
    for panel, text in zip(panels, TEXTS, strict=True):
        for (maker, label), style in zip(MAKERS.items(), ("s--", "^--", "o-"), strict=True):
            rows = [bench.figures(maker, kind) for kind in TYPES]
            panel.plot([row["bytes"] / 1e6 for row in rows], [row[text] for row in rows], style, label=label)
        panel.set(title=text, xlabel="File, MB", yscale="log")
        panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.3, which="both")
    panels[0].set_ylabel("KL divergence from the float model")
    panels[-1].legend(loc="lower left")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path, help="the folder of a SmolLM2")
    parser.add_argument("wikitext", type=Path, help="a folder with calib.txt and eval.txt")
    parser.add_argument("work", type=Path, help="keeps the files and their figures; delete ours-* after a new build")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's source tree")
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--only", nargs="+", metavar="MAKER:TYPE", help="make these rows, such as ours:Q4_K_M")
    parser.add_argument("--types", action="store_true", help="only time llama.cpp's kernel for each type")
    parser.add_argument("--plot", type=Path, help="draw KL against size in this .png file")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(args)
    if args.types:
        time_types(bench)
        return
    if args.only:
        for row in args.only:
            print(row, json.dumps(bench.figures(*row.split(":"))), flush=True)
        return

    for peer in ("wikitext", "varied"):
        print_header(MAKERS[peer], "MB", "Ours, MB", *(f"{text}: its KL, ours (ratio)" for text in TEXTS))
        for kind in TYPES:
            theirs, ours = bench.figures(peer, kind), bench.figures("ours", kind)
            cells = (f"{theirs[text]:.4f}, {ours[text]:.4f} ({ours[text] / theirs[text]:.2f})" for text in TEXTS)
            print_row(kind, *(f"{row['bytes'] / 1e6:.0f}" for row in (theirs, ours)), *cells)
    print_header("Peer's file", "Our tokens a second over its")
    for kind in TYPES:
        print_row(kind, f"{bench.speed_ratio(kind):.2f}")
    if args.plot:
        plot(bench, args.plot)


if __name__ == "__main__":
    main()
