"""The temporary folder of a job: the exported model, the samples and the result."""

import itertools
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._errors import Error, with_help


class Workspace:
    """It lasts as long as anything refers to it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="quantize-"))
        self.remove = weakref.finalize(self, remove_folder, self.folder, os.getpid())
        self.numbers = itertools.count()

    def new_file(self, suffix: str) -> Path:
        return self.folder / f"output-{next(self.numbers)}{suffix}"

    def rename_in(self, text: str) -> str:
        """Calls our files what the user would: `calib[3]` for the fourth item of `calib`."""
        # JSON doubles the separator of Windows.
        parts = [re.escape(part.rstrip("/\\")) for part in self.folder.parts]
        folder = r"[/\\]+".join(parts) + r"[/\\]+"
        text = re.sub(folder + r"([\w.-]+)[/\\]+(\d+)\.npz", r"\1[\2]", text)
        return re.sub(folder, "", text)


def remove_folder(folder: Path, owner: int) -> None:
    # A data loader's forked workers have copies of every object.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """For a file in a workspace."""
    try:
        yield
    except OSError as cause:
        advice = "set TMPDIR to a folder with more room, or read fewer samples with `limit`"
        raise Error(with_help(f"cannot write the temporary file {path}: {cause.strerror}", advice)) from cause
