"""The `quantize` command. It is the library's, which comes back here to export a Hugging Face model."""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from . import _native
from ._errors import QuantizeWarning, is_command_line


def main() -> int:
    return _native.run_program(["quantize", *sys.argv[1:]], export)


def export(command: str, name: str, keywords: str) -> tuple[Any, _native.Options, float]:
    """The module of a model's name or folder, the options to run `command` with, and how far the bar has come."""
    # Other commands should not wait for NumPy.
    from ._commands import Call
    from ._frontends import SAMPLE_OPTIONS

    options = json.loads(keywords)
    # The command keeps its own, which may be stdout.
    if options.get("output") == "-":
        del options["output"]
    for keyword in options.keys() & set(SAMPLE_OPTIONS):
        paths = [Path(path) for path in options[keyword]] if isinstance(options[keyword], list) else [options[keyword]]
        options[keyword] = paths[0] if len(paths) == 1 else paths
    # It would tell of each kernel that is not installed.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # PyTorch's threads would spin while they wait, which takes most of the time on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if options.get("quiet"):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.showwarning = show_warning
    is_command_line.set(True)
    call = Call(name, options, None, is_checked=command != "inspect", is_fitted=command == "quantize")
    return call.model, call.options, call.progress.filled


def show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    """Those of the frameworks are about code that the user has not written."""
    if issubclass(category, QuantizeWarning):
        print(f"warning: {message}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
