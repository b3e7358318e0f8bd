"""A progress bar for a terminal and for a notebook. It covers the whole job, and names the stage at hand."""

import html
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

from ._errors import is_on

#: Takes the stage's name, its finished steps, and all its steps or 0 if their number is unknown.
Callback = Callable[[str, int, int], object]
ProgressChoice = bool | Callback | None

SECONDS_BETWEEN_DRAWINGS = 0.1


class Progress:
    """`choice` is the option `progress`. By default a bar is drawn wherever somebody can see it."""

    def __init__(self, choice: ProgressChoice) -> None:
        self.callback = choice if callable(choice) else None
        self.bar: TerminalBar | NotebookBar | None = None
        if not self.callback and (choice is None or is_on("progress", choice)):
            if is_in_notebook():
                self.bar = NotebookBar()
            elif sys.stderr and (choice or sys.stderr.isatty()):
                self.bar = TerminalBar()
        self.shown = ("", 0, 0)
        self.stage_started = self.last_drawn = 0.0
        #: How much of the bar has been filled by what comes before the library's job.
        self.filled = 0.0

    def show(self, stage: str, done: int = 0, steps: int = 0, share: float = 0.0) -> None:
        """`share` is how much is done of the library's job."""
        if not stage or (stage, done, steps) == self.shown:
            return
        now = time.monotonic()
        is_new_stage = stage != self.shown[0] or done < self.shown[1]
        if is_new_stage:
            self.stage_started = now
        elif self.bar and now - self.last_drawn < SECONDS_BETWEEN_DRAWINGS:
            return
        self.shown, self.last_drawn = (stage, done, steps), now

        if self.callback:
            self.callback(stage, done, steps)
        if self.bar:
            whole = self.filled + (1 - self.filled) * share
            self.bar.draw(stage, whole or None, count_of(done, steps, now - self.stage_started))

    def clear(self) -> None:
        if self.bar and self.shown[0]:
            self.bar.clear()
        self.shown = ("", 0, 0)


def count_of(done: int, steps: int, seconds: float) -> str:
    if not steps:
        return str(done or "")
    if not done or not seconds:
        return f"{done}/{steps}"
    return f"{done}/{steps}, {seconds * (steps - done) / done:.0f}s left"


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class TerminalBar:
    def __init__(self) -> None:
        self.width = shutil.get_terminal_size().columns - 1

    def draw(self, stage: str, share: float | None, count: str) -> None:
        room = max(min(self.width - 48, 40), 0)
        bar = "" if share is None else f"[{'#' * int(share * room):<{room}}] "
        self.write(f"{stage:<16} {bar}{count}")

    def clear(self) -> None:
        self.write("")

    def write(self, line: str) -> None:
        print(f"\r{line[: self.width]:<{self.width}}\r", end="", file=sys.stderr, flush=True)


class NotebookBar:
    """One output that is replaced, which needs no widget extension."""

    def __init__(self) -> None:
        self.handle: Any = None

    def draw(self, stage: str, share: float | None, count: str) -> None:
        value = "" if share is None else f' value="{share:.3f}"'
        text = f"{html.escape(stage)} <progress{value}></progress> {count}"
        self.write({"text/html": text, "text/plain": f"{stage} {count}"})

    def clear(self) -> None:
        self.write({"text/plain": ""})

    def write(self, forms: dict[str, str]) -> None:
        if self.handle is None:
            self.handle = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)
        else:
            self.handle.update(forms, raw=True)
