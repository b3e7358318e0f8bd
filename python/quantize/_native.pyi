"""The extension module. Its jobs are the command line's, given as its words."""

from os import PathLike
from typing import final

__all__ = ["VERSION", "Job", "check", "flags", "remove_drafts", "run_program"]

VERSION: str

@final
class Job:
    """Work on threads that never hold the GIL. It is cancelled when nothing refers to it any more."""

    @staticmethod
    def start(arguments: list[str]) -> Job:
        """Raises ValueError if these are no command line."""

    @staticmethod
    def list_arguments(module: str | PathLike[str]) -> Job:
        """A job that prints, as JSON, the names of each argument of each public function."""

    def wait(self, milliseconds: int) -> str | None:
        """All that the job has said, as JSON, if it ends in that time."""

    def progress(self) -> tuple[str, int, int]:
        """The stage at hand, its finished steps, and all its steps."""

    def cancel(self) -> None:
        """Makes the job end soon, without putting any more files in place."""

def check(arguments: list[str]) -> None:
    """Raises ValueError if these are no command line. It reads no file."""

def flags() -> str:
    """As JSON: for each command, its flags by their long names."""

def remove_drafts() -> None:
    """Removes the unfinished files of all jobs."""

def run_program(words: list[str]) -> int:
    """Runs the command as the owner of this process, which it may end. Returns the exit status."""
