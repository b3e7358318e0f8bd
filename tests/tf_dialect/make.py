"""Writes the cases beside this file: TF-dialect modules, with TensorFlow's own results. Needs tensorflow and keras."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def tokens(*shape):
    return RANDOM.integers(0, 6, shape).astype(np.int32)


MATRIX, TABLE, KERNEL = normal(4, 4), normal(6, 4), normal(3, 3, 4, 4) / 6


def save(name, text, model, inputs):
    path = Path(__file__).with_name(name)
    results = tf.nest.flatten(model(*map(tf.constant, inputs)))
    path.with_suffix(".mlir").write_text(text)
    np.savez_compressed(
        path.with_suffix(".inputs.npz"),
        **{f"arg{n}": array for n, array in enumerate(inputs)},
    )
    np.savez_compressed(
        path.with_suffix(".results.npz"),
        **{f"out{n}": array for n, array in enumerate(results)},
    )


def save_function(model, *inputs):
    """With a dynamic batch and no pass, so the module keeps its islands and unranked types."""
    specs = [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in inputs]
    traced = tf.function(model, autograph=False).get_concrete_function(*specs)
    save(model.__name__, tf.mlir.experimental.convert_function(traced, ""), model, inputs)


def tensors(x, ids):
    h = tf.tensordot(x, MATRIX, 1)
    return (
        tf.concat(tf.split(h, [1, -1], 2)[::-1], -1),
        tf.stack(tf.unstack(h, axis=1)[::-1], 2),
        h[:, ::-2, None, 1:-1],
        tf.pad(h, [[0, 0], [1, 2], [2, 0]], "REFLECT"),
        tf.tile(h[..., -1], [1, 2]),
        tf.cumsum(h, 0, exclusive=True, reverse=True),
        tf.argmax(h, -1),
        tf.math.top_k(h, 2)[1],
        tf.one_hot(ids, 6),
        tf.gather(TABLE, ids),
        tf.gather(h, ids, batch_dims=1, axis=1),
        tf.gather_nd(TABLE, tf.stack([ids, ids % 4], -1)),
        (ids - 3) // 2,
        tf.linalg.band_part(h, -1, 0),
        tf.einsum("...ab,bc->...c", h, MATRIX),
        tf.reduce_logsumexp(tf.nn.selu(h) + tf.nn.softplus(h), -1),
    )


def images(x):
    return (
        tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"),
        tf.nn.conv2d_transpose(x, KERNEL, [tf.shape(x)[0], 10, 9, 4], 2, "VALID"),
        tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        tf.nn.depth_to_space(x, 2),
        tf.image.resize(x, [3, 7]),
        tf.image.resize(x, [3, 7], "nearest"),
        tf.nn.lrn(x, 1),
        tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
        tf.quantization.fake_quant_with_min_max_args(x, -1.1, 2.0),
    )


def control_flow(x):
    h = tf.cond(tf.reduce_sum(x) > 0, lambda: x @ MATRIX, lambda: tf.tanh(x))
    h = tf.while_loop(
        lambda step, _: step < 3,
        lambda step, h: (step + 1, tf.tanh(h @ MATRIX)),
        (0, h),
    )[1]
    return tf.switch_case(tf.cast(x[0, 0] > 0, tf.int32), [lambda: h, lambda: -h])


def save_recurrent():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((5,), dtype="int32"), layers.Embedding(6, 4), layers.LSTM(3)])
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        text = tf.mlir.experimental.convert_saved_model_v1(folder, "serving_default", "serve", True, False)
    save("recurrent", text, model, [tokens(3, 5)])


save_function(tensors, normal(3, 6, 4), tokens(3, 2))
save_function(images, normal(2, 4, 4, 4))
save_function(control_flow, normal(2, 4))
save_recurrent()
