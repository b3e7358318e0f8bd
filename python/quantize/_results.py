"""What the commands return: modules that can be saved and compiled, and statistics."""

import dataclasses
import functools
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _buckets, _jobs, _native, _runtimes
from ._arrays import is_float
from ._compiled import Compiled
from ._errors import QuantizeWarning, UsageError, is_on, warn
from ._frontends import Source, with_checkpoint
from ._interface import ModuleSignature
from ._jobs import Options
from ._language_model import GenerativeModel, LanguageModel, is_language_model
from ._model_files import ATTRIBUTE, ModelFiles
from ._progress import Progress, ProgressChoice
from ._report import Report
from ._seq2seq_model import Seq2SeqModel, is_seq2seq_model

StrPath = str | os.PathLike[str]


def refuse(options: Options, name: str, what: str) -> None:
    if options.get(name) is not None:
        raise UsageError(f"`{name}` does not apply to {what}")


class Made:
    """What a job has made of a model. It remembers how that model is called."""

    def __init__(self, source: Source) -> None:
        self._source = dataclasses.replace(source, model=[])


class Statistics(Made):
    """What `calibrate` has seen, for the option `stats` and for `merge`."""

    def __init__(self, native: _native.Statistics, source: Source) -> None:
        super().__init__(source)
        self._native = native

    def save(self, path: StrPath) -> None:
        self._native.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A shard can go to another process, without what it knows of a model object."""
        return unpickled_statistics, (self._native.to_input().read(),)


def unpickled_statistics(stored: bytes) -> Statistics:
    parts = [_native.InputFile.in_memory("stats", stored)]
    with warnings.catch_warnings():
        # One shard lacks the others.
        warnings.simplefilter("ignore", QuantizeWarning)
        return Statistics(_jobs.finish(_native.merge(parts, _jobs.native_options({}))), Source())


class Module(Made):
    """A model in memory, float or quantized."""

    def __init__(self, native: _native.Module, source: Source, options: Options, progress: ProgressChoice) -> None:
        """`options` are those of the job that has made it."""
        super().__init__(source)
        self._native, self._progress = native, progress
        self._entry, self._target = options.get("entry"), options.get("target")

    def save(self, path: StrPath, **options: Any) -> Report | None:
        """Writes a module, a runtime's file or a folder, with the bytes that the command line gives for these options.

        They are those of `convert`, such as `target="iree"`. For a runtime that needs other ranges or formats, a
        `Result` is quantized again, from the same samples. Returns the report on what is written, if there is one.
        """
        refuse(options, "output", "`save`, which writes to its first argument")
        _, report = self._saved({**options, "output": path})
        return report

    def compile(self, target: str = "xla", *, entry: str | None = None, **options: Any) -> Any:
        """A function that runs on `"xla"` or `"iree"`, and is called as the model is.

        That is a `Compiled`, a `LanguageModel` for a causal language model, or a `Seq2SeqModel` for an encoder-decoder.
        `entry` chooses among several entry points, and the other options are those of `save`.
        """
        _runtimes.check_target(target)
        refuse(options, "external_weights", "`compile`, which writes no file")
        entry = entry or self._entry
        as_language_model = None if entry else self._as_language_model()
        options = {"verify": "never", **options}
        if target == "iree" and not as_language_model and (per_shape := self._per_shape(entry, options)):
            return per_shape
        # Its functions would each hold a copy of the weights otherwise.
        program, module = self._loaded(target, options, has_weights_file=bool(as_language_model))
        return as_language_model(program) if as_language_model else self._compiled(program, entry, module)

    def _saved(self, options: Options) -> tuple[_native.Module, Report | None]:
        progress = Progress(False if is_on("quiet", options.pop("quiet", None)) else self._progress)
        options = with_checkpoint(options, self._source)
        module, report = _jobs.finish(_native.save(self._native, _jobs.native_options(options)), progress)
        return module, Report(report) if report else None

    def _loaded(
        self, target: str, options: Options, has_weights_file: bool = False
    ) -> tuple[_runtimes.Program, _native.Module]:
        """The module in its runtime, and in the form that it has there. Compilers read files."""
        with tempfile.TemporaryDirectory(prefix="quantize-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "module.mlirbc")
            weights = path.with_suffix(".safetensors") if has_weights_file else None
            module, report = self._saved({**options, "target": target, "output": path, "external_weights": weights})
            self._check_report(report)
            progress = Progress(self._progress)
            try:
                progress.show("Compiling")
                return _runtimes.load(target, path, weights), module
            finally:
                progress.clear()

    def _per_shape(self, entry: str | None, options: Options) -> Compiled | None:
        """IREE needs fixed sizes, so open ones are fixed anew for each call's. None if there are none to fix."""
        if not self._native.is_mlir() or self._target == "iree" or options.get("open_sizes"):
            return None
        name = _runtimes.entry_point(list(self._signatures), entry)
        signature = self._signatures[name]
        if not any("?" in declared for declared in signature.argument_types):
            return None

        def compile_for(sizes: tuple[int, ...]) -> _runtimes.Function:
            program, _ = self._loaded("iree", {**options, "open_sizes": sizes, "entry": entry})
            return program.function(_runtimes.entry_point(program.names, entry))

        inputs = list(map(_runtimes.parse_type, signature.argument_types))
        function = _runtimes.PerShapeFunction(inputs, compile_for)
        return Compiled(function, self._source.interface, signature, self._buckets_of(self._native, self._signatures))

    def _compiled(self, program: _runtimes.Program, entry: str | None, module: _native.Module) -> Compiled:
        name, interface = _runtimes.entry_point(program.names, entry), self._source.interface
        function = program.function(name)
        # Of a model object, all is known already but for the limits of its token ids.
        if interface and all(is_float(argument.dtype) for argument in function.inputs):
            return Compiled(function, interface, None, interface.buckets)
        signatures = self._signatures if self._native.is_mlir() else _jobs.signatures(module)
        return Compiled(function, interface, signatures[name], self._buckets_of(module, signatures))

    def _buckets_of(self, module: _native.Module, signatures: dict[str, ModuleSignature]) -> list[_buckets.Buckets]:
        if self._source.interface:
            return self._source.interface.buckets
        # The attribute of a module that was joined from several files may be that of another function.
        if list(signatures) != ["main"]:
            return []
        return _buckets.from_attribute(module.attribute(_buckets.ATTRIBUTE))

    def _check_report(self, compiled: Report | None) -> None:
        """Only a `Result` has figures to keep to."""

    @functools.cached_property
    def _signatures(self) -> dict[str, ModuleSignature]:
        return _jobs.signatures(self._native)

    def _as_language_model(self) -> Callable[[_runtimes.Program], GenerativeModel] | None:
        """A module from a file is one too, if its functions are as ours."""
        if self._source.interface or not self._native.is_mlir():
            return None
        files = ModelFiles.parse(self._native.attribute(ATTRIBUTE))
        is_exported_here = self._source.cache_length is not None
        if is_language_model(self._signatures, files):
            return functools.partial(LanguageModel, files=files, gives_torch=is_exported_here)
        if is_seq2seq_model(self._signatures, files):
            encode = self._signatures["encode"]
            return functools.partial(Seq2SeqModel, files=files, encode=encode, gives_torch=is_exported_here)
        return None

    def __repr__(self) -> str:
        return "<quantize.Module>"


class Result(Module):
    """A quantized module, and the report on it."""

    def __init__(
        self,
        native: _native.Module,
        source: Source,
        options: Options,
        progress: ProgressChoice,
        report: _native.Report | None,
    ) -> None:
        super().__init__(native, source, options, progress)
        self._report = Report(report) if report else None

    @property
    def report(self) -> Report:
        """What the model has lost."""
        if self._report is None:
            raise UsageError("this job has measured nothing, so it has no report")
        return self._report

    def to_torch(self, dtype: Any = None) -> Any:
        """A copy of the PyTorch model that has the quantized weights' values, for PyTorch's and Transformers' tools.

        It measures what the weights have lost, and is neither smaller nor faster. `dtype` is the model's by default.
        """
        if self._source.float_model is None:
            raise UsageError("`to_torch` needs a result that was made of a PyTorch module or a Hugging Face model")
        from ._torch_copy import with_quantized_weights

        return with_quantized_weights(self._source.float_model(), self._native, self._source.parameter_of, dtype)

    def _check_report(self, compiled: Report | None) -> None:
        if not self._report or not compiled:
            return
        if compiled.to_dict()["outputs"] != self._report.to_dict()["outputs"]:
            warn(f"the model was quantized again for this compiler, so `report` is not about it; this is:\n{compiled}")

    def __repr__(self) -> str:
        return repr(self._report) if self._report else super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._report._repr_html_() if self._report else None
