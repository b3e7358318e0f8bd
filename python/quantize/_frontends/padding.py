"""Finds out, by running the float model, whether a mask lets an open length be padded without a trace."""

import dataclasses
from typing import Any

import numpy as np

from .._arrays import arrays_in, is_float, with_arrays
from .._buckets import ATTRIBUTE, Axis, Buckets, are_same, cropped, to_attribute
from .._errors import log
from . import rows
from .framework import Export, Framework, Tracing

SHORTEST = 16
#: Buckets go up to this, or on to the longest sample. Each costs a run of the float model.
LONGEST = 512

BYTECODE = b"ML\xefR"


def buckets_of(model: Framework, tracing: Tracing, export: Export, batched: list[int]) -> list[Buckets]:
    """`batched` has the places of the arrays whose first axis counts independent rows."""
    if export.updated:
        return []
    masks: dict[str, int] = {}
    for place, (name, own) in enumerate(zip(model.names(tracing.arguments), tracing.types, strict=True)):
        if "mask" in name and len(own.shape) == 2 and isinstance(size := own.shape[1], str):
            masks.setdefault(size, place)

    found = []
    for size, mask in masks.items():
        axes = [
            (place, axis - len(own.shape))
            for place, own in enumerate(tracing.types)
            for axis in range(len(own.shape))
            if own.shape[axis] == size
        ]
        trial = Trial(model, tracing, batched, Buckets((), mask, tuple(axes), ()))
        if buckets := trial.buckets(candidates(tracing.largest.get(size, 0), export.most.get(size))):
            log.info(f"the mask hides padding, so the model is compiled for the lengths {list(buckets.lengths)}")
            found.append(buckets)
    return found


def with_buckets(module: bytes, buckets: list[Buckets]) -> bytes:
    """So that a saved module has them too. TensorFlow's is text, and may come without JAX's MLIR."""
    if not module.startswith(BYTECODE):
        return module
    from .._runtimes import modules

    return modules.with_attribute(module, ATTRIBUTE, to_attribute(buckets))


def candidates(largest: int, most: int | None) -> list[int]:
    """Powers of two. The export may not take more than `most`."""
    lengths = [SHORTEST]
    while lengths[-1] < max(LONGEST, largest):
        lengths.append(2 * lengths[-1])
    return lengths if most is None else sorted({min(length, most) for length in lengths})


class Trial:
    """On the shortest row at hand, without its own padding, which might hide what reaches across the end."""

    def __init__(self, model: Framework, tracing: Tracing, batched: list[int], untried: Buckets) -> None:
        self.model, self.template, self.untried = model, tracing.arguments, untried
        calls = []
        for call in tracing.calls:
            arrays = [own[:1] if place in batched else own for place, own in enumerate(arrays_in(call).values())]
            visible = np.flatnonzero(arrays[untried.mask].any(0))
            if visible.size:
                calls.append(cropped(arrays, untried.arguments, int(visible[-1]) + 1))
        self.arrays = min(calls, key=lambda arrays: arrays[untried.mask].shape[-1], default=None)

    def buckets(self, lengths: list[int]) -> Buckets | None:
        """None if padding shows, or if that cannot be told."""
        exact = None if self.arrays is None else self.results_of(self.arrays)
        # A class's index may stay the same although its score does not.
        if self.arrays is None or exact is None or not all(is_float(result.dtype) for result in exact):
            return None
        count = self.arrays[self.untried.mask].shape[-1]
        buckets = None
        for number, length in enumerate(lengths):
            if length <= count:
                continue
            found = self.results_of(self.untried.padded(self.arrays, length))
            # The model has no more positions.
            if found is None:
                break
            axes = grown_axes(exact, found, count, length)
            if not are_same(exact, cropped(found, axes, count)):
                return None
            buckets = dataclasses.replace(self.untried, lengths=tuple(lengths[: number + 1]), results=axes)
        return buckets

    def results_of(self, arrays: list[Any]) -> list[np.ndarray] | None:
        try:
            results = rows.flat(self.model.run(with_arrays(self.template, arrays)))
        except MemoryError:
            raise
        except Exception:
            return None
        return results if all(np.isfinite(result).all() for result in results) else None


def grown_axes(exact: list[np.ndarray], found: list[np.ndarray], count: int, length: int) -> tuple[Axis, ...]:
    """Those of the results that have grown as the arguments have, from `count` to `length`."""
    axes = []
    for place, (short, long) in enumerate(zip(exact, found, strict=True)):
        for axis in range(-min(short.ndim, long.ndim), 0):
            if (short.shape[axis], long.shape[axis]) == (count, length):
                axes.append((place, axis))
    return tuple(axes)
