"""What `traced` needs of each framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Signature
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import TensorType, arrays_in, with_arrays
from .._interface import args_and_kwargs, argument_names
from .._readings import Arguments


@dataclass
class Tracing:
    """What a model is exported for."""

    #: With a `TensorType` for each array.
    arguments: Arguments
    #: For each size that may vary, the largest in the samples.
    largest: dict[str, int]
    #: Where the module goes, but for the suffix.
    stem: Path

    @property
    def types(self) -> list[TensorType]:
        return list(arrays_in(self.arguments).values())


class Framework(ABC):
    signature: Signature
    #: The arguments of a model that is traced already, and so takes no others.
    declared: Arguments | None = None
    #: Arguments that the model describes itself, for when there are no samples.
    example: Arguments | None = None

    @abstractmethod
    def run(self, arguments: Arguments) -> Any:
        """The float model's results on NumPy's arrays."""

    @abstractmethod
    def export(self, tracing: Tracing) -> tuple[Path, Any]:
        """Writes a module that takes the arrays in their order. Returns it, and the results with their types."""

    @staticmethod
    @abstractmethod
    def to_framework(array: Any, dtype: np.dtype[Any]) -> Any: ...

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """What the model is given for a sample of this type. NumPy's `float64` is rarely meant."""
        return np.dtype(np.float32) if dtype == np.float64 else dtype

    def names(self, arguments: Arguments) -> list[str]:
        return argument_names(self.signature, arguments)

    def call(self, function: Callable[..., Any], arguments: Arguments, arrays: Any) -> Any:
        """`function` on `arguments`, with these arrays in the places of theirs."""
        args, kwargs = args_and_kwargs(self.signature, with_arrays(arguments, arrays))
        return function(*args, **kwargs)
