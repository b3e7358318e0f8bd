"""Runs one of the library's commands, and turns what it says into exceptions, warnings and log records."""

import atexit
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._errors import AccuracyWarning, Error, InternalError, UsageError, log, warn, with_help
from ._flags import Options, as_keywords, command_line
from ._interface import ModuleSignature
from ._progress import Progress
from ._report import Report
from ._workspace import Workspace

POLL_MILLISECONDS = 50
#: How long an interrupted job is given to end. One that takes longer ends in the background.
GRACE_MILLISECONDS = 400

atexit.register(_native.remove_drafts)


@dataclass
class Transcript:
    printed: str
    report: Report | None
    #: As in a JSON report, if the written file was run.
    verified: dict[str, Any] | None
    shortfalls: list[str]


def check(command: str, files: list[Any], options: Options) -> None:
    """Refuses bad options without reading a file."""
    words = command_line(command, files, options)
    try:
        _native.check(words)
    except ValueError as error:
        raise UsageError(as_keywords(str(error))) from None


def run(
    command: str,
    files: list[Any],
    options: Options,
    workspace: Workspace,
    progress: Progress,
    kept_files: Collection[str] = (),
) -> Transcript:
    """Neither the job nor its report's `save` overwrites `kept_files`."""
    check(command, files, options)
    record = finish(_native.Job.start(command_line(command, files, options), list(kept_files)), workspace, progress)
    notes, warnings, shortfalls = (
        [as_keywords(workspace.rename_in(message)) for message in record[kind]]
        for kind in ("notes", "warnings", "shortfalls")
    )
    for note in notes:
        log.info(note)
    for warning in warnings:
        warn(warning)
    for shortfall in shortfalls:
        warn(shortfall, AccuracyWarning)

    report = None
    if rendered := record["report"]:
        forms = {form: workspace.rename_in(rendered[form]) for form in ("json", "html", "markdown", "text")}
        sqnr_db = float(rendered["sqnr_db"]) if rendered["sqnr_db"] else None
        report = Report(forms, sqnr_db, warnings, shortfalls, kept_files)
    return Transcript("".join(record["printed"]), report, record["verified"], shortfalls)


def signatures(module: Path, workspace: Workspace) -> dict[str, ModuleSignature]:
    """Of each public function."""
    record = finish(_native.Job.list_signatures(module), workspace, Progress(False))
    return {name: ModuleSignature(**fields) for name, fields in json.loads("".join(record["printed"])).items()}


def finish(job: _native.Job, workspace: Workspace, progress: Progress) -> dict[str, Any]:
    """Waits in short turns, between which Python handles signals and the bar is drawn."""
    try:
        while (transcript := job.wait(POLL_MILLISECONDS)) is None:
            progress.show(*job.progress())
    except BaseException:
        job.cancel()
        job.wait(GRACE_MILLISECONDS)
        raise
    finally:
        progress.clear()

    record: dict[str, Any] = json.loads(transcript)
    match record["ending"]:
        case {"kind": "failed", "cause": cause}:
            raise Error(as_keywords(workspace.rename_in(cause)))
        case {"kind": "panicked", "cause": cause}:
            raise InternalError(with_help(cause, "this is a bug in quantize; please report it, with the model"))
        case {"kind": "out_of_memory"}:
            advice = "use fewer `threads`, or smaller samples; what the job holds is freed only when Python ends"
            raise MemoryError(with_help("the job needs more memory than there is", advice))
    return record
