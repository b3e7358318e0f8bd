"""Matches a Hugging Face model that has only shapes with the safetensors files that hold its values."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from .._errors import Error, with_help

FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
#: What follows a weight's key in that of its scales. Codes times scales are the weight, whatever the name.
SCALE_ENDINGS = ("_scale", "_scale_inv")

#: In a folder of float weights that was written here, and so may be replaced. It names their source.
MARKER = "dequantized_from.txt"

ADVICE = "export the float model that this checkpoint was made from"


class Checkpoint:
    def __init__(self, files: list[Path]) -> None:
        self.files, self.folder = files, files[0].parent
        self.holders = {key: opened for opened in (safe_open(file, "pt") for file in files) for key in opened.keys()}  # noqa: SIM118

    def read(self, key: str) -> torch.Tensor:
        return self.holders[key].get_tensor(key)

    def key_of(self, model: Any, name: str) -> str | None:
        """Those of GPT-2 lack their prefix."""
        keys = (name, name.removeprefix(f"{model.base_model_prefix}."))
        return next((key for key in keys if key in self.holders), None)

    def parameter_keys(self, model: Any) -> dict[str, str]:
        """The key of each parameter. A tied one is stored under any of its names."""
        aliases = list(model.named_parameters(remove_duplicate=False))
        keys = {}
        for name, parameter in model.named_parameters():
            found = [key for alias, other in aliases if other is parameter and (key := self.key_of(model, alias))]
            if not found:
                raise Error(f"the checkpoint in {self.folder} has no `{name}`")
            if (dtype := self.holders[found[0]].get_slice(found[0]).get_dtype()) not in FLOAT_TYPES:
                raise Error(with_help(f"the checkpoint is quantized already: `{found[0]}` is {dtype}", ADVICE))
            keys[name] = found[0]
        return keys

    def untie(self, model: Any) -> None:
        """A head that is stored apart from its table is its own weight, whatever the config says."""
        stored: set[int] = set()
        for name, parameter in list(model.named_parameters(remove_duplicate=False)):
            if self.key_of(model, name) is None:
                continue
            if id(parameter) in stored:
                path, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(path), attribute, torch.nn.Parameter(torch.empty_like(parameter)))
            stored.add(id(parameter))

    def load_buffers(self, model: Any) -> None:
        """They become constants of the module. Only the persistent ones are ever loaded."""
        persistent = model.state_dict()
        for name, buffer in model.named_buffers():
            if name in persistent and (key := self.key_of(model, name)):
                buffer.copy_(self.read(key))

    def dequantized(self, config: Any, folder: Path) -> "Checkpoint":
        """Writes its codes of 8 bits times their scales into `folder`, shard by shard, with the model's other files."""
        blocks = block_size(config.quantization_config)
        scales = {key: key + ending for key in self.holders for ending in SCALE_ENDINGS if key + ending in self.holders}
        if not scales or any(key.endswith(("zero_point", "_packed", "g_idx")) for key in self.holders):
            method = config.quantization_config.get("quant_method")
            raise Error(with_help(f"the checkpoint is quantized already, by `{method}`", ADVICE))
        if folder.exists() and not (folder / MARKER).exists():
            raise Error(with_help(f"cannot write the float weights to {folder}: it holds other files", "move it away"))

        draft = folder.with_name(f".{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            shards: dict[str, str] = {}
            for file in self.files:
                tensors = {key: tensor for key, tensor in load_file(file).items() if not key.endswith(SCALE_ENDINGS)}
                for key in tensors.keys() & scales.keys():
                    tensors[key] = scaled(key, tensors[key], self.read(scales[key]), blocks)
                save_file(tensors, draft / file.name, {"format": "pt"})
                shards |= dict.fromkeys(tensors, file.name)
            if len(self.files) > 1:
                (draft / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
            settings = {name: value for name, value in config.to_dict().items() if name != "quantization_config"}
            (draft / "config.json").write_text(json.dumps(settings))
            if (self.folder / "tokenizer.json").exists():
                shutil.copyfile(self.folder / "tokenizer.json", draft / "tokenizer.json")
            (draft / MARKER).write_text(f"{self.folder}\n")
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Checkpoint([folder / file.name for file in self.files])


def block_size(settings: Any) -> list[int] | None:
    groups = (settings.get("config_groups") or {}).values()
    of_groups = ((group.get("weights") or {}).get("block_structure") for group in groups)
    sizes: list[int] | None = settings.get("weight_block_size") or next(filter(None, of_groups), None)
    return sizes


def scaled(key: str, codes: torch.Tensor, scales: torch.Tensor, blocks: list[int] | None) -> torch.Tensor:
    """A scale serves the whole matrix, a row, or a block."""
    if codes.ndim != 2 or scales.ndim > 2 or codes.element_size() != 1 or not scales.is_floating_point():
        raise Error(with_help(f"the checkpoint is quantized already, and `{key}` is not of plain 8-bit codes", ADVICE))
    factors = scales.float() if scales.ndim == 2 else scales.float().reshape(-1, 1)
    for axis, (size, count) in enumerate(zip(codes.shape, factors.shape, strict=True)):
        if count > 1:
            block = blocks[axis] if blocks and count < size else size // count
            if not block or -(-size // block) != count:
                raise Error(
                    with_help(f"the checkpoint is quantized already, and its scales do not fit `{key}`", ADVICE)
                )
            factors = factors.repeat_interleave(block, axis).narrow(axis, 0, size)
    return codes.float() * factors
