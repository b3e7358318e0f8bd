"""`to_torch` gives a module that computes what the quantized one does, and that Transformers' tools take."""

import copy

import pytest
import quantize
import torch
import transformers
from conftest import sqnr_db
from test_architectures import HEADS, SMALL, build, tokens
from test_own_text import word_tokenizer

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")

LENGTHS = {"cache_length": 16, "prompt_length": 8}
WIDE = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16}
TEXT = torch.randint(3, 64, (24, 16), generator=torch.Generator().manual_seed(2))


def with_loud_channels(model):
    """They give smoothing something to move."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.copy_(torch.randn_like(parameter).exp() * (0.1 if name.endswith("bias") else 1))
    return model


@pytest.mark.parametrize(
    ("model_type", "settings", "spec"),
    [
        # Its head and its residual branches are followed by factors, which get folded.
        (
            "granite",
            HEADS | WIDE | {"tie_word_embeddings": True, "residual_multiplier": 0.3, "logits_scaling": 2.0},
            None,
        ),
        ("gpt2", SMALL | {"n_head": 2, "hidden_size": 64}, [{"layer": "lm_head", "preset": "float"}]),
        ("mixtral", HEADS | WIDE | {"num_hidden_layers": 1, "num_local_experts": 4}, None),
    ],
)
def test_a_language_model_gives_the_logits_of_the_compiled_one(model_type, settings, spec):
    model, ids = with_loud_channels(build(model_type, settings)), tokens(16)
    before = copy.deepcopy(model.state_dict())
    result = quantize.quantize(model, TEXT, preset="w4", spec=spec, sampled_tokens=0, **LENGTHS)
    rounded, exact = result.to_torch(), result.compile()(ids).logits
    assert type(rounded) is type(model)
    assert sqnr_db(exact, model(ids).logits) < 40
    assert sqnr_db(exact, rounded(ids).logits) > 55
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


def test_a_convolutional_network_gets_its_weights_back_from_its_batch_norms():
    torch.manual_seed(0)
    nn, images = torch.nn, torch.randn(32, 3, 8, 8) + 1
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=2)]
    model = with_loud_channels(nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 10)).eval().requires_grad_(False))
    result = quantize.quantize(model, images, preset="w4", batch_size=32)
    exact = result.compile()(images)
    assert sqnr_db(exact, model(images)) < 45
    assert sqnr_db(exact, result.to_torch()(images)) > 60

    with pytest.warns(quantize.QuantizeWarning, match="leaves out the rounding of activations"):
        assert quantize.quantize(model, images).to_torch(torch.float64)[0].weight.dtype == torch.float64


def test_a_folder_gives_a_model_that_generates_and_that_lm_eval_measures():
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM

    model, tokenizer = build("llama", HEADS), word_tokenizer()
    model.save_pretrained("saved")
    tokenizer.save_pretrained("saved")
    rounded = quantize.quantize("saved", preset="w4", effort="standard", **LENGTHS).to_torch()
    rounded.save_pretrained("rounded")
    torch.testing.assert_close(type(model).from_pretrained("rounded")(TEXT).logits, rounded(TEXT).logits)
    assert len(transformers.pipeline("text-generation", rounded, tokenizer=tokenizer)("5 6", max_new_tokens=3)) == 1

    def perplexity(model):
        from datasets import Dataset, DatasetDict

        texts = DatasetDict(test=Dataset.from_dict({"text": [" ".join(map(str, row)) for row in TEXT[:4].tolist()]}))
        task = {"task": "numbers", "custom_dataset": lambda **_: texts, "test_split": "test", "doc_to_text": ""}
        task |= {"output_type": "loglikelihood_rolling", "doc_to_target": "text"}
        task |= {"metric_list": [{"metric": "word_perplexity"}]}
        results = simple_evaluate(HFLM(model, tokenizer=tokenizer, max_length=16), tasks=[task], bootstrap_iters=0)
        return results["results"]["numbers"]["word_perplexity,none"]

    assert 1e-4 < abs(perplexity(rounded) / perplexity(model) - 1) < 0.1


def test_what_cannot_be_put_back_is_refused():
    with pytest.raises(quantize.Error, match="quantize without `rotate`"):
        quantize.quantize(build("llama", HEADS), preset="w4", rotate="folded", **LENGTHS).to_torch()

    model = torch.nn.Linear(32, 8)
    result = quantize.quantize(model, example=torch.zeros(1, 32), preset="w4")
    with pytest.raises(quantize.UsageError, match="such as `torch.float32`"):
        result.to_torch("float32")
    model.bias.data += 1
    with pytest.raises(quantize.Error, match="has changed since it was quantized: `bias` differs"):
        result.to_torch()
