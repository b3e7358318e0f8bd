"""Fused operations in every legal mix of types, against the specification and its reference interpreter."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import runtimes
from conftest import quantize

INPUT_SCALE = 0.5
CONVOLUTION = """convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 1]]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64}"""


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def uniform(bits, scales, axis, zero_point=0):
    if len(scales) == 1:
        return f"!quant.uniform<i{bits}:f32, {scales[0]}:{zero_point}>"
    return f"!quant.uniform<i{bits}:f32:{axis}, {{{', '.join(map(str, scales))}}}>"


@pytest.mark.parametrize(
    ("op", "weight_scales", "bits", "zero_point"),
    list(itertools.product(["dot", "convolution"], [[0.25], [0.25, 0.125]], [8, 32], [0, -7])),
)
def test_the_engine_follows_the_specification(op, weight_scales, bits, zero_point):
    random = np.random.default_rng(0)
    x = random.integers(-120, 120, (1, 5, 3))
    w = random.integers(-127, 128, (3, 2) if op == "dot" else (3, 3, 2))
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
    sums = x @ w if op == "dot" else sum(padded[:, tap : tap + 5] @ w[tap] for tap in range(3))
    expected = sums * INPUT_SCALE * np.array(weight_scales)
    if bits == 8:
        result = uniform(8, [8.0], 2, zero_point)
        expected = (np.clip(np.round(expected / 8 + zero_point), -128, 127) - zero_point) * 8
    else:
        result = uniform(32, [INPUT_SCALE * scale for scale in weight_scales], 2)

    left = tensor(x.shape, uniform(8, [INPUT_SCALE], 0, zero_point))
    right = tensor(w.shape, uniform(8, weight_scales, w.ndim - 1))
    real_in, real_out, codes = tensor(x.shape, "f32"), tensor(sums.shape, "f32"), tensor(sums.shape, result)
    contraction = "dot_general %x, %w, contracting_dims = [2] x [0]" if op == "dot" else CONVOLUTION
    Path("model.mlir").write_text(f"""func.func @main(%real: {real_in}) -> {real_out} {{
        %x = stablehlo.uniform_quantize %real : ({real_in}) -> {left}
        %w = stablehlo.constant() {{value = dense<{w.tolist()}> : {tensor(w.shape, "i8")}}} : () -> {right}
        %sums = stablehlo.{contraction} : ({left}, {right}) -> {codes}
        %y = stablehlo.uniform_dequantize %sums : ({codes}) -> {real_out}
        return %y : {real_out} }}""")
    sample = (x * INPUT_SCALE).astype(np.float32)
    np.save("x.npy", sample)
    quantize("run", "model.mlir", "--inputs", "x.npy", "-o", "own.npz")
    np.testing.assert_array_equal(np.load("own.npz")["out0"], expected)

    # The interpreter wraps integer convolutions, and truncates per-tensor 8-bit results.
    is_reliable = op == "dot" if bits == 32 else len(weight_scales) > 1
    if is_reliable:
        reference = runtimes.compile_reference(runtimes.load(Path("model.mlir")))
        np.testing.assert_array_equal(reference([sample])[0], expected)
