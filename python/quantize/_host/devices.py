"""Runs the library's StableHLO programs and its large products on JAX's default devices."""

import atexit
import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend
import numpy as np
from jaxlib.mlir import ir

from .. import _native
from .._errors import Error, with_help
from .._runtimes import modules, parse_type

#: A model has a few dozen kinds of stage, and one with open sizes has those for each shape.
MOST_EXECUTABLES = 1024
SMALL_FLOATS = {"f8E4M3FN": jax.numpy.float8_e4m3fn, "f8E5M2": jax.numpy.float8_e5m2}

# This must come before JAX's own clean-up, and so be registered after it.
atexit.register(_native.end_host_calls)


class Devices:
    def __init__(self) -> None:
        try:
            self.devices = jax.local_devices()
        except (AssertionError, RuntimeError) as cause:
            advice = "check JAX_PLATFORMS, and install JAX's plugin for your hardware, such as `jax[cuda13]`"
            raise Error(with_help(f"JAX has found no device. {cause}".strip(), advice)) from None
        self.compiled = functools.lru_cache(MOST_EXECUTABLES)(compiled)
        # The samples reach a stage together, and would each compile it.
        self.compiling = threading.Lock()

    def describe(self) -> tuple[str, int, int | None]:
        first = self.devices[0]
        return first.device_kind, len(self.devices), (first.memory_stats() or {}).get("bytes_limit")

    def upload(self, device: int, element: str, shape: Sequence[int], data: bytes) -> Any:
        dtype = SMALL_FLOATS.get(element) or parse_type(f"tensor<{element}>").dtype
        array = np.frombuffer(data, dtype).reshape(shape)
        with jax.enable_x64(True):
            return jax.device_put(array, self.devices[device])

    def download(self, array: Any) -> bytes:
        # `np.asarray` of the array itself would leave a copy in it for as long as it lives.
        return np.asarray(array.addressable_data(0)).tobytes()

    def load(self, text: str) -> str:
        return text

    def run(self, text: str, device: int, arguments: list[Any]) -> list[Any] | str:
        """The results, or why the program does not compile."""
        with self.compiling:
            executable = self.compiled(text, tuple(array.shape for array in arguments), self.devices[device])
        if isinstance(executable, str):
            return executable
        with jax.enable_x64(True):
            return list(executable.execute(arguments))

    def product(self, a: Any, b: Any, is_a_transposed: bool, is_b_transposed: bool, is_exact: bool) -> Any:
        summed = ((0 if is_a_transposed else 1,), (1 if is_b_transposed else 0,))
        precision = jax.lax.Precision.HIGHEST if is_exact else jax.lax.Precision.DEFAULT
        return jax.lax.dot_general(a, b, (summed, ((), ())), precision)

    def cholesky(self, matrix: Any) -> Any:
        return upper_factor(matrix)


@jax.jit
def upper_factor(matrix: Any) -> Any:
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T


def compiled(text: str, shapes: modules.Shapes, device: Any) -> Any:
    """An executable for arguments of these shapes, or why there is none."""
    options = jax.extend.backend.get_compile_options(1, 1, device_assignment=np.array([[device.id]]))
    # XLA would skip the rounding to a narrow float that is widened again.
    options.env_option_overrides = [("xla_allow_excess_precision", False)]
    try:
        return device.client.compile_and_load(with_static_shapes(text, shapes), [device], options)
    except (Error, ir.MLIRError, jax.errors.JaxRuntimeError) as cause:
        return f"XLA cannot compile it: {' '.join(str(cause).split())[:200]}"


def with_static_shapes(text: str, shapes: modules.Shapes) -> str:
    if "?" not in text and "shape_assertion" not in text:
        return text
    module = modules.parse(text.encode())
    main = modules.fix_shapes(module, modules.functions_of(module)["main"], shapes)
    if any("?" in str(result) for result in main.type.results):
        raise Error("the shape of a result depends on the data")
    return str(module)
