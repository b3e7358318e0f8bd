"""An open length is padded to a few buckets, but only if that leaves no trace in the results."""

import jax
import numpy as np
import pytest
import quantize
import torch
import transformers
from conftest import layers, normal, sqnr_db
from quantize import _runtimes
from quantize._runtimes import xla
from torch import nn


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def compiled_lengths(monkeypatch):
    """Those that XLA is asked to compile for, in order."""
    lengths, export = [], xla.export
    monkeypatch.setattr(xla, "export", lambda *given: lengths.append(given[2][0][1]) or export(*given))
    return lengths


def batch(length):
    """The second row is padded."""
    mask = (torch.arange(length) < torch.tensor([[length], [length - 2]])).long()
    return {"input_ids": torch.randint(1, 32, (2, length)) * mask, "attention_mask": mask}


def test_an_encoder_compiles_once_for_each_bucket(monkeypatch):
    sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=16, max_position_embeddings=24))
    result = quantize.quantize(model.eval(), [batch(6), batch(9)], preset="w8", effort="quick")
    assert "pooler.dense" in layers(result.report)
    result.save("m.mlirbc")
    loads, load = [], _runtimes.load
    monkeypatch.setattr(_runtimes, "load", lambda *given: loads.append(load(*given)) or loads[-1])
    fast = quantize.load("m.mlirbc").compile("iree")
    for call in map(batch, (3, 7, 16, 17, 23)):
        exact, found = model(**call), fast(**call)
        assert sqnr_db(exact.last_hidden_state, found.last_hidden_state) > 35
        assert sqnr_db(exact.pooler_output, found.pooler_output) > 35
    # The model has 24 positions.
    assert [program.function("main").inputs[0].shape[1] for program in loads] == [16, 24]


class Pooled(nn.Module):
    def __init__(self, kernel, divisor):
        super().__init__()
        self.table, self.mix = nn.Embedding(32, 8), nn.Conv1d(8, 8, kernel, padding=kernel // 2)
        self.divisor = divisor

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[:, None]
        return (self.mix(self.table(input_ids).transpose(1, 2)) * mask).sum(2) / self.divisor(mask).sum(2)


@pytest.mark.parametrize(
    ("kernel", "divisor", "options", "lengths"),
    [
        (1, torch.clone, {}, [16]),
        (1, torch.ones_like, {}, [5, 7]),
        (3, torch.clone, {}, [5, 7]),
        # Only the quantized model tells, since a convolution has one scale for all positions.
        (1, torch.clone, {"activations": "dynamic"}, [16, 5, 7]),
    ],
    ids=["masked mean", "divides by the length", "reads the next position", "dynamic scale"],
)
def test_padding_is_used_only_if_it_does_not_show(kernel, divisor, options, lengths, compiled_lengths):
    model = Pooled(kernel, divisor)
    fast = quantize.quantize(model, [batch(6), batch(9)], preset="w8", effort="quick", **options).compile("xla")
    for call in (batch(5), batch(7)):
        assert sqnr_db(model(**call), fast(**call)) > 30
    assert compiled_lengths == lengths


def test_buckets_keep_within_the_bound_of_the_export(compiled_lengths):
    """JAX can slice the positions only if the length is at most that of the longest sample."""
    table, positions, weight = (jax.numpy.asarray(normal(rows, 8, seed=rows)) for rows in (32, 64, 8))

    def model(input_ids, attention_mask):
        return (table[input_ids] + positions[: input_ids.shape[1]]) @ weight * attention_mask[..., None]

    calls = [{name: np.int32(tensor) for name, tensor in batch(length).items()} for length in (6, 20, 18)]
    fast = quantize.quantize(model, calls[:2], preset="w8", effort="quick").compile("xla")
    for found in (fast(**calls[2]), jax.jit(fast)(**calls[2])):
        assert sqnr_db(model(**calls[2]), found) > 30
    assert compiled_lengths == [20, 18]
