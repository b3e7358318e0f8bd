"""PyTorch modules, exported programs and Hugging Face models."""

import warnings

import numpy as np
import pytest
import quantize
import torch
import transformers
from conftest import assert_as_reported, layers, normal, sqnr_db
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.blocks = nn.ModuleList([nn.ModuleDict({"mlp": nn.Linear(8, 8)}) for _ in range(2)])

    def forward(self, image, gain=None):
        x = self.stem(image).mean((2, 3))
        for block in self.blocks:
            x = x + block["mlp"](x)
        return {"scores": x, "classes": x.argmax(1), "loss": None}


def test_a_module_and_its_loader_give_a_function_of_tensors():
    model, images = Network(), torch.randn(40, 3, 8, 8)
    loader = DataLoader(TensorDataset(images, torch.randint(8, (40,))), batch_size=16)
    result = quantize.quantize(model, loader, eval=loader, spec={"unit": [{"layer": "blocks.1.*", "preset": "w8"}]})
    assert layers(result.report) == ["stem.0", "blocks.0.mlp", "blocks.1.mlp"]
    assert [unit.preset for unit in result.report.units] == ["w8a8", "w8a8", "w8"]
    assert result.report.accuracy[0].observations == 40
    assert model.stem[1].training and not model.stem[1].running_mean.any()

    exact, found = model.eval()(images), result.compile("xla")(images)
    assert list(found) == list(exact) and found["loss"] is None
    assert (found["scores"].dtype, found["classes"].dtype) == (torch.float32, torch.int64)
    assert_as_reported(result.report, exact["scores"], found["scores"])


def test_the_export_leaves_pytorch_as_it_was():
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(20, 5, 16)
    result = quantize.quantize(model, x, eval=x, effort="quick")
    assert_as_reported(result.report, model(x), result.compile()(x))
    assert torch.backends.mha.get_fastpath_enabled()
    with warnings.catch_warnings(action="ignore"):
        assert len(list(DataLoader(x, 4, pin_memory=True))) == 5


def test_a_module_that_acts_on_its_mode_is_told_when_it_gets_it_back():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    model = nn.Sequential(Merging(4, 4), nn.Dropout().eval())
    quantize.inspect(model, torch.ones(1, 4))
    assert (model[0].is_merged, model[0].training, model[1].training) == (False, True, False)


@pytest.mark.filterwarnings("error::quantize.QuantizeWarning")
def test_an_exported_program_keeps_its_dynamic_batch():
    model, x = nn.Sequential(nn.Linear(16, 8)), torch.from_numpy(normal(30, 16))
    program = torch.export.export(model, (), {"input": x[:2]}, dynamic_shapes={"input": {0: torch.export.Dim("rows")}})
    result = quantize.quantize(program, x, eval=x)
    assert layers(result.report) == ["0"]
    assert_as_reported(result.report, model(x), result.compile()(x))


def test_an_encoder_takes_a_tokenizers_batches_of_any_length():
    config = transformers.DistilBertConfig(vocab_size=50, dim=16, hidden_dim=32, n_layers=1, n_heads=2, num_labels=8)
    config.initializer_range = 0.2
    model = transformers.DistilBertForSequenceClassification(config).eval()

    def batch(rows, length):
        mask = torch.arange(length) < torch.randint(3, length + 1, (rows, 1))
        return {"input_ids": torch.randint(50, (rows, length)), "attention_mask": mask.long()}

    calib = [transformers.BatchEncoding({**batch(8, length), "labels": torch.zeros(8).long()}) for length in (6, 11, 9)]
    test = batch(60, 10)
    result = quantize.quantize(model, calib, eval=[test])
    assert "distilbert.transformer.layer.0.ffn.lin1" in layers(result.report)

    fast = result.compile()
    assert type(fast(**test)) is type(model(**test))
    assert_as_reported(result.report, model(**test).logits, fast(test["input_ids"], test["attention_mask"]).logits)
    assert fast(**batch(1, 20)).logits.shape == (1, 8)
    assert fast(**calib[0]).logits.shape == (8, 8)


def test_a_decoder_that_is_no_language_model_is_exported_without_its_cache():
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model, ids = transformers.GPT2Model(config).eval(), torch.randint(50, (20, 6))
    result = quantize.quantize(model, ids, eval=ids, effort="quick")
    assert_as_reported(result.report, model(ids).last_hidden_state, result.compile()(ids).last_hidden_state)
    assert model.config.use_cache


def test_a_causal_model_gets_prefill_and_decode():
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, initializer_range=0.1, eos_token_id=None)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(64, (8, 17))
    result = quantize.quantize(model, DataLoader(ids, 3), preset="w8", cache_length=16, prompt_length=4)
    assert "model.layers.0.mlp.up_proj" in layers(result.report)
    assert result.report.language.kl_mean < 1e-3
    assert quantize.compare(model, result, ids).language.kl_mean < 1e-3
    assert model.config._attn_implementation == "sdpa"

    fast = result.compile("xla")
    assert sqnr_db(model(ids[:2, :9]).logits, fast(ids[:2, :9]).logits) > 30
    # One call of prefill, and then decode until the cache is full.
    text = fast.generate(ids[:1, :5], max_new_tokens=100)
    assert text.shape == (1, 17)
    np.testing.assert_array_equal(text[0, 5:], fast(text[:, :16]).logits[0, 4:].argmax(1))

    with pytest.raises(quantize.Error, match="got the token 64, and the model has 64 tokens"):
        fast.generate([3, 64])
    result.save("m.mlirbc")
    np.testing.assert_array_equal(quantize.load("m.mlirbc").compile().generate(ids[:1, :5]), text)

    with pytest.raises(quantize.Error, match=r"calib\[1\]: it holds the token 64"):
        quantize.quantize(model, [ids, torch.tensor([3, 64])])
    with pytest.raises(quantize.UsageError, match="does not say where its tokenizer is"):
        quantize.quantize(model, ["some text"])
