"""The library's JSON as attributes, and its pages as a notebook shows them."""

import copy
import html
import json
import os
from collections.abc import Iterable
from typing import Any

from . import _native


class Figures:
    """An object of the JSON report, whose keys are attributes. schemas/report.schema.json lists them."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._data:
            raise AttributeError(f"there is no figure `{name}` here, only {', '.join(self._data)}")
        return wrapped(self._data[name])

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self._data]

    def __repr__(self) -> str:
        return f"Figures({', '.join(f'{key}={wrapped(value)!r}' for key, value in self._data.items())})"

    def to_dict(self) -> dict[str, Any]:
        """As it is in JSON."""
        return copy.deepcopy(self._data)


def wrapped(value: Any) -> Any:
    if isinstance(value, dict):
        return Figures(value)
    if isinstance(value, list):
        return [wrapped(item) for item in value]
    return value


class Report(Figures):
    """What a quantized model has lost. It prints as the command line's summary, and a notebook shows its HTML page.

    Every key of the JSON report is an attribute too, such as `outputs`, `accuracy`, `units` and `weight_bytes`.
    """

    #: Signal over noise at the worst output; None without samples.
    sqnr_db: float | None
    #: What may have spoiled the result, and the options that had no effect.
    warnings: list[str]
    #: Why the result misses its target or is unfit for use. Empty if all is well.
    shortfalls: list[str]

    def __init__(self, native: _native.Report) -> None:
        optional = {"language": None, "state": None, "ports": None, "verified": None}
        super().__init__(optional | json.loads(native.to_json()))
        self._native = native
        self.sqnr_db, self.warnings, self.shortfalls = native.sqnr_db(), native.warnings(), native.shortfalls()

    def __reduce__(self) -> tuple[Any, ...]:
        """Its figures can go to another process."""
        return Figures, (
            self._data | {"sqnr_db": self.sqnr_db, "warnings": self.warnings, "shortfalls": self.shortfalls},
        )

    def to_dict(self) -> dict[str, Any]:
        """As it is in JSON."""
        data: dict[str, Any] = json.loads(self.to_json())
        return data

    def to_json(self) -> str:
        return self._native.to_json()

    def to_html(self) -> str:
        """One page that needs no network."""
        return self._native.to_html()

    def to_markdown(self) -> str:
        return self._native.to_markdown()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .html, .json or .md file."""
        self._native.save(path)

    def __repr__(self) -> str:
        return self._native.to_text().rstrip()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script from the notebook's.
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        page = html.escape(self.to_html())
        return f'<iframe title="Quantization report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


class Units(list[Figures]):
    """What `inspect` finds. Each unit has the keys of `quantize inspect --json`, and the list prints as a table."""

    COLUMNS = ("name", "layer", "weight_shape", "result_shape", "setting")

    def __repr__(self) -> str:
        rows = [list(self.COLUMNS), *([str(getattr(unit, key) or "-") for key in self.COLUMNS] for unit in self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
