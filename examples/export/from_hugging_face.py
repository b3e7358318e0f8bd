"""Exports a Hugging Face causal language model (GPT-2, Llama, Qwen2) as one module with `prefill` and `decode`.

Both take `input_ids`, the `position` of the first of them, and the cache (`key_0`, `value_0`, ...). Both return the
logits of the last position, and the cache. The weights are arguments named after the checkpoint's keys. They are never
read here, so the size of the model does not matter.

Needs torch, torchax, jax, safetensors and transformers.
"""

import argparse
import json
import shlex
import sys
from pathlib import Path

import torch
import transformers
from safetensors import safe_open
from transformers.utils import cached_file

# The checkout's Python package serves if none is installed. These parts of it need no extension module.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))

from quantize._frontends.causal_export import export, longest_context  # noqa: E402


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


def checkpoint_keys(model: torch.nn.Module, files: list[Path]) -> dict[str, str]:
    """The key of each parameter. A tied one is stored under any of its names, and GPT-2's lack their prefix."""
    stored = {key for file in files for key in safe_open(file, "pt").keys()}  # noqa: SIM118
    aliases = list(model.named_parameters(remove_duplicate=False))
    keys = {}
    for name, parameter in model.named_parameters():
        names = [alias for alias, other in aliases if other is parameter]
        names += [alias.removeprefix(f"{model.base_model_prefix}.") for alias in names]
        found = [key for key in names if key in stored]
        if not found:
            sys.exit(f"error: the checkpoint in {files[0].parent} has no `{name}`")
        keys[name] = found[0]
    return keys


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

    try:
        model = model_without_weights(options.model)
        files = fetch_checkpoint(options.model)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if options.cache > (longest := longest_context(model.config)):
        parser.error(f"--cache can be at most {longest} for this model")

    module = options.out / "model.mlir"
    text = export(model, checkpoint_keys(model, files), options.cache, options.prompt)
    options.out.mkdir(parents=True, exist_ok=True)
    module.write_text(text)

    print_next_commands(module, link_checkpoint(files[0].parent, options.out))


if __name__ == "__main__":
    main()
