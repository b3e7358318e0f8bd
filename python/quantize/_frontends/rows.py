"""Finds out, by running the float model, whether the first axis of a sample is a batch of independent rows."""

import itertools
from typing import Any

import numpy as np

from .._arrays import arrays_in, is_close, is_float, map_arrays, to_numpy, with_arrays
from .._readings import Arguments
from .framework import Framework

TRIED_ROWS = 3
MOST_ROWS = 64


def places_with_rows(arrays: list[np.ndarray]) -> list[int]:
    """Those whose first axis is that of the array of highest rank."""
    rows = max((array.shape for array in arrays), key=len, default=())[:1]
    return [place for place, array in enumerate(arrays) if rows > (0,) and array.shape[:1] == rows]


def are_independent(model: Framework, arguments: Arguments) -> bool:
    """Whether a few rows give the same results together and one by one."""
    arrays = list(arrays_in(arguments).values())
    places = places_with_rows(arrays)
    if not places:
        return False
    for place in places:
        arrays[place] = rows_to_try(arrays[place])
    count = len(arrays[places[0]])

    def results_of(rows: slice) -> list[np.ndarray]:
        chosen = [array[rows] if place in places else array for place, array in enumerate(arrays)]
        return flat(model.run(with_arrays(arguments, chosen)))

    # A model that cannot run on so few rows needs its batches as they are.
    try:
        together = results_of(slice(count))
        apart = [results_of(slice(row, row + 1)) for row in range(count)]
        return all(is_made_of(whole, parts, arguments) for whole, *parts in zip(together, *apart, strict=True))
    except Exception:
        return False


def first_of(arguments: Arguments) -> Arguments:
    """A whole data set may come as one batch, and is too much for a trial."""
    arrays = list(arrays_in(arguments).values())
    places = places_with_rows(arrays)
    heads = (array[:MOST_ROWS] if place in places else array for place, array in enumerate(arrays))
    first: Arguments = with_arrays(arguments, heads)
    return first


def rows_to_try(array: np.ndarray) -> np.ndarray:
    head = array[:TRIED_ROWS]
    # A lone row gets another, made of values that the model is known to take.
    if len(head) == 1:
        head = np.concatenate([head, np.flip(head)])
    # Rows that are alike, as those of an `example` of zeros, would hide a model that mixes them.
    if is_float(head.dtype) and (head == head[:1]).all():
        head = (head + np.random.default_rng(0).random(head.shape)).astype(head.dtype)
    return head


def is_one_row(model: Framework, arguments: Arguments, results: Any) -> bool:
    """Whether these arguments, which give `results`, lack a batch axis that the model takes just as well."""
    batch = as_batch(arguments)
    if not are_independent(model, batch):
        return False
    pairs = itertools.zip_longest(flat(model.run(batch)), flat(results), fillvalue=np.empty(0))
    return all(whole.shape[1:] == row.shape and is_made_of(whole, [row], arguments) for whole, row in pairs)


def as_batch(arguments: Arguments) -> Arguments:
    batch: Arguments = map_arrays(lambda array: array[None], arguments)
    return batch


def flat(results: Any) -> list[np.ndarray]:
    return [to_numpy(own) for own in arrays_in(results).values()]


def is_made_of(whole: np.ndarray, rows: list[np.ndarray], arguments: Arguments) -> bool:
    if whole.shape[:1] != (len(rows),) or any(row.size * len(rows) != whole.size for row in rows):
        return False
    joined = np.stack(rows).reshape(whole.shape)
    if not is_float(whole.dtype):
        return bool(np.array_equal(whole, joined))
    # Sums are taken in another order, which matters more to a model of 16 bits.
    is_narrow = any(is_float(own.dtype) and own.itemsize < 4 for own in [whole, *arrays_in(arguments).values()])
    return is_close(whole, joined, 0.02 if is_narrow else 0.001)
