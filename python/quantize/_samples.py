"""Reads a set of samples once, item by item, for the library to keep."""

import functools
import itertools
import math
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import is_array, is_float, to_numpy
from ._errors import Error, UsageError, with_help
from ._progress import Progress
from ._trees import map_leaves

#: A longer sequence of arrays is never taken for the inputs and labels of one batch.
MOST_PARTS = 8


@dataclass
class Share:
    """How much of one item is kept, for `limit` to spread over all."""

    samples: int
    #: The item's position. It shifts the rows that are kept, since the batches may all have one pattern.
    shift: int

    def rows(self, count: int, rows_per_sample: int) -> np.ndarray:
        """Which of `count` rows."""
        kept = min(count, self.samples * rows_per_sample)
        return np.sort((np.arange(kept) * count // max(kept, 1) + self.shift) % max(count, 1))


#: Gives an item's arrays by their keys, and the number of samples that they make. It may keep only a share.
Splitter = Callable[[Any, Share | None], tuple[dict[str, np.ndarray], float]]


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
        self.samples = samples
        # Such a data set ends at its length, and need not raise IndexError.
        self.is_indexed = not hasattr(samples, "__iter__") and hasattr(samples, "__len__")
        self.rest: Iterator[Any] = map(samples.__getitem__, range(self.count)) if self.is_indexed else iter(samples)

    @functools.cached_property
    def first(self) -> Any:
        """It is read only when it is needed, since two sets may draw on one iterator."""
        for item in self.rest:
            return item
        raise Error(with_help(f"`{self.name}` holds no samples", "a generator can be read only once"))

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain([self.first], self.rest)

    @property
    def can_spread(self) -> bool:
        """Without a length it may be endless. The first items of a shuffled loader are a fair choice as they come."""
        return self.count > 0 and not is_shuffled(self.samples)

    def spread(self, most: int | None) -> Iterator[tuple[int, Any]]:
        """At most so many items with their positions: evenly spaced if that can be done, and else the first."""
        if most is None or int(most) >= self.count > 0:
            return enumerate(self)
        if not self.can_spread:
            return enumerate(itertools.islice(self, int(most)))
        positions = [step * self.count // int(most) for step in range(int(most))]
        return zip(positions, itertools.chain([self.first], self.later_items(positions[1:])), strict=False)

    def later_items(self, positions: list[int]) -> Iterator[Any]:
        """Where the others need not be made, they are not: each may take images to decode."""
        samples, wanted = self.samples, set(positions)
        if self.is_indexed:
            return map(samples.__getitem__, positions)
        if is_plain_loader(samples):
            batches = (indices for position, indices in enumerate(samples.batch_sampler) if position in wanted)
            return (samples.collate_fn(fetch(samples.dataset, indices)) for indices in batches)
        return (item for position, item in enumerate(self.rest, 1) if position in wanted)

    def read(
        self, split: Splitter, limit: int | None, progress: Progress
    ) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        """The name and the arrays of each item that is needed. The library then spreads `limit` over their rows."""

        def split_item(position: int, item: Any, share: Share | None) -> tuple[dict[str, np.ndarray], float]:
            try:
                return split(as_numpy(item), share)
            except Error as error:
                raise Error(f"{self.name}[{position}]: {error}") from None

        limit = None if limit is None or self.is_in_memory else int(limit)
        most_items, samples_each = None, None
        if limit and self.can_spread:
            # Several items may be needed to fill one batch of the module.
            most_items = math.ceil(limit / (min(split_item(0, self.first, None)[1], 1) or 1))
            # The last item may be short.
            samples_each = 1 if most_items < self.count else math.ceil(limit / max(self.count - 1, 1))
        item_count = min(self.count, most_items or self.count)

        samples = 0.0
        for done, (position, item) in enumerate(self.spread(most_items), 1):
            arrays, count = split_item(position, item, Share(samples_each, position) if samples_each else None)
            yield f"{self.name}[{position}]", arrays
            progress.show("Reading samples", done, item_count if done <= item_count else 0)
            samples += count
            if limit and not self.can_spread and samples >= limit:
                break


def as_sample_set(name: str, samples: Any) -> SampleSet:
    """A frontend may have looked at the first item already."""
    return samples if isinstance(samples, SampleSet) else SampleSet(name, samples)


def is_plain_loader(samples: Any) -> bool:
    """A `DataLoader` of PyTorch whose batches can be made without it, from the indices of its sampler."""
    data = sys.modules.get("torch.utils.data")
    if data is None or getattr(type(samples), "__iter__", None) is not data.DataLoader.__iter__:
        return False
    has_indices = samples.batch_sampler is not None and not isinstance(samples.dataset, data.IterableDataset)
    return has_indices and samples.worker_init_fn is None


def is_shuffled(samples: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(getattr(samples, "sampler", None), data.RandomSampler)


def fetch(dataset: Any, indices: list[int]) -> Any:
    """As a `DataLoader` does."""
    fetch_all = getattr(dataset, "__getitems__", None)
    return fetch_all(indices) if fetch_all else [dataset[index] for index in indices]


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
