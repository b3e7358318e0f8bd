"""The commands. Each exports the model and writes the samples if they are objects, and runs the library's job."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import _frontends, _jobs
from ._errors import Error, UsageError, is_on, with_help
from ._flags import Options
from ._frontends import SAMPLE_OPTIONS, ExportOptions, Request, Source
from ._inputs import Version, checkpoint_of, input_files
from ._option_files import WRITERS, write_objects
from ._progress import Callback, Progress
from ._report import Figures, Report, Units
from ._results import Module, Origin, Result, Statistics, Stored, StrPath
from ._samples import is_path
from ._workspace import Workspace

ProgressChoice = bool | Callback | None


class Job:
    """One command, from the user's objects to its transcript."""

    def __init__(self, command: str, options: Options, progress: ProgressChoice) -> None:
        self.command, self.options = command, options
        self.progress_choice = False if is_on("quiet", options.pop("quiet", None)) else progress
        self.progress = Progress(self.progress_choice)
        self.workspace = Workspace()
        self.source = Source()
        self.inputs: dict[str, Version] = {}
        self.kept_files: set[str] = set()

    @contextmanager
    def running(self) -> Iterator["Job"]:
        """A failure removes the files at once: a notebook keeps the last traceback, and all that it refers to."""
        try:
            yield self
        except BaseException:
            self.workspace.remove()
            raise
        finally:
            self.progress.clear()

    def output(self, suffix: str) -> Path:
        """The user's file, or else a temporary one."""
        if self.options.get("output") is None:
            if self.options.get("external_weights") is not None:
                advice = "pass `output` too, or give `external_weights` to `save`"
                raise UsageError(with_help("a weights file belongs beside a module", advice))
            self.options["output"] = self.workspace.folder / f"quantized{suffix}"
        return Path(self.options["output"]).absolute()

    def measure_units(self) -> None:
        """The library measures each unit for a job that writes a report."""
        if is_on("measure_units", self.options.pop("measure_units")) and not self.options.get("report"):
            self.options["report"] = self.workspace.folder / "report.json"

    def prepare(self, model: Any, *others: Any, earlier: Any = None) -> None:
        """`others` are the files that follow the model. `earlier` may have been made of the same model."""
        export = ExportOptions.take_from(self.options)
        # Bad options are refused before the export and the samples take their time.
        objects = {name: "-" for name in (*SAMPLE_OPTIONS, *WRITERS) if self.options.get(name) is not None}
        _jobs.check(self.command, ["model", *others], self.options | objects)

        # One set that serves for both is read once.
        is_one_set = self.options.get("calib") is not None and self.options.get("eval") is self.options["calib"]
        if is_one_set:
            del self.options["eval"]

        made_from = earlier._source if isinstance(earlier, Stored) else Source()
        is_checked = self.command != "inspect"
        request = Request(self.options, export, self.workspace, self.progress, made_from, is_checked)
        self.source = _frontends.prepare(model, request)
        if is_one_set:
            self.options["eval"] = self.options["calib"]
        if isinstance(model, Stored):
            self.source = dataclasses.replace(model._source, files=[model])
        write_objects(self.options, self.workspace)
        self.kept_files.update(checkpoint_of(model))

    def run(self, *others: Any) -> _jobs.Transcript:
        files = [*self.source.files, *others]
        _jobs.check(self.command, files, self.options)
        self.inputs = input_files(self.command, files, self.options)
        self.kept_files.update(self.inputs)
        for given in [*files, *self.options.values()]:
            if isinstance(given, Stored):
                self.kept_files |= given._origin.kept_files
        return _jobs.run(self.command, files, self.options, self.workspace, self.progress, self.kept_files)

    def as_origin(self) -> Origin:
        return Origin(self.source, self.workspace, self.options, self.progress_choice, self.inputs, self.kept_files)


def quantize(
    model: Any,
    calib: Any = None,
    *,
    eval: Any = None,
    preset: str | None = None,
    spec: Any = None,
    effort: str | None = None,
    example: Any = None,
    measure_units: bool = False,
    progress: ProgressChoice = None,
    **options: Any,
) -> Result:
    """Quantizes a model, and measures what that costs.

    Args:
        model: A path, a JAX function, a Flax NNX module, a `jax.export.Exported`, a PyTorch module or exported
            program, a Keras model, a `tf.function`, or a Hugging Face model.
        calib: Samples to calibrate on: a path, or any iterable of arrays, tensors, tuples or dicts. It is read once.
        eval: Samples to measure on. Without them, the figures come from `calib`.
        preset: Such as `"w8a8"`, the default, or `"w4"`.
        spec: Settings for single layers: a path, a dict, a `Spec` or a list of rules.
        effort: `"quick"`, `"standard"` or `"high"`.
        example: The arguments of one call, for a model object that is given no samples.
        measure_units: Also measure each unit for the report, which takes longer.
        progress: False hides the bar. A function gets the stage, its finished steps and all its steps.
        **options: Any flag of the command line, as in `target_sqnr=26` or `full_integer=True`; `batch_size` and
            `dynamic` for the export; and `cache_length` and `prompt_length` for a causal language model.

    Raises:
        Error: The model, the samples or an option do not suit.
    """
    named = {"calib": calib, "eval": eval, "preset": preset, "spec": spec, "effort": effort, "example": example}
    with Job("quantize", {**named, "measure_units": measure_units, **options}, progress).running() as job:
        # Only text keeps all that a later `save` needs to give the bytes of a direct run.
        path = job.output(".mlir")
        job.measure_units()
        job.prepare(model, earlier=options.get("stats"))
        report = job.run().report
        return Result(path, job.as_origin(), report)


def inspect(model: Any, example: Any = None, *, progress: ProgressChoice = None, **options: Any) -> Any:
    """The model's `Units`, with their layers, shapes and settings. With `spec_template=True`, the text of a spec."""
    with Job("inspect", {"example": example, **options}, progress).running() as job:
        job.prepare(model)
        if options.get("spec_template"):
            return job.run().printed
        job.options["json"] = True
        return Units(map(Figures, json.loads(job.run().printed)["units"]))


def calibrate(model: Any, calib: Any, *, progress: ProgressChoice = None, **options: Any) -> Statistics:
    """Runs the samples once. `quantize(model, stats=...)` then needs none, for any preset."""
    with Job("calibrate", {"calib": calib, **options}, progress).running() as job:
        path = job.output(".stats")
        job.prepare(model)
        job.run()
        return Statistics(path, job.as_origin())


def merge(stats: Iterable[StrPath], **options: Any) -> Statistics:
    """Joins the statistics of shards, which are `Statistics` or paths."""
    shards: list[Any] = [stats] if is_path(stats) else list(stats)
    with Job("merge", options, False).running() as job:
        path = job.output(".stats")
        job.run(*shards)
        if isinstance(shards[0], Stored):
            job.source = shards[0]._source
        return Statistics(path, job.as_origin())


def compare(
    model: Any,
    quantized: StrPath,
    eval: Any,
    *,
    measure_units: bool = False,
    progress: ProgressChoice = None,
    **options: Any,
) -> Report:
    """Measures `quantized`, a `Result` or a path, against the float `model`.

    If it misses `target_sqnr` or `max_drop`, there is an `AccuracyWarning`, and the report has `shortfalls`.
    """
    with Job("compare", {"eval": eval, "measure_units": measure_units, **options}, progress).running() as job:
        job.measure_units()
        job.prepare(model, quantized, earlier=quantized)
        report = job.run(quantized).report
        assert report is not None
        return report


def convert(model: Any, output: StrPath | None = None, *, progress: ProgressChoice = None, **options: Any) -> Module:
    """Lowers a quantized module to another form, as `target="iree"` asks. A model object is exported as it is."""
    with Job("convert", {"output": output, **options}, progress).running() as job:
        path = job.output(".mlir")
        job.prepare(model)
        job.run()
        return Module(path, job.as_origin())


def load(path: StrPath) -> Module:
    """A saved module, to compile or to save in another form. Its functions take and give plain arrays."""
    if not Path(path).is_file():
        raise Error(f"cannot read {Path(path)}: there is no such file")
    return Module(Path(path).absolute(), Origin(Source([path]), Workspace()))
