"""Writes a sharded bf16 checkpoint with a Llama's shapes and random weights, to measure size, time and memory.

    random_llama.py OUT TOKENIZER.json [--size 1B] [--layers 16]

Any tokenizer with fewer tokens than Llama's will do. Needs torch, safetensors and transformers.
"""

import argparse
import json
import shutil
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

SHARD_BYTES = 1 << 30
#: Of Llama-3.2-1B and Llama-3.1-8B.
SHAPES = {
    "1B": {"hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": True},
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "tie_word_embeddings": False},
}


def config_with(size: str, layers: int) -> transformers.LlamaConfig:
    return transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        dtype="bfloat16",
        vocab_size=128_256,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        **SHAPES[size],
    )


def random_weight(shape: torch.Size) -> torch.Tensor:
    weight = torch.empty(shape, dtype=torch.bfloat16)
    is_norm = len(shape) == 1
    return weight.normal_(mean=1.0 if is_norm else 0.0, std=0.02)


def shards_of(shapes: dict[str, torch.Size]) -> list[list[str]]:
    shards: list[list[str]] = [[]]
    for key, shape in shapes.items():
        if 2 * (shape.numel() + sum(shapes[other].numel() for other in shards[-1])) > SHARD_BYTES:
            shards.append([])
        shards[-1].append(key)
    return shards


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--size", choices=SHAPES, default="1B")
    parser.add_argument("--layers", type=int, default=16)
    options = parser.parse_args()

    config = config_with(options.size, options.layers)
    config.save_pretrained(options.out)
    shutil.copyfile(options.tokenizer, options.out / "tokenizer.json")
    with torch.device("meta"):
        shapes = {key: value.shape for key, value in transformers.LlamaForCausalLM(config).named_parameters()}

    torch.manual_seed(0)
    shards = shards_of(shapes)
    weight_map: dict[str, str] = {}
    for number, keys in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file({key: random_weight(shapes[key]) for key in keys}, options.out / file, {"format": "pt"})
        weight_map |= dict.fromkeys(keys, file)
    index = {"metadata": {"total_size": 2 * sum(map(torch.Size.numel, shapes.values()))}, "weight_map": weight_map}
    (options.out / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))


if __name__ == "__main__":
    main()
