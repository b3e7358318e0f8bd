"""A language model writes text to be calibrated on, beside the user's or in its place."""

import json
from pathlib import Path

import pytest
import quantize
import torch
import transformers
from conftest import saved
from quantize._frontends import hub, self_sampling
from quantize._frontends.checkpoints import Checkpoint, model_without_weights
from quantize._frontends.streamed_weights import with_weights
from test_architectures import ARCHITECTURES, HEADS, ONE_LAYER, build
from tokenizers import Tokenizer, models, pre_tokenizers

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")

JOB = {"preset": "w3", "cache_length": 16, "prompt_length": 8}
#: Of so few tokens that a fit to them alone is a bad one.
NARROW = torch.randint(3, 6, (16, 16), generator=torch.Generator().manual_seed(2))
VARIED = torch.randint(3, 64, (16, 16), generator=torch.Generator().manual_seed(3))


def word_tokenizer():
    words = Tokenizer(models.WordLevel({"<s>": 1, "</s>": 2} | {str(id): id for id in (0, *range(3, 64))}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{{ bos_token }} {% for message in messages %}7 {{ message.content }} {% endfor %}"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def test_its_own_text_keeps_a_model_from_overfitting_and_is_the_same_each_time():
    model, state = build("llama", ONE_LAYER | {"hidden_size": 64}), torch.get_rng_state()
    alone, mixed, again = (
        quantize.quantize(model, NARROW, eval=VARIED, sampled_tokens=count, **JOB) for count in (0, None, None)
    )
    assert mixed.report.outputs[0].kl < 0.8 * alone.report.outputs[0].kl
    assert saved(mixed) == saved(again)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_checkpoint_writes_the_same_text_under_any_budget(dtype):
    model, tokenizer = build("llama", HEADS | {"max_position_embeddings": 24}).to(dtype), word_tokenizer()
    model.save_pretrained("saved")
    config = hub.read_config("saved")
    shapes = model_without_weights(config)
    checkpoint, texts = Checkpoint("saved", config, shapes), []
    for memory in (0, 1 << 30):
        with with_weights(shapes, checkpoint.read, memory):
            assert shapes.model.layers[0].mlp.up_proj.weight.is_meta == (memory == 0)
            texts.append(self_sampling.sample(shapes, tokenizer, 200, lambda *_: None))
        assert all(parameter.is_meta for parameter in shapes.parameters())
    assert texts[0] == texts[1]
    assert len({tuple(text) for text in texts[0]}) == 9
    assert sum(text[:2] == [1, 7] for text in texts[0]) == 2


def test_bad_input_is_refused_before_the_text_is_written(monkeypatch):
    monkeypatch.delattr(self_sampling, "sample")
    model = build("llama", ONE_LAYER)
    Path("rows.jsonl").write_text(json.dumps({"input_ids": [3] * 40}) + "\n{")
    with pytest.raises(quantize.Error, match="rows.jsonl"):
        quantize.quantize(model, "rows.jsonl", **JOB)
    with pytest.raises(quantize.UsageError, match="`sampled_tokens` has no use"):
        quantize.quantize(model, VARIED, effort="quick", sampled_tokens=100, **JOB)
    with pytest.raises(quantize.UsageError, match="is 100, but the job reads 64 tokens in all"):
        quantize.quantize(model, VARIED, limit=4, sampled_tokens=100, **JOB)
    with pytest.raises(quantize.UsageError, match="`extra_calib` adds to the samples of `calib`"):
        quantize.quantize(model, extra_calib=VARIED, **JOB)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"calib": VARIED, "limit": 4}, [32]),
        ({"max_bits": 5, "limit": 4}, [64]),
        ({"calib": VARIED, "preset": "w8"}, []),
        ({"calib": VARIED, "without": ["rounding"]}, []),
    ],
)
def test_only_text_that_can_help_is_written(options, counts, monkeypatch):
    asked = []
    monkeypatch.setattr(self_sampling, "sample", lambda _, __, count, ___: asked.append(count) or VARIED.tolist())
    monkeypatch.setattr(quantize._native, "quantize", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        quantize.quantize(build("llama", ONE_LAYER), **JOB | options)
    assert asked == counts


def test_a_template_that_refuses_a_bare_request_is_done_without():
    tokenizer = word_tokenizer()
    tokenizer.chat_template = "{{ raise_exception('a system prompt must come first') }}"
    texts = self_sampling.sample(build("llama", HEADS | {"max_position_embeddings": 8}), tokenizer, 32, lambda *_: None)
    assert list(map(len, texts)) == [8] * 4


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_every_architecture_writes_text_that_it_finds_likely(model_type, monkeypatch):
    monkeypatch.setattr(self_sampling, "LENGTH", 12)
    monkeypatch.setattr(self_sampling, "TOP_K", 1)
    model = build(model_type, ARCHITECTURES[model_type])
    texts = torch.tensor(self_sampling.sample(model, None, 36, lambda *_: None))
    assert torch.equal(model(texts).logits[:, :-1].argmax(-1), texts[:, 1:])


def test_the_last_positions_of_many_texts_need_no_copies_of_the_head():
    x, weight = torch.randn(8, 3, 16).bfloat16(), torch.randn(32, 16).bfloat16()
    with torch.profiler.profile(acc_events=True) as profile, self_sampling.FastProducts():
        torch.nn.functional.linear(x[:, -1:], weight)
    operators = {event.name for event in profile.events()}
    assert "aten::mm" in operators and "aten::bmm" not in operators


def test_a_product_that_is_widened_in_blocks_is_the_whole_product():
    x, weight, bias = (torch.randn(shape).half() for shape in ((3, 2, 1024), (300, 1024), (300,)))
    heads = x.view(3, 2, 16, 64)
    with self_sampling.FastProducts():
        product, scores = torch.nn.functional.linear(x, weight, bias), torch.matmul(heads, heads.mT)
    # A sum near zero still has the rounding errors of a thousand terms in `float32`.
    close = {"atol": 2e-4, "rtol": 1e-3}
    torch.testing.assert_close(product, (x.double() @ weight.double().T + bias).half(), **close)
    torch.testing.assert_close(scores, (heads.double() @ heads.double().mT).half(), **close)
