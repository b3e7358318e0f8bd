"""Runs an export beside the model that it was made of, and refuses it if they disagree.

The library's engine runs the export, so its import is checked too, and nothing has to be compiled.
"""

import dataclasses
import mmap
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from .. import _jobs
from .._arrays import arrays_in, write_npz
from .._errors import Error, log, summary_of, warn, with_help
from .._progress import Progress
from .._readings import Arguments
from .._trees import name_of
from .._workspace import Workspace
from . import SAMPLE_OPTIONS, Request, rows
from .agreement import agrees, describe_difference, error_of, first_difference
from .framework import Export, Framework, Perturbation, Tracing, changes_state

#: The options of a job that hold for running its model here too.
LIMITS = ("threads", "memory", "max_elements", "max_loop_trips")

#: The noise that stands for another way of rounding, as a share of each value.
NOISE, COARSE_NOISE = 1e-5, 2**-7
#: Noise flips a tie every other time, so one tie in a thousand goes unseen.
TRIALS = 10
#: An export may differ from the model by this many times what noise does to the model itself.
MARGIN = 4


def check(model: Framework, tracing: Tracing, export: Export, request: Request) -> None:
    # State shows only from the second call on.
    calls = tracing.calls * 2 if len(tracing.calls) == 1 else tracing.calls
    scratch = Workspace()
    try:
        expected = model.run_in_turn(calls)
    except (Error, MemoryError):
        raise
    except Exception as cause:
        warn(f"the export is not checked, since the model fails on the call that is tried\n  {summary_of(cause)}")
        return
    try:
        found = run_module(export.path, calls, request, scratch)
    except Error as error:
        # A job with samples meets the same failure, and says more about it.
        if all(request.options.get(name) is None for name in SAMPLE_OPTIONS):
            warn(f"the export is not checked, since it cannot be run\n  {error}")
        return

    is_coarse = model.rounds_coarsely
    for call, exact, exported in zip(calls, expected, found, strict=True):
        if len(exact) != len(exported):
            raise mismatch(f"it gives {len(exported)} arrays, and the model {len(exact)}", None)
        if differing(exact, exported, is_coarse):
            is_coarse = is_coarse or has_narrow_floats(export.path, scratch)
        if not (suspects := differing(exact, exported, is_coarse)):
            continue
        if not model.draws_random_numbers and differing(exact, rows.flat(model.run(call)), is_coarse):
            raise changes_state(f"`{model.changed_attributes[0]}`" if model.changed_attributes else "its own state")
        if suspects := beyond_rounding(model, call, exact, exported, suspects, is_coarse):
            result = suspects[0]
            difference = f"{result_name(export, result)} {describe_difference(exact[result], exported[result])}"
            raise mismatch(difference, first_layer(model, tracing, call, request, is_coarse))


def run_module(module: Path, calls: list[Arguments], request: Request, scratch: Workspace) -> list[list[np.ndarray]]:
    """The results of each call. Calls of one shape share a job, which stacks their results."""
    groups: defaultdict[tuple[tuple[int, ...], ...], list[int]] = defaultdict(list)
    for number, call in enumerate(calls):
        groups[tuple(array.shape for array in arrays_in(call).values())].append(number)

    results: list[list[np.ndarray]] = [[] for _ in calls]
    for numbers in groups.values():
        folder, output = scratch.new_file(""), scratch.new_file(".npz")
        folder.mkdir()
        for number in numbers:
            arrays = arrays_in(calls[number]).values()
            write_npz(folder / f"{number}.npz", {f"arg{place}": array for place, array in enumerate(arrays)})
        options = {name: request.options.get(name) for name in LIMITS} | {"inputs": folder, "output": output}
        _jobs.run("run", [module], options, scratch, Progress(False))
        with np.load(output) as stored:
            for key in stored.files:
                stack = stored[key] if len(numbers) > 1 else stored[key][None]
                for number, result in zip(numbers, stack, strict=True):
                    results[number].append(np.asarray(result))
    return results


def differing(exact: list[np.ndarray], found: list[np.ndarray], is_coarse: bool) -> list[int]:
    return [result for result, pair in enumerate(zip(exact, found, strict=True)) if not agrees(*pair, is_coarse)]


def has_narrow_floats(module: Path, scratch: Workspace) -> bool:
    """A model of mixed precision may take and give `float32`, so only its module tells."""
    text = scratch.new_file(".mlir")
    _jobs.run("convert", [module], {"output": text}, scratch, Progress(False))
    with text.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(rb"x(b?f16|f8E\w+)>", content) is not None


def beyond_rounding(
    model: Framework,
    call: Arguments,
    exact: list[np.ndarray],
    found: list[np.ndarray],
    suspects: list[int],
    is_coarse: bool,
) -> list[int]:
    """Those `suspects` that the model itself keeps steady. Near-ties, cancellation and random numbers are no fault."""
    errors = {result: error_of(exact[result], found[result]) for result in suspects}
    for seed in range(1, TRIALS + 1):
        varied = rows.flat(model.run_perturbed(call, Perturbation(COARSE_NOISE if is_coarse else NOISE, seed)))
        suspects = [result for result in suspects if errors[result] > MARGIN * error_of(exact[result], varied[result])]
        if not suspects:
            break
    return suspects


def first_layer(model: Framework, tracing: Tracing, call: Arguments, request: Request, is_coarse: bool) -> str | None:
    """Exports the model again, with all that passes between its layers as results."""
    scratch = Workspace()
    try:
        if (recording := model.with_layer_record()) is None:
            return None
        layered, record = recording
        arrays = rows.flat(layered.run(call))
        exact = dict(zip(record.arrays, arrays, strict=False))
        export = layered.export(dataclasses.replace(tracing, stem=scratch.new_file("")))
        (results,) = run_module(export.path, [call], request, scratch)
    except Exception as cause:
        # The mismatch is the news, with or without its place.
        log.info(f"cannot compare the layers one by one: {summary_of(cause)}")
        return None
    return first_difference(exact, dict(zip(export.results, results, strict=False)), is_coarse)


def result_name(export: Export, result: int) -> str:
    paths = list(arrays_in(export.results))
    if result >= len(paths):
        return "an argument that it changes in place"
    return f"`{name_of(('result', *paths[result]))}`" if paths[result] else "the result"


def mismatch(difference: str, layer: str | None) -> Error:
    message = f"the exported module does not compute what the model does: {difference}"
    advice = "write that part with other operators, and without code that acts differently while it is traced"
    return Error(with_help(f"{message}\n  {layer}" if layer else message, advice))
