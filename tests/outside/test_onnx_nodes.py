"""The node tests that the `onnx` package generates, for every operator and type that the manual lists.

QUANTIZE_LARGE_TESTS=1 adds those in which an operator is expanded into its definition.
"""

import os
import re
import warnings

import numpy as np
from conftest import ROOT
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_models import run

MANUAL = (ROOT / "docs/onnx-input.md").read_text()
OPERATORS = set(re.findall(r"\w+", MANUAL.split("**ai.onnx:**")[1].split("\n\n")[0]))
OTHER_TYPES = {TensorProto.UNDEFINED, TensorProto.STRING, TensorProto.FLOAT6E2M3, TensorProto.FLOAT6E3M2}

# The manual's limits, by the names of the cases that meet them.
REFUSED = {
    r"test_training_dropout(_default)?(_mask)?": "training mode",
    r"test_cast_e8m0_FLOAT(16)?_to_FLOAT8E8M0": "FLOAT8E8M0",
    r"test_scan_sum": "opset 8",
}

# These ask for more digits than their type's arithmetic keeps. Each has the error that the manual states.
ROUNDED = {
    r"test_logsoftmax_small_log_probability_float16_axis_.*_expanded.*": 1e-4,
    r"test_logsoftmax_small_log_probability_float32_axis_.*": 1e-7,
    r"test_logsoftmax_small_log_probability_float64_axis_.*": 1e-16,
    r"test_dft_inverse(_opset19)?": 1e-6,
    r"test_attention_4d_causal_fp16(_expanded)?": 5e-4,
}

# It counts the cells beyond the padding. ONNX Runtime does not, and test_onnx_input.py holds us to that.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def operators_of(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def is_claimed(case):
    graph = case.model.graph
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return set(operators_of(graph)) <= OPERATORS and not types & OTHER_TYPES


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)


def fits_a_sample_file(array):
    return array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf" and array.size > 0 and np.isfinite(array).all()


def results_of(case, most_inputs):
    """Inputs beyond `most_inputs`, and those that no sample file holds, become constants."""
    model = type(case.model).FromString(case.model.SerializeToString())
    inputs = {}
    for position, (port, data) in enumerate(zip(model.graph.input, map(as_array, case.data_sets[0][0]), strict=True)):
        if position < most_inputs and fits_a_sample_file(data):
            inputs[port.name] = data
        else:
            model.graph.initializer.append(numpy_helper.from_array(data, port.name))
    for port, data in zip(model.graph.output, map(as_array, case.data_sets[0][1]), strict=True):
        if data.dtype.isbuiltin != 1:
            model.graph.node.append(helper.make_node("Cast", [port.name], [f"{port.name}_f32"], to=TensorProto.FLOAT))
            port.name += "_f32"
    return run(model, inputs)


def lookup(table, case):
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, case.name)), None)


def check(case):
    results = results_of(case, most_inputs=len(case.model.graph.input))
    if isinstance(results, str) and re.search("no constant|depends? on the inputs", results):
        results = results_of(case, most_inputs=1)
    if isinstance(results, str):
        assert (lookup(REFUSED, case) or "no refusal is expected") in results, results
        return
    for found, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
        # As in ONNX's own runner.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        expected = expected if expected.dtype.isbuiltin == 1 else expected.astype(np.float32)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(found, expected)
        else:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=lookup(ROUNDED, case) or case.atol)


def test_every_claimed_case_passes():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if is_claimed(case) and case.name != DISPUTED]
    if not os.environ.get("QUANTIZE_LARGE_TESTS"):
        cases = [case for case in cases if "_expanded" not in case.name]
    failures = []
    for case in cases:
        try:
            check(case)
        except AssertionError as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"{len(cases)} cases")
    assert not failures, "\n".join(failures)
    assert len(cases) > 1000
