"""Tiny language models as Hugging Face folders, for the tests of the files that llama.cpp and vLLM read."""

import json
from pathlib import Path

import tokenizers
import torch
import transformers

WINDOW = 32
LENGTHS = {"cache_length": WINDOW, "prompt_length": 8}

#: The K types need rows of 256.
SIZES = {"vocab_size": 320, "hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 64, "initializer_range": 0.03, "bos_token_id": 0, "eos_token_id": 0}
GATED = SIZES | {"intermediate_size": 256, "num_key_value_heads": 2, "head_dim": 64, "pad_token_id": None}
ARCHITECTURES = {
    "llama": GATED | {"num_hidden_layers": 2, "tie_word_embeddings": False},
    "qwen3": GATED | {"tie_word_embeddings": True, "intermediate_size": 288},
    "gemma3_text": GATED | {"query_pre_attn_scalar": 64, "sliding_window_pattern": 1},
    "gpt2": SIZES | {"n_ctx": 64, "initializer_range": 0.06},
    # Every expert is chosen, so that no near-tie decides the figures.
    "qwen3_moe": GATED | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 256},
}


def texts(count, seed):
    return torch.randint(1, 320, (count, WINDOW), generator=torch.Generator().manual_seed(seed))


CALIB, EVAL = Path("calib.jsonl"), Path("eval.jsonl")
TEXTS = {CALIB: texts(48, 1), EVAL: texts(8, 2)}


def write_texts():
    for file, rows in TEXTS.items():
        file.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows.tolist()))


def save_model(folder, model_type, seed=0):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **ARCHITECTURES[model_type])
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    # A new model's norms are all alike, and no channel of it needs smoothing.
    for vector in (parameter for parameter in model.parameters() if parameter.ndim == 1):
        vector += 0.4 * torch.randn_like(vector).clamp(-2, 2)
    for layer in (module for module in model.modules() if isinstance(module, torch.nn.Linear)):
        layer.weight *= (0.4 * torch.randn(layer.in_features)).exp()
    model.to(torch.bfloat16).save_pretrained(folder)

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [(first, second) for first in "abcdefg" for second in "abcdefghi"]
    words = ["<|endoftext|>", *letters, *map("".join, merges)]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({word: id for id, word in enumerate(words)}, merges))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special = dict.fromkeys(("bos_token", "eos_token"), words[0])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template="{{ messages }}", **special
    ).save_pretrained(folder)
    return Path(folder)


def loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)


def decompressed(folder):
    """The first call decompresses the weights, and those of 4-bit floats to bfloat16."""
    model = loaded(folder)
    model.register_forward_pre_hook(lambda *_: torch.nn.Module.float(model) and None)
    return model


def kl(exact, found):
    exact, found = (model(TEXTS[EVAL]).logits.log_softmax(-1) for model in (exact, found))
    return (exact.exp() * (exact - found)).sum(-1).mean().item()


def reported_kl(report):
    return next(output.kl for output in report.outputs if output.name == "score.out0")
