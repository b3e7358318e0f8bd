"""A language model of real size beside llama.cpp, on three kinds of text, of which both tools have seen only one.

Both get the same WikiText. Each result's weights are dequantized into the Transformers model, which is scored on every
position in float32. The peer's curve is log-linear between its files. Needs the quantize package with Transformers,
gguf, llama.cpp's programs, and 12 GB of memory.
"""

import argparse
import inspect
import json
import math
import resource
import statistics
import sys
import textwrap
from pathlib import Path
from typing import Any

import torch
import transformers
from harness import measure, print_header, print_row

sys.path.insert(0, str(Path(__file__).parent / "peers"))

from llama_cpp import LlamaCpp, load_dequantized, write_f16  # noqa: E402

WINDOW, WINDOWS, IMATRIX_WINDOWS = 256, 16, 64
JOBS: dict[str, dict[str, Any]] = {"w4": {"preset": "w4"}, "940MB": {"preset": "w4", "max_size": "940MB"}}
PEER_TYPES = ("IQ4_XS", "Q4_K_M")
#: Another model answers, since the one that is measured would find its own words too easy.
CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTIONS = (
    "My sourdough comes out flat. What am I doing wrong?",
    "Explain inflation to a ten-year-old.",
    "Plan three rainy days in Lisbon for a family.",
    "Draft a polite message that asks my landlord to mend the heating.",
    "Why is the sky red at sunset?",
    "Should I learn the piano or the guitar first?",
    "Compare electric and petrol cars for someone who drives little.",
    "I keep waking at four in the morning. Any ideas?",
    "Write a short poem about a lighthouse keeper's last night.",
    "A train covers 210 km in 1.5 hours. How long does it need for 350 km?",
    "How does a vaccine train the immune system?",
    "What should I ask at the end of a job interview?",
    "Summarize why the Western Roman Empire fell.",
    "My laptop has become slow. Where do I start?",
    "Invent a board game about beekeeping, with its rules.",
    "How do I teach a puppy not to bite?",
)


def load(checkpoint: object) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(str(checkpoint), dtype=torch.float32).eval()


def chats(tokenizer: Any) -> torch.Tensor:
    """Each window is one chat, which goes on after its end token."""
    asked = [[{"role": "user", "content": question}] for question in QUESTIONS]
    texts = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    prompts = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
    torch.manual_seed(1)
    rows = load(CHAT_MODEL).generate(**prompts, do_sample=True, temperature=0.8, max_new_tokens=WINDOW, eos_token_id=[])
    padding = (prompts.attention_mask == 0).sum(1)
    return torch.stack([row[start : start + WINDOW] for row, start in zip(rows, padding, strict=True)])


def texts_for(tokenizer: Any, wikitext: Path) -> dict[str, torch.Tensor]:
    def windows(text: str) -> torch.Tensor:
        ids = torch.tensor(tokenizer(text).input_ids)
        whole = ids[: len(ids) // WINDOW * WINDOW].view(-1, WINDOW)
        return whole[torch.arange(WINDOWS) * len(whole) // WINDOWS]

    code = "".join(inspect.getsource(module) for module in (argparse, statistics, textwrap))
    prose = (wikitext / "eval.txt").read_text("utf-8")
    return {"WikiText": windows(prose), "Source code": windows(code), "Chat": chats(tokenizer)}


class Judge:
    """It keeps the float model's last hidden states, which are far smaller than its logits."""

    def __init__(self, checkpoint: Path, wikitext: Path, work: Path) -> None:
        if not (file := work / "reference.pt").exists():
            model, texts = load(checkpoint), texts_for(transformers.AutoTokenizer.from_pretrained(checkpoint), wikitext)
            states = {name: self.states(model, ids) for name, ids in texts.items()}
            torch.save((texts, states, model.lm_head.weight.data), file)
        self.texts, self.exact, self.head = torch.load(file)

    @staticmethod
    def states(model: Any, ids: torch.Tensor) -> torch.Tensor:
        return torch.cat([model.base_model(rows, use_cache=False).last_hidden_state for rows in ids.split(4)])

    def kl(self, model: Any) -> dict[str, float]:
        found = {}
        for name, ids in self.texts.items():
            total = 0.0
            for exact, own in zip(self.exact[name], self.states(model, ids), strict=True):
                wanted = (exact @ self.head.T).log_softmax(-1)
                given = model.lm_head(own).log_softmax(-1)
                total += (wanted.exp() * (wanted - given)).sum().item()
            found[name] = total / ids.numel()
        return found


def run_peer(args: argparse.Namespace, kind: str) -> tuple[Any, dict[str, float]]:
    llama, model = LlamaCpp(args.programs, args.work), load(args.checkpoint)
    f16, imatrix, file = (args.work / f"{name}.gguf" for name in ("F16", "imatrix", kind))
    if not imatrix.exists():
        write_f16(model, transformers.AutoTokenizer.from_pretrained(args.checkpoint), f16)
        counted = ["--chunks", IMATRIX_WINDOWS, "--no-ppl", "-o", imatrix]
        llama.run_on_text("llama-imatrix", f16, args.wikitext / "calib.txt", WINDOW, *counted)
    llama.run("llama-quantize", "--imatrix", imatrix, f16, file, kind, 1)
    load_dequantized(model, file)
    return model, {"bytes": file.stat().st_size}


def run_ours(args: argparse.Namespace, job: str) -> tuple[Any, dict[str, float]]:
    import quantize

    file = args.work / f"{job}.mlirbc"
    options = JOBS.get(job) or json.loads(job)
    result = quantize.quantize(args.checkpoint, args.wikitext / "calib.txt", output=file, memory="2GB", **options)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    cost = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss * 1024 / 1e6}
    return result.to_torch(torch.float32), {"bytes": file.stat().st_size, **cost}


def row_of(args: argparse.Namespace, name: str) -> dict[str, Any]:
    """Each is made by a process of its own, and only once."""
    if not (record := args.work / f"{name}.json").exists():
        measure(sys.executable, *sys.argv, "--only", name)
    row: dict[str, Any] = json.loads(record.read_text())
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path, help="the folder of a SmolLM2")
    parser.add_argument("wikitext", type=Path, help="a folder with calib.txt and eval.txt")
    parser.add_argument("work", type=Path, help="keeps the files and their figures; empty it after a new build")
    parser.add_argument("--programs", type=Path, required=True, help="the folder of llama-quantize")
    parser.add_argument("--only", help="make one row: a type of llama.cpp, a job of ours, or our options as JSON")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    if args.only:
        with torch.no_grad():
            model, row = (run_peer if args.only in PEER_TYPES else run_ours)(args, args.only)
            row |= Judge(args.checkpoint, args.wikitext, args.work).kl(model)
        (args.work / f"{args.only}.json").write_text(json.dumps(row))
        print(json.dumps(row))
        return

    with torch.no_grad():
        # Now, so that no row needs two models in memory.
        Judge(args.checkpoint, args.wikitext, args.work)
    rows = {name: row_of(args, name) for name in (*PEER_TYPES, *JOBS)}
    small, large = (rows[name] for name in PEER_TYPES)
    texts = ("WikiText", "Source code", "Chat")
    print_header("File", "MB", *(f"{text}: KL (over the peer's curve)" for text in texts), "CPU s", "Peak MB")
    for name, row in rows.items():
        share = (row["bytes"] - small["bytes"]) / (large["bytes"] - small["bytes"])
        curve = {text: small[text] * math.pow(large[text] / small[text], share) for text in texts}
        figures = (f"{row[text]:.4f} ({row[text] / curve[text]:.2f})" for text in texts)
        cost = (f"{row[key]:.0f}" if key in row else "" for key in ("cpu_seconds", "peak_mb"))
        print_row(name, f"{row['bytes'] / 1e6:.0f}", *figures, *cost)


if __name__ == "__main__":
    main()
