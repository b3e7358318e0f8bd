"""Runs one of the library's jobs, and turns what it says into warnings and log records."""

import atexit
import contextlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from . import _native
from ._errors import AccuracyWarning, Error, UsageError, log, warn
from ._interface import ModuleSignature
from ._native import InputFile
from ._progress import Progress

Options = dict[str, Any]
Result = TypeVar("Result")

#: The options that hold sets of samples.
SETS = ("calib", "eval", "inputs")

POLL_MILLISECONDS = 50
#: How long an interrupted job is given to end. One that takes longer ends in the background.
GRACE_MILLISECONDS = 400

atexit.register(_native.remove_drafts)
atexit.register(_native.end_host_calls)


def native_options(options: Options, kept_files: Sequence[Any] = (), implied: Sequence[str] = ()) -> _native.Options:
    """Refuses bad ones, without reading a file. An option that is None is left out. `implied` are not the user's."""
    keywords, files = {}, {}
    samples: list[tuple[str, str | None, InputFile]] = []
    for keyword, value in options.items():
        if keyword in SETS and isinstance(value, Mapping):
            samples += [(keyword, entry, as_file(given)) for entry, given in value.items()]
        elif keyword in SETS and isinstance(value, InputFile):
            samples.append((keyword, None, value))
        elif isinstance(value, InputFile):
            files[keyword] = value
        elif value is not None:
            keywords[keyword] = plain(keyword, value)
    if "-" in (keywords.get("output"), keywords.get("write_spec")):
        raise UsageError("`output` must be a file, since a library does not write to stdout")
    return _native.Options(json.dumps(keywords), files, samples, list(kept_files), list(implied))


def as_file(given: Any) -> InputFile:
    if not isinstance(given, InputFile | str | os.PathLike):
        raise UsageError(f"expected a path, not {given!r:.60}")
    return given if isinstance(given, InputFile) else InputFile.at(given)


def plain(keyword: str, value: Any) -> Any:
    """As JSON holds it."""
    if isinstance(value, os.PathLike):
        return plain(keyword, os.fspath(value))
    if hasattr(value, "tolist"):
        return plain(keyword, value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"invalid value {value} for `{keyword}`: write a plain number")
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise UsageError(f"invalid value {value!r} for `{keyword}`: it is not Unicode")
    if isinstance(value, Mapping):
        return {str(key): plain(keyword, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(keyword, item) for item in value]
    if not isinstance(value, str | int | float):
        raise UsageError(f"`{keyword}` takes a path, a name or a number, not {value!r:.60}")
    return value


def finish(job: "_native.Job[Result]", progress: Progress | None = None) -> Result:
    """Waits in short turns, between which Python handles signals and the bar is drawn."""
    progress = progress or Progress(False)
    try:
        while (outcome := job.wait(POLL_MILLISECONDS)) is None:
            progress.show(*job.progress())
    except BaseException:
        job.cancel()
        with contextlib.suppress(Error, MemoryError):
            job.wait(GRACE_MILLISECONDS)
        raise
    finally:
        progress.clear()

    result, notes, warnings, shortfalls = outcome
    for note in notes:
        log.info(note)
    for warning in warnings:
        warn(warning)
    for shortfall in shortfalls:
        warn(shortfall, AccuracyWarning)
    return result


def signatures(model: _native.Module | list[InputFile]) -> dict[str, ModuleSignature]:
    """Of each public function."""
    return {name: ModuleSignature(*fields) for name, fields in finish(_native.signatures(model, native_options({})))}
