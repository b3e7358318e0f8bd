"""What `-o model.onnx` writes, in ONNX Runtime's own fused kernels."""

import collections
import json
import os
import subprocess
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import quantize
from jax import lax
from onnx_models import model_of
from operators import IMAGE, INTEGER, PARTLY_FLOAT, ROWS, attention, bias, conv, dense, layer_norm, weights
from test_exporters import CASES, arguments
from test_tflite import export, normal, sqnr

FLOAT_UNITS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul", "ConvTranspose"}


def places(x, count):
    """Some lie outside an axis of 12."""
    return (jnp.abs(x[0, :count, 0]) * 9).astype(jnp.int32) - 1


def flax_norm(x):
    mean = x.mean(-1, keepdims=True)
    variance = jnp.maximum(0, jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean))
    return (x - mean) * (lax.rsqrt(variance + 1e-6) * (1 + bias(1, 32))) + bias(2, 32)


def rms_norm(x):
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) * (1 + bias(1, 32))


def halving(x):
    return lax.while_loop(lambda y: jnp.abs(y).max() > 0.1, lambda y: dense(y) / 4 - bias(100, 32) / 4, x) + x


#: On `ROWS`, each with an operator that the file must hold.
OTHERS = {
    "flax norm": (flax_norm, "LayerNormalization"),
    "layer norm": (layer_norm, "LayerNormalization"),
    "rms norm": (rms_norm, "ReduceMean"),
    "take": (lambda x: jnp.take(x, places(x, 5), 1, mode="clip"), "Gather"),
    "take along": (lambda x: jnp.take_along_axis(x, places(x, 12).reshape(1, 12, 1), 2, mode="clip"), "GatherND"),
    "windows": (lambda x: jax.vmap(lambda at: lax.dynamic_slice(x[0], (at, at), (3, 4)))(places(x, 5)), "GatherND"),
    "part of each row": (lambda x: x[0, places(x, 5) % 12, :7], "GatherND"),
    "scatter": (lambda x: x[0].at[places(x, 5) + 1].add(x[0, :5]), "ScatterND"),
    "moving slice": (lambda x: lax.dynamic_slice_in_dim(x, places(x, 1)[0], 5, 1), "Slice"),
    "update": (lambda x: lax.dynamic_update_slice(x, 2 * x[:, :3, :4], (np.int32(0), *places(x, 2))), "Concat"),
    "sort": (lambda x: jnp.sort(x, 1) + jnp.argsort(x, 2), "TopK"),
    "top k": (lambda x: sum(lax.top_k(x, 3)), "TopK"),
    "argmax": (lambda x: x.argmax(1) + x.argmin(1) + x.max(1), "ArgMax"),
    "flags": (lambda x: jnp.where((x > 0).any(1) ^ (x < 2).all(1), x[:, 0], jnp.isfinite(x[:, 1])), "Xor"),
    "integers": (lambda x: 1.0 * ((9 * x).astype(jnp.int8) % 5 // 2 & 1), "Mod"),
    "angles": (lambda x: jnp.arctan2(x, x[:, ::-1]) + jnp.cbrt(x) + lax.round(3 * x) + jnp.log1p(x * x), "Atan"),
    "gaps": (lambda x: lax.pad(x, np.float32(1.5), [(0, 0, 0), (2, -1, 1), (0, 1, 2)]), "Pad"),
    "outer product": (lambda x: jnp.einsum("bsd,bte->bsdte", x[:, :2, :3], x[:, :4, :5]), "MatMul"),
    "causal mask": (lambda x: jnp.where(jnp.tri(384, dtype=bool), x.reshape(1, 384), 0), "Range"),
    "spectrum": (lambda x: jnp.abs(jnp.fft.rfft(x)) + jnp.fft.rfft(x).imag, "DFT"),
    "loop": (halving, "Loop"),
    "branches": (lambda x: lax.switch(places(x, 1)[0] // 3, [jnp.sin, dense, jnp.negative], x), "If"),
    "half floats": (lambda x: jnp.negative(jnp.round(8 * x).astype(jnp.float16)), "Cast"),
}
ALL = {name: case[:2] for name, case in (INTEGER | PARTLY_FLOAT).items()}


def load(path="out.onnx"):
    """Also returns the operators of the graph as ONNX Runtime has optimized it."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return session, operators_of("optimized.onnx")


def operators_of(path):
    def of_graph(graph):
        inner = (of_graph(attribute.g) for node in graph.node for attribute in node.attribute if attribute.g.node)
        return sum(inner, collections.Counter(node.op_type for node in graph.node))

    return of_graph(onnx.load(path, load_external_data=False).graph)


def run(session, samples):
    names = [port.name for port in session.get_inputs()]
    return np.stack([session.run(None, dict(zip(names, sample, strict=True)))[0] for sample in zip(*samples)])


def write(*flags, model="model.mlir"):
    """Returns the summary and the report."""
    summary = quantize("--calib", "x.npz", model, "-o", "out.onnx", "--report", "report.json", *flags)
    return summary, json.loads(Path("report.json").read_text())


def check_as_reported(samples, exact, report, least):
    """Returns the optimized graph's operators."""
    session, operators = load()
    measured, reported = sqnr(exact, run(session, samples)), report["outputs"][0]["sqnr_db"]
    assert measured > least and abs(measured - reported) < 1, (measured, reported)
    return operators


def refusal(*words):
    result = subprocess.run(["quantize", *words], capture_output=True, text=True)
    assert result.returncode in (1, 2) and not Path("out.onnx").exists()
    return result.stderr


@pytest.mark.parametrize("name", ALL)
def test_an_operator_is_exact_in_float_and_its_units_get_integer_kernels(name):
    function, shape = ALL[name]
    samples = [normal(shape)]
    exact = export(function, samples)
    quantize("convert", "model.mlir", "-o", "out.onnx")
    np.testing.assert_allclose(run(load()[0], samples), exact, atol=1e-4, rtol=1e-4)

    summary, report = write("--activations", "static")
    in_float = FLOAT_UNITS & set(check_as_reported(samples, exact, report, least=22))
    if "0 left float" in summary:
        assert not in_float and "in float" not in summary


@pytest.mark.parametrize("name", OTHERS)
def test_what_lies_between_units_is_exact(name):
    function, operator = OTHERS[name]
    samples = [normal(ROWS, 6)]
    exact = export(function, samples)
    quantize("convert", "model.mlir", "-o", "out.onnx")
    assert operator in operators_of("out.onnx")
    np.testing.assert_allclose(run(load()[0], samples), exact, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["strided", "max pool", "average pool", "squeeze-and-excite", "u-net", "residual"])
def test_the_tensors_between_convolutions_stay_bytes(name):
    function, shape = ALL.get(name, (lambda x: ALL["add"][0](conv(x, 5)), IMAGE))
    export(lambda x: dense(function(x).reshape(1, -1), 9, 4), [normal(shape)])
    write()
    operators = load()[1]
    assert operators["QuantizeLinear"] == 1 and not operators["DequantizeLinear"], operators


def test_a_product_with_several_readers_keeps_its_kernel():
    def forked(x):
        hidden = dense(x[0])
        return dense(jax.nn.relu(hidden), 1) + dense(hidden, 2) + hidden

    samples = [normal(ROWS)]
    exact = export(forked, samples)
    operators = check_as_reported(samples, exact, write("--effort", "quick")[1], least=28)
    assert operators["QGemm"] == 3


def language_model(ids, width=96):
    table = jnp.asarray(weights(5, 200, width, fan_in=1))
    x = table[ids]
    x = x + dense(attention(dense(layer_norm(x), 1)), 2, width)
    x = x + dense(jax.nn.gelu(dense(layer_norm(x), 3, 72)), 4, width)
    return layer_norm(x) @ table.T


def token_ids(*shape):
    return np.random.default_rng(2).integers(0, 200, shape, np.int32)


@pytest.mark.parametrize(
    ("flags", "kernel", "least"),
    [
        ("", "MatMulIntegerToFloat", 30),
        ("--activations static", "QGemm", 26),
        ("--preset w8 --effort quick", "MatMulNBits", 34),
        ("--preset w4 --effort quick", "MatMulNBits", 16),
        ("--preset w4", "MatMulNBits", 16),
        ("--preset w4 --group-size 16 --activations dynamic", "MatMulNBits", 16),
        ("--preset w4a8 --weight-granularity channel", "MatMulIntegerToFloat", 14),
        ("--preset w2", "MatMulNBits", 5),
        ("--max-bits 4.9", "MatMulNBits", 12),
    ],
)
def test_a_transformer_keeps_its_open_axes_and_holds_a_tied_table_once(flags, kernel, least):
    samples = [token_ids(24, 2, 12)]
    shapes = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length"), np.int32)]
    exact = export(language_model, samples, shapes)
    _, report = write(*flags.split())
    operators = check_as_reported(samples, exact, report, least)
    assert kernel in operators and not {"Gemm", "Expand"} & set(operators)
    # Attention's own products have no weight, and the report says why they stay float.
    in_float = [unit for unit in report["units"] if unit["preset"] == "float"]
    assert operators["MatMul"] + operators["FusedMatMul"] == len(in_float) <= 2
    assert "GatherBlockQuantized" in operators or "quick" not in flags

    model = onnx.load("out.onnx")
    assert sum(200 in tensor.dims and np.prod(tensor.dims) > 4000 for tensor in model.graph.initializer) == 1
    assert report["weight_bytes"] == Path("out.onnx").stat().st_size
    quantize("run", "out.onnx", "--inputs", "x.npz", "-o", "results.npz")
    assert abs(sqnr(exact, np.load("results.npz")["out0"]) - report["outputs"][0]["sqnr_db"]) < 1
    other = [token_ids(2, 5, 3)]
    assert sqnr(np.stack([language_model(ids) for ids in other[0]]), run(load()[0], other)) > least - 3


@pytest.mark.parametrize("flags", ["--preset w8a16 --activations dynamic", "--preset w8"])
def test_an_outlier_channel_does_not_drown_the_others(flags):
    sizes = np.where(np.arange(256) % 64, 1, 300).astype(np.float32)
    samples = [normal((12, 256)) * sizes]
    exact = export(lambda x: x @ (weights(0, 256, 32) / sizes[:, None]), samples)
    quick = ["--preset", "w8", "--effort", "quick", "-o", "quick.onnx", "--report", "quick.json"]
    assert subprocess.run(["quantize", "-q", "--calib", "x.npz", "model.mlir", *quick]).returncode == 3
    unsmoothed = json.loads(Path("quick.json").read_text())["outputs"][0]["sqnr_db"]
    operators = check_as_reported(samples, exact, write(*flags.split())[1], least=unsmoothed + 20)
    assert ("MatMulNBits" in operators) == ("a16" not in flags)


def test_a_file_with_unsigned_casts_keeps_its_kernels():
    function, shape, _ = INTEGER["mean"]
    samples = [normal(shape)]
    exact = export(function, samples)
    _, report = write()
    Path("out.onnx").rename("first.onnx")
    quantize("convert", "first.onnx", "-o", "out.onnx")
    assert not FLOAT_UNITS & set(check_as_reported(samples, exact, report, least=30))


@pytest.mark.parametrize("flags", [[], ["--full-integer"]])
def test_a_convolutional_network_keeps_an_open_batch_and_open_sides(flags):
    def network(x):
        x = jax.nn.relu(conv(x, padding=[(1, 1)] * 2, stride=2))
        return dense(jax.nn.relu(conv(x, 1, padding=[(1, 1)] * 2) + x).mean((1, 2)), 2)

    samples = [normal((2, 10, 12, 8))]
    shape = jax.export.symbolic_shape("batch, 2 * height, 2 * width, 8")
    exact = export(network, samples, [jax.ShapeDtypeStruct(shape, np.float32)])
    operators = check_as_reported(samples, exact, write(*flags)[1], least=30)
    assert operators["QLinearConv"] == 2 and not FLOAT_UNITS & set(operators)
    other = normal((3, 24, 30, 8), 1)
    assert sqnr(np.asarray(network(other[0]))[None], run(load()[0], [other])) > 25


def signed_weights():
    """The largest code of each matrix of signed bytes."""
    arrays = map(onnx.numpy_helper.to_array, onnx.load("out.onnx").graph.initializer)
    return [np.abs(array.astype(int)).max() for array in arrays if array.dtype == np.int8 and array.ndim > 1]


def test_no_pair_of_products_overflows_16_bits_unless_the_user_has_vnni():
    def network(x):
        """Large inputs meet large weights of one sign."""
        return jnp.tanh(x + 3) @ np.abs(weights(0, 32, 16)).clip(0.15, 0.2)

    samples = [normal(ROWS)]
    exact = export(network, samples)
    check_as_reported(samples, exact, write()[1], least=40)
    assert signed_weights() == [64]

    summary, _ = write("--vnni")
    assert signed_weights() == [127] and "leave out --vnni" in summary

    # A module that was solved for no runtime has all 8 bits, which an unsigned kernel takes safely.
    quantize("--calib", "x.npz", "model.mlir", "-o", "neutral.mlir", "--report", "report.json")
    quantize("convert", "neutral.mlir", "-o", "out.onnx")
    operators = check_as_reported(samples, exact, json.loads(Path("report.json").read_text()), least=40)
    assert not signed_weights() and "QGemm" in operators


@pytest.mark.parametrize(("name", "flags"), [("add", ""), ("attention", ""), ("fully connected", "--preset w4")])
def test_symmetric_files_have_signed_codes_and_only_standard_operators(name, flags):
    function, shape, _ = INTEGER[name]
    samples = [normal(shape)]
    exact = export(function, samples)
    summary, report = write("--symmetric-qdq", "--verify", "always", *flags.split())
    assert "Verified" in summary
    model = onnx.load("out.onnx")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    casts = [node for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    zero_points = [constants[node.input[2]] for node in casts if len(node.input) > 2]
    assert zero_points and all(points.dtype.name in ("int8", "int4") and not points.any() for points in zero_points)
    assert [opset.domain for opset in model.opset_import] == [""]

    # Its weights have all 8 bits, so the casts are run as they stand.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    measured = sqnr(exact, run(onnxruntime.InferenceSession("out.onnx", options), samples))
    assert abs(measured - report["outputs"][0]["sqnr_db"]) < 0.5


@pytest.mark.parametrize(
    "flags",
    ["--preset w4a8", "--preset w8", "--preset w4", "--preset w8a16", "--activations dynamic", "--full-integer"],
)
def test_convolutions_in_other_formats(flags):
    function, shape, _ = INTEGER["squeeze-and-excite"]
    samples = [normal(shape)]
    exact = export(function, samples)
    check_as_reported(samples, exact, write(*flags.split())[1], least=10 if "w4" in flags else 25)


def test_a_size_limit_is_about_the_file_and_the_weights_can_lie_beside_it():
    samples = [normal(IMAGE)]
    exact = export(lambda x: conv(jax.nn.relu(conv(jax.nn.relu(conv(x, channels=64)), 1, 64)), 2, 64), samples)
    _, report = write("--max-size", "70kB", "--verify", "always")
    assert 50_000 < Path("out.onnx").stat().st_size <= 70_000
    assert report["verified"]["runtime"] == "onnxruntime"
    assert not FLOAT_UNITS & set(check_as_reported(samples, exact, report, least=15))

    _, report = write("--external-weights", "out.onnx.data")
    assert Path("out.onnx").stat().st_size < 10_000 < Path("out.onnx.data").stat().st_size
    check_as_reported(samples, exact, report, least=28)


def test_what_onnx_cannot_hold_is_refused_ahead_of_the_work():
    export(lambda x: jnp.linalg.cholesky(dense(x)[0, :, :12]) + 1, [normal(ROWS, 1)])
    assert "` has no operator in ONNX" in refusal("model.mlir", "--calib", "missing", "-o", "out.onnx")
    assert "--preset w4a8" in refusal("model.mlir", "--preset", "w3a8", "-o", "out.onnx")
    assert "model.onnx.data" in refusal("model.mlir", "--external-weights", "w.safetensors", "-o", "out.onnx")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_exporters_case_agrees_with_our_engine(case):
    summary = quantize(*arguments(case), "--effort", "quick", "-o", "out.onnx", "--verify", "always")
    assert "Verified" in summary and "computed in float" not in summary, summary


def test_an_onnx_model_keeps_its_names_axes_metadata_and_tail():
    text = """(float[batch, length, 16] tokens) => (int64[] found, float[batch, length, 16] scores) {
        [first] p = MatMul(tokens, w) r = Relu(p) [second] q = MatMul(r, v)
        scores = Relu(q) found = NonZero(scores) }"""
    model = model_of(text, w=weights(0, 16, 16), v=weights(1, 16, 16))
    model.doc_string, model.model_version = "Finds things", 7
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    onnx.save(model, "float.onnx")
    np.save("x.npy", normal((5, 16)))
    summary = quantize("--calib", "x.npy", "float.onnx", "--verify", "always", "--report", "report.json")
    assert "Wrote float.quant.onnx" in summary and "Verified" in summary

    written = onnx.load("float.quant.onnx")
    for part in ("doc_string", "model_version", "metadata_props"):
        assert getattr(written, part) == getattr(model, part)
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    found, scores = onnxruntime.InferenceSession("float.quant.onnx").run(None, {"tokens": normal((9, 16), 3)})
    np.testing.assert_array_equal(found, np.nonzero(scores))

    quantize(
        "compare", "float.onnx", "float.quant.onnx", "--eval", "x.npy", "--report", "again.json", "--verify", "always"
    )
    made, compared = (json.loads(Path(name).read_text()) for name in ("report.json", "again.json"))
    assert compared["outputs"][0]["sqnr_db"] == pytest.approx(made["outputs"][0]["sqnr_db"], abs=0.1)
    assert [unit["preset"] for unit in compared["units"]] == ["w8a8"] * 2 and compared["verified"]["agrees"]
