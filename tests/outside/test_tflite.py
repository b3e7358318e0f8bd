"""What `-o model.tflite` writes, in LiteRT's own interpreter."""

import json
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import operators
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from conftest import DATA, DIGITS, ROOT, quantize
from operators import IMAGE, INTEGER, PARTLY_FLOAT, ROWS, attention, bias, conv, dense, weights
from tflite_micro.python.tflite_micro import runtime as micro

RESOLVERS = [OpResolverType.AUTO, OpResolverType.BUILTIN_REF]

# LiteRT 2.4 runs these outside XNNPACK, or in 16 bits.
OUTSIDE_XNNPACK = {"layer norm", "layer norm by a root", "nearest", "u-net", "slices", "reverse"}
OUTSIDE_XNNPACK |= {"dead branch", "attention", "gelu", "tanh gelu", "softmax", "softmax over channels"}


def export(function, samples, shapes=None):
    """`samples` holds a stack for each argument. Returns the float results."""
    arguments = shapes or [stack[0] for stack in samples]
    Path("model.mlir").write_text(jax.export.export(jax.jit(function))(*arguments).mlir_module())
    np.savez("x.npz", **{f"arg{position}": stack for position, stack in enumerate(samples)})
    return np.stack([jax.jit(function)(*sample) for sample in zip(*samples, strict=True)])


def normal(shape, count=32):
    return np.random.default_rng(1).normal(0, 1, (count, *shape)).astype(np.float32)


def write(*flags):
    """Returns the summary, and the SQNR that the report promises."""
    summary = quantize("--calib", "x.npz", "model.mlir", "-o", "out.tflite", "--report", "report.json", *flags)
    return summary, json.loads(Path("report.json").read_text())["outputs"][0]["sqnr_db"]


def run(samples, resolver=OpResolverType.AUTO):
    interpreter = Interpreter("out.tflite", experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    results = []
    for sample in zip(*samples, strict=True):
        for array, port in zip(sample, interpreter.get_input_details(), strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.stack(results)


def sqnr(exact, actual):
    assert exact.shape == actual.shape
    return 10 * np.log10(np.square(exact).sum() / np.square(exact - actual).sum())


def nodes():
    """The name of each operator, and the types of its inputs and its output."""
    model = schema.ModelT.InitFromPackedBuf(Path("out.tflite").read_bytes())
    names, types = (
        {code: name for name, code in vars(enum).items()} for enum in (schema.BuiltinOperator, schema.TensorType)
    )
    graph = model.subgraphs[0]
    return [
        (
            names[model.operatorCodes[op.opcodeIndex].builtinCode],
            [types[graph.tensors[own].type] for own in (*op.inputs, *op.outputs)],
        )
        for op in graph.operators
    ]


def float_operators():
    return {name for name, types in nodes() if "FLOAT32" in types and name not in ("QUANTIZE", "DEQUANTIZE")}


def outside_xnnpack():
    interpreter = Interpreter("out.tflite")
    interpreter.allocate_tensors()
    # A delegate's node comes last, and so takes the place of those that it runs.
    producers = {int(tensor): node for node in interpreter._get_ops_details() for tensor in node["outputs"]}
    names, pending = set(), [interpreter.get_output_details()[0]["index"]]
    while pending:
        if node := producers.pop(int(pending.pop()), None):
            names.add(node["op_name"])
            pending.extend(node["inputs"])
    return names - {"DELEGATE"}


def check_as_reported(samples, exact, reported, least, resolvers=RESOLVERS):
    for resolver in resolvers:
        measured = sqnr(exact, run(samples, resolver))
        assert measured > least and abs(measured - reported) < 1, (resolver, measured, reported)


@pytest.mark.parametrize("name", INTEGER)
def test_an_operator_runs_in_integers_as_the_report_says(name):
    function, shape, operator = INTEGER[name]
    samples = [normal(shape)]
    exact = export(function, samples)
    summary, reported = write("--require-integer")
    assert "Float operators: none" in summary and not float_operators()
    assert operator in dict(nodes())
    check_as_reported(samples, exact, reported, least=24)
    assert name in OUTSIDE_XNNPACK or not outside_xnnpack()


@pytest.mark.parametrize("name", INTEGER)
def test_an_operator_runs_on_16_bits(name):
    function, shape, _ = INTEGER[name]
    samples = [normal(shape, 8)]
    exact = export(function, samples)
    _, reported = write("--preset", "w8a16", "--require-integer")
    check_as_reported(samples, exact, reported, least=33)


@pytest.mark.parametrize("name", [*INTEGER, *PARTLY_FLOAT])
def test_an_operator_is_exact_in_float(name):
    function, shape, _ = (INTEGER | PARTLY_FLOAT)[name]
    samples = [normal(shape, 2)]
    exact = export(function, samples)
    quantize("convert", "model.mlir", "-o", "out.tflite")
    for resolver in RESOLVERS:
        np.testing.assert_allclose(run(samples, resolver), exact, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", PARTLY_FLOAT)
def test_what_has_no_integer_kernel_runs_in_float_and_is_named(name):
    function, shape, operator = PARTLY_FLOAT[name]
    samples = [normal(shape)]
    exact = export(function, samples)
    summary, reported = write()
    assert operator in dict(nodes())
    assert all(own in summary for own in float_operators())
    check_as_reported(samples, exact, reported, least=22)


@pytest.mark.parametrize("name", ["convolution", "depthwise", "grouped", "transposed", "fully connected", "attention"])
@pytest.mark.parametrize("flags", ["--preset w4a8", "--preset w4a16", "--activations dynamic"])
def test_other_widths_and_run_time_scales(name, flags):
    function, shape, _ = INTEGER[name]
    samples = [normal(shape)]
    exact = export(function, samples)
    _, reported = write(*flags.split())
    check_as_reported(samples, exact, reported, least=10 if "w4" in flags else 28)
    if "w4" in flags and name in ("convolution", "fully connected"):
        assert any("INT4" in types for _, types in nodes())


def encoder(ids):
    x = jnp.take(weights(9, 50, 32, fan_in=1), ids, axis=0)
    x = operators.layer_norm(x + attention(x))
    return dense(jax.nn.gelu(dense(x, 4, 64)), 5)


@pytest.mark.parametrize(
    ("flags", "kernel", "least"),
    [
        ("", ["FLOAT32", "INT8"], 30),
        ("--preset w4a8", ["FLOAT32", "INT4"], 14),
        ("--require-integer", ["INT8", "INT8"], 22),
    ],
)
def test_a_transformer_gets_run_time_scales_unless_integers_are_required(flags, kernel, least):
    samples = [np.random.default_rng(0).integers(0, 50, (32, 1, 12), np.int32)]
    exact = export(encoder, samples)
    _, reported = write(*flags.split())
    assert all(types[:2] == kernel for name, types in nodes() if name == "FULLY_CONNECTED")
    # The reference kernels take no blocks.
    check_as_reported(samples, exact, reported, least, RESOLVERS[:1] if "w4" in flags else RESOLVERS)


def test_a_norm_of_rows_that_differ_in_size_is_as_good_as_reported():
    samples = [normal(ROWS) * np.geomspace(1, 10, 12, dtype=np.float32)[:, None]]
    exact = export(INTEGER["layer norm"][0], samples)
    _, reported = write("--preset", "w8a16", "--require-integer")
    assert all(sqnr(exact, run(samples, resolver)) > max(38, reported - 3) for resolver in RESOLVERS)


def test_a_row_that_is_masked_all_through_gives_zeros_as_in_pytorch():
    def function(x, flags):
        scores = jnp.einsum("bse,bte->bst", dense(x), x) + jnp.where(flags[:, None] * flags[..., None] > 0, 0, -jnp.inf)
        is_open = jnp.logical_not(scores == -jnp.inf).any(-1, keepdims=True)
        return jnp.where(jnp.logical_not(is_open), 0, jax.nn.softmax(scores))

    samples = [normal(ROWS, 4), np.random.default_rng(0).integers(0, 2, (4, 1, 12), np.int32)]
    exact = export(function, samples)
    quantize("convert", "model.mlir", "-o", "out.tflite")
    assert (exact.sum(-1) == 0).any() and [name for name, _ in nodes()].count("SELECT_V2") == 1
    np.testing.assert_allclose(run(samples), exact, atol=1e-5)


def test_gathers_slices_and_positions_that_the_model_computes():
    def function(x, ids):
        hidden = dense(x)
        picked = jnp.take_along_axis(hidden, ids[..., None], axis=1, mode="clip")
        window = lax_slice(hidden, ids[0, 0])
        return jnp.concatenate([picked, window, hidden[:, ids[0], ids[0]][..., None] + picked], 1).argmax(-1)

    def lax_slice(hidden, start):
        zero = jnp.zeros_like(start)
        updated = jax.lax.dynamic_update_slice(hidden, -hidden[:, :2], (zero, start, zero))
        return jax.lax.dynamic_slice(updated, (zero, start, zero), (1, 3, 32))

    samples = [normal(ROWS, 8), np.random.default_rng(0).integers(0, 14, (8, 1, 5), np.int32)]
    exact = export(function, samples)
    quantize("convert", "model.mlir", "-o", "out.tflite")
    np.testing.assert_array_equal(run(samples), exact)


@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_integer_images_come_as_nhwc_under_the_scales_of_the_report(io_type):
    def network(image):
        return {"mask": operators.u_net(image)}

    images = normal((1, 3, 8, 8))
    Path("model.mlir").write_text(jax.export.export(jax.jit(network))(images[0]).mlir_module())
    np.savez("x.npz", image=images)
    summary, reported = write("--io-type", io_type, "--nhwc-input")
    given, taken = json.loads(Path("report.json").read_text())["ports"]
    assert f"Input `image`: {io_type}[1, 8, 8, 3], scale {given['scale']}" in summary

    runner, limits = Interpreter("out.tflite").get_signature_runner("main"), np.iinfo(io_type)
    codes = np.clip(np.rint(images / given["scale"]) + given["zero_point"], limits.min, limits.max).astype(io_type)
    results = np.stack([runner(image=own.transpose(0, 2, 3, 1))["mask"] for own in codes])
    assert results.dtype == io_type and not any("FLOAT32" in types for _, types in nodes())
    exact = np.stack([operators.u_net(image) for image in images])
    assert abs(sqnr(exact, (results.astype(np.float32) - taken["zero_point"]) * taken["scale"]) - reported) < 1


def test_each_entry_point_is_a_signature_and_they_share_their_weights():
    for name, function in [
        ("wide", lambda x: dense(x, channels=512)),
        ("gated", lambda x: jnp.tanh(dense(x, channels=512))),
    ]:
        Path(f"{name}.mlir").write_text(jax.export.export(jax.jit(function))(normal(ROWS)[0]).mlir_module())
    quantize("wide.mlir", "gated.mlir", "--activations", "dynamic", "-o", "out.tflite")
    x, interpreter = normal(ROWS)[0], Interpreter("out.tflite")
    assert sqnr(dense(x, channels=512), interpreter.get_signature_runner("wide")(x=x)["result"]) > 35
    assert sqnr(np.tanh(dense(x, channels=512)), interpreter.get_signature_runner("gated")(x=x)["result"]) > 35
    assert Path("out.tflite").stat().st_size < 2 * 32 * 512


def test_an_open_batch_becomes_one_sample():
    samples = [normal(IMAGE)]
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 10, 12, 8"), np.float32)
    exact = export(lambda x: dense(jax.nn.silu(conv(x)).reshape(x.shape[0], -1)), samples, [shape])
    np.savez("x.npz", arg0=samples[0][:, 0])
    _, reported = write("--require-integer")
    check_as_reported(samples, exact, reported, least=25)


def test_the_example_gives_the_same_classes_on_a_microcontroller():
    quantize("--calib", DATA / "calib.npy", DIGITS, "-o", "out.tflite", "--require-integer")
    images, interpreter = (
        np.load(DATA / "calib.npy")[:, None].astype(np.float32),
        micro.Interpreter.from_file("out.tflite"),
    )
    classes = []
    for image in images:
        interpreter.set_input(image, 0)
        interpreter.invoke()
        classes.append(interpreter.get_output(0).argmax())
    assert classes == run([images], OpResolverType.BUILTIN_REF).argmax(-1).ravel().tolist()
    assert len(set(classes)) == 10


def detector(image):
    return jax.nn.sigmoid(5 * jax.nn.relu(conv(image) - bias(100, 8)) - 9)


@pytest.mark.parametrize("flags", ["", "--require-integer"])
def test_the_rare_large_score_of_a_detector_is_kept(flags):
    images = 0.3 * normal((1, 48, 48, 8), 48)
    pattern = weights(0, 3, 3, 8, 8)[..., 0]
    for image, strength in zip(images[::4], np.linspace(1.6, 3, 12), strict=True):
        image[0, 5:8, 5:8] += strength * pattern
    exact = export(detector, [images])
    write("--effort", "quick", *flags.split())
    assert np.abs(run([images]) - exact).max() < 0.02 and exact.max() > 0.8


@pytest.mark.parametrize("flags", ["", "--require-integer"])
def test_a_softmax_of_many_classes_has_fine_steps(flags):
    samples = [normal(ROWS, 8)]
    exact = export(lambda x: jax.nn.softmax(dense(x, channels=1000)), samples)
    _, reported = write("--effort", "quick", *flags.split())
    check_as_reported(samples, exact, reported, least=30)


@pytest.mark.parametrize("flags", ["", "--activations static"])
def test_a_mixture_of_experts_keeps_its_matrices_as_bytes(flags):
    experts = weights(1, 4, 32, 64, fan_in=32)

    def function(x, choices):
        return jnp.einsum("bsd,bsde->bse", x, jnp.asarray(experts)[choices])

    samples = [normal(ROWS, 8), np.random.default_rng(0).integers(0, 4, (8, 1, 12), np.int32)]
    exact = export(function, samples)
    write("--effort", "quick", *flags.split())
    assert sqnr(exact, run(samples)) > 30 and Path("out.tflite").stat().st_size < experts.nbytes / 2


def lstm_step(state, row):
    """It forgets over some 50 steps."""
    hidden, cell = state
    write, keep, news, show = jnp.split(dense(row, 1, 256) + dense(hidden, 2, 256) / 2, 4, -1)
    cell = jax.nn.sigmoid(keep + 4) * cell + jax.nn.sigmoid(write - 3) * jnp.tanh(news)
    hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
    return (hidden, cell), hidden


def scanned(x):
    return jax.lax.scan(lstm_step, (jnp.zeros((1, 64)),) * 2, x.swapaxes(0, 1))[1]


def written_out_backwards(x):
    """As PyTorch exports the second half of a bidirectional layer."""
    state, results = (jnp.zeros((1, 64)),) * 2, []
    for step in reversed(range(x.shape[1])):
        state, hidden = lstm_step(state, x[:, step])
        results.insert(0, hidden)
    return dense(jnp.stack(results, 1), 3, 8)


@pytest.mark.parametrize("function", [scanned, written_out_backwards])
@pytest.mark.parametrize("flags", ["", "--require-integer"])
def test_a_recurrent_layer_is_a_loop_with_a_state_of_16_bits(function, flags):
    samples = [normal((1, 24, 32), 4) + normal((1, 1, 32), 4)]
    exact = export(function, samples)
    quantize("--calib", "x.npz", "model.mlir", "-o", "out.tflite", "--effort", "quick", *flags.split())
    assert "INT16" in dict(nodes())["WHILE"]
    assert Path("out.tflite").stat().st_size < 4 * (32 + 64) * 256 * 0.7
    assert all(sqnr(exact, run(samples, resolver)) > 33 for resolver in RESOLVERS)

    quantize("convert", "model.mlir", "-o", "out.tflite")
    np.testing.assert_allclose(run(samples), exact, atol=1e-4)


@pytest.mark.parametrize("name", ["convolution", "fully connected", "gelu", "bilinear"])
def test_the_summary_knows_what_a_microcontroller_takes(name):
    function, shape, _ = INTEGER[name]
    samples = [normal(shape, 2)]
    export(function, samples)
    for flags in ["", "--require-integer", "--preset w4a8 --require-integer", "--preset w8a16", "--preset w4a16"]:
        summary = quantize("--calib", "x.npz", "model.mlir", "-o", "out.tflite", "--effort", "quick", *flags.split())
        try:
            interpreter = micro.Interpreter.from_file("out.tflite")
            interpreter.set_input(samples[0][0], 0)
            interpreter.invoke()
            is_taken = sqnr(run(samples)[0], interpreter.get_output(0) + 1e-9) > 25
        except RuntimeError:
            is_taken = False
        assert is_taken == ("Not for microcontrollers" not in summary), flags


@pytest.mark.parametrize(
    ("name", "preset", "operator", "version"),
    [
        ("fully connected", "w4a16", "FULLY_CONNECTED", 13),
        ("fully connected", "w8a16", "FULLY_CONNECTED", 11),
        ("transposed", "w8a8", "TRANSPOSE_CONV", 4),
        ("subtract", "w8a16", "SUB", 5),
        ("add", "w8a16", "ADD", 3),
    ],
)
def test_operators_have_the_versions_of_literts_table(name, preset, operator, version):
    function, shape, _ = INTEGER[name]
    export(function, [normal(shape, 2)])
    write("--preset", preset, "--effort", "quick", "--require-integer")
    codes = schema.ModelT.InitFromPackedBuf(Path("out.tflite").read_bytes()).operatorCodes
    assert {code.version for code in codes if code.builtinCode == vars(schema.BuiltinOperator)[operator]} == {version}


def test_our_schema_reads_what_litert_reads():
    export(encoder, [np.zeros((2, 1, 12), np.int32)])
    quantize("model.mlir", "--preset", "w4a8", "-o", "out.tflite")
    command = [
        "flatc",
        "--json",
        "--strict-json",
        "--defaults-json",
        "--raw-binary",
        ROOT / "schemas/tflite.fbs",
        "--",
        "out.tflite",
    ]
    subprocess.run(command, check=True)
    model = json.loads(Path("out.json").read_text())
    graph, codes = model["subgraphs"][0], [code["builtin_code"] for code in model["operator_codes"]]
    ours = [
        (codes[op["opcode_index"]], [graph["tensors"][own]["type"] for own in op["inputs"] + op["outputs"]])
        for op in graph["operators"]
    ]
    assert ours == nodes()
    assert any(tensor.get("quantization", {}).get("details", {}).get("block_size") == 32 for tensor in graph["tensors"])
