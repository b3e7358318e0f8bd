"""Finds the files of a Hugging Face model by its name or folder. It downloads only those that are asked for."""

import json
from pathlib import Path
from typing import Any

import transformers
from transformers.utils import cached_file

from .._errors import Error, summary_of, with_help

OBJECT_ADVICE = "load the model with Transformers, and pass it to `quantize.quantize` in Python"


def fetch(name: str, file: str) -> Path | None:
    """None if the model has no such file."""
    try:
        path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    except MemoryError:
        raise
    # Each library on the way has errors of its own.
    except Exception as cause:
        raise Error(f"cannot fetch {file} of {name}\n  {summary_of(cause)}") from cause
    return Path(path) if path else None


def read_config(name: str) -> Any:
    try:
        file, cause = fetch(name, "config.json"), "it has no config.json there"
    except Error as error:
        file, cause = None, summary_of(error.__cause__ or error).splitlines()[0]
    if file is None:
        message = f"{name} is no file or folder, and no model that the Hugging Face Hub gives\n  {cause}"
        raise Error(with_help(message, "check the spelling; a gated or private model needs `hf auth login`"))
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as cause:
        message = f"Transformers {transformers.__version__} cannot read {file}\n  {summary_of(cause)}"
        raise Error(with_help(message, f"upgrade it; if the model has code of its own, {OBJECT_ADVICE}")) from cause


def saved_class(config: Any) -> Any:
    """The class that the checkpoint was saved from, or None if that is not known."""
    return next((getattr(transformers, name, None) for name in config.architectures or []), None)


def fetch_weights(name: str) -> tuple[Path, list[Path]]:
    """The checkpoint's only file or its index, and the files that hold its tensors."""
    if single := fetch(name, "model.safetensors"):
        return single, [single]
    index = fetch(name, "model.safetensors.index.json")
    if index is None:
        raise Error(with_help(f"{name} has neither model.safetensors nor model.safetensors.index.json", OBJECT_ADVICE))
    try:
        shards = sorted(set(json.loads(index.read_text("utf-8"))["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as cause:
        raise Error(f"{index} is not the index of a sharded checkpoint: {summary_of(cause)}") from None
    files = []
    for shard in shards:
        if (file := fetch(name, shard)) is None:
            raise Error(f"{name} lacks {shard}, which its index names")
        files.append(file)
    return index, files


def fetch_folder(name: str) -> Path:
    """The one that holds the weights, once the tokenizer's and any processor's files are there too."""
    for file in ("tokenizer.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json"):
        fetch(name, file)
    return fetch_weights(name)[0].parent.absolute()


def read_generation_config(name: str) -> Any:
    """None if the model has none."""
    if (file := fetch(name, "generation_config.json")) is None:
        return None
    try:
        return transformers.GenerationConfig.from_pretrained(name)
    except (OSError, ValueError, TypeError) as cause:
        raise Error(f"cannot read {file}\n  {summary_of(cause)}") from cause


def read_tokenizer(name: str) -> Any:
    """One of Transformers, or the path of a tokenizer.json that has no settings beside it."""
    plain = fetch(name, "tokenizer.json")
    if plain and not fetch(name, "tokenizer_config.json"):
        return plain
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as cause:
        raise Error(f"cannot load the tokenizer of {name}\n  {summary_of(cause)}") from cause
    # Without its files, Transformers makes an empty one.
    if not plain and not any(fetch(name, file) for file in tokenizer.vocab_files_names.values()):
        raise Error(f"{name} has no tokenizer")
    return tokenizer


def load_whole(name: str, kind: Any, **settings: Any) -> Any:
    try:
        return kind.from_pretrained(name, **settings)
    except (OSError, ValueError, RuntimeError, ImportError) as cause:
        raise Error(f"cannot load {name}\n  {summary_of(cause)}") from cause
