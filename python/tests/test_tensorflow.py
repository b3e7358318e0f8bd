"""Keras models and `tf.function`."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import quantize
import tensorflow as tf
from conftest import assert_as_reported, layers, normal, saved

IMAGES = normal(40, 8, 8, 3)


def network():
    keras.utils.set_random_seed(0)
    block = keras.Sequential([keras.layers.Dense(8, "relu", name="fc"), keras.layers.Dropout(0.5)], name="block")
    stem = [keras.Input((8, 8, 3)), keras.layers.Conv2D(8, 3, name="stem"), keras.layers.BatchNormalization()]
    return keras.Sequential([*stem, block, keras.layers.Flatten(), keras.layers.Dense(10, name="head")])


def test_a_keras_model_takes_a_dataset():
    model, data = network(), tf.data.Dataset.from_tensor_slices((IMAGES, np.arange(40) % 10)).batch(16)
    result = quantize.quantize(model, data, eval=data)
    assert layers(result.report) == ["stem", "block/fc", "head"]
    assert result.report.accuracy[0].observations == 40
    found = result.compile("xla")(tf.constant(IMAGES))
    assert isinstance(found, tf.Tensor)
    assert_as_reported(result.report, model(IMAGES), found)

    assert saved(quantize.quantize(model, IMAGES)) == saved(result)
    assert [unit.layer for unit in quantize.inspect(model)] == layers(result.report)


def test_a_keras_model_with_named_inputs_and_outputs():
    inputs = {"wide": keras.Input((16,), name="wide"), "ids": keras.Input((3,), dtype="int32", name="ids")}
    rows = keras.layers.Flatten()(keras.layers.Embedding(20, 8)(inputs["ids"]))
    model = keras.Model(inputs, {"y": keras.layers.Dense(8)(keras.layers.Concatenate()([inputs["wide"], rows]))})
    batch = {"wide": normal(40, 16), "ids": np.arange(120).reshape(40, 3) % 20}
    result = quantize.quantize(model, [(batch, normal(40, 8))], eval=batch)
    assert_as_reported(result.report, model(batch)["y"], result.compile()(batch)["y"])


@pytest.mark.parametrize("kind", ["plain", "signature", "concrete"])
def test_a_function_of_variables(kind):
    weights, x, spec = tf.Variable(normal(16, 8, seed=1)), normal(40, 16), tf.TensorSpec([4, 16])

    def model(x):
        return tf.nn.relu(x @ weights), x[:, 0]

    function = tf.function(model, input_signature=[spec] if kind == "signature" else None, autograph=False)
    result = quantize.quantize(function.get_concrete_function(spec) if kind == "concrete" else function, x, eval=x)
    found, first = result.compile()(x=x)
    assert_as_reported(result.report, model(x)[0], found)
    np.testing.assert_array_equal(first, x[:, 0])


def test_a_keras_model_gets_its_mask_and_is_not_trained():
    class Pooled(keras.Model):
        def __init__(self):
            super().__init__()
            self.drop, self.head = keras.layers.Dropout(0.5), keras.layers.Dense(8)

        def call(self, x, training=True, mask=None):
            x = self.drop(x, training=training)
            return self.head(keras.ops.sum(x if mask is None else x * mask[..., None], axis=1))

    model, x, mask = Pooled(), normal(20, 6, 16), (normal(20, 6, seed=1) > 0).astype(np.float32)
    exact = model(x, mask=mask, training=False)
    result = quantize.quantize(model, [{"x": x, "mask": mask}], eval=[(x, mask)], effort="quick")
    assert_as_reported(result.report, exact, result.compile()(x, mask=mask))


def test_a_mismatch_or_state_in_a_keras_model_is_refused():
    class Shifted(keras.Layer):
        def call(self, x):
            return x if tf.executing_eagerly() else x + 1

    block = keras.Sequential([keras.layers.Dense(8), Shifted(name="shift")], name="block")
    with pytest.raises(quantize.Error, match=r"arises in the layer `block/shift` \(Shifted\)"):
        quantize.quantize(keras.Sequential([keras.Input((4,)), block, keras.layers.Dense(2)]), normal(4, 4))

    stream = keras.Sequential([keras.Input((2, 4), batch_size=1), keras.layers.SimpleRNN(3, stateful=True)])
    with pytest.raises(quantize.Error, match="changes its variable"):
        quantize.quantize(stream, normal(1, 2, 4))
    assert not np.any(stream.layers[0].states[0])


def test_keras_on_jax_needs_no_other_framework():
    code = """
import gc, sys
gc.disable()
import scipy.signal  # Keras imports it, and it trips over a blocked torch.
sys.modules["tensorflow"] = sys.modules["torch"] = None
import keras, numpy, quantize
model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(8, name="head")])
x = numpy.random.default_rng(0).normal(size=(40, 16))
result = quantize.quantize(model, x)
print(result.report.units[0].layer, abs(result.compile()(x) - model(x)).max() < 0.1)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"KERAS_BACKEND": "jax"}, text=True
    )
    assert printed == "head True\n"
