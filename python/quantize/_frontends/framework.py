"""What `traced` needs of each framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from inspect import Signature
from typing import Any

import numpy as np

from .._arrays import TensorType, arrays_in, is_float, map_arrays, to_numpy, with_arrays
from .._errors import Error, with_help
from .._interface import args_and_kwargs, argument_names
from .._readings import Arguments
from .agreement import LayerRecord


@dataclass
class Tracing:
    """What a model is exported for."""

    #: With a `TensorType` for each array.
    arguments: Arguments
    #: For each size that may vary, the largest in the samples.
    largest: dict[str, int]
    #: A few calls that fit these types, from the samples if there are any.
    calls: list[Arguments]
    #: The largest magnitude among the integers of all samples.
    largest_integer: int

    @property
    def types(self) -> list[TensorType]:
        return list(arrays_in(self.arguments).values())


@dataclass
class Export:
    #: As MLIR text or bytecode.
    module: bytes
    #: The model's results, with a `TensorType` for each array.
    results: Any
    #: The places of the arrays that the model changes in place. The module gives their new values after the results.
    updated: list[int] = field(default_factory=list)
    #: The places of the token ids that the model refuses if they are negative.
    never_negative: list[int] = field(default_factory=list)
    #: For each open size that has a bound, the most that the module takes.
    most: dict[str, int] = field(default_factory=dict)


@dataclass
class Perturbation:
    """Noise that stands for another way of rounding."""

    #: Of each value.
    share: float
    seed: int

    def of(self, arguments: Arguments) -> Arguments:
        random = np.random.default_rng(self.seed)

        def disturbed(array: np.ndarray) -> np.ndarray:
            if not is_float(array.dtype):
                return array
            return np.asarray(array * (1 + self.share * random.normal(size=array.shape))).astype(array.dtype)

        perturbed: Arguments = map_arrays(disturbed, arguments)
        return perturbed


class Framework(ABC):
    signature: Signature
    #: The arguments of a model that is traced already, and so takes no others.
    declared: Arguments | None = None
    #: Arguments that the model describes itself, for when there are no samples.
    example: Arguments | None = None
    #: Whether it is known to compute in 16 bits, or on a device whose products may.
    rounds_coarsely = False
    #: Whether the same call may give other results, although the model has no state.
    draws_random_numbers = False
    #: The attributes of the model that `run_in_turn` has seen change.
    changed_attributes: Sequence[str] = ()

    @abstractmethod
    def run(self, arguments: Arguments) -> Any:
        """The float model's results on NumPy's arrays."""

    @abstractmethod
    def export(self, tracing: Tracing) -> Export:
        """A module that takes the arrays in their order."""

    @staticmethod
    @abstractmethod
    def to_framework(array: Any, dtype: np.dtype[Any]) -> Any: ...

    def run_in_turn(self, calls: list[Arguments]) -> list[list[np.ndarray]]:
        """The arrays that each call gives, if the model may keep state from one to the next."""
        return [list(map(to_numpy, arrays_in(self.run(call)).values())) for call in calls]

    def run_perturbed(self, arguments: Arguments, perturbation: Perturbation) -> Any:
        return self.run(perturbation.of(arguments))

    def with_layer_record(self) -> "tuple[Framework, LayerRecord] | None":
        """The model with the arrays of the record as its results. None if its layers cannot be watched."""
        return None

    def may_be_by_position(self, arguments: Arguments) -> bool:
        """False if an element of a tuple is likelier to be labels than the parameter that it would fill."""
        return True

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """What the model is given for a sample of this type. NumPy's `float64` is rarely meant."""
        return np.dtype(np.float32) if dtype == np.float64 else dtype

    def names(self, arguments: Arguments) -> list[str]:
        return argument_names(self.signature, arguments)

    def call(self, function: Callable[..., Any], arguments: Arguments, arrays: Any) -> Any:
        """`function` on `arguments`, with these arrays in the places of theirs."""
        args, kwargs = args_and_kwargs(self.signature, with_arrays(arguments, arrays))
        return function(*args, **kwargs)


def changes_state(what: str) -> Error:
    message = f"the model changes {what} in each call, and a module keeps nothing between calls"
    return Error(with_help(message, "pass any state as arguments and results"))
