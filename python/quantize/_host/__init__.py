"""JAX's devices and Ray's workers, as the library's jobs call them from their own threads.

`src/execute/host.rs` says what each method does. None of them knows anything of quantization.
"""

import importlib.util

from .._errors import Error, summary_of


def has_package(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def describe(subject: str, cause: BaseException) -> str:
    """The job's error for an exception in a call of `subject`."""
    return str(cause) if isinstance(cause, Error) else f"{subject} failed: {summary_of(cause)}"
