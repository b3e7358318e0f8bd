"""Checks beside ONNX Runtime what the node tests leave out: open sizes, older opsets, loops and its own operators."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import quantize
from onnx_models import assert_agrees, model_of, normal, run, run_in_onnx_runtime
from onnxruntime import quantization

END = np.iinfo(np.int64).max

# Each is the body of a graph from `x`, of shape [batch, 4, height, width], to `y`.
OPEN_SIZES = {
    "heads": """s = Shape(x) b = Slice(s, zero, one) h = Slice(s, two, end)
        split = Constant<value_ints = [-1, 2]>() t = Concat<axis = 0>(b, split, h) y = Reshape(x, t)""",
    "same": 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, kernel)',
    "transposed": """y = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0],
        group = 2>(x, kernel)""",
    "ceil": """y = AveragePool<kernel_shape = [3, 3], strides = [2, 3], pads = [1, 0, 1, 0], ceil_mode = 1,
        count_include_pad = 1>(x)""",
    "overhang": """y = AveragePool<kernel_shape = [2, 2], strides = [3, 3], dilations = [2, 2], ceil_mode = 1,
        count_include_pad = 1>(x)""",
    "max": "y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)",
    "nearest": 'f = Constant<value_floats = [1., 1., 2., 1.5]>() y = Resize<mode = "nearest">(x, "", f)',
    "linear": 'f = Constant<value_floats = [1., 1., 2., 0.7]>() y = Resize<mode = "linear">(x, "", f)',
    "sizes": """s = Shape(x) f = Constant<value_ints = [1, 1, 3, 2]>() t = Mul(s, f)
        y = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, "", "", t)""",
    "backwards": "m = Neg(two) far = Neg(end) y = Slice(x, m, far, two, m)",
    "last": "m = Neg(one) y = Slice(x, m, end, two)",
    "split": "a, y = Split<axis = 3, num_outputs = 2>(x)",
    "pad": 'p = Constant<value_ints = [0, 0, 2, 1, 0, 0, 1, 3]>() y = Pad<mode = "reflect">(x, p)',
    "expand": """s = Shape(x) m = ReduceMean(x, two) n = Neg(one) q = Equal(s, n) t = Where(q, one, s)
        y = Expand(m, t)""",
    "positions": """s = Shape(x) last = Constant<value_int = -1>() w = Gather(s, last) z = Squeeze(zero)
        o = Squeeze(one) r = Range(z, w, o) f = Cast<to = 1>(r) c = CumSum(x, last) y = Add(c, f)""",
    "group": "y = GroupNormalization<num_groups = 2>(x, channel, channel)",
    "if": """total = ReduceSum(x) z = CastLike(zero, x) c = Greater(total, z) y = If(c) <
        then_branch = a () => (float[] t) { t = Concat<axis = 1>(x, x) },
        else_branch = b () => (float[] e) { e = Neg(x) }>""",
    "counted": """s = Shape(x) n = Gather(s, two)
        last, y = Loop(n, "", x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w, float[] o)
        { d = Identity(c) w = Tanh(v) o = Gather<axis = 2>(w, i) }>""",
    "while": """go = Constant<value = bool {1}>() most = Squeeze(end) stop = Squeeze(two)
        y, rows = Loop(most, go, x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w, int64 o)
        { d = Less(i, stop) w = Concat<axis = 1>(v, x) o = Identity(i) }>""",
    "sequence": """parts = SplitToSequence<axis = 1, keepdims = 0>(x) m = Constant<value_int = -1>()
        p = SequenceAt(parts, m) more = SequenceInsert(parts, p)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(more)""",
}


@pytest.mark.parametrize("name", OPEN_SIZES)
def test_open_sizes(name):
    text = f"(float[batch, 4, height, width] x) => (float[] y) {{ {OPEN_SIZES[name]} }}"
    model = model_of(text, zero=[0], one=[1], two=[2], end=[END], kernel=normal(4, 2, 3, 3), channel=normal(4))
    for shape in [(1, 4, 8, 7), (1, 4, 5, 10)]:
        assert_agrees(model, x=normal(*shape))


def test_fixed_axes_stay_fixed():
    text = f"(float[batch, 4, height, width] x) => (float[] y) {{ {OPEN_SIZES['heads']} }}"
    onnx.save(model_of(text, zero=[0], one=[1], two=[2], end=[END]), "model.onnx")
    assert "-> (tensor<?x2x2x?x?xf32>" in quantize("convert", "model.onnx", "-o", "-")


@pytest.mark.parametrize(
    "opset, body",
    [
        (11, "a = Softmax<axis = 2>(x) b = Unsqueeze<axes = [0]>(a) y = ReduceSum<axes = [-1], keepdims = 0>(b)"),
        (11, "a, b = Split<axis = 1, split = [1, 3]>(x) c = Squeeze<axes = [1]>(a) y = ReduceMax<axes = [0]>(c)"),
        (9, "a = Clip<min = 0.0>(x) b = Slice<starts = [1], ends = [3], axes = [2]>(a) y, i = TopK<k = 2>(b)"),
        (9, 'a = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 2.0>(x) y = Upsample<mode = "linear">(a, scales)'),
    ],
)
def test_older_opsets(opset, body):
    model = model_of(f"(float[1, 4, 5, 6] x) => (float[] y) {{ {body} }}", opset, scales=np.float32([1, 1, 2, 3]))
    assert_agrees(model, x=normal(1, 4, 5, 6))


def test_local_functions_with_attributes():
    functions = """<domain: "local", opset_import: ["": 21]> leak <slope: float = 0.5> (a) => (b) {
        b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]> twice <s> (a) => (b) {
        t = local.leak<slope: float = @s>(a) b = local.leak(t) }"""
    text = "(float[1, 9] x) => (float[] y) { t = local.twice<s = 0.1>(x) y = local.twice<s = -2.0>(t) }"
    x = normal(1, 9)
    [found] = run(model_of(text, functions=functions), {"x": x})
    np.testing.assert_allclose(found, np.where(x < 0, x * 0.1 * 0.5 * -2.0, x), rtol=1e-6)


@pytest.mark.parametrize(
    "kind, gates, flags", [("LSTM", 4, "clip = 1.5"), ("GRU", 3, "linear_before_reset = 1"), ("GRU", 3, "")]
)
def test_recurrent_layers_with_lengths(kind, gates, flags):
    attributes = ", ".join(filter(None, ['hidden_size = 5, direction = "bidirectional"', flags]))
    text = (
        f"(float[steps, 2, 3] x, int32[2] n) => (float[] y, float[] h) {{ y, h = {kind}<{attributes}>(x, w, r, b, n) }}"
    )
    model = model_of(text, w=normal(2, 5 * gates, 3), r=normal(2, 5 * gates, 5), b=normal(2, 10 * gates))
    assert_agrees(model, x=normal(6, 2, 3), n=np.int32([6, 4]))


ARRAYS = {
    "bias": normal(16), "gain": normal(17)[1:], "wide": normal(48), "square": normal(16, 16), "qkv": normal(16, 48) / 4,
    "table": normal(9, 16), "ids": np.int32([[1, 8, 2, 0, 3], [4, 4, 7, 0, 0]]), "lengths": np.int32([5, 3]),
    "mask": np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), "past": normal(2, 2, 3, 8),
    "cos": normal(9, 4), "sin": normal(10, 4)[1:],
    "start": np.int64([2]), "both": normal(2, 2, 2, 3, 8), "extra": normal(1, 2, 5, 5),
}  # fmt: skip
FUSED = [
    "y = MS.BiasGelu(x, bias)",
    "y = MS.FastGelu(x, bias)",
    "g = MS.Gelu(x) y = MS.QuickGelu(g)",
    "y = MS.FusedMatMul<transB = 1, alpha = 0.5>(x, table)",
    'f = Flatten<axis = 2>(x) y = MS.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3>(f, square, bias)',
    'k = Transpose<perm = [2, 1, 0]>(x) y = MS.FusedConv<activation = "Clip", activation_params = [0., 2.]>(x, k)',
    "y = SimplifiedLayerNormalization<epsilon = 0.1>(x, gain)",
    'n, "", "", s = MS.SkipLayerNormalization(x, x, gain, bias, gain) y = Add(n, s)',
    "y = MS.SkipSimplifiedLayerNormalization(x, x, gain, bias)",
    """e, n = MS.EmbedLayerNormalization(ids, mask, table, square, square, gain, bias, mask)
        y = MS.Attention<num_heads = 2>(e, qkv, wide, n)""",
    'y = MS.Attention<num_heads = 2>(x, qkv, wide, mask, "", extra)',
    'a, y = MS.Attention<num_heads = 2, unidirectional = 1>(x, qkv, wide, "", both)',
    'y, p = MS.Attention<num_heads = 2, unidirectional = 1>(x, qkv, wide, "", both)',
    "y = MS.MultiHeadAttention<num_heads = 2, scale = 0.2>(x, x, x, wide, lengths)",
    'y, k, v = MS.MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, x, x, "", "", "", past, past)',
    "y = MS.RotaryEmbedding(x, start, cos, sin)",
    "p = Cast<to = 7>(ids) y = MS.RotaryEmbedding<interleaved = 1>(x, p, cos, sin)",
]


@pytest.mark.parametrize("body", FUSED)
def test_fused_operators(body):
    text = f"(float[2, length, 16] x) => (float[] y) {{ {body.replace('MS.', 'com.microsoft.')} }}"
    if "FusedConv" in body:
        text = text.replace("length", "5")
    assert_agrees(model_of(text, **ARRAYS), x=normal(2, 5, 16))


@pytest.mark.parametrize("past, new", [(0, 5), (4, 1), (3, 2)])
def test_group_query_attention(past, new):
    text = """(float[1, new, 128] x, float[1, 2, past, 16] k, int32[1] last, int32 total)
        => (float[] y, float[] pk, float[] pv) {
        y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1,
        local_window_size = 3>(
            x, "", "", k, k, last, total, cos, sin) }"""
    model = model_of(text, cos=normal(9, 8), sin=normal(10, 8)[1:])
    assert_agrees(
        model,
        x=normal(1, new, 128),
        k=normal(1, 2, past, 16),
        last=np.int32([past + new - 1]),
        total=np.array(past + new, np.int32),
    )


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(
    "bits, zero_points, level", [(2, "z", 0), (4, "", 4), (4, "z", 4), (4, "f", 0), (8, "z", 4), (8, "", 0)]
)
def test_packed_weights(bits, zero_points, level):
    text = f"""(float[1, 3, 80] x) => (float[] y) {{ y = com.microsoft.MatMulNBits<K = 80, N = 8, bits = {bits},
        block_size = 32,
        accuracy_level = {level}>(x, w, s, "{zero_points}", "", b) }}"""
    arrays = {
        "w": random_bytes(8, 3, 4 * bits),
        "z": random_bytes(8, -(-3 * bits // 8)),
        "s": normal(8, 3),
        "f": normal(8, 3) + 8,
    }
    assert_agrees(model_of(text, b=normal(8), **arrays), x=normal(1, 3, 80))


@pytest.mark.parametrize("bits, zero_points", [(4, ""), (4, "z"), (8, "z"), (2, "")])
def test_packed_tables(bits, zero_points):
    text = f"""(int64[1, 3] x) => (float[] y) {{
        y = com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 16>(w, x, s, "{zero_points}") }}"""
    model = model_of(text, w=random_bytes(9, 8 * bits), z=random_bytes(9, bits // 2), s=normal(9, 4))
    assert_agrees(model, x=np.int64([[8, 0, -2]]))


def attempt(arguments):
    result = subprocess.run(["quantize", *arguments.split()], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def save_network():
    text = """(float[batch, 3, 8, 8] x) => (float[batch, 5] y) {
        [first] a = Conv<pads = [1, 1, 1, 1]>(x, k, c) b = Relu(a) p = MaxPool<kernel_shape = [2, 2]>(b) s = Sigmoid(p)
        m = Mul(p, s)
        t = Add(m, p) j = Concat<axis = 1>(t, p) g = GlobalAveragePool(j) f = Flatten(g) [second] h = MatMul(f, w)
        [third] l = Gemm<transB = 1>(h, v, d) y = Softmax(l) }"""
    model = model_of(text, k=normal(4, 3, 3, 3) / 4, c=normal(4), w=normal(8, 6) / 4, v=normal(5, 6) / 4, d=normal(5))
    onnx.save(model, "float.onnx")
    np.save("samples.npy", normal(16, 3, 8, 8))
    return model


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rows = ({"x": row[None]} for row in np.load("samples.npy"))

    def get_next(self):
        return next(self.rows, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_files_of_onnx_runtimes_quantizer_are_compared_and_never_rounded_twice(form):
    model = save_network()
    if form == "dynamic":
        quantization.quantize_dynamic("float.onnx", "theirs.onnx", weight_type=quantization.QuantType.QUInt8)
    else:
        options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
        quantization.quantize_static("float.onnx", "theirs.onnx", Samples(), quantization.QuantFormat[form], **options)
    rows = [{"x": row[None]} for row in np.load("samples.npy")]
    exact, rounded = (
        np.array([run_in_onnx_runtime(m, row) for row in rows]) for m in (model, onnx.load("theirs.onnx"))
    )
    expected = 10 * np.log10((exact**2).sum() / ((exact - rounded) ** 2).sum())
    quantize("compare", "float.onnx", "theirs.onnx", "--eval", "samples.npy", "--report", "report.json")
    with open("report.json") as report:
        figures = json.load(report)
    assert figures["outputs"][0]["sqnr_db"] == pytest.approx(expected, abs=0.5)
    # The range of its cast stands for the ReLU of the first unit.
    assert form != "QDQ" or all(unit["sqnr_db"] > 25 for unit in figures["units"])

    status, output = attempt("theirs.onnx --calib samples.npy -o again.mlir")
    assert "quantized already" in output and status == (1 if form == "dynamic" else 0), output


@pytest.mark.parametrize("flags", ["-o out.tflite", "--target xla -o out.mlir", "--target iree -o out.mlir"])
def test_an_onnx_model_reaches_every_runtime(flags):
    save_network()
    status, output = attempt(f"float.onnx --calib samples.npy --effort quick --verify always {flags}")
    assert status == 0 and "Verified" in output, output


def test_iree_takes_a_depthwise_convolution_with_an_open_batch():
    text = "(float[batch, 4, 8, 8] x) => (float[] y) { y = Conv<group = 4>(x, k) }"
    onnx.save(model_of(text, k=normal(4, 1, 3, 3)), "float.onnx")
    np.save("samples.npy", normal(4, 4, 8, 8))
    status, output = attempt("float.onnx --calib samples.npy --effort quick --verify always --target iree -o out.mlir")
    assert status == 0 and "Verified" in output, output


def test_a_tflite_file_gets_the_given_length():
    text = "(float[batch, length, 16] x) => (float[] y) { p = MatMul(x, w) y = Softmax<axis = 1>(p) }"
    onnx.save(model_of(text, w=normal(16, 16) / 4), "float.onnx")
    np.save("samples.npy", normal(8, 5, 16))
    command = "float.onnx --calib samples.npy --effort quick -o out.tflite"
    status, output = attempt(command)
    assert status == 1 and "--open-sizes" in output
    status, output = attempt(f"{command} --open-sizes 5 --verify always")
    assert status == 0 and "Input `x`: float32[1, 5, 16]" in output and "Verified" in output, output


def test_node_names_are_layer_names():
    save_network()
    lines = [line.split() for line in quantize("inspect", "float.onnx").splitlines()]
    assert [line[:2] for line in lines[1:4]] == [["conv_0", "first"], ["dot_0", "second"], ["dot_1", "third"]]


def test_external_data_is_read_and_never_overwritten():
    onnx.save(save_network(), "outside.onnx", save_as_external_data=True, location="weights.npz", size_threshold=0)
    data = Path("weights.npz").read_bytes()
    status, output = attempt("run outside.onnx --inputs samples.npy -o weights.npz")
    assert status == 1 and "weights.npz" in output and Path("weights.npz").read_bytes() == data
    for name in ("float", "outside"):
        quantize("run", f"{name}.onnx", "--inputs", "samples.npy", "-o", f"{name}.npz")
    np.testing.assert_array_equal(np.load("outside.npz")["out0"], np.load("float.npz")["out0"])


def test_other_outputs_say_that_they_end_ahead_of_the_tail():
    text = "(float[1, 16] x) => (int64[] y) { p = MatMul(x, w) scores = Relu(p) y = NonZero(scores) }"
    onnx.save(model_of(text, w=normal(16, 16)), "float.onnx")
    np.save("samples.npy", normal(8, 16))
    for command in [
        "float.onnx --calib samples.npy --effort quick --full-integer -o saved.mlir",
        "convert saved.mlir -o saved.mlirbc",
        "convert saved.mlirbc -o out.tflite",
        "run float.onnx --inputs samples.npy -o results.npz",
    ]:
        status, output = attempt(command)
        assert status == 0 and "ends at `scores`" in output and "(NonZero)" in output, output
