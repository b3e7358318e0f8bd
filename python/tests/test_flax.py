"""Flax NNX modules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quantize
from conftest import assert_as_reported, batches, layers, normal
from flax import nnx

X = normal(50, 16)


class Block(nnx.Module):
    def __init__(self, rngs):
        self.mlp = nnx.Sequential(nnx.Linear(16, 32, rngs=rngs), nnx.relu, nnx.Linear(32, 16, rngs=rngs))
        self.norm = nnx.BatchNorm(16, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return x + self.dropout(self.mlp(self.norm(x)))


class Network(nnx.Module):
    def __init__(self, rngs):
        self.blocks = nnx.List([Block(rngs), Block(rngs)])
        self.head = nnx.Linear(16, 10, rngs=rngs)

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def test_an_nnx_module_has_its_layer_names_and_runs_inside_jit():
    model, labels = Network(nnx.Rngs(0)), np.arange(50) % 10
    rule = quantize.Rule(layer=r"blocks\.1\.mlp.*", preset="float")
    result = quantize.quantize(model, batches(X, 16), eval=zip(batches(X, 16), batches(labels, 16)), spec=[rule])
    assert layers(result.report) == [f"blocks.{block}.mlp.layers.{own}" for block in (0, 1) for own in (0, 2)] + [
        "head"
    ]
    assert [unit.preset for unit in result.report.units] == ["w8a8", "w8a8", "float", "float", "w8a8"]
    assert result.report.accuracy[0].observations == 50
    assert not model.blocks[0].dropout.deterministic and not hasattr(model.head, "_quantize_path")

    model.eval()
    fast = result.compile("xla")
    assert isinstance(fast(X), jax.Array)
    assert_as_reported(result.report, model(X), fast(X))
    assert_as_reported(result.report, 2 * model(X), jax.jit(lambda x: 2 * fast(x=x))(X))
    assert_as_reported(result.report, model(X), jax.vmap(fast)(X.reshape(25, 2, 16)).reshape(50, 10))


def test_a_module_with_state_is_refused_and_left_as_it_was():
    class Summing(nnx.Module):
        def __init__(self):
            self.total, self.head = nnx.Cache(jnp.zeros(4)), nnx.Linear(4, 4, rngs=nnx.Rngs(0))

        def __call__(self, x):
            self.total[...] += x.sum(0)
            return self.head(x + self.total[...])

    model = Summing()
    with pytest.raises(quantize.Error, match="changes its own state in each call"):
        quantize.quantize(model, normal(3, 4))
    assert not model.total[...].any()
