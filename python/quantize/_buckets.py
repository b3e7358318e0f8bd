"""Pads an open length to one of a few, so that a function is compiled for those and not for each shape."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import TensorType, is_close
from ._errors import Error, log, summary_of
from ._runtimes import Function

ATTRIBUTE = "quantize.length_buckets"

#: The share by which padding may change a result. Sums in another order cost a hundredth of this.
TOLERANCE = 1e-4
#: The positions that are left to see when a compiled function is tried.
VISIBLE = 4

#: The place of an array among the arguments or the results, and one of its axes, counted from the end.
Axis = tuple[int, int]
Run = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class Buckets:
    """Of one open length. Zeros after its end do not change the float model's results, since a mask hides them."""

    lengths: tuple[int, ...]
    #: The place of the mask, whose last axis has the length.
    mask: int
    arguments: tuple[Axis, ...]
    results: tuple[Axis, ...]

    def padded(self, arrays: Sequence[Any], length: int, mode: Any = "constant") -> list[Any]:
        """The mask gets zeros in any `mode`."""
        arrays = list(arrays)
        for place, axis in self.arguments:
            widths = [(0, 0)] * arrays[place].ndim
            widths[axis] = (0, length - arrays[place].shape[axis])
            arrays[place] = np.pad(np.asarray(arrays[place]), widths, "constant" if place == self.mask else mode)
        return arrays

    def is_open_in(self, inputs: Sequence[TensorType]) -> bool:
        return all(place < len(inputs) and isinstance(inputs[place].shape[axis], str) for place, axis in self.arguments)

    def length_for(self, arrays: Sequence[Any]) -> int | None:
        """None if the call is to run as it is."""
        mask = np.asarray(arrays[self.mask])
        if any(arrays[place].shape[axis] != mask.shape[-1] for place, axis in self.arguments):
            return None
        # Attention that may see nothing sees everything.
        if not mask.size or not mask.any(-1).all():
            return None
        return next((length for length in self.lengths if length >= mask.shape[-1]), None)


def cropped(arrays: Sequence[Any], axes: Sequence[Axis], length: int) -> list[Any]:
    arrays = list(arrays)
    for place, axis in axes:
        arrays[place] = arrays[place][(..., slice(length), *[slice(None)] * (-1 - axis))]
    return arrays


def are_same(exact: Sequence[Any], found: Sequence[Any]) -> bool:
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(exact, found, strict=True)]
    return all(a.shape == b.shape and np.isfinite(b).all() and is_close(a, b, TOLERANCE) for a, b in pairs)


class Padder:
    """Runs the calls of one compiled function."""

    def __init__(self, buckets: Buckets, function: Function) -> None:
        self.buckets, self.function = buckets, function
        #: Whether the quantized function ignores padding too. None until a call has told.
        self.is_harmless: bool | None = None

    def call(self, run: Run, arrays: list[Any]) -> list[Any]:
        buckets, types = self.buckets, zip(arrays, self.function.inputs, strict=True)
        # `run` refuses a call that does not fit, and should name the shapes that were given.
        if self.is_harmless is False or not all(own.accepts(own_rows(array, own)) for array, own in types):
            return run(arrays)
        count, length = arrays[buckets.mask].shape[-1], buckets.length_for(arrays)
        if length is None or length == count:
            return run(arrays)
        if self.is_harmless is None:
            self.is_harmless = self.ignores_padding(run, arrays, length)
        if not self.is_harmless:
            return run(arrays)
        return cropped(run(buckets.padded(arrays, length)), buckets.results, count)

    def ignores_padding(self, run: Run, arrays: list[Any], length: int) -> bool | None:
        """A static range may clip the mask, and a dynamic scale may span the positions. Then their values show."""
        buckets, count = self.buckets, min(VISIBLE, arrays[self.buckets.mask].shape[-1])
        opening = cropped(arrays, buckets.arguments, count)
        opening[buckets.mask] = np.ones(opening[buckets.mask].shape, opening[buckets.mask].dtype)
        with_zeros, with_others = buckets.padded(opening, length), buckets.padded(arrays, length, "wrap")
        with_others[buckets.mask] = with_zeros[buckets.mask]
        # A call of zeros tells nothing.
        if all(map(np.array_equal, with_zeros, with_others)):
            return None
        with self.function.untraced():
            is_same = are_same(*(cropped(run(call), buckets.results, count) for call in (with_zeros, with_others)))
        if not is_same:
            log.info("padding would change the quantized model's results, so it is compiled for each length")
        return is_same


def own_rows(array: Any, wanted: TensorType) -> tuple[int, ...]:
    """Its shape with the module's number of rows."""
    shape: tuple[int, ...] = array.shape
    return (wanted.shape[0], *shape[1:]) if shape and wanted.shape and isinstance(wanted.shape[0], int) else shape


def to_attribute(buckets: Sequence[Buckets]) -> str:
    return json.dumps(list(map(dataclasses.asdict, buckets)), separators=(",", ":"))


def from_attribute(attribute: str | None) -> list[Buckets]:
    def axes(pairs: Any) -> tuple[Axis, ...]:
        return tuple((int(place), int(axis)) for place, axis in pairs)

    try:
        return [
            Buckets(tuple(map(int, own["lengths"])), int(own["mask"]), axes(own["arguments"]), axes(own["results"]))
            for own in json.loads(attribute or "[]")
        ]
    except (ValueError, TypeError, KeyError) as cause:
        raise Error(f"the module's `{ATTRIBUTE}` is damaged: {summary_of(cause)}") from None
