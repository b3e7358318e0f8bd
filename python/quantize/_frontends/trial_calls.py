"""Keeps a few calls out of the samples, on which the export is compared with the model."""

import numpy as np

from .._arrays import TensorType, arrays_in, is_float, with_arrays
from .._readings import Arguments

#: The rows of a call whose batch has any size.
OPEN_ROWS = 2


class TrialCalls:
    """Both ends of the first item and the end of the last, which differ the most in data that is sorted or padded."""

    def __init__(self) -> None:
        self.first: list[list[np.ndarray]] = []
        self.last: list[list[np.ndarray]] = []
        #: The largest magnitude among all integers in the samples.
        self.largest_integer = 0

    def observe(self, arrays: list[np.ndarray], rows: dict[int, int]) -> None:
        """`rows` has the length that a call takes of each array whose first axis is a batch."""
        for array in arrays:
            if array.dtype.kind in "iu" and array.size:
                self.largest_integer = max(self.largest_integer, int(array.max()), -int(array.min()))
        if any(len(arrays[place]) == 0 for place in rows):
            return
        tail = rows_of(arrays, rows, from_end=True)
        if self.first:
            self.last = [tail]
        elif any(len(arrays[place]) > count for place, count in rows.items()):
            self.first = [rows_of(arrays, rows, from_end=False), tail]
        else:
            self.first = [tail]

    def for_export(self, types: Arguments, example: Arguments | None) -> list[Arguments]:
        """Those that fit the `types` of the export. Without any, a call is made of `example`, or else of the types."""
        wanted: list[TensorType] = list(arrays_in(types).values())
        calls = [arrays for arrays in self.first + self.last if all(map(fits, wanted, arrays))]
        if not calls:
            examples = list(arrays_in(example).values()) if example else [None] * len(wanted)
            calls = [list(map(stand_in, wanted, examples))]
        return [with_arrays(types, map(as_type, wanted, arrays)) for arrays in calls]


def rows_of(arrays: list[np.ndarray], rows: dict[int, int], from_end: bool) -> list[np.ndarray]:
    """Copies, since a loader may fill the same memory again. Too few rows are repeated."""
    call = []
    for place, array in enumerate(arrays):
        if place in rows:
            start = -rows[place] if from_end else 0
            call.append(array.take(range(start, start + rows[place]), axis=0, mode="wrap"))
        else:
            call.append(array.copy())
    return call


def fits(wanted: TensorType, array: np.ndarray) -> bool:
    return wanted.accepts(array.shape)


def as_type(wanted: TensorType, array: np.ndarray) -> np.ndarray:
    return array.astype(wanted.dtype, copy=False)


def stand_in(wanted: TensorType, example: np.ndarray | None) -> np.ndarray:
    """Floats that are all the same, as an example's zeros are, would hide most faults."""
    shape = [size if isinstance(size, int) else OPEN_ROWS for size in wanted.shape]
    array = np.ones(shape) if example is None else example
    if not fits(wanted, array):
        array = array.take(range(shape[0]), axis=0, mode="wrap")
    if is_float(wanted.dtype) and array.size > 1 and (array == array.flat[0]).all():
        return np.asarray(array + np.random.default_rng(0).random(array.shape))
    return array
