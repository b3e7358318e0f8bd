"""What the package raises, warns of and logs."""

import importlib
import logging
import sys
import warnings
from contextvars import ContextVar
from pathlib import Path
from types import FrameType, ModuleType

log = logging.getLogger("quantize")

#: Whether the user has typed the options as flags.
is_command_line = ContextVar("is_command_line", default=False)


class Error(Exception):
    """The model, the samples or a file do not suit. The message says why, and what to do."""

    __module__ = "quantize"


class UsageError(Error, ValueError):
    """An option is unknown, has a bad value, or does not go with another."""

    __module__ = "quantize"


class InternalError(Error):
    """A fault in quantize itself."""

    __module__ = "quantize"


class QuantizeWarning(UserWarning):
    """Something may have spoiled the result, or an option had no effect."""

    __module__ = "quantize"


class AccuracyWarning(QuantizeWarning):
    """The result misses its target or is unfit for use. The command line exits with 3 then."""

    __module__ = "quantize"


def with_help(message: str, advice: str) -> str:
    return f"{message}\n  help: {advice}"


def option_name(keyword: str) -> str:
    """As the user spells it."""
    return "--" + keyword.replace("_", "-") if is_command_line.get() else f"`{keyword}`"


def is_on(name: str, switch: object) -> bool:
    """Python would take `"no"` for yes."""
    if switch not in (True, False, None):
        raise UsageError(f"`{name}` is True or False, not {switch!r}")
    return bool(switch)


def summary_of(cause: BaseException) -> str:
    """Another library's exception, cut short, since compilers quote whole weights."""
    lines = f"{type(cause).__name__}: {cause}".strip().splitlines()
    return "\n  ".join(line[:300] for line in lines[:6])


def warn(message: str, category: type[Warning] = QuantizeWarning) -> None:
    """Blames the user's line, however deep in the package this is called."""
    package, level = Path(__file__).parent, 1
    frame: FrameType | None = sys._getframe()
    while frame and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports a module of this package that needs the packages of an extra."""
    try:
        return importlib.import_module(f".{module}", __package__)
    except ModuleNotFoundError as cause:
        message = with_help(f"{purpose} needs `{cause.name}`", f"install quantize with its extra [{extra}]")
        raise ModuleNotFoundError(message, name=cause.name) from cause
