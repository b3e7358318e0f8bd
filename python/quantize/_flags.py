"""Keywords as flags and back. The extension lists the flags, so a new one needs no code here."""

import difflib
import functools
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import UsageError, is_on, with_help

Options = dict[str, Any]

#: A job has one result.
NOT_OFFERED = {"split_input_file"}


@dataclass(frozen=True)
class Flag:
    name: str
    heading: str | None
    is_switch: bool
    is_repeated: bool
    choices: list[str]

    def words(self, value: object) -> list[str]:
        if self.is_switch:
            return [f"--{self.name}"] if is_on(keyword_of(self.name), value) else []
        if self.name == "output" and text_of(value) == "-":
            raise UsageError("`output` must be a file, since a library does not write to stdout")
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, bool) or (isinstance(value, Mapping) and not self.is_repeated):
            raise UsageError(f"`{keyword_of(self.name)}` takes a path, a name or a number, not {value!r:.60}")
        if isinstance(value, Mapping):
            values = [f"{key}={text_of(own)}" for key, own in value.items()]
        elif isinstance(value, list | tuple):
            values = [text_of(own) for own in value]
        else:
            values = [text_of(value)]
        return [f"--{self.name}={own}" for own in (values if self.is_repeated else [",".join(values)])]


def keyword_of(flag: str) -> str:
    return flag.replace("-", "_")


def text_of(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


@functools.cache
def flags_of(command: str) -> dict[str, Flag]:
    """By their keywords."""
    flags = {keyword_of(name): Flag(name, **own) for name, own in json.loads(_native.flags())[command].items()}
    return {keyword: flag for keyword, flag in flags.items() if keyword not in NOT_OFFERED}


def command_line(command: str, files: list[Any], options: Options) -> list[str]:
    """An option that is None is left out."""
    flags = flags_of(command)
    words = [] if command == "quantize" else [command]
    for keyword, value in options.items():
        if keyword not in flags:
            nearest = difflib.get_close_matches(keyword, flags, n=1)
            advice = f"did you mean `{nearest[0]}`?" if nearest else f"the options are {', '.join(flags)}"
            raise UsageError(with_help(f"{command} has no option `{keyword}`", advice))
        if value is not None:
            words += flags[keyword].words(value)
    return [*words, "--", *map(text_of, files)]


def as_keywords(message: str) -> str:
    """`--activations static` becomes `activations="static"`. Quoted commands stay as they are."""
    flags = flags_of("calibrate") | flags_of("quantize")

    def reword(match: re.Match[str]) -> str:
        keyword, value = keyword_of(match["name"] or ""), match["value"] or ""
        if keyword not in flags:
            return match[0]
        if value.strip() in flags[keyword].choices:
            return f'`{keyword}="{value.strip()}"`'
        return f"`{keyword}`{value}"

    message = re.sub(r"'(--[a-z-]+)(?: <[^>']*>)?'", r"\1", message)
    message = re.sub(r"(?<=add )-o (\S+)", r'`output="\1"`', message)
    return re.sub(r"`[^`\n]*`|(?<![\w/-])--(?P<name>[a-z][a-z-]*)(?P<value> [\w-]+)?", reword, message)
