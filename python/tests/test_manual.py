"""The code of the README, of docs/python.md and of the notebook runs as it is written."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from conftest import ROOT, sqnr_db

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")


def blocks_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(blocks):
    torch.manual_seed(0)
    names = {}
    for block in blocks:
        exec(block, names)
    return names


def tiny_whisper(vocabulary):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    settings = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    settings |= {f"{kind}_token_id": 1 for kind in ("pad", "bos", "eos", "decoder_start")}
    lengths = {"max_source_positions": 50, "max_target_positions": 12}
    config = transformers.WhisperConfig(vocab_size=vocabulary, d_model=16, **settings, **lengths)
    model = transformers.WhisperForConditionalGeneration(config)
    prompt = {"lang_to_id": {"<|en|>": 2}, "task_to_id": {"transcribe": 3}, "no_timestamps_token_id": vocabulary - 1}
    model.generation_config = transformers.GenerationConfig(
        **prompt, is_multilingual=True, decoder_start_token_id=0, pad_token_id=1, eos_token_id=1, max_length=8
    )
    return model


def save_tiny_twins():
    """`from_pretrained` prefers a folder of that name to the hub."""
    words = "[UNK] [PAD] a warm and funny film too long by an hour the cast does what it can Once upon time".split()
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "[UNK]"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="[PAD]")
    sizes = {"vocab_size": len(words), "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig(**sizes, hidden_dim=32))
    decoder = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None))
    special = {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": None}
    t5 = transformers.T5ForConditionalGeneration(
        transformers.T5Config(**sizes, **special, d_ff=32, num_decoder_layers=1)
    )
    models = {
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": encoder,
        "distilbert/distilgpt2": decoder,
        "google/flan-t5-small": t5,
        "openai/whisper-tiny": tiny_whisper(len(words)),
    }
    for name, model in models.items():
        model.save_pretrained(name)
        tokenizer.save_pretrained(name)
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained("openai/whisper-tiny")
    Path("text.txt").write_text(" ".join(np.random.default_rng(0).choice(words[2:], 200)))


def test_the_quick_starts():
    for_torch, for_jax = (run([block]) for block in blocks_in("README.md"))
    assert for_torch["scores"].shape == (4, 10) and Path("model.mlirbc").exists()
    assert (for_jax["classes"] == for_jax["model"](for_jax["x"]).argmax(-1)).mean() > 0.9


def test_the_manual():
    # A random decoder repeats one token, so some of its logits are all but constant.
    warnings.filterwarnings("ignore", r"decode.out0: channel \d+ of axis 1 is lost")
    save_tiny_twins()
    names = run(blocks_in("docs/python.md"))
    x = names["x"]
    np.testing.assert_allclose(names["fast"](x), names["again"](x), atol=1e-3)
    assert names["tflite_report"].ports[0].type == "int8"
    assert [unit.preset for unit in names["mixed"].report.units] == ["w4a8", "w8a8"]
    assert names["found"].report.sqnr_db >= 30
    assert sqnr_db(names["network"](x.numpy()), names["scores"]) > 30
    assert sqnr_db(names["classifier"](**names["batch"]).logits.detach(), names["logits"]) > 25
    assert names["tokens"].shape == (1, 24) and names["answer"].shape == (1, 21)


def test_the_notebook(monkeypatch):
    Path("calibration").symlink_to(ROOT / "calibration")
    Path("examples").mkdir()
    monkeypatch.chdir("examples")
    cells = json.loads((ROOT / "examples/digits.ipynb").read_text())["cells"]
    names = run("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    assert names["accuracy"] > 0.8
    assert names["accuracy"] == pytest.approx(names["small"].report.accuracy[0].quantized, abs=0.01)
