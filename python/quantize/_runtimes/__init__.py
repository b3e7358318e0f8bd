"""Compilers that run a module. Each is imported when it is used."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .._arrays import TensorType, is_array, to_numpy
from .._errors import Error, UsageError, require, with_help
from .weights_file import check_pair

#: For each target, the extra that installs it.
EXTRAS = {"xla": "jax", "iree": "iree"}


class Function(ABC):
    """An entry point, which takes and gives flat lists of arrays."""

    inputs: list[TensorType]
    results: list[TensorType]

    @abstractmethod
    def __call__(self, *arrays: Any) -> list[Any]: ...

    def step(self, *arrays: Any) -> list[Any]:
        """A call that may use up the arguments which it updates, and whose results stay on the device."""
        return self(*arrays)

    def map(self, arrays: Sequence[Any], stacked: Sequence[int]) -> list[Any]:
        """One call for each index of the first axis of the arrays at the places `stacked`. Stacks the results."""
        calls = []
        for index in range(len(arrays[stacked[0]])):
            calls.append(self(*(array[index] if place in stacked else array for place, array in enumerate(arrays))))
        return [np.stack(results) for results in zip(*calls, strict=True)]

    def as_array(self, value: Any) -> Any:
        if any(kind.__name__ == "Tracer" for kind in type(value).__mro__):
            raise Error(with_help("JAX cannot trace a function that another runtime runs", 'use `compile("xla")`'))
        return to_numpy(value) if is_array(value) else np.asarray(value)

    def is_traced(self, array: Any) -> bool:
        return False

    def untraced(self) -> AbstractContextManager[object]:
        """In it, a call on NumPy's arrays runs at once, even if the caller is being traced."""
        return nullcontext()


class PerShapeFunction(Function):
    """It is compiled for each combination of sizes that its open axes are called with."""

    def __init__(self, inputs: list[TensorType], compile_for: Callable[[tuple[int, ...]], Function]) -> None:
        self.inputs, self.compiled_for = inputs, functools.cache(compile_for)

    def __call__(self, *arrays: Any) -> list[Any]:
        sizes: list[int] = []
        for array, wanted in zip(arrays, self.inputs, strict=True):
            sizes += [size for size, declared in zip(array.shape, wanted.shape, strict=True) if declared == "?"]
        return self.compiled_for(tuple(sizes))(*arrays)


class Program(Protocol):
    names: list[str]

    def function(self, name: str) -> Function: ...


def check_target(target: str) -> None:
    """Fails ahead of the work if the compiler is unknown or not installed."""
    if target not in EXTRAS:
        advice = "save a .tflite file for LiteRT" if target == "litert" else f"choose one of {', '.join(EXTRAS)}"
        raise UsageError(with_help(f"cannot compile for {target!r}", advice))
    require(f"_runtimes.{target}", EXTRAS[target], f"compiling for {target}")


def load(target: str, module: Path, weights: Path | None) -> Program:
    """`module` was written for `target`, and `weights` is its weights file."""
    if weights:
        check_pair(module, weights)
    program: Program = require(f"_runtimes.{target}", EXTRAS[target], f"compiling for {target}").load(module, weights)
    return program


def entry_point(names: list[str], name: str | None) -> str:
    if name is None:
        name = names[0] if len(names) == 1 else "main"
    if name not in names:
        raise Error(f"the module has no function `{name}`; its entry points are {', '.join(names)}")
    return name


def parse_type(text: str) -> TensorType:
    """Of MLIR's `tensor<1x?x8xf32>`."""
    *sizes, element = text.removeprefix("tensor<").removesuffix(">").replace("complex", "c").split("x")
    kind = element.rstrip("0123456789")
    names = {"f": "float", "bf": "bfloat", "i": "int", "si": "int", "ui": "uint"}
    special = {"i1": "bool", "c<f32>": "complex64", "c<f64>": "complex128"}
    if "*" in sizes or (kind not in names and element not in special):
        raise Error(f"a compiled function cannot take or give {text}")
    dtype = special.get(element) or names[kind] + element.removeprefix(kind)
    return TensorType((size if size == "?" else int(size) for size in sizes), dtype)
