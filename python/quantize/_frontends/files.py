"""A model that is exported already. The library binds the samples to its arguments, as it does those of any file."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import is_array
from .._errors import Error, UsageError, with_help
from .._samples import SampleSet, is_path, is_text
from .._trees import leaves_of
from .._workspace import writing
from . import SAMPLE_OPTIONS, Request, Source


def paths_of(model: Any) -> list[Any]:
    """Empty unless `model` is a path, or one for each entry point."""
    paths = list(model) if isinstance(model, list | tuple) else [model]
    return paths if all(map(is_path, paths)) else []


def prepare(paths: list[Any], request: Request) -> Source:
    request.export.allow_only((), "a model that is exported already")
    if any(isinstance(path, str) and "\n" in path for path in paths):
        raise UsageError(with_help("`model` is text of several lines", "write the module to a file, and pass its path"))
    for name in SAMPLE_OPTIONS:
        samples: Any = request.options.get(name)
        if is_by_entry(samples):
            request.options[name] = {entry: path_of(f"{name}.{entry}", own, request) for entry, own in samples.items()}
        elif samples is not None:
            request.options[name] = path_of(name, samples, request)
    return Source(paths)


def is_by_entry(samples: Any) -> bool:
    """`{"image": loader, "text": "captions.npz"}`, and not one batch such as `{"x": x}`."""
    return isinstance(samples, Mapping) and not any(map(is_array, samples.values()))


def path_of(name: str, samples: Any, request: Request) -> Any:
    if is_path(samples):
        return samples
    items, place = SampleSet(name, samples), request.workspace.folder / re.sub(r"[^\w.-]", "_", name)
    if not is_text(items.first):
        limit = request.options.get("limit")
        return items.write(place, lambda item, _: (arrays_by_key(item), 1), limit, request.progress)
    if request.options.get("tokenizer") is None:
        advice = "pass `tokenizer` with them; for files, pass the path of their folder"
        raise UsageError(with_help(f"`{name}` holds strings", advice))
    return write_texts(items, place.with_name(f"{place.name}.jsonl"), request)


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


def write_texts(items: SampleSet, path: Path, request: Request) -> Path:
    """One row of a table for each string."""
    with path.open("w", encoding="utf-8") as file:
        for number, item in items.spread(None if items.is_in_memory else request.options.get("limit")):
            if not is_text(item):
                raise Error(f"{items.name}[{number}]: it is no text, unlike the first sample")
            with writing(path):
                file.writelines(json.dumps({"text": text}) + "\n" for text in texts_in(item))
    return path


def texts_in(item: Any) -> list[str]:
    texts = [item] if isinstance(item, str | bytes) else np.ravel(item).tolist()
    return [text.decode() if isinstance(text, bytes) else text for text in texts]
