"""Options that are files on the command line, and may be objects in Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import is_array, to_numpy, write_npz
from ._errors import UsageError
from ._flags import Options
from ._samples import is_path
from ._spec import json_of
from ._trees import leaves_of
from ._workspace import Workspace, writing


def write_spec(spec: Any, folder: Path) -> Path:
    return write_text(folder / "spec.json", json_of(spec))


def write_tokenizer(tokenizer: Any, folder: Path) -> Path:
    """One of the package `tokenizers`, or one of `transformers` around it."""
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(inner, "to_str"):
        raise UsageError(f"`tokenizer` is a path or a fast Hugging Face tokenizer, not {type(tokenizer).__name__}")
    return write_text(folder / "tokenizer.json", inner.to_str())


def write_labels(labels: Any, folder: Path) -> Path:
    write_npz(folder / "labels.npz", {"labels": to_numpy(labels) if is_array(labels) else np.asarray(labels)})
    return folder / "labels.npz"


def write_weights(weights: Any, folder: Path) -> Path:
    """A state dict, or nested dicts of parameters."""
    leaves = leaves_of(weights)
    if not isinstance(weights, Mapping) or not all(map(is_array, leaves.values())):
        raise UsageError("`weights` is a path or a dict of arrays")
    write_npz(folder / "weights.npz", {".".join(map(str, path)): to_numpy(own) for path, own in leaves.items()})
    return folder / "weights.npz"


def write_text(path: Path, text: str) -> Path:
    with writing(path):
        path.write_text(text, "utf-8")
    return path


WRITERS = {"spec": write_spec, "tokenizer": write_tokenizer, "labels": write_labels, "weights": write_weights}


def write_objects(options: Options, workspace: Workspace) -> None:
    """Replaces each by the path of its file."""
    for name, write in WRITERS.items():
        if options.get(name) is not None and not is_path(options[name]):
            options[name] = write(options[name], workspace.folder)
