"""Small ONNX models, and their results in quantize and in ONNX Runtime."""

import subprocess

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

onnxruntime.disable_telemetry_events()


def model_of(text, opset=21, functions="", **initializers):
    """`text` is a graph in ONNX's text form, without its name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text} {functions}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(data), name) for name, data in initializers.items()
    )
    return model


def normal(*shape):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape).astype(np.float32)


def run(model, inputs):
    """Our results, or else the message of the error."""
    onnx.save(model, "model.onnx")
    np.savez("inputs.npz", **inputs)
    samples = ["--inputs", "inputs.npz"] if inputs else []
    command = ["quantize", "run", "model.onnx", *samples, "--threads", "1", "-o", "results.npz"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        assert result.returncode == 1, result.stderr
        return result.stderr
    with np.load("results.npz") as results:
        return [results[f"out{position}"] for position in range(len(results.files))]


def run_in_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_agrees(model, tolerance=2e-5, **inputs):
    """`tolerance` is a share of each result's largest magnitude."""
    results = run(model, inputs)
    assert not isinstance(results, str), results
    for found, expected in zip(results, run_in_onnx_runtime(model, inputs), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        bound = tolerance * np.abs(expected.astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(found.astype(np.float64), expected, rtol=0, atol=bound)
