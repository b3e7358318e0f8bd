"""Chooses how a sample is read: by trying the float model on it, or by the arguments that it is known to take."""

import dataclasses
from typing import Any

import numpy as np

from .._arrays import TensorType, arrays_in, is_close, is_float, map_arrays
from .._errors import Error, summary_of, with_help
from .._interface import arrays_for
from .._readings import Arguments, Reading, readings_of
from .._samples import SampleSet, as_numpy
from .._trees import leaves_of, name_of
from . import rows
from .framework import Framework


def reading_that_runs(
    model: Framework, sample: Any, name: str, is_example: bool = False
) -> tuple[Reading, Arguments, bool]:
    """The first reading that the float model accepts, its arguments, and whether their rows are independent."""
    sample = as_numpy(sample)
    misfit: Error | None = None
    failure: Exception | None = None
    for reading in readings_of(sample, model.signature, expects_labels=not is_example):
        try:
            arguments = arguments_of(model, reading, sample)
        except Error as error:
            misfit = misfit or error
            continue
        if not arrays_in(arguments):
            misfit = misfit or Error("it holds no arrays or tensors")
            continue
        if reading.passing == "each" and not is_example and not model.may_be_by_position(arguments):
            continue
        reading = with_keys_that_matter(model, reading, sample)
        arguments = arguments_of(model, reading, sample)
        if rows.are_independent(model, arguments):
            return reading, arguments, True
        try:
            results = model.run(arguments)
        except Error:
            raise
        except Exception as cause:
            failure = failure or cause
            continue
        if not is_example and not reading.adds_batch_axis and rows.is_one_row(model, arguments, results):
            return dataclasses.replace(reading, adds_batch_axis=True), rows.as_batch(arguments), True
        return reading, arguments, False

    if failure is None:
        raise Error(f"{name}: {misfit}")
    found = map_arrays(TensorType.of, sample)
    advice = "a sample holds what the model is called with: an array, a tuple or a dict, and perhaps labels"
    if "Tracer" in str(failure):
        advice = "a plain function is traced with JAX; wrap other code in a `torch.nn.Module` or a `tf.function`"
    raise Error(
        with_help(f"the model fails on {name}, which is {found!r:.300}\n  {summary_of(failure)}", advice)
    ) from failure


def arguments_of(model: Framework, reading: Reading, sample: Any) -> Arguments:
    arguments, _ = reading.read(sample, model.signature)
    typed: Arguments = map_arrays(lambda array: array.astype(model.dtype_for(array.dtype), copy=False), arguments)
    return typed


def with_keys_that_matter(model: Framework, reading: Reading, sample: Any) -> Reading:
    """A key that looks like labels, or that only `**kwargs` takes, is an input if it changes the model's results.

    One that changes their number or shapes is not: given labels, many models return their loss.
    """
    if reading.passing not in ("keywords", "dict"):
        return reading
    for key in reading.unused_keys(sample):
        try:
            wider = arguments_of(model, reading.with_key(key), sample)
            given = rows.flat(model.run(rows.first_of(wider)))
            without = rows.flat(model.run(rows.first_of(arguments_of(model, reading, sample))))
        except Exception:
            continue
        is_alike = [own.shape for own in given] == [own.shape for own in without]
        if is_alike and not all(is_close(a, b, 1e-6) for a, b in zip(given, without, strict=True)):
            reading = reading.with_key(key)
    return reading


def reading_that_fits(model: Framework, samples: SampleSet, template: Arguments) -> Reading:
    sample, refusals = as_numpy(samples.first), []
    taken = {key for path in leaves_of(template) for key in path[:2]}
    for reading in readings_of(sample, model.signature):
        if reading.passing in ("keywords", "dict"):
            for key in [key for key in reading.unused_keys(sample) if key in taken]:
                reading = reading.with_key(key)
        try:
            checked_arrays(template, reading.read(sample, model.signature)[0])
            return reading
        except Error as error:
            refusals.append(error)
    raise Error(f"{samples.name}[0]: {refusals[0]}")


def checked_arrays(template: Arguments, arguments: Arguments) -> list[np.ndarray]:
    arrays = arrays_for(template, arguments)
    for array, (path, wanted) in zip(arrays, arrays_in(template).items(), strict=True):
        if array.ndim != len(wanted.shape) or is_float(array.dtype) != is_float(wanted.dtype):
            raise Error(f"`{name_of(path)}` is {TensorType.of(array)}, but the model is called with {wanted}")
    return arrays
