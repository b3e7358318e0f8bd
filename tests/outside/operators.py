"""Small models, each around one kind of operator. Each entry is a function and the shapes of its float inputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

IMAGE = (1, 10, 12, 8)
ROWS = (1, 12, 32)


def weights(seed, *shape, fan_in=None):
    size = (fan_in or np.prod(shape[:-1])) ** -0.5
    return np.random.default_rng(seed).normal(0, size, shape).astype(np.float32)


def bias(seed, channels):
    return weights(seed, channels, fan_in=16)


def conv(x, seed=0, channels=8, size=3, stride=1, padding="SAME", groups=1, **options):
    spatial = x.ndim - 2
    letters = "DHW"[3 - spatial :]
    kernel = weights(seed, *[size] * spatial, x.shape[-1] // groups, channels)
    axes = (f"N{letters}C", f"{letters}IO", f"N{letters}C")
    sums = lax.conv_general_dilated(
        x, kernel, [stride] * spatial, padding, dimension_numbers=axes, feature_group_count=groups, **options
    )
    return sums + bias(seed + 100, channels)


def conv_nchw(x, seed=0, channels=8, size=3, stride=1, groups=1):
    kernel = weights(seed, channels, x.shape[1] // groups, size, size, fan_in=size * size * x.shape[1] // groups)
    padding = [(size // 2, size // 2)] * 2
    sums = lax.conv_general_dilated(x, kernel, (stride, stride), padding, feature_group_count=groups)
    return sums + bias(seed + 100, channels)[:, None, None]


def dense(x, seed=0, channels=32):
    return x @ weights(seed, x.shape[-1], channels) + bias(seed + 100, channels)


def transposed(size, stride, padding):
    return lambda x: jax.nn.relu(lax.conv_transpose(x, weights(0, size, size, 8, 4), (stride, stride), padding))


def between_convolutions(step):
    return lambda x: conv(step(conv(x)), 1, size=1)


def pool(initial, combine, size, stride, padding):
    return lambda x: lax.reduce_window(x, initial, combine, (1, size, size, 1), (1, stride, stride, 1), padding)


def squeeze_and_excite(x):
    x = jax.nn.hard_swish(conv_nchw(x, channels=16, stride=2))
    x = jax.nn.silu(conv_nchw(x, 1, channels=16, groups=16))
    hidden = jax.nn.relu(conv_nchw(x.mean((2, 3), keepdims=True), 2, size=1))
    return conv_nchw(x * jax.nn.hard_sigmoid(conv_nchw(hidden, 3, channels=16, size=1)), 4, size=1)


def layer_norm(x, divide=lambda centred, variance: centred * lax.rsqrt(variance)):
    normal = divide(x - x.mean(-1, keepdims=True), x.var(-1, keepdims=True) + 1e-5)
    return normal * (1 + bias(7, x.shape[-1])) + bias(8, x.shape[-1])


def attention(x):
    queries, keys, values = (jnp.einsum("bsd,dhe->bshe", x, weights(seed, 32, 4, 8, fan_in=32)) for seed in range(3))
    scores = jax.nn.softmax(jnp.einsum("bshe,bthe->bhst", queries, keys) / np.sqrt(8))
    return jnp.einsum("bshe,hed->bsd", jnp.einsum("bhst,bthe->bshe", scores, values), weights(3, 4, 8, 32))


def recurrent(x):
    def step(state, row):
        return jnp.tanh(dense(row, 1, 16) + dense(state, 2, 16)), None

    return dense(lax.scan(step, jnp.zeros((1, 16)), x.transpose(1, 0, 2))[0], 3, 8)


def u_net(x):
    skip = jax.nn.relu(conv_nchw(x))
    low = lax.reduce_window(skip, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    grown = jnp.repeat(jnp.repeat(jax.nn.relu(conv_nchw(low, 1)), 2, 2), 2, 3)
    return conv_nchw(jnp.concatenate([grown, skip], 1), 2, channels=4)


def resized(method):
    return between_convolutions(lambda x: jax.image.resize(x, (1, 20, 24, 8), method))


CORNERS = [(0, 0), (1, 1), (1, 1), (0, 0)]

# Each of these has no float operator. The last item is an operator that the file must hold.
INTEGER = {
    "convolution": (lambda x: jax.nn.relu(conv(x)), IMAGE, "CONV_2D"),
    "strided": (lambda x: jax.nn.relu6(3 * conv(x, stride=2, padding=[(1, 1), (1, 1)])), IMAGE, "PAD"),
    "dilated": (lambda x: conv(x, padding="VALID", rhs_dilation=(2, 3)), IMAGE, "CONV_2D"),
    "cropping": (lambda x: conv(x, padding=[(-1, 2), (0, -2)]), IMAGE, "SLICE"),
    "depthwise": (lambda x: conv(x, groups=8, stride=2), IMAGE, "DEPTHWISE_CONV_2D"),
    "depth multiplier": (lambda x: conv(x, groups=8, channels=16), IMAGE, "DEPTHWISE_CONV_2D"),
    "grouped": (lambda x: conv(x, groups=2), IMAGE, "CONV_2D"),
    "one dimension": (lambda x: conv(jax.nn.relu(conv(x, stride=2)), 1, groups=8), ROWS, "DEPTHWISE_CONV_2D"),
    "transposed": (transposed(2, 2, "VALID"), IMAGE, "TRANSPOSE_CONV"),
    "transposed, same": (transposed(4, 2, "SAME"), IMAGE, "TRANSPOSE_CONV"),
    "transposed, cropped": (transposed(3, 2, [(1, 2), (1, 2)]), IMAGE, "TRANSPOSE_CONV"),
    "transposed, grouped": (lambda x: conv(x, groups=2, padding=[(2, 2)] * 2, lhs_dilation=(2, 3)), IMAGE, "CONV_2D"),
    "fully connected": (lambda x: dense(jax.nn.relu(dense(x)), 1), ROWS, "FULLY_CONNECTED"),
    "weight on the left": (lambda x: jnp.einsum("ts,bsd->btd", weights(0, 6, 12), x), ROWS, "FULLY_CONNECTED"),
    "flattened NCHW": (lambda x: dense(jax.nn.relu(conv_nchw(x)).reshape(1, -1)), (1, 3, 6, 6), "TRANSPOSE"),
    "attention": (attention, ROWS, "BATCH_MATMUL"),
    "max pool": (between_convolutions(pool(-jnp.inf, lax.max, 3, 2, "SAME")), IMAGE, "MAX_POOL_2D"),
    "padded max pool": (
        between_convolutions(lambda x: pool(-jnp.inf, lax.max, 3, 2, CORNERS)(jax.nn.relu(x))),
        IMAGE,
        "PAD",
    ),
    "average pool": (
        between_convolutions(lambda x: pool(0.0, lax.add, 3, 2, CORNERS)(x) / 9),
        IMAGE,
        "DEPTHWISE_CONV_2D",
    ),
    "mean": (lambda x: dense(jax.nn.relu(conv(x)).mean((1, 2))), IMAGE, "MEAN"),
    "add": (lambda x: jax.nn.relu(conv(x) + x), IMAGE, "ADD"),
    "subtract": (lambda x: conv(x) - conv(x, 1), IMAGE, "SUB"),
    "multiply": (lambda x: conv(x) * conv(x, 1), IMAGE, "MUL"),
    "positions": (lambda x: dense(dense(x) + weights(5, 12, 32, fan_in=1), 1), ROWS, "ADD"),
    "normalized input": (
        lambda x: conv_nchw((x - bias(1, 3)[:, None, None]) / (1 + bias(2, 3))[:, None, None]),
        (1, 3, 8, 8),
        "DEPTHWISE_CONV_2D",
    ),
    "sigmoid": (between_convolutions(jax.nn.sigmoid), IMAGE, "LOGISTIC"),
    "spelled sigmoid": (between_convolutions(lambda x: 1 / (1 + jnp.exp(-x))), IMAGE, "LOGISTIC"),
    "tanh": (between_convolutions(jnp.tanh), IMAGE, "TANH"),
    "hard-swish": (between_convolutions(jax.nn.hard_swish), IMAGE, "MUL"),
    "silu": (between_convolutions(jax.nn.silu), IMAGE, "LOGISTIC"),
    "gelu": (between_convolutions(lambda x: jax.nn.gelu(x, approximate=False)), IMAGE, "GELU"),
    "tanh gelu": (between_convolutions(jax.nn.gelu), IMAGE, "GELU"),
    "leaky relu": (between_convolutions(lambda x: jax.nn.leaky_relu(x, 0.1)), IMAGE, "LEAKY_RELU"),
    "softmax": (lambda x: jax.nn.softmax(3 * dense(x, channels=8)), ROWS, "SOFTMAX"),
    "softmax over channels": (lambda x: jax.nn.softmax(3 * conv_nchw(x), 1), (1, 3, 6, 6), "SOFTMAX"),
    "squeeze-and-excite": (squeeze_and_excite, (1, 3, 16, 16), "MEAN"),
    "pad": (between_convolutions(lambda x: jnp.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)])), IMAGE, "PAD"),
    "nearest": (resized("nearest"), IMAGE, "RESIZE_NEAREST_NEIGHBOR"),
    "bilinear": (resized("bilinear"), IMAGE, "RESIZE_BILINEAR"),
    "u-net": (u_net, (1, 3, 8, 8), "RESIZE_NEAREST_NEIGHBOR"),
    "slices": (
        between_convolutions(lambda x: lax.slice(x, (0, 1, 0, 2), (1, 9, 12, 6), (1, 2, 3, 1))),
        IMAGE,
        "STRIDED_SLICE",
    ),
    "reverse": (between_convolutions(lambda x: jnp.flip(x, (1, 2))), IMAGE, "REVERSE_V2"),
    "sum": (lambda x: dense(jax.nn.relu(conv(x)).sum((1, 2))), IMAGE, "MEAN"),
    "pool that counts no padding": (
        between_convolutions(
            lambda x: pool(0.0, lax.add, 3, 1, "SAME")(x) / pool(0.0, lax.add, 3, 1, "SAME")(jnp.ones_like(x))
        ),
        IMAGE,
        "MUL",
    ),
    "dead branch": (
        lambda x: conv(x) + conv(jax.nn.relu(conv(x, 1) - 50), 2) + jax.nn.relu(conv(x, 3) - 50),
        IMAGE,
        "ADD",
    ),
    "spread weight": (
        lambda x: jnp.einsum("sbd,bde->bse", x, jnp.broadcast_to(weights(0, 32, 16), (12, 32, 16))),
        (2, 12, 32),
        "FULLY_CONNECTED",
    ),
    "layer norm": (lambda x: dense(layer_norm(dense(x)), 1), ROWS, "RSQRT"),
    "layer norm by a root": (lambda x: dense(layer_norm(dense(x), lambda a, b: a / jnp.sqrt(b)), 1), ROWS, "RSQRT"),
}

# Each of these has one that computes in float.
PARTLY_FLOAT = {
    "elu": (between_convolutions(jax.nn.elu), IMAGE, "ELU"),
    "threshold": (between_convolutions(lambda x: jnp.where(x > 0.1, x, 0)), IMAGE, "SELECT_V2"),
    "softplus": (between_convolutions(jax.nn.softplus), IMAGE, "LOG"),
    "sine": (between_convolutions(lambda x: jnp.sin(x) + jnp.cos(x)), IMAGE, "SIN"),
    "quotient": (lambda x: dense(x) / (2 + jnp.sqrt(jnp.abs(dense(x, 1)))), ROWS, "DIV"),
    "choice": (lambda x: jnp.where(x > 0, dense(x), jnp.expm1(-jnp.abs(x))), ROWS, "SELECT_V2"),
    "running sum": (lambda x: dense(jnp.cumsum(dense(x), 1), 1), ROWS, "CUMSUM"),
    "three dimensions": (lambda x: conv(x, stride=2), (1, 4, 5, 6, 4), "CONV_3D"),
    "recurrent": (recurrent, ROWS, "FULLY_CONNECTED"),
}
