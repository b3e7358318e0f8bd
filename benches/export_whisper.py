"""Exports whisper-tiny as an encoder and a decoder with a cache, with samples of synthesized speech.

    export_whisper.py TEXTS OUT [--model openai/whisper-tiny]

TEXTS holds calib.txt and eval.txt, whose sentences espeak-ng reads aloud. OUT gets encode.mlir, decode.mlir, and the
folders calib and eval. A sample holds `mel`, and `input_ids` for each step: the start tokens, then the float model's
greedy transcript. The weights are arguments, for --weights to fill from the checkpoint.

Needs espeak-ng, scipy, and what examples/export/from_hugging_face.py needs.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers
from scipy.io import wavfile
from scipy.signal import resample_poly

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/export"))

from from_hugging_face import fetch_checkpoint  # noqa: E402
from quantize._frontends.causal_export import cache_keyword  # noqa: E402
from quantize._frontends.checkpoints import Checkpoint  # noqa: E402
from quantize._frontends.torch_tracing import StaticCache, cache_types, causal_mask, trace  # noqa: E402

CACHE = 128
RATE = 16_000
UTTERANCES = {"calib": 24, "eval": 16}
VOICES = ["en-us", "en-gb", "en-us+f3", "en-gb-x-rp+f2"]


def split_heads(attention: Any, rows: torch.Tensor) -> torch.Tensor:
    return rows.view(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def attend(attention: Any, hidden: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: Any) -> torch.Tensor:
    scores = split_heads(attention, attention.q_proj(hidden) * attention.scaling) @ keys.transpose(2, 3)
    shares = torch.softmax(scores if mask is None else scores + mask, dim=-1)
    return attention.out_proj((shares @ values).transpose(1, 2).reshape(hidden.shape))


def encode(model: Any, mel: torch.Tensor) -> dict[str, torch.Tensor]:
    hidden = model.model.encoder(mel).last_hidden_state
    results = {}
    for number, layer in enumerate(model.model.decoder.layers):
        attention = layer.encoder_attn
        with jax.named_scope(f"decoder/layers.{number}/encoder_attn"):
            results[f"cross_key_{number}"] = split_heads(attention, attention.k_proj(hidden))
            results[f"cross_value_{number}"] = split_heads(attention, attention.v_proj(hidden))
    return results


def decode(model: Any, input_ids: torch.Tensor, position: torch.Tensor, **tensors: torch.Tensor) -> dict[str, Any]:
    decoder = model.model.decoder
    cache = StaticCache({name: tensor for name, tensor in tensors.items() if not name.startswith("cross_")}, position)
    mask = causal_mask(position, CACHE)
    hidden = decoder.embed_tokens(input_ids) + torch.nn.functional.embedding(position, decoder.embed_positions.weight)
    for number, layer in enumerate(decoder.layers):
        with jax.named_scope(f"decoder/layers.{number}"):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            with jax.named_scope("self_attn"):
                key, value = split_heads(own, own.k_proj(normed)), split_heads(own, own.v_proj(normed))
                hidden = hidden + attend(own, normed, *cache.update(key, value, number), mask)
            normed = layer.encoder_attn_layer_norm(hidden)
            with jax.named_scope("encoder_attn"):
                keys, values = tensors[f"cross_key_{number}"], tensors[f"cross_value_{number}"]
                hidden = hidden + attend(layer.encoder_attn, normed, keys, values, None)
            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
    return {"logits": model.proj_out(decoder.layer_norm(hidden))[:, 0], **cache.tensors}


def export(model: Any, keys: dict[str, str], out: Path) -> None:
    config = model.config
    layers, heads = config.decoder_layers, config.decoder_attention_heads
    mel = jax.ShapeDtypeStruct((1, config.num_mel_bins, 2 * config.max_source_positions), "float32")
    (out / "encode.mlir").write_text(trace(model, encode, {"mel": mel}, keys))
    inputs = {
        "input_ids": jax.ShapeDtypeStruct((1, 1), "int32"),
        "position": jax.ShapeDtypeStruct((1,), "int32"),
        **cache_types(layers, heads, CACHE, config.d_model // heads),
        **cache_types(layers, heads, config.max_source_positions, config.d_model // heads, "cross_"),
    }
    (out / "decode.mlir").write_text(trace(model, decode, inputs, keys))


def sentences_in(path: Path) -> list[str]:
    """Those of plain words, and of a length that takes some ten seconds to say."""
    sentences = [sentence.strip().replace(" ,", ",") for sentence in re.split(r" \. |\n", path.read_text())]
    return [f"{sentence}." for sentence in sentences if re.fullmatch(r"[A-Z][A-Za-z, ]{110,220}", sentence)]


def speak(sentence: str, voice: str) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", file.name, sentence], check=True)
        rate, sound = wavfile.read(file.name)
    return resample_poly(sound / 32768, RATE, rate)


def transcribe(model: Any, mel: torch.Tensor) -> list[int]:
    """The tokens that the decoder is fed under greedy decoding."""
    config = model.generation_config
    tokens = [config.decoder_start_token_id, config.lang_to_id["<|en|>"], config.task_to_id["transcribe"]]
    tokens.append(config.no_timestamps_token_id)
    output = model(mel, decoder_input_ids=torch.tensor([tokens]), use_cache=True)
    encoded = (output.encoder_last_hidden_state,)
    while len(tokens) < CACHE:
        token = int(output.logits[0, -1].argmax())
        if token == config.eos_token_id:
            break
        tokens.append(token)
        cache = {cache_keyword(model): output.past_key_values}
        output = model(encoder_outputs=encoded, decoder_input_ids=torch.tensor([[token]]), use_cache=True, **cache)
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model, attn_implementation="eager")
    features = transformers.WhisperFeatureExtractor.from_pretrained(options.model)
    checkpoint = fetch_checkpoint(options.model)
    options.out.mkdir(parents=True, exist_ok=True)
    export(model.eval(), Checkpoint(checkpoint).parameter_keys(model), options.out)

    for split, count in UTTERANCES.items():
        (options.out / split).mkdir(exist_ok=True)
        for number, sentence in enumerate(sentences_in(options.texts / f"{split}.txt")[:count]):
            sound = speak(sentence, VOICES[number % len(VOICES)])
            mel = features(sound, sampling_rate=RATE, return_tensors="pt").input_features
            input_ids = np.array(transcribe(model, mel), np.int32).reshape(-1, 1, 1)
            np.savez(options.out / split / f"{number:04}.npz", mel=mel.numpy(), input_ids=input_ids)
    print(f"The weights are in {checkpoint[0].parent}")


if __name__ == "__main__":
    main()
