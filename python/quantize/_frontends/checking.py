"""Runs an export beside the model that it was made of, and refuses it if they disagree.

The library's engine runs the export, so its import is checked too, and nothing has to be compiled.
"""

import numpy as np

from .. import _jobs, _native
from .._arrays import arrays_in
from .._errors import Error, log, summary_of, warn, with_help
from .._inputs import as_numpy, file_of_arrays
from .._native import InputFile
from .._readings import Arguments
from .._trees import name_of
from . import SAMPLE_OPTIONS, Request, rows
from .agreement import agrees, describe_difference, error_of, first_difference
from .framework import Export, Framework, Perturbation, Tracing, changes_state

#: The options of a job that hold for running its model here too.
LIMITS = ("threads", "memory", "memory", "max_elements", "max_loop_trips")

#: The noise that stands for another way of rounding, as a share of each value.
NOISE, COARSE_NOISE = 1e-5, 2**-7
#: Noise flips a tie every other time, so one tie in a thousand goes unseen.
TRIALS = 10
#: An export may differ from the model by this many times what noise does to the model itself.
MARGIN = 4


def check(model: Framework, tracing: Tracing, export: Export, module: InputFile, request: Request) -> None:
    # State shows only from the second call on.
    calls = tracing.calls * 2 if len(tracing.calls) == 1 else tracing.calls
    try:
        expected = model.run_in_turn(calls)
    except (Error, MemoryError):
        raise
    except Exception as cause:
        warn(f"the export is not checked, since the model fails on the call that is tried\n  {summary_of(cause)}")
        return
    try:
        found = run_module(module, calls, request)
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
            is_coarse = is_coarse or has_narrow_floats(module)
        if not (suspects := differing(exact, exported, is_coarse)):
            continue
        if not model.draws_random_numbers and differing(exact, rows.flat(model.run(call)), is_coarse):
            raise changes_state(f"`{model.changed_attributes[0]}`" if model.changed_attributes else "its own state")
        if suspects := beyond_rounding(model, call, exact, exported, suspects, is_coarse):
            result = suspects[0]
            difference = f"{result_name(export, result)} {describe_difference(exact[result], exported[result])}"
            raise mismatch(difference, first_layer(model, tracing, call, request, is_coarse))


def run_module(module: InputFile, calls: list[Arguments], request: Request) -> list[list[np.ndarray]]:
    """The results of each call."""
    keyed = [{f"arg{place}": array for place, array in enumerate(arrays_in(call).values())} for call in calls]
    inputs = file_of_arrays("calls", ((f"call {number}", arrays) for number, arrays in enumerate(keyed)))
    options = _jobs.native_options({name: request.options.get(name) for name in LIMITS} | {"inputs": inputs})
    return [[as_numpy(*result) for result in results] for results in _jobs.finish(_native.run([module], options))]


def differing(exact: list[np.ndarray], found: list[np.ndarray], is_coarse: bool) -> list[int]:
    return [result for result, pair in enumerate(zip(exact, found, strict=True)) if not agrees(*pair, is_coarse)]


def has_narrow_floats(module: InputFile) -> bool:
    """A model of mixed precision may take and give `float32`, so only its module tells."""
    parsed, _ = _jobs.finish(_native.convert([module], _jobs.native_options({})))
    return parsed.has_narrow_floats()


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
    try:
        if (recording := model.with_layer_record()) is None:
            return None
        layered, record = recording
        arrays = rows.flat(layered.run(call))
        exact = dict(zip(record.arrays, arrays, strict=False))
        export = layered.export(tracing)
        (results,) = run_module(InputFile.in_memory("model", export.module), [call], request)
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
