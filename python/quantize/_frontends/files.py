"""A model that is exported already. The library binds the samples to its arguments, as it does those of any file."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import is_array
from .._errors import Error, UsageError, with_help
from .._inputs import file_of_arrays
from .._native import InputFile
from .._samples import SampleSet, is_path, is_text
from .._trees import leaves_of
from . import SAMPLE_OPTIONS, Request, Source


def paths_of(model: Any) -> list[Any]:
    """Empty unless `model` is a path, or one for each entry point."""
    paths = list(model) if isinstance(model, list | tuple) else [model]
    return paths if all(map(is_path, paths)) else []


def prepare(paths: list[Any], request: Request) -> Source:
    if any(isinstance(path, str) and "\n" in path for path in paths):
        raise UsageError(with_help("`model` is text of several lines", "write the module to a file, and pass its path"))
    prepare_samples(request)
    return Source(list(map(InputFile.at, paths)))


def prepare_onnx(model: Any, request: Request) -> Source:
    prepare_samples(request)
    return Source([onnx_file(model)])


def onnx_file(model: Any) -> InputFile:
    try:
        return InputFile.in_memory("model.onnx", model.SerializeToString())
    except Exception as cause:  # Each build of protobuf has its own error for a message of over 2 GB.
        advice = "save it with `onnx.save(model, path, save_as_external_data=True)`, and pass the path"
        raise UsageError(with_help(f"cannot serialize the ONNX model: {cause}", advice)) from cause


def prepare_samples(request: Request) -> None:
    request.export.allow_only((), "a model that is exported already")
    for name in SAMPLE_OPTIONS:
        samples: Any = request.options.get(name)
        if is_by_entry(samples):
            request.options[name] = {entry: read(f"{name}.{entry}", given, request) for entry, given in samples.items()}
        elif samples is not None:
            request.options[name] = read(name, samples, request)


def is_by_entry(samples: Any) -> bool:
    """`{"image": loader, "text": "captions.npz"}`, and not one batch such as `{"x": x}`."""
    return isinstance(samples, Mapping) and not any(map(is_array, samples.values()))


def read(name: str, samples: Any, request: Request) -> Any:
    if is_path(samples):
        return samples
    items, limit = SampleSet(name, samples), request.options.get("limit")
    if not is_text(items.first):
        return file_of_arrays(name, items.read(lambda item, _: (arrays_by_key(item), 1), limit, request.progress))
    if request.options.get("tokenizer") is None:
        advice = "pass `tokenizer` with them; for files, pass the path of their folder"
        raise UsageError(with_help(f"`{name}` holds strings", advice))
    return table_of_texts(items, limit)


def arrays_by_key(item: Any) -> dict[str, np.ndarray]:
    """A dict's arrays keep their keys. Those of a tuple are numbered, and one more than the model takes is labels."""
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Mapping) and is_array(item[1]):
        item = {**item[0], "labels": item[1]}
    leaves = {path: leaf for path, leaf in leaves_of(item).items() if leaf is not None and not is_text(leaf)}
    arrays = {}
    for number, (path, leaf) in enumerate(leaves.items()):
        if not is_array(leaf) and not isinstance(leaf, int | float):
            raise Error(f"it holds a value of type {type(leaf).__name__}, where arrays or tensors are expected")
        arrays["_".join(map(str, path)) if isinstance(item, Mapping) else f"arr_{number}"] = np.asarray(leaf)
    return arrays


def table_of_texts(items: SampleSet, limit: int | None) -> InputFile:
    """One row for each string."""
    rows = []
    for number, item in items.spread(None if items.is_in_memory else limit):
        if not is_text(item):
            raise Error(f"{items.name}[{number}]: it is no text, unlike the first sample")
        rows += [json.dumps({"text": text}) + "\n" for text in texts_in(item)]
    return InputFile.in_memory(f"{items.name}.jsonl", "".join(rows).encode())


def texts_in(item: Any) -> list[str]:
    texts = [item] if isinstance(item, str | bytes) else np.ravel(item).tolist()
    return [text.decode() if isinstance(text, bytes) else text for text in texts]
