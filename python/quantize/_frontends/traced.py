"""A model object: learns from the samples how it is called and with what shapes, and has its framework export it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import Size, TensorType, arrays_in, map_arrays, with_arrays
from .._errors import Error, UsageError, log, summary_of, with_help
from .._inputs import file_of_arrays
from .._interface import Interface
from .._native import InputFile
from .._readings import Arguments, Reading, as_labels
from .._samples import SampleSet, Share, Splitter, is_text
from . import Request, Source, checking, padding, rows
from .fitting import checked_arrays, reading_that_fits, reading_that_runs
from .framework import Export, Framework, Tracing
from .trial_calls import OPEN_ROWS, TrialCalls

BATCH = "batch"
Shapes = tuple[tuple[Size, ...], ...]


@dataclass
class Usage:
    """What is known of how the model is called."""

    #: With a `TensorType` for each array.
    arguments: Arguments
    #: None if the types are settled, so that the samples must fit them.
    has_independent_rows: bool | None
    #: The places of the arrays whose first axis counts independent rows.
    batched: list[int] = field(default_factory=list)
    batch_size: Size = 1
    #: The shapes of the arrays in the samples, each combination once and in order.
    shapes: dict[Shapes, None] = field(default_factory=dict)
    #: The call that `example` or the model itself describes.
    example: Arguments | None = None
    trial_calls: TrialCalls = field(default_factory=TrialCalls)

    def observe(self, arrays: list[Any]) -> None:
        shapes = [tuple(array.shape) for array in arrays]
        for place in self.batched:
            shapes[place] = (self.batch_size, *shapes[place][1:])
        self.shapes[tuple(shapes)] = None

    def samples_in(self, arrays: list[Any]) -> float:
        if not self.batched:
            return 1
        return len(arrays[self.batched[0]]) / self.rows_per_sample

    @property
    def rows_per_sample(self) -> int:
        return self.batch_size if isinstance(self.batch_size, int) else 1

    def rows_per_call(self, arrays: list[Any]) -> dict[int, int]:
        """For each of these arrays that holds more or fewer rows than one call may take."""
        if self.has_independent_rows is not None:
            return dict.fromkeys(self.batched, self.batch_size if isinstance(self.batch_size, int) else OPEN_ROWS)
        counts = {}
        for place, wanted in enumerate(arrays_in(self.arguments).values()):
            if wanted.shape and isinstance(wanted.shape[0], int):
                counts[place] = wanted.shape[0]
            elif wanted.shape:
                counts[place] = min(len(arrays[place]), rows.MOST_ROWS)
        return counts


def prepare(model: Framework, sets: list[SampleSet], request: Request) -> Source:
    if sets and is_text(sets[0].first):
        advice = 'tokenize them first: `[tokenizer(text, return_tensors="np") for text in texts]`'
        raise UsageError(with_help("the samples are strings, and the model takes arrays", advice))

    request.progress.show("Trying the model")
    usage, readings = first_usage(model, sets, request)
    unused_keys = set()
    for samples in sets:
        reading = readings.get(samples.name) or reading_that_fits(model, samples, usage.arguments)
        unused_keys.update(reading.unused_keys(samples.first))
        if unused := [repr(key) for key in reading.unused_keys(samples.first) if key != reading.label_key]:
            log.info(f"the model is not given {', '.join(unused)} of `{samples.name}`")
        split = splitter(model, reading, usage, reading.unused_keys(samples.first))
        items = samples.read(split, request.options.get("limit"), request.progress)
        request.options[samples.name] = file_of_arrays(samples.name, items)

    request.progress.show("Exporting")
    types, largest = types_for(usage, request)
    calls = usage.trial_calls.for_export(types, usage.example)
    tracing = Tracing(types, largest, calls, usage.trial_calls.largest_integer)
    exported = export(model, tracing, usage)
    buckets = request.earlier.interface.buckets if request.earlier.interface else []
    if request.is_checked and usage.trial_calls.first and not request.earlier.interface:
        buckets = padding.buckets_of(model, tracing, exported, usage.batched)
    if buckets:
        exported.module = padding.with_buckets(exported.module, buckets)
    # From here on the library holds the module, and a large one outside memory.
    module, exported.module = InputFile.in_memory("model", exported.module), b""
    if request.is_checked:
        request.progress.show("Checking")
        checking.check(model, tracing, exported, module, request)
    interface = request.earlier.interface or Interface(
        model.signature,
        tracing.arguments,
        tracing.largest,
        exported.results,
        usage.has_independent_rows,
        usage.batched,
        model.to_framework,
        unused_keys,
        exported.updated,
        exported.never_negative,
        buckets,
    )
    return Source([module], interface)


def first_usage(model: Framework, sets: list[SampleSet], request: Request) -> tuple[Usage, dict[str, Reading]]:
    """From the model's own types, `example` or the first sample. In the last case, also how that is read."""
    export, earlier = request.export, request.earlier.interface
    if earlier or model.declared is not None:
        export.allow_only((), "a model whose shapes are settled")
        return Usage(earlier.arguments if earlier else model.declared or {}, None), {}
    export.allow_only(("example", "batch_size", "dynamic"), "a model that is no causal language model")

    readings = {}
    if export.example is not None:
        _, arguments, is_independent = reading_that_runs(model, export.example, "`example`", is_example=True)
    elif sets:
        name = sets[0].name
        readings[name], arguments, is_independent = reading_that_runs(model, sets[0].first, f"{name}[0]")
    elif model.example is not None:
        arguments, is_independent = model.example, rows.are_independent(model, model.example)
    else:
        advice = "pass `example`: an array, or a tuple or dict of the arrays of one call"
        raise UsageError(with_help("the model cannot be exported without the shapes of its arguments", advice))

    arrays = list(arrays_in(arguments).values())
    usage = Usage(map_arrays(TensorType.of, arguments), is_independent, example=arguments)
    if is_independent:
        usage.batched = rows.places_with_rows(arrays)
        usual_size = 1 if export.example is None else len(arrays[usage.batched[0]])
        usage.batch_size = BATCH if export.dynamic else export.batch_size or usual_size
    elif export.batch_size or export.dynamic:
        message = "the model does not treat the rows of a batch one by one, so it takes the samples as they are"
        raise UsageError(with_help(message, "leave out `batch_size` and `dynamic`"))
    else:
        log.info("the model does not treat the rows of a batch one by one, so each batch counts as one sample")
    usage.observe(arrays)
    return usage, readings


def splitter(model: Framework, reading: Reading, usage: Usage, unused_keys: list[Any]) -> Splitter:
    def split(sample: Any, share: Share | None) -> tuple[dict[str, np.ndarray], float]:
        arguments, labels = reading.read(sample, model.signature)
        if added := [key for key in reading.unused_keys(sample) if key not in unused_keys]:
            raise Error(f"it has the key {added[0]!r}, unlike the first sample")
        arrays = checked_arrays(usage.arguments, arguments)
        labels = as_labels(labels)
        if share and usage.batched:
            count = len(arrays[usage.batched[0]])
            chosen = share.rows(count, usage.rows_per_sample)
            if all(len(arrays[place]) == count for place in usage.batched):
                arrays = [array[chosen] if place in usage.batched else array for place, array in enumerate(arrays)]
                labels = labels[chosen] if labels is not None and labels.shape[:1] == (count,) else labels
        usage.observe(arrays)
        usage.trial_calls.observe(arrays, usage.rows_per_call(arrays))
        keyed = {f"arg{place}": array for place, array in enumerate(arrays)}
        if labels is not None:
            keyed["labels"] = labels
        return keyed, usage.samples_in(arrays)

    return split


def types_for(usage: Usage, request: Request) -> tuple[Arguments, dict[str, int]]:
    """A size that differs between the samples gets a name, and axes that always agree share it."""
    if usage.has_independent_rows is None:
        return usage.arguments, request.earlier.interface.largest if request.earlier.interface else {}
    names: dict[tuple[Size, ...], str] = {}
    types = []
    for first, *shapes in zip(arrays_in(usage.arguments).values(), *usage.shapes, strict=True):
        shape = []
        for sizes in zip(*shapes, strict=True):
            shape.append(sizes[0] if len(set(sizes)) == 1 else names.setdefault(sizes, f"size_{len(names)}"))
        types.append(TensorType(shape, first.dtype))

    largest = {name: max(map(int, sizes)) for sizes, name in names.items()}
    if largest:
        log.info(f"the samples differ in shape, so the model is exported for {', '.join(map(str, types))}")
    return with_arrays(usage.arguments, types), largest


def export(model: Framework, tracing: Tracing, usage: Usage) -> Export:
    try:
        exported = model.export(tracing)
    except (Error, MemoryError):
        raise
    except Exception as cause:
        message = f"cannot export the model for {', '.join(map(str, tracing.types))}\n  {summary_of(cause)}"
        if tracing.largest:
            message = with_help(message, "give all samples one shape: pad them, or drop a short last batch")
        elif usage.batch_size == BATCH:
            message = with_help(message, "leave out `dynamic`")
        raise Error(message) from cause
    if not arrays_in(exported.results):
        raise Error(f"the model returns no arrays, but {exported.results!r:.100}")
    return exported
