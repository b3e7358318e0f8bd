"""Reads a set of samples once, item by item, and keeps them as files that the library streams."""

import functools
import itertools
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import is_array, is_float, to_numpy, write_npz
from ._errors import Error, UsageError, with_help
from ._progress import Progress
from ._trees import map_leaves

#: A longer sequence of arrays is never taken for the inputs and labels of one batch.
MOST_PARTS = 8

#: Gives an item's arrays by their keys in a file, and the number of samples that they make.
Splitter = Callable[[Any], tuple[dict[str, np.ndarray], float]]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_one_batch(name: str, samples: object) -> bool:
    """An array holds rows, and so do `{"x": x}`, `(x, y)`, and the `[x, y]` that a data loader gives."""
    if not isinstance(samples, tuple | list):
        return is_array(samples) or isinstance(samples, Mapping)
    if not 1 < len(samples) <= MOST_PARTS or not all(map(is_array, samples)):
        return False
    arrays = list(map(to_numpy, samples))
    if len({array.shape[:1] for array in arrays}) > 1:
        return False
    if len({(array.ndim, is_float(array.dtype)) for array in arrays}) > 1:
        return True
    if isinstance(samples, list):
        return False
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        return True
    # `(ids, mask)` and what `x.split(32)` gives look the same.
    message = f"`{name}` is a tuple of {len(arrays)} like arrays, which may be one batch or {len(arrays)}"
    raise UsageError(with_help(message, f"pass `[{name}]` if they are one call's, or else `list({name})`"))


class SampleSet:
    """What was given as `calib` or `eval`."""

    def __init__(self, name: str, samples: Any) -> None:
        self.name = name
        if is_one_batch(name, samples):
            samples = [samples]
        #: `limit` can then be spread over all of them, as it is over files.
        self.is_in_memory = isinstance(samples, list | tuple)
        self.count = length_of(samples)
        if not hasattr(samples, "__iter__") and not hasattr(samples, "__getitem__"):
            advice = "call it, and pass what it returns" if callable(samples) else "pass a list or a data loader"
            raise UsageError(with_help(f"`{name}` cannot be iterated over: it is {type(samples).__name__}", advice))
        self.rest: Iterator[Any] = iter(samples)

    @functools.cached_property
    def first(self) -> Any:
        """It is read only when it is needed, since two sets may draw on one iterator."""
        for item in self.rest:
            return item
        raise Error(with_help(f"`{self.name}` holds no samples", "a generator can be read only once"))

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain([self.first], self.rest)

    def write(self, folder: Path, split: Splitter, limit: int | None, progress: Progress) -> Path:
        """One file for each item. A loader may be endless, so it is read only as far as `limit` samples."""
        folder.mkdir()
        samples = 0.0
        for number, item in enumerate(self):
            try:
                arrays, own = split(as_numpy(item))
            except Error as error:
                raise Error(f"{self.name}[{number}]: {error}") from None
            write_npz(folder / f"{number}.npz", arrays)
            progress.show("Reading samples", number + 1, self.count if number < self.count else 0)
            samples += own
            if limit is not None and not self.is_in_memory and samples >= int(limit):
                break
        return folder


def length_of(samples: Any) -> int:
    """0 if it is unknown."""
    try:
        return len(samples)
    except (TypeError, NotImplementedError):
        return 0


def as_numpy(item: Any) -> Any:
    """`item` with NumPy's arrays for its tensors, and for its lists of numbers."""
    if isinstance(item, list) and holds_only_numbers(item):
        try:
            return np.asarray(item)
        except ValueError:
            raise Error(with_help("the rows of a batch differ in length", "pad them to one length")) from None
    if isinstance(item, Mapping):
        return {key: as_numpy(value) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)(map(as_numpy, item))
    return map_leaves(lambda _, leaf: to_numpy(leaf) if is_array(leaf) else leaf, item)


def holds_only_numbers(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(holds_only_numbers, value))
    return isinstance(value, numbers.Number)


def is_text(value: object) -> bool:
    """A string, or a batch of them."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "OSU"
    if isinstance(value, str | bytes):
        return True
    return isinstance(value, Sequence) and bool(value) and all(isinstance(own, str | bytes) for own in value)
