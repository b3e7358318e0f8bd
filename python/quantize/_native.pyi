"""The extension module. Its jobs are the command line's, given as its words."""

from os import PathLike
from typing import final

__all__ = ["VERSION", "Job", "check", "flags", "input_files", "remove_drafts", "run_program", "write_file"]

VERSION: str

@final
class Job:
    """Work on threads that never hold the GIL. It is cancelled when nothing refers to it any more."""

    @staticmethod
    def start(arguments: list[str], earlier_inputs: list[str]) -> Job:
        """It never overwrites `earlier_inputs`. Raises ValueError if `arguments` are no command line."""

    @staticmethod
    def list_signatures(module: str | PathLike[str]) -> Job:
        """A job that prints, as JSON, the arguments and results of each public function."""

    def wait(self, milliseconds: int) -> str | None:
        """All that the job has said, as JSON, if it ends in that time."""

    def progress(self) -> tuple[str, int, int]:
        """The stage at hand, its finished steps, and all its steps."""

    def cancel(self) -> None:
        """Makes the job end soon, without putting any more files in place."""

def check(arguments: list[str]) -> None:
    """Raises ValueError if these are no command line. It reads no file."""

def input_files(arguments: list[str]) -> list[str]:
    """The files that this command reads. Raises ValueError if these are no command line."""

def write_file(path: str | PathLike[str], kind: str, content: bytes, inputs: list[str]) -> None:
    """`kind` is `module`, `statistics` or `report`. Raises ValueError if `path` is one of `inputs` or is unfit."""

def flags() -> str:
    """As JSON: for each command, its flags by their long names."""

def remove_drafts() -> None:
    """Removes the unfinished files of all jobs."""

def run_program(words: list[str]) -> int:
    """Runs the command as the owner of this process, which it may end. Returns the exit status."""
