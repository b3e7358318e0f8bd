"""Post-training quantization of JAX, PyTorch, TensorFlow and Hugging Face models, for XLA, IREE and LiteRT.

    result = quantize.quantize(model, calib=loader)
    fast = result.compile("xla")

Every flag of the command line is a keyword of the function of the same name. docs/python.md is the manual.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403


# The `quantize` command starts through this package, and should not wait for NumPy.
def __getattr__(name: str) -> object:
    if name.startswith("_") and name not in ("__all__", "__version__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    public = import_module("._public", __name__)
    if name not in public.__all__ and not name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(public, name)


def __dir__() -> list[str]:
    return sorted(import_module("._public", __name__).__all__)
