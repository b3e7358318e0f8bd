"""Reads the tensors of safetensors files one at a time, as floats even if the checkpoint is quantized."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from .._errors import Error, with_help

#: What follows a weight's key in that of its scales. Codes times scales are the weight, whatever the name.
SCALE_ENDINGS = ("_scale", "_scale_inv")
#: The same for a stack of experts in MXFP4.
MXFP4_CODES, MXFP4_SCALES = "_blocks", "_scales"

ADVICE = "use the float model that this checkpoint was made from"


class CheckpointFiles:
    def __init__(self, files: list[Path], quantization: dict[str, Any] | None = None) -> None:
        """`quantization` is the model's `quantization_config`."""
        self.quantization = quantization
        self.files: dict[str, Path] = {}
        for file in files:
            try:
                self.files |= dict.fromkeys(safe_open(file, "pt").keys(), file)
            except (OSError, SafetensorError) as cause:
                raise Error(with_help(f"cannot read {file}: {cause}", "download it again")) from None
        #: The key of the scales of each tensor that is quantized.
        self.scales = self.find_scales() if quantization else {}
        codes = [key + MXFP4_CODES for key in self.scales if key not in self.files]
        self.keys = sorted((self.files.keys() | self.scales.keys()) - {*self.scales.values(), *codes})

    def find_scales(self) -> dict[str, str]:
        scales = {key: key + ending for key in self.files for ending in SCALE_ENDINGS if key + ending in self.files}
        method = (self.quantization or {}).get("quant_method")
        if method == "mxfp4":
            stems = (key.removesuffix(MXFP4_CODES) for key in self.files if key.endswith(MXFP4_CODES))
            scales = {stem: stem + MXFP4_SCALES for stem in stems if stem + MXFP4_SCALES in self.files}
        if not scales or any(key.endswith(("zero_point", "_packed", "g_idx", "_scale_2")) for key in self.files):
            raise Error(with_help(f"the checkpoint is quantized already, by `{method}`", ADVICE))
        return scales

    def read(self, key: str, is_meta: bool = False) -> torch.Tensor:
        """With `is_meta`, it has only its shape and its type."""

        def stored(key: str) -> torch.Tensor:
            # The file is mapped for as long as the tensor lives, and no page of it is read yet.
            tensor: torch.Tensor = safe_open(self.files[key], "pt").get_tensor(key)
            return tensor.to("meta") if is_meta else tensor

        if key not in self.scales:
            return stored(key)
        if key not in self.files:
            return from_mxfp4(stored(key + MXFP4_CODES), stored(self.scales[key]))
        return scaled(key, stored(key), stored(self.scales[key]), block_size(self.quantization))


def block_size(settings: Any) -> list[int] | None:
    groups = (settings.get("config_groups") or {}).values()
    of_groups = ((group.get("weights") or {}).get("block_structure") for group in groups)
    sizes: list[int] | None = settings.get("weight_block_size") or next(filter(None, of_groups), None)
    return sizes


def from_mxfp4(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    experts, rows, groups, pairs = codes.shape
    stack = torch.empty(experts, 2 * groups * pairs, rows, dtype=torch.bfloat16, device=codes.device)
    for expert in range(0 if codes.is_meta else experts):
        stack[expert] = convert_moe_packed_tensors(codes[expert, None], scales[expert, None])[0]
    return stack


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
