"""The tensors of every framework as NumPy's, and their types."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ._trees import TreePath, leaves_of, map_leaves

#: A name stands for a size that may vary. Axes with the same name vary together.
Size = int | str


class TensorType:
    """What stands for an array in a tree of arguments or results."""

    def __init__(self, shape: Iterable[Size], dtype: Any) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)

    @staticmethod
    def of(array: Any) -> "TensorType":
        return TensorType(TensorType.sizes(array.shape), array.dtype)

    @staticmethod
    def sizes(shape: Iterable[Any]) -> list[Size]:
        """A symbolic size, of JAX or of PyTorch, goes by its name."""
        return [size if isinstance(size, int) else str(size) for size in shape]

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if len(shape) != len(self.shape):
            return False
        return all(isinstance(own, str) or own == size for own, size in zip(self.shape, shape, strict=True))

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_float(dtype: np.dtype[Any]) -> bool:
    """`bfloat16` and the like too."""
    return "float" in dtype.name


def is_close(exact: np.ndarray, found: np.ndarray, tolerance: float) -> bool:
    """Whether the error is at most that share of the whole. What is not finite counts as zero."""
    exact, found = (np.nan_to_num(own.astype(np.float64), posinf=0, neginf=0) for own in (exact, found))
    return bool(np.linalg.norm(exact - found) <= tolerance * np.linalg.norm(exact))


def to_numpy(array: Any) -> np.ndarray:
    if not hasattr(array, "detach"):
        return np.asarray(array)
    tensor = array.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":
        return np.asarray(tensor.float().numpy())
    return np.asarray(tensor.numpy())


def arrays_in(tree: Any) -> dict[TreePath, Any]:
    """Its arrays, or the types that stand for them."""
    return {path: leaf for path, leaf in leaves_of(tree).items() if is_array(leaf)}


def with_arrays(tree: Any, arrays: Iterable[Any]) -> Any:
    """`tree` with these in the places of its own arrays."""
    remaining = iter(arrays)
    return map_leaves(lambda _, leaf: next(remaining) if is_array(leaf) else leaf, tree)


def map_arrays(function: Any, tree: Any) -> Any:
    return map_leaves(lambda _, leaf: function(leaf) if is_array(leaf) else leaf, tree)
