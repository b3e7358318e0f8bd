"""The commands. Each exports the model and reads the samples if they are objects, and runs the library's job."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from . import _frontends, _native
from ._errors import UsageError, is_on, option_name, with_help
from ._frontends import SAMPLE_OPTIONS, ExportOptions, Request, Source, TextOrder
from ._inputs import AS_FILE, replace_objects
from ._jobs import Options, as_file, finish, native_options
from ._progress import Progress, ProgressChoice
from ._report import Figures, Report, Units
from ._results import Made, Module, Result, Statistics, StrPath
from ._samples import is_path

#: Of the progress bar.
WRITING_SHARE = 0.25


class Call:
    """One command, from the user's objects to what the library takes."""

    def __init__(
        self,
        model: Any,
        options: Options,
        progress: ProgressChoice,
        earlier: Any = None,
        is_checked: bool = True,
        is_fitted: bool = False,
    ) -> None:
        """`earlier` may have been made of the same model, whose export then gets the same shapes."""
        self.progress_choice = False if is_on("quiet", options.pop("quiet", None)) else progress
        self.progress = Progress(self.progress_choice)
        export, kept_files = ExportOptions.take_from(options), checkpoint_of(model)
        if isinstance(options.get("stats"), Statistics):
            kept_files += options["stats"]._native.inputs()
            options["stats"] = options["stats"]._native.to_input()

        # Bad options are refused before the export and the samples take their time.
        objects = {name: "-" for name in (*SAMPLE_OPTIONS, "extra_calib", *AS_FILE) if options.get(name) is not None}
        native_options(options | objects).check_target()

        # One set that serves for both is read once.
        is_one_set = options.get("calib") is not None and options.get("eval") is options["calib"]
        if is_one_set:
            del options["eval"]
        stated = {keyword for keyword, value in options.items() if value is not None}
        made_from = earlier._source if isinstance(earlier, Made) else Source()
        request = Request(options, export, self.progress, made_from, is_checked)
        try:
            if isinstance(model, Module):
                self.source = dataclasses.replace(model._source, model=model._native)
                _frontends.prepare_samples(request)
            else:
                self.source = _frontends.prepare(model, request)
        finally:
            self.progress.clear()
        if is_one_set:
            options["eval"] = options["calib"]
        replace_objects(options)
        implied = sorted(options.keys() & {"tokenizer", "chat_template"} - stated)
        self.model = self.source.model
        self.options = native_options(
            _frontends.with_checkpoint(options, self.source), kept_files + self.source.kept_files, implied
        )

        if is_fitted and self.source.write_text and "extra_calib" not in stated and export.sampled_tokens != 0:
            self.add_own_text(self.source.write_text, export.sampled_tokens)
        elif export.sampled_tokens:
            raise UsageError(
                f"{option_name('sampled_tokens')} applies only to quantizing, and without other extra text"
            )

    def add_own_text(self, write_text: Callable[[TextOrder], _native.InputFile], asked_tokens: int | None) -> None:
        """GPTQ overfits one kind of text, so a language model writes other kinds itself."""
        tokens, most_tokens, memory, threads = finish(_native.wanted_text(self.model, self.options))
        if asked_tokens and not most_tokens:
            message = f"{option_name('sampled_tokens')} has no use, since this job fits no weights to text"
            raise UsageError(with_help(message, f"set {option_name('effort')} to standard"))
        if asked_tokens and asked_tokens > most_tokens:
            message = (
                f"{option_name('sampled_tokens')} is {asked_tokens}, but the job reads {most_tokens} tokens in all"
            )
            raise UsageError(with_help(message, f"raise {option_name('limit')}, which counts windows"))
        tokens = asked_tokens or tokens

        def show(done: int, steps: int) -> None:
            self.progress.filled = WRITING_SHARE * done / steps
            self.progress.show("Writing text", done, steps)

        if tokens:
            try:
                with _frontends.EXPORTING:
                    self.options = self.options.with_extra_text(write_text(TextOrder(tokens, memory, threads, show)))
            finally:
                self.progress.clear()


def checkpoint_of(model: Any) -> list[Any]:
    """The folder that a Hugging Face model was loaded from, if it was."""
    folder = getattr(model, "name_or_path", None)
    return [os.path.abspath(folder)] if is_path(folder) and folder and os.path.isdir(folder) else []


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
            program, a Keras model, a `tf.function`, or a Hugging Face model, which may be a name or a folder.
        calib: Samples to calibrate on: a path, or any iterable of arrays, tensors, tuples or dicts. It is read once.
        eval: Samples to measure on. Without them, the figures come from `calib`.
        preset: Such as `"w8a8"`, the default, or `"w4"`.
        spec: Settings for single layers: a path, a dict, a `Spec` or a list of rules.
        effort: `"quick"`, `"standard"` or `"high"`.
        example: The arguments of one call, for a model object that is given no samples.
        measure_units: Also measure each unit for the report, which takes longer.
        progress: False hides the bar. A function gets the stage, its finished steps and all its steps.
        **options: Any flag of the command line, as in `target_sqnr=26` or `full_integer=True`; `batch_size` and
            `dynamic` for the export; and `cache_length`, `prompt_length`, `window_length` and `sampled_tokens` for a
            language model.

    Raises:
        Error: The model, the samples or an option do not suit.
    """
    named = {"calib": calib, "eval": eval, "preset": preset, "spec": spec, "effort": effort, "example": example}
    call = Call(
        model,
        {**named, "measure_units": measure_units, **options},
        progress,
        earlier=options.get("stats"),
        is_fitted=True,
    )
    module, report = finish(_native.quantize(call.model, call.options), call.progress)
    return Result(module, call.source, options, call.progress_choice, report)


def inspect(model: Any, example: Any = None, *, progress: ProgressChoice = None, **options: Any) -> Any:
    """The model's `Units`, with their layers, shapes and settings. With `spec_template=True`, the text of a spec."""
    as_template = is_on("spec_template", options.pop("spec_template", None))
    options.pop("json", None)
    call = Call(model, {"example": example, **options}, progress, is_checked=False)
    text = finish(_native.inspect(call.model, as_template, call.options), call.progress)
    return text if as_template else Units(map(Figures, json.loads(text)["units"]))


def calibrate(model: Any, calib: Any, *, progress: ProgressChoice = None, **options: Any) -> Statistics:
    """Runs the samples once. `quantize(model, stats=...)` then needs none, for any preset."""
    call = Call(model, {"calib": calib, **options}, progress)
    return Statistics(finish(_native.calibrate(call.model, call.options), call.progress), call.source)


def merge(stats: Iterable[Statistics | StrPath], **options: Any) -> Statistics:
    """Joins the statistics of shards, which are `Statistics` or paths."""
    shards: list[Any] = [stats] if is_path(stats) or isinstance(stats, Statistics) else list(stats)
    made = [shard for shard in shards if isinstance(shard, Statistics)]
    parts = [shard._native.to_input() if isinstance(shard, Statistics) else as_file(shard) for shard in shards]
    options.pop("quiet", None)
    options.pop("progress", None)
    kept_files = [path for shard in made for path in shard._native.inputs()]
    return Statistics(
        finish(_native.merge(parts, native_options(options, kept_files))), made[0]._source if made else Source()
    )


def compare(
    model: Any,
    quantized: Module | StrPath,
    eval: Any,
    *,
    measure_units: bool = False,
    progress: ProgressChoice = None,
    **options: Any,
) -> Report:
    """Measures `quantized`, a `Result` or a path, against the float `model`.

    If it misses `target_sqnr` or `max_drop`, there is an `AccuracyWarning`, and the report has `shortfalls`.
    """
    call = Call(model, {"eval": eval, "measure_units": measure_units, **options}, progress, earlier=quantized)
    twin = quantized._native if isinstance(quantized, Module) else [as_file(quantized)]
    return Report(finish(_native.compare(call.model, twin, call.options), call.progress))


def convert(model: Any, output: StrPath | None = None, *, progress: ProgressChoice = None, **options: Any) -> Module:
    """Lowers a quantized module to another form, as `target="iree"` asks. A model object is exported as it is."""
    call = Call(model, {"output": output, **options}, progress)
    module, _ = finish(_native.convert(call.model, call.options), call.progress)
    return Module(module, call.source, options, call.progress_choice)


def load(path: StrPath) -> Module:
    """A saved module, to compile or to save in another form. Its functions take and give plain arrays."""
    module, _ = finish(_native.convert([as_file(path)], native_options({})))
    return Module(module, Source(), {}, None)
