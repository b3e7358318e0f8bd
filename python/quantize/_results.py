"""What the commands return: modules that can be saved and compiled, and statistics."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _jobs, _runtimes
from ._arrays import is_float
from ._compiled import Compiled
from ._errors import Error, UsageError, log, warn, with_help
from ._flags import Options, flags_of
from ._frontends import Source
from ._inputs import INPUT_OPTIONS, Version, as_seen_from, input_files, version_of, write_file
from ._interface import ModuleSignature
from ._language_model import LanguageModel, has_prefill_and_decode
from ._progress import Callback, Progress
from ._report import Report
from ._workspace import Workspace

StrPath = str | os.PathLike[str]

#: Options that tell how a job runs, and hold for whatever is done with its result.
INHERITED = ("entry", "threads", "memory", "max_elements", "max_loop_trips", "verify")


def form_in(options: Options) -> Options:
    """The options that say how a module is written, if they are given."""
    flags = flags_of("quantize")
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return {name: value for name, value in given.items() if name in flags and flags[name].heading == "Output form"}


def is_tflite(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".tflite"


def refuse(options: Options, name: str, what: str) -> None:
    if options.get(name) is not None:
        raise UsageError(f"`{name}` does not apply to {what}")


@dataclass
class Origin:
    """The job that has made or read a file."""

    source: Source
    workspace: Workspace
    options: Options = field(default_factory=dict)
    progress: bool | Callback | None = None
    #: What it has read, as it was then.
    inputs: dict[str, Version] = field(default_factory=dict)
    #: Those files, and the inputs of the jobs that it builds on.
    kept_files: set[str] = field(default_factory=set)
    working_folder: Path = field(default_factory=Path.cwd)


class Stored:
    """A file that a job has made or read. It serves wherever a path does."""

    def __init__(self, path: Path, origin: Origin) -> None:
        self._path, self._origin = path, origin
        self._source, self._workspace = origin.source, origin.workspace
        self._version = version_of(path)

    def __fspath__(self) -> str:
        if version_of(self._path) != self._version:
            message = f"{self._path} has been changed or removed since this object was made of it"
            raise Error(with_help(message, "give each job its own `output`, or `load` the file again"))
        return str(self._path)

    def _copy_to(self, path: StrPath, kind: str) -> None:
        write_file(path, kind, Path(self).read_bytes(), self._origin.kept_files)


class Statistics(Stored):
    """What `calibrate` has seen, for the option `stats` and for `merge`."""

    def save(self, path: StrPath) -> None:
        self._copy_to(path, "statistics")


class Module(Stored):
    """An MLIR module, float or quantized."""

    def __init__(self, path: Path, origin: Origin) -> None:
        super().__init__(path, origin)
        self._options, self._progress = origin.options, origin.progress
        self._form = form_in(origin.options)

    def save(self, path: StrPath, **options: Any) -> Report | None:
        """Writes .mlir, .mlirbc or .tflite. The options are those of `convert`, such as `target="iree"`."""
        refuse(options, "output", "`save`, which writes to its first argument")
        if is_tflite(self._path) and is_tflite(path) and not options:
            self._copy_to(path, "module")
        else:
            self._convert(path, options)
        return None

    def compile(self, target: str = "xla", *, entry: str | None = None, **options: Any) -> Any:
        """A function that runs on `"xla"` or `"iree"`, and is called as the model is.

        That is a `Compiled`, or a `LanguageModel` for a causal language model. `entry` chooses among several entry
        points, and the other options are those of `save`.
        """
        _runtimes.check_target(target)
        refuse(options, "external_weights", "`compile`, which writes no file")
        entry = entry or self._options.get("entry")
        as_language_model = None if entry else self._as_language_model()
        options = {"verify": "never", **options}
        if target == "iree" and not as_language_model and (per_shape := self._per_shape(entry, options)):
            return per_shape
        # Its functions would each hold a copy of the weights otherwise.
        with self._loaded(target, options, has_weights_file=bool(as_language_model)) as (program, module):
            return as_language_model(program) if as_language_model else self._compiled(program, entry, module)

    @contextmanager
    def _loaded(
        self, target: str, options: Options, has_weights_file: bool = False
    ) -> Iterator[tuple[_runtimes.Program, Path]]:
        """The module in its runtime, and the file that was written for that."""
        module, weights = self._workspace.new_file(".mlirbc"), None
        if has_weights_file:
            weights = self._workspace.new_file(".safetensors")
            options = {**options, "external_weights": weights}
        self._check_report(self.save(module, target=target, **options))

        progress = Progress(self._progress)
        try:
            progress.show("Compiling")
            yield _runtimes.load(target, module, weights), module
        finally:
            progress.clear()
            module.unlink()

    def _per_shape(self, entry: str | None, options: Options) -> Compiled | None:
        """IREE needs fixed sizes, so open ones are fixed anew for each call's. None if there are none to fix."""
        if is_tflite(self._path) or "target" in self._form or options.get("open_sizes"):
            return None
        name = _runtimes.entry_point(list(self._signatures), entry)
        signature = self._signatures[name]
        if not any("?" in declared for declared in signature.argument_types):
            return None

        def compile_for(sizes: tuple[int, ...]) -> _runtimes.Function:
            with self._loaded("iree", {**options, "open_sizes": sizes, "entry": entry}) as (program, _):
                return program.function(_runtimes.entry_point(program.names, entry))

        inputs = list(map(_runtimes.parse_type, signature.argument_types))
        return Compiled(_runtimes.PerShapeFunction(inputs, compile_for), self._source.interface, signature)

    def _compiled(self, program: _runtimes.Program, entry: str | None, module: Path) -> Compiled:
        name, interface = _runtimes.entry_point(program.names, entry), self._source.interface
        function = program.function(name)
        # Of a model object, all is known already but for the limits of its token ids.
        if interface and all(is_float(argument.dtype) for argument in function.inputs):
            return Compiled(function, interface, None)
        signatures = _jobs.signatures(module, self._workspace) if is_tflite(self._path) else self._signatures
        return Compiled(function, interface, signatures[name])

    def _check_report(self, compiled: Report | None) -> None:
        """Only a `Result` has figures to keep to."""

    @functools.cached_property
    def _signatures(self) -> dict[str, ModuleSignature]:
        return _jobs.signatures(Path(self), self._workspace)

    def _as_language_model(self) -> Callable[[_runtimes.Program], LanguageModel] | None:
        """A module from a file is one too, if its functions are as ours."""
        if self._source.as_language_model or self._source.interface or is_tflite(self._path):
            return self._source.as_language_model
        return LanguageModel if has_prefill_and_decode(self._signatures) else None

    def _convert(self, path: StrPath, options: Options) -> _jobs.Transcript:
        if is_tflite(self._path):
            raise Error(with_help(f"cannot convert {self._path}", "start from the module that it was made of"))
        inherited = {name: self._options.get(name) for name in INHERITED}
        # A module that is only printed keeps all its functions, and no runtime takes it.
        if not form_in(options) and not is_tflite(path):
            del inherited["entry"], inherited["verify"]
        options = {**inherited, **options, "output": path}
        return self._run("convert", [self], options)

    def _run(self, command: str, files: list[Any], options: Options) -> _jobs.Transcript:
        return _jobs.run(command, files, options, self._workspace, Progress(self._progress), self._origin.kept_files)

    def __repr__(self) -> str:
        return f"<quantize.Module {self._workspace.rename_in(str(self._path))}>"


class Result(Module):
    """A quantized module, and the report on it."""

    def __init__(self, path: Path, origin: Origin, report: Report | None) -> None:
        super().__init__(path, origin)
        self._report = report

    @property
    def report(self) -> Report:
        """What the model has lost."""
        if self._report is None:
            raise UsageError("this job has measured nothing, so it has no report")
        return self._report

    def save(self, path: StrPath, **options: Any) -> Report | None:
        """Writes .mlir, .mlirbc or .tflite, with the bytes that the command line gives for these options.

        LiteRT needs other ranges than compilers do, so for it the model is quantized again, from the same samples.
        Returns the report on what is written.
        """
        refuse(options, "output", "`save`, which writes to its first argument")
        form = form_in(options)
        if self._has_form(path, form):
            rest = {name: value for name, value in options.items() if name not in form}
            # The target says how a module gets at its weights file.
            if weights := form.get("external_weights"):
                rest |= {"external_weights": weights, "target": self._form.get("target")}
            super().save(path, **rest)
            return self._report
        if self._can_become(path, form):
            written = self._convert(path, options)
            return self._report._of_file(written.verified, written.shortfalls) if self._report else None

        log.info(f"quantizing again, since {os.fspath(path)} needs another form than the result has")
        return self._quantize_again({**options, "output": path})

    def _quantize_again(self, changes: Options) -> Report | None:
        """From the very files that this result was made of."""
        dropped, folder = [*self._form, "report", "write_spec"], self._origin.working_folder
        options = {name: value for name, value in self._options.items() if name not in dropped}
        options |= {name: as_seen_from(folder, options[name]) for name in INPUT_OPTIONS if name in options}
        files = [as_seen_from(folder, file) for file in self._source.files]
        if changed := input_files("quantize", files, options).items() ^ self._origin.inputs.items():
            message = f"this form is made from the model and the samples again, but {min(dict(changed))} has changed"
            raise Error(with_help(message, "call `quantize` again"))
        return self._run("quantize", files, options | changes).report

    def _check_report(self, compiled: Report | None) -> None:
        if not self._report or not compiled:
            return
        if any(compiled.to_dict()[key] != self._report.to_dict()[key] for key in ("outputs", "weight_bytes")):
            warn(f"the model was quantized again for this compiler, so `report` is not about it; this is:\n{compiled}")

    def _has_form(self, path: StrPath, form: Options) -> bool:
        """Whether the job has done all that is asked for, but for where the weights go."""
        asked = [name for name in form if name != "external_weights"]
        return is_tflite(path) == is_tflite(self._path) and all(form[name] == self._form.get(name) for name in asked)

    def _can_become(self, path: StrPath, form: Options) -> bool:
        """Whether `convert` can make that file of this module."""
        is_neutral = self._form.get("emit", "qcast") in ("qcast", "qdq") and "target" not in self._form
        needs_full_integer = is_tflite(path) or form.get("target") == "litert"
        needs_samples = form.get("emit") in ("stats", "instrumented") or not form.keys() <= flags_of("convert").keys()
        lacks_ranges = needs_full_integer and not self._options.get("full_integer")
        return is_neutral and not is_tflite(self._path) and not needs_samples and not lacks_ranges

    def __repr__(self) -> str:
        return repr(self._report) if self._report else super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._report._repr_html_() if self._report else None
