"""How far an export's results may lie from the model's own, and the record of layers that tells where they part."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._arrays import arrays_in

#: As a share of a result's norm. Sums in another order cost a deep network of `float32` a hundredth of this.
TOLERANCE = 0.003
#: For a model that computes in 16 bits, where the two sides round in other places.
COARSE_TOLERANCE = 0.1

#: Equal values from here up are taken for masks, which would hide an error in all others.
LEAST_MASK = 1e4

#: A place in the model, as a message names it, and the number of the array among those that pass there.
Point = tuple[str, int]


def is_discrete(array: np.ndarray) -> bool:
    return array.dtype.kind in "iub"


def error_of(exact: np.ndarray, found: np.ndarray) -> float:
    """The share of the integers that differ, or the error's share of the norm where `exact` is finite."""
    if exact.shape != found.shape:
        return np.inf
    if is_discrete(exact):
        return float(np.mean(exact != found)) if exact.size else 0.0
    wide = np.complex128 if exact.dtype.kind == "c" else np.float64
    exact, found = exact.astype(wide), found.astype(wide)
    counts = np.isfinite(exact) & ~((exact == found) & (abs(exact) >= LEAST_MASK))
    if not np.isfinite(found[counts]).all():
        return np.inf
    noise, signal = np.linalg.norm(exact[counts] - found[counts]), np.linalg.norm(exact[counts])
    return float(noise / max(signal, np.finfo(np.float32).tiny))


def agrees(exact: np.ndarray, found: np.ndarray, is_coarse: bool = False) -> bool:
    if not is_discrete(exact):
        return error_of(exact, found) <= (COARSE_TOLERANCE if is_coarse else TOLERANCE)
    # In 16 bits the largest scores often tie, and then the indices that are chosen say nothing.
    return exact.shape == found.shape and (is_coarse or error_of(exact, found) == 0)


def describe_difference(exact: np.ndarray, found: np.ndarray) -> str:
    if exact.shape != found.shape:
        return f"has the shape {found.shape} in place of {exact.shape}"
    error = error_of(exact, found)
    if is_discrete(exact):
        return f"differs in {round(error * exact.size)} of its {exact.size} values"
    if error == np.inf:
        return "is not finite where the model's is"
    return f"is off by {error:.1%}" if error < 10 else "is off by many times its size"


class LayerRecord:
    """The arrays that go into and come out of each layer during one call, in the order in which they are ready."""

    def __init__(self, copy: Callable[[Any], Any] = lambda array: array) -> None:
        """`copy` keeps an array from what a later layer does to it in place."""
        self.copy = copy
        self.clear()

    def clear(self) -> None:
        self.arrays: dict[Point, Any] = {}
        self.counts: Counter[str] = Counter()
        self.open_layers: list[str] = []

    @contextmanager
    def layer(self, path: str, kind: type, inputs: Any) -> Iterator[Callable[[Any], None]]:
        """Around a layer's call. It gives what records the outputs. The model itself has an empty `path`."""
        name = f"the layer `{path}` ({kind.__name__})" if path else f"the model's own code ({kind.__name__})"
        if self.open_layers:
            self.add(f"{self.open_layers[-1]}, ahead of `{path}`", inputs)
        self.open_layers.append(name)
        try:
            yield lambda outputs: self.add(name, outputs)
        finally:
            self.open_layers.pop()

    def add(self, place: str, tree: Any) -> None:
        for array in arrays_in(tree).values():
            self.arrays[place, self.counts[place]] = self.copy(array)
            self.counts[place] += 1


def first_difference(
    exact: Mapping[Point, np.ndarray], found: Mapping[Point, np.ndarray], is_coarse: bool = False
) -> str | None:
    """A line for a message. Only the points that both records have are compared."""
    for point, array in exact.items():
        if point in found and not agrees(array, found[point], is_coarse):
            return f"the first difference arises in {point[0]}"
    return None
