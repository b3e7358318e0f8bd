"""The files that a job has read. Nothing that is made of its result may overwrite them, or take others for them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._errors import Error
from ._flags import Options, command_line
from ._samples import is_path

#: When a file was last changed, and its size. None if there is no such file.
Version = tuple[int, int] | None

#: The options that name files to read.
INPUT_OPTIONS = ("calib", "eval", "stats", "spec", "tokenizer", "labels", "weights", "names")


def version_of(path: str | Path) -> Version:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def input_files(command: str, files: list[Any], options: Options) -> dict[str, Version]:
    """By their absolute paths, with shards, weights files and the samples of folders."""
    paths = _native.input_files(command_line(command, files, options))
    return {os.path.abspath(path): version_of(path) for path in paths}


def checkpoint_of(model: Any) -> list[str]:
    """The files in the folder that a Hugging Face model was loaded from."""
    folder = getattr(model, "name_or_path", None)
    if not is_path(folder) or not folder or not os.path.isdir(folder):
        return []
    return list(input_files("convert", [folder], {"weights": folder}))


def as_seen_from(folder: Path, value: Any) -> Any:
    """An option's paths, for a process that has left the working `folder` in which they were given."""
    if isinstance(value, Mapping):
        return {key: as_seen_from(folder, item) for key, item in value.items()}
    if is_path(value) and folder != Path.cwd() and (folder / value).exists():
        return folder / value
    return value


def write_file(path: str | os.PathLike[str], kind: str, content: bytes, inputs: Iterable[str]) -> None:
    """As a command writes its output: whole or not at all, and never over one of `inputs`."""
    try:
        _native.write_file(path, kind, content, list(inputs))
    except ValueError as error:
        raise Error(str(error)) from None
