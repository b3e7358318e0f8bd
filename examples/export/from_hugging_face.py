"""Exports a Hugging Face causal language model (GPT-2, Llama, Qwen2) as one module with `prefill` and `decode`.

Both take `input_ids`, the `position` of the first of them, and the cache (`key_0`, `value_0`, ...). Both return the
logits of the last position, and the cache. The weights are arguments named after the checkpoint's keys. The module is
run beside the model as transformers loads it, and is written only if they agree. Of a large model only the first layers
are loaded for that, so its size does not matter.

Needs torch, torchax, jax, safetensors and transformers.
"""

import argparse
import copy
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.utils import cached_file

# The checkout's Python package serves if none is installed. These parts of it need no extension module.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))

from quantize._errors import Error  # noqa: E402
from quantize._frontends import causal_check  # noqa: E402
from quantize._frontends.causal_export import export, longest_context  # noqa: E402
from quantize._frontends.checkpoints import Checkpoint  # noqa: E402


def fetch_checkpoint(name: str) -> list[Path]:
    """The safetensors files of a folder, or of a model on the hub, which is downloaded with its tokenizer."""

    def fetch(file: str) -> Path | None:
        path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
        return Path(path) if path else None

    fetch("tokenizer.json")
    if single := fetch("model.safetensors"):
        return [single]
    index = fetch("model.safetensors.index.json")
    if index is None:
        sys.exit(f"error: {name} has neither model.safetensors nor model.safetensors.index.json")
    shards = sorted(set(json.loads(index.read_text())["weight_map"].values()))
    return [Path(cached_file(name, shard)) for shard in shards]


def model_without_weights(name: str) -> torch.nn.Module:
    """The model with parameters that have only shapes. Its buffers, such as rotary frequencies, have their values."""

    def drop_values(_module: torch.nn.Module, _name: str, parameter: torch.nn.Parameter) -> torch.nn.Parameter:
        return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"))

    config = transformers.AutoConfig.from_pretrained(name)
    with torch.nn.modules.module.register_module_parameter_registration_hook(drop_values):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    return model.eval()


def export_and_check(model: Any, checkpoint: Checkpoint, name: str, cache_length: int, prompt_length: int) -> str:
    """The module's text. `name` is that of the model that transformers loads to compare with."""
    checkpoint.untie(model)
    checkpoint.load_buffers(model)
    exported = export(model, checkpoint.parameter_keys(model), cache_length, prompt_length)
    text = exported.text

    with causal_check.first_layers(model, causal_check.layers_to_check(model)):
        keys = checkpoint.parameter_keys(model)
        if keys != exported.keys:
            exported = export(model, keys, cache_length, prompt_length)
        # A model that is cut short leaves weights unused, of which transformers would warn.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        reference = transformers.AutoModelForCausalLM.from_pretrained(
            name, config=copy.deepcopy(model.config), dtype=torch.float32, attn_implementation="eager"
        )
        weights = {key: checkpoint.read(key).float().numpy() for key in keys.values()}
        causal_check.check(reference, exported, weights, [])
    return text


def write_module(path: Path, text: str) -> None:
    """By renaming, so that it is whole, and never written through a link."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    draft.write_text(text, "utf-8")
    draft.replace(path)


def link_checkpoint(folder: Path, out: Path) -> Path:
    """A short name for the folder, which may lie deep in the hub's cache. Its own, if no link can be made."""
    link = out / "checkpoint"
    if link.resolve() == folder.resolve():
        return link
    try:
        if link.is_symlink():
            link.unlink()
        link.symlink_to(folder.resolve(), target_is_directory=True)
    except OSError:
        return folder
    return link


def print_next_commands(module: Path, checkpoint: Path) -> None:
    tokenizer, quantized = ["--tokenizer", checkpoint / "tokenizer.json"], module.with_name("w4.mlirbc")
    quantize = ["quantize", module, "--weights", checkpoint, "--preset", "w4", "--calib", "text.txt", *tokenizer]
    quantize += ["--target", "iree", "-o", quantized, "--external-weights", quantized.with_suffix(".safetensors")]
    generate = ["python", Path(sys.argv[0]).with_name("generate.py"), quantized, *tokenizer, "--prompt", "Once upon"]
    print(f"Wrote {module}. Next, with some text of yours in text.txt:\n")
    for command in (quantize, generate):
        print("    " + shlex.join(map(str, command)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a model's name on the hub, or its folder")
    parser.add_argument("out", type=Path, help="the folder to write model.mlir in")
    parser.add_argument("--cache", type=int, default=256, help="positions that the cache holds (default: 256)")
    parser.add_argument("--prompt", type=int, default=32, help="tokens that one call of prefill takes (default: 32)")
    options = parser.parse_args()
    if not 1 <= options.prompt <= options.cache:
        parser.error("--prompt must lie between 1 and --cache")

    name, module = options.model, options.out / "model.mlir"
    try:
        config, checkpoint = transformers.AutoConfig.from_pretrained(name), Checkpoint(fetch_checkpoint(name))
        if options.cache > (longest := longest_context(config)):
            parser.error(f"--cache can be at most {longest} for this model")
        if getattr(config, "quantization_config", None):
            checkpoint = checkpoint.dequantized(config, options.out / "dequantized")
            name = str(checkpoint.folder)
            print(f"The checkpoint is quantized already. Its weights are now in {name} as floats.")
        text = export_and_check(model_without_weights(name), checkpoint, name, options.cache, options.prompt)
        options.out.mkdir(parents=True, exist_ok=True)
        write_module(module, text)
    except (Error, OSError, ValueError, SafetensorError) as error:
        sys.exit(f"error: {error}")

    print_next_commands(module, link_checkpoint(checkpoint.folder, options.out))


if __name__ == "__main__":
    main()
