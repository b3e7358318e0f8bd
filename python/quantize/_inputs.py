"""Arrays, specs and tokenizers as the library takes them: in memory, in the place of files."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._arrays import is_array, is_float, to_numpy
from ._errors import Error, UsageError
from ._native import InputFile
from ._samples import is_path
from ._spec import json_of
from ._trees import leaves_of

#: How MLIR spells NumPy's types.
ELEMENTS = {
    "bool": "i1",
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
}

CHUNK_ELEMENTS = 1 << 18


def add_arrays(file: InputFile, group: str, arrays: Mapping[str, Any]) -> None:
    """Those of one sample, batch or checkpoint, which messages call `group`."""
    if not arrays:
        raise Error(f"{group}: it holds no arrays")
    for key, given in arrays.items():
        element, array = as_plain_numbers(given)
        if element is None:
            raise Error(f"{group}: `{key}` holds {array.dtype}, which is not plain numbers")
        file.add_array(group, key, element, array.shape, chunks_of(array))


def as_plain_numbers(given: Any) -> tuple[str | None, np.ndarray]:
    """`bfloat16` keeps its bits, since a checkpoint would double in size otherwise."""
    if str(given.dtype) == "torch.bfloat16":
        return "bf16", to_numpy(given.view(sys.modules["torch"].int16))
    array = to_numpy(given)
    if array.dtype.name == "bfloat16":
        return "bf16", array.view(np.int16)
    if is_float(array.dtype) and array.dtype.name not in ELEMENTS:
        array = array.astype(np.float32)
    return ELEMENTS.get(array.dtype.name), array


def chunks_of(array: np.ndarray) -> Iterator[bytes]:
    """In row-major order and this machine's byte order, however the array lies in memory."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    native = array.dtype.newbyteorder("=")
    for chunk in np.nditer(array, flags, op_dtypes=[native], order="C", buffersize=CHUNK_ELEMENTS):
        yield np.asarray(chunk).tobytes()


def as_numpy(element: str, shape: list[int], data: bytes) -> np.ndarray:
    """A result of the library. Integers of fewer than 8 bits take a byte."""
    dtypes = {spelled: name for name, spelled in ELEMENTS.items()}
    dtype = dtypes.get(element.removeprefix("s"), "uint8" if element.startswith("u") else "int8")
    return np.frombuffer(data, dtype).reshape(shape)


def file_of_arrays(name: str, groups: Iterable[tuple[str, Mapping[str, Any]]]) -> InputFile:
    file = InputFile.of_arrays(name)
    for group, arrays in groups:
        add_arrays(file, group, arrays)
    return file


def spec_file(spec: Any) -> InputFile:
    return InputFile.in_memory("spec.json", json_of(spec).encode())


def check_tokenizer(tokenizer: Any) -> Any:
    """Returns that of the package `tokenizers`, which one of `transformers` is built around."""
    inner = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(inner, "to_str"):
        raise UsageError(f"`tokenizer` is a path or a fast Hugging Face tokenizer, not {type(tokenizer).__name__}")
    return inner


def tokenizer_file(tokenizer: Any) -> InputFile:
    return InputFile.in_memory("tokenizer.json", check_tokenizer(tokenizer).to_str().encode())


def chat_template_file(tokenizer: Any) -> InputFile | None:
    """The template of a tokenizer of `transformers`, with the special tokens that it may name."""
    template = getattr(tokenizer, "chat_template", None)
    template = template.get("default") if isinstance(template, Mapping) else template
    if not template:
        return None
    settings = {**tokenizer.special_tokens_map, "chat_template": template}
    return InputFile.in_memory("tokenizer_config.json", json.dumps(settings, default=str).encode())


def labels_file(labels: Any) -> InputFile:
    try:
        array = labels if is_array(labels) else np.asarray(labels)
    except ValueError as cause:
        raise UsageError("`labels` must have the same length for every sample") from cause
    if 0 in array.shape:
        raise UsageError("`labels` is empty")
    return file_of_arrays("labels", [("labels", {"labels": array})])


def weights_file(weights: Any) -> InputFile:
    """A state dict, or nested dicts of parameters."""
    leaves = leaves_of(weights)
    if not isinstance(weights, Mapping) or not all(map(is_array, leaves.values())):
        raise UsageError("`weights` is a path or a dict of arrays")
    arrays = {".".join(map(str, path)): array for path, array in leaves.items()}
    return file_of_arrays("weights", [("weights", arrays)])


#: The options that are files on the command line, and may be objects in Python.
AS_FILE = {"spec": spec_file, "tokenizer": tokenizer_file, "labels": labels_file, "weights": weights_file}


def replace_objects(options: dict[str, Any]) -> None:
    if options.get("chat_template") is None and (template := chat_template_file(options.get("tokenizer"))):
        options["chat_template"] = template
    for name, as_file in AS_FILE.items():
        value = options.get(name)
        if value is not None and not is_path(value) and not isinstance(value, InputFile):
            options[name] = as_file(value)
