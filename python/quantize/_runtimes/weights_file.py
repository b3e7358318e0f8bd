"""Tells whether a weights file belongs to a module."""

import importlib.util
import json
from pathlib import Path

from .._errors import Error, warn, with_help

#: On the module, and in the metadata of its weights file.
DIGEST = "quantize.weights_digest"


def check_pair(module: Path, weights: Path) -> None:
    """A runtime takes any tensors of the right shapes, and those of another job for the same model have them."""
    content = module.read_bytes()
    if DIGEST.encode() not in content:
        return
    digest = digest_in_header(weights)
    if digest is None:
        check_tensors(module, weights)
    # Text and bytecode both hold the digest as it is written.
    elif digest.encode() not in content:
        advice = "a module and its weights file are written together; copy both again, or write both again"
        raise Error(with_help(f"{weights} does not hold the weights of this module", advice))


def digest_in_header(weights: Path) -> str | None:
    try:
        with weights.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), weights.stat().st_size)
            digest: str | None = json.loads(file.read(length)).get("__metadata__", {}).get(DIGEST)
    except OSError as cause:
        raise Error(f"cannot read the module's weights from {weights}: {cause.strerror}") from None
    except (ValueError, AttributeError):
        raise Error(f"cannot read the module's weights from {weights}: it is no .safetensors file") from None
    return digest


def check_tensors(module: Path, weights: Path) -> None:
    """An earlier release wrote no digest into the header. The library hashes the tensors as it reads the module."""
    if importlib.util.find_spec(".._native", __package__) is None:
        advice = "write both again with `quantize convert`, or install the Python package, which can check them"
        warn(with_help(f"cannot tell whether {weights} holds the weights of this module", advice))
        return
    from .. import _jobs, _native

    _jobs.signatures([_native.InputFile.at(module)])
