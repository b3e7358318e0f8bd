"""JAX functions and exported functions."""

import collections
import gc
import itertools
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quantize
from conftest import assert_as_reported, batches, command, normal, saved, sqnr_db

W = normal(16, 8, seed=1)
X = normal(50, 16)
Pair = collections.namedtuple("Pair", "scores classes")


def linear(x):
    return x @ W


@pytest.mark.parametrize("target", ["xla", "iree"])
def test_arguments_and_results_keep_their_structure(target):
    def model(batch, gain, *, mode="plain", unused=None):
        scores = (batch["a"] + batch["more"][0] * batch["more"][1]) @ W * gain
        return {"pair": Pair(scores, scores.argmax(-1)), "mode": mode}

    def sample(x):
        return {"gain": np.float32(2), "batch": {"more": (x, x), "a": x}, "unused": x, "name": ["a"] * len(x)}

    result = quantize.quantize(model, map(sample, batches(X, 16)), eval=[sample(X)], batch_size=5)
    fast, batch = result.compile(target), {"a": X, "more": [X, X]}
    found = fast(batch, 2.0, unused=X)
    assert list(found) == ["pair", "mode"] and isinstance(found["pair"], Pair) and found["mode"] == "plain"
    assert_as_reported(result.report, model(batch, 2.0)["pair"].scores, found["pair"].scores)

    short = fast(jax.tree.map(lambda x: x[:7], batch), 2.0, unused=X[:7])
    np.testing.assert_array_equal(short["pair"].classes, found["pair"].classes[:7])
    with pytest.raises(quantize.Error, match="exported without `mode`"):
        fast(batch, 2.0, unused=X, mode="other")
    with pytest.raises(quantize.Error, match="has 50 rows, but `unused` has 7"):
        fast(batch, 2.0, unused=X[:7])


@pytest.mark.parametrize(
    "samples, labelled",
    [
        (X, False),
        ((X, np.arange(50) % 8), True),
        ([X, np.arange(50) % 8], True),
        ((X, np.eye(8, dtype=np.float32)[np.arange(50) % 8]), True),
        ({"image": X, "label": np.arange(50) % 8}, True),
        ([(jnp.asarray(X), np.eye(8)[np.arange(50) % 8], np.ones(50))], True),
        ([({"x": X.astype(np.float64)}, list(np.arange(50) % 8))], True),
        ([(row, 3) for row in X], True),
    ],
)
def test_samples_of_any_form_give_the_same_model(samples, labelled):
    def model(x):
        return jnp.einsum("bi,io->bo", x, W)

    reference = quantize.quantize(model, batches(X, 7), effort="quick")
    result = quantize.quantize(model, samples, effort="quick")
    assert saved(result) == saved(reference)
    assert bool(result.report.accuracy) == labelled


def test_rows_without_a_batch_axis_make_a_batch():
    result = quantize.quantize(linear, list(X), eval=X)
    fast = result.compile()
    assert_as_reported(result.report, linear(X), fast(X))
    np.testing.assert_array_equal(fast(X[3]), fast(X)[3])


def test_two_sets_may_draw_on_one_generator():
    samples = batches(X, 10)
    assert quantize.quantize(linear, samples, eval=samples).report.samples == 50
    samples = batches(X, 10)
    result = quantize.quantize(linear, itertools.islice(samples, 3), eval=samples)
    assert_as_reported(result.report, linear(X[30:]), result.compile()(X[30:]))
    assert saved(result) == saved(quantize.quantize(linear, X[:30]))


def test_a_model_that_mixes_its_rows_gets_whole_batches():
    def model(x):
        return (x - x.mean(0)) @ W

    result = quantize.quantize(model, batches(X, 10), eval=[X[:10]])
    fast = result.compile()
    assert_as_reported(result.report, model(X[:10]), fast(X[:10]))
    with pytest.raises(quantize.Error, match=r"`x` is float32\[20, 16\], but the model takes float32\[10, 16\]"):
        fast(X[:20])
    with pytest.raises(quantize.UsageError, match="does not treat the rows of a batch one by one"):
        quantize.quantize(model, X, batch_size=2)


@pytest.mark.parametrize("target", ["xla", "iree"])
def test_a_size_that_varies_in_the_samples_stays_open(target):
    positions = jnp.asarray(normal(40, 16, seed=2))

    def model(tokens):
        return (tokens + positions[: tokens.shape[1]]) @ W

    samples, other = [normal(3, length, 16, seed=length) for length in (5, 12, 9, 7)], normal(4, 10, 16)
    result = quantize.quantize(model, samples, eval=[other])
    assert_as_reported(result.report, model(other), result.compile(target)(other))


def test_a_dynamic_batch_is_saved_as_such():
    result = quantize.quantize(linear, X, eval=X, dynamic=True)
    result.save("m.mlir")
    assert "tensor<?x16xf32>" in Path("m.mlir").read_text()
    assert sqnr_db(linear(X), quantize.load("m.mlir").compile()(x=X)) > 30
    assert_as_reported(result.report, linear(X), jax.jit(result.compile())(X))


@pytest.mark.parametrize("shape", ["2, 16", "rows, 16"])
def test_an_exported_function_gives_the_bytes_of_its_module(shape):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    exported = jax.export.export(jax.jit(lambda batch: {"y": (batch["b"] - batch["a"] / 2) @ W}))(
        {"b": spec, "a": spec}
    )
    batch = {"b": X, "a": X[::-1]}
    result = quantize.quantize(exported, [batch], eval=[batch])
    assert_as_reported(result.report, (X - X[::-1] / 2) @ W, result.compile()(batch)["y"])

    Path("float.mlirbc").write_bytes(exported.mlir_module_serialized)
    np.savez("calib.npz", batch["a"], batch["b"])
    result.save("ours.mlir")
    assert Path("ours.mlir").read_text() == command("float.mlirbc", "--calib", "calib.npz", "-o", "-")


def test_the_other_commands_take_a_function():
    assert [unit.result_shape for unit in quantize.inspect(linear, X[:4])] == [[4, 8]]
    result = quantize.quantize(linear, stats=quantize.calibrate(linear, X, batch_size=5))
    assert_as_reported(quantize.compare(linear, result, X), linear(X), result.compile()(X))
    assert sqnr_db(linear(X), quantize.quantize(linear, preset="w8", example=X[:1]).compile()(X)) > 35
    np.testing.assert_allclose(quantize.convert(linear, example=X[:2]).compile()(X), linear(X), atol=1e-5)


def test_a_module_with_64_bit_types_runs_although_jax_narrows_them():
    Path("m.mlir").write_text(
        """func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> {
          %y = stablehlo.add %x, %x : tensor<2xi64>
          return %y : tensor<2xi64>
        }"""
    )
    assert quantize.load("m.mlir").compile()(np.array([1, 2**40])).tolist() == [2, 2**41]


@pytest.mark.parametrize(
    "model, options, message",
    [
        (3, {}, "cannot quantize an object of type int"),
        ("module {\n}", {}, "write the module to a file"),
        (linear, {"preset": "w8"}, "pass `example`"),
        (linear, {"calib": X[:, :5]}, r"the model fails on calib\[0\], which is float32\[50, 5\]\n  TypeError"),
        (linear, {"calib": [X, X[0]]}, r"calib\[1\]: `x` is float32\[16\], but the model is called with"),
        (linear, {"calib": [{"x": X}, {"z": X}]}, r"calib\[1\]: it has no key 'x'"),
        (lambda x, y: x @ W + y, {"calib": X}, r"calib\[0\]: it does not fit the model's parameters \(x, y\)"),
        (lambda x, k: x @ W * k, {"calib": [(X, 1.0), (X, 2.0)]}, r"calib\[1\]: `k` is 2.0, but .* the constant 1.0"),
        (linear, {"calib": [{"x": X}, {"x": X, "z": X}]}, r"calib\[1\]: it has the key 'z'"),
        (linear, {"calib": (X, X)}, "a tuple of 2 like arrays, which may be one batch or 2"),
        (linear, {"calib": ["some text"]}, "tokenize them first"),
        (linear, {"calib": X, "cache_length": 8}, "`cache_length` does not apply"),
    ],
)
def test_what_does_not_fit_is_explained(model, options, message):
    with pytest.raises(quantize.Error, match=message):
        quantize.quantize(model, **options)


def test_an_example_of_zeros_does_not_hide_that_rows_are_mixed():
    def attention(x):
        return jax.nn.softmax(x @ x.T) @ x @ W

    fast = quantize.quantize(attention, preset="w8", example=np.zeros((5, 16), np.float32)).compile()
    with pytest.raises(quantize.Error, match=r"`x` is float32\[10, 16\], but the model takes float32\[5, 16\]"):
        fast(X[:10])


@pytest.mark.parametrize("mix", [lambda x: x - x.mean(0), lambda x: x + X[:5]], ids=["mean", "positions"])
def test_a_fixed_batch_is_not_split_if_its_rows_are_mixed(mix):
    exported = jax.export.export(jax.jit(lambda x: mix(x) @ W))(X[:5])
    fast = quantize.quantize(exported, preset="w8").compile()
    with pytest.raises(quantize.Error, match="has 10 rows, but the model mixes its rows, so it takes exactly 5"):
        jax.jit(fast)(X[:10])


def test_a_call_is_refused_if_it_would_not_mean_what_the_models_does():
    def model(x, ids, table, shift):
        return (x + table.sum(0)) @ W + (ids[:, None] + shift) % 3

    x, ids, table = X[:4], np.arange(4), X[:2]
    fast = quantize.quantize(model, preset="w8", example=(x, ids, table, np.int32(1))).compile()
    assert sqnr_db(model(X[:6], np.arange(6), table, 2), fast(X[:6], np.arange(6), table, 2)) > 35
    for arguments, message in [
        ((X[:8], ids, table, 1), "`x` has 8 rows, but `ids` has 4"),
        ((x, ids, X[:4], 1), r"`table` is float32\[4, 16\], but the model takes float32\[2, 16\]"),
        ((x, ids + 2**40, table, 1), "`ids` holds 1099511627776, which does not fit the module's int32"),
        ((x, ids, table, 1.5), r"`shift` is float64\[\], but the model takes int32\[\]"),
    ]:
        with pytest.raises(quantize.Error, match=message):
            fast(*arguments)


def test_a_key_that_changes_the_results_is_an_input_whatever_its_name():
    def model(x, y=None, labels=None, **more):
        scores = (x * more.get("gain", 1) + (0 if y is None else y[:, None])) @ W
        return scores if labels is None else (scores, scores.sum())

    batch = {"x": X, "y": np.arange(50) % 3, "gain": X / 2, "index": np.arange(50)}
    result = quantize.quantize(model, batch, eval=[batch], effort="quick")
    assert_as_reported(result.report, model(**batch), result.compile()(**batch))
    assert quantize.quantize(model, {"x": X, "labels": batch["y"]}, effort="quick").report.accuracy


def test_exports_on_two_threads_leave_the_settings_of_jax_as_they_were():
    def inspect(seconds):
        def slow(x):
            if jax.config.jax_traceback_in_locations_limit == 0:
                time.sleep(seconds)
            return x @ W

        return len(quantize.inspect(slow, X[:1]))

    before = jax.config.jax_traceback_in_locations_limit
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(inspect, [0.2, 0.4])) == [1, 1]
    assert jax.config.jax_traceback_in_locations_limit == before != 0


def test_a_compiled_function_is_freed_with_its_last_reference():
    fast = quantize.quantize(linear, preset="w8", example=X[:1]).compile()
    fast(X[:1]), fast(X)
    function = weakref.ref(fast._function)
    del fast
    gc.collect()
    assert function() is None


def test_a_function_that_is_another_when_it_is_exported_is_refused_and_rounding_is_not():
    def differs(x):
        return x @ W * (1.1 if jax.config.jax_traceback_in_locations_limit == 0 else 1)

    def mixed_precision(x):
        scores = jnp.tanh(x.astype("bfloat16") @ W.astype("bfloat16") / 3 + 1).astype("float32")
        return scores, scores.argmax(-1), (x - x.mean(-1, keepdims=True)).sum(-1)

    with pytest.raises(quantize.Error, match="the result is off by 10.0%"):
        quantize.quantize(differs, X)
    quantize.convert(mixed_precision, example=X)


def test_a_written_file_is_run_in_the_runtime_of_this_python(monkeypatch):
    monkeypatch.setenv("PATH", "")
    random = np.random.default_rng(0)
    matrix, x = random.normal(size=(16, 8)).astype(np.float32), random.normal(size=(8, 16)).astype(np.float32)
    result = quantize.quantize(lambda x: x @ matrix, x, effort="quick")
    assert result.report.verified is None
    assert result.save("model.mlir", target="xla", verify="always").verified.agrees
    report = quantize.quantize(lambda x: x @ matrix, x, effort="quick", target="xla", verify="always").report
    assert report.verified.runtime == "xla" and abs(report.verified.sqnr_db - report.sqnr_db) < 0.5
    assert "Verified: the file keeps" in str(report)
