"""Saves a tiny random model of one family in the current folder, with a tokenizer, a text, and that text's logits."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = [f"w{number}" for number in range(96)]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
COMMON = {**SIZES, "initializer_range": 0.1, "bos_token_id": 0, "eos_token_id": 0}
GATED = {**COMMON, "intermediate_size": 128, "num_key_value_heads": 2}
CONFIGS = {
    "gpt2": transformers.GPT2Config(**COMMON),
    "llama": transformers.LlamaConfig(**GATED, tie_word_embeddings=True),
    "qwen2": transformers.Qwen2Config(**GATED),
}

torch.manual_seed(0)
model = transformers.AutoModelForCausalLM.from_config(CONFIGS[sys.argv[1]])
# The checkpoint is sharded and in bf16, and the logits are those of its very weights.
model.to(torch.bfloat16).save_pretrained("checkpoint", max_shard_size="100KB")
model = transformers.AutoModelForCausalLM.from_pretrained("checkpoint", dtype=torch.float32)

tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "w0"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer.save("checkpoint/tokenizer.json")

ids = torch.randint(len(WORDS), (600,))
Path("text.txt").write_text(" ".join(WORDS[id] for id in ids))
np.save("exact.npy", model(ids[None, :20]).logits[0].detach().numpy())
