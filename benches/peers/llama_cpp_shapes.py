"""Times llama.cpp on a GPT-2's or a Llama's shapes: `llama-quantize`, and tokens a second on one thread.

The weights are random, since only their sizes matter here. Needs gguf, GNU time, and llama.cpp's programs, built with
the kernels of this processor.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Shapes = dict[str, tuple[int, ...]]


def describe_gpt2(config: dict[str, Any], writer: gguf.GGUFWriter) -> Shapes:
    width, layers = config["n_embd"], config["n_layer"]
    writer.add_block_count(layers)
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(width)
    writer.add_head_count(config["n_head"])
    writer.add_feed_forward_length(4 * width)
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    layer: Shapes = {"attn_norm": (width,), "attn_qkv": (3 * width, width), "attn_output": (width, width)}
    layer |= {"ffn_norm": (width,), "ffn_up": (4 * width, width), "ffn_down": (width, 4 * width)}
    biased = {f"blk.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}
    biased["output_norm"] = (width,)
    shapes: Shapes = {"token_embd.weight": (config["vocab_size"], width)}
    shapes["position_embd.weight"] = (config["n_positions"], width)
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def describe_llama(config: dict[str, Any], writer: gguf.GGUFWriter) -> Shapes:
    width, inner, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_feed_forward_length(inner)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    layer: Shapes = {"attn_norm": (width,), "attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"attn_output": (width, width), "ffn_norm": (width,)}
    layer |= {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    shapes = {f"blk.{number}.{name}.weight": shape for number in range(layers) for name, shape in layer.items()}
    return shapes | {"token_embd.weight": (config["vocab_size"], width), "output_norm.weight": (width,)}


def write_f16(config: dict[str, Any], path: Path) -> None:
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    noise = np.random.default_rng(0).normal(0, 0.02, 1 << 22).astype(np.float16)
    for name, shape in {"gpt2": describe_gpt2, "llama": describe_llama}[config["model_type"]](config, writer).items():
        is_f32 = len(shape) == 1 or name.startswith("position")
        writer.add_tensor(name, np.resize(noise, shape).astype(np.float32 if is_f32 else np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path, help="the checkpoint's config.json")
    parser.add_argument("programs", type=Path, help="the folder of llama-quantize")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        half, small = Path(folder, "f16.gguf"), Path(folder, "small.gguf")
        write_f16(json.loads(args.config.read_text()), half)
        for kind in ("Q8_0", "Q4_0", "Q4_K_M"):
            usage = run("time", "--format=%U %S %M", args.programs / "llama-quantize", half, small, kind, 2)
            user, system, peak_kib = map(float, usage.stderr.split()[-3:])
            row = {"type": kind, "mb": small.stat().st_size // 10**6, "cpu_seconds": round(user + system, 1)}
            row["peak_mb"] = round(peak_kib * 1024 / 1e6)
            sizes = ["-p", 128, "-n", 16, "-r", 2, "-t", 1]
            prefill, decode = json.loads(run(args.programs / "llama-bench", "-m", small, *sizes, "-o", "json").stdout)
            row |= {"prefill": round(max(prefill["samples_ts"])), "decode": round(max(decode["samples_ts"]), 1)}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
