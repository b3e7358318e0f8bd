"""Compiled language models generate what Transformers' own do. The weights stay float, so the tokens are the same."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import quantize
import tokenizers
import torch
import transformers
from conftest import sqnr_db
from quantize import _language_model, _runtimes
from quantize._model_files import ModelFiles

pytestmark = pytest.mark.filterwarnings("ignore:no dot, convolution or embedding was quantized")

#: Transformers needs the last one to look for stop strings.
WORDS = ["<pad>", "<s>", "</s>", *(f"w{number}" for number in range(3, 47)), "abcdef"]
TEMPLATE = "{% for message in messages %}w3 {{ message.content }} w4 {% endfor %}"


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def tokenizer_of_words(**settings):
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "<pad>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>", eos_token="</s>", **settings)


def random_model(auto_class, kind, **sizes):
    """Its weights are large, so that its tokens depend on its input."""
    torch.manual_seed(0)
    tokens = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    model = auto_class.from_config(transformers.AutoConfig.for_model(kind, **tokens | sizes)).eval()
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(0, 0.3)
    return model


def assert_same_tokens(fast, model, inputs, **options):
    torch.manual_seed(1)
    exact = model.generate(**inputs, **options)
    np.testing.assert_array_equal(fast.generate(**inputs, **options, seed=1), exact)
    return exact


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    model, folder = random_model(transformers.AutoModelForCausalLM, "llama", **sizes), tmp_path_factory.mktemp("llama")
    model.generation_config.suppress_tokens = list(range(40, 48))
    model.save_pretrained(folder)
    tokenizer_of_words(chat_template=TEMPLATE, padding_side="left").save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    result = quantize.quantize(model, preset="float", effort="quick", cache_length=24, prompt_length=4, window_length=8)
    return model, result, result.compile("xla")


def prompts():
    return tokenizer_of_words(padding_side="left")(["w5 w9 w7 w30 w11 w6", "w8 w21"], padding=True, return_tensors="pt")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_p": 0.8, "temperature": 1.5, "num_return_sequences": 2},
        {"repetition_penalty": 2.0, "eos_token_id": [2, 5, 9, 13, 17]},
        {"num_beams": 3, "no_repeat_ngram_size": 2},
        {"logits_processor": [lambda ids, scores: scores.roll(ids.shape[1], 1)]},
    ],
    ids=["greedy", "sampling", "end tokens", "beams", "processor"],
)
def test_a_padded_batch_generates_as_in_transformers(llama, options):
    model, _, fast = llama
    assert_same_tokens(fast, model, prompts(), max_new_tokens=10, **options)


def test_a_config_a_streamer_and_stop_strings_are_followed(llama, capsys):
    model, _, fast = llama
    inputs = {"input_ids": prompts().input_ids[:1]}
    config = transformers.GenerationConfig(max_new_tokens=9, repetition_penalty=3.0)
    whole = assert_same_tokens(fast, model, inputs, generation_config=config)
    assert whole.shape == (1, 15)

    streamer, stop = transformers.TextStreamer(fast.tokenizer), WORDS[whole[0, 9]]
    stopped = fast.generate(**inputs, generation_config=config, stop_strings=stop, streamer=streamer)
    np.testing.assert_array_equal(stopped, whole[:, :10])
    assert capsys.readouterr().out.split() == [WORDS[id] for id in stopped[0]]


def test_each_token_costs_one_call_and_a_full_cache_ends_a_row(llama, monkeypatch):
    model, _, fast = llama
    calls, decode = [], fast._decoder.decode
    monkeypatch.setattr(decode, "step", lambda *arrays, step=decode.step: calls.append(1) or step(*arrays))
    rows = fast.generate(**prompts(), max_new_tokens=100, suppress_tokens=[0, 2])
    # The first row has a chunk for `prefill`, and the second starts with four places of padding.
    assert (rows.shape, len(calls)) == ((2, 29), 20 + 24)
    exact = model.generate(**prompts(), max_new_tokens=23, suppress_tokens=[0, 2])
    exact[0, 25:] = 0
    np.testing.assert_array_equal(rows, exact)
    assert fast.generate(**prompts(), max_new_tokens=100, num_beams=2, suppress_tokens=[2]).shape == (2, 29)
    with pytest.raises(quantize.Error, match="got 25 tokens, and the cache has room for 1 to 24"):
        fast.generate([5] * 25)


def test_a_text_is_scored_in_one_call_and_beyond_its_window_through_the_cache(llama, monkeypatch):
    model, _, fast = llama
    ids = torch.randint(3, 48, (1, 14))
    assert sqnr_db(model(ids).logits, fast(ids).logits) > 80
    monkeypatch.setattr(fast._decoder.decode, "step", None)
    found = fast(**prompts()).logits
    assert sqnr_db(model(prompts().input_ids[1:, 4:]).logits, found[1:, 4:]) > 80 and not found[1, :4].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_attentions": True}, "`output_attentions` needs the model's inner values"),
        ({"prompt_lookup_num_tokens": 3}, "`prompt_lookup_num_tokens` needs a cache that can take tokens back"),
        ({"max_tokens": 3}, "not used by the model: .'max_tokens'"),
        ({"position_ids": torch.ones(1, 2)}, "position_ids"),
        ({"temperature": -1}, "`temperature` cannot be negative"),
    ],
)
def test_what_cannot_work_is_refused(llama, options, message):
    with pytest.raises(quantize.UsageError, match=message):
        llama[2].generate([5, 6], **options)


@pytest.mark.parametrize("target", ["xla", "iree"])
def test_a_saved_model_keeps_its_tokenizer_and_its_settings(llama, target):
    model, result, _ = llama
    result.save("m.mlirbc", target=target, external_weights="m.safetensors")
    assert model.name_or_path.encode() not in Path("m.mlirbc").read_bytes()
    loaded = quantize.load("m.mlirbc").compile(target)
    chat = loaded.tokenizer.apply_chat_template([{"role": "user", "content": "w9 w8"}], return_tensors="pt")
    assert chat.input_ids.tolist() == [[3, 9, 8, 4]] and loaded.generation_config.eos_token_id == 2
    assert_same_tokens(loaded, model, chat, max_new_tokens=8, num_beams=2)
    assert sqnr_db(model(**chat).logits, loaded(**chat)) > 80


def test_generation_without_transformers(llama):
    model, result, _ = llama
    result.save("m.mlirbc")
    script = """if True:
        import sys
        sys.modules["transformers"] = sys.modules["torch"] = None
        import quantize
        fast = quantize.load("m.mlirbc").compile()
        print(fast.generate([5, 9, 7], max_new_tokens=6)[0].tolist())
        fast.generate([5], top_p=0.5)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    exact = model.generate(torch.tensor([[5, 9, 7]]), max_new_tokens=6, suppress_tokens=None)
    assert json.loads(done.stdout) == exact[0].tolist()
    assert "`suppress_tokens` are not followed" in done.stderr and "`top_p` needs Transformers" in done.stderr


def test_a_module_with_only_prefill_and_decode_still_generates(llama):
    model, result, _ = llama
    result.save("m.mlirbc", target="xla")
    program = _runtimes.load("xla", Path("m.mlirbc"), None)
    program.names.remove("score")
    old, ids = _language_model.LanguageModel(program, ModelFiles()), torch.tensor([[5, 9, 7, 8, 6]])
    assert (old.capacity, old.tokenizer) == (24, None) and sqnr_db(model(ids).logits, old(ids)) > 80
    exact = model.generate(ids, max_new_tokens=20, suppress_tokens=None, eos_token_id=None)
    np.testing.assert_array_equal(old.generate(ids), exact)


# Encoder-decoder models

BART = {"d_model": 16, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_layers": 1, "decoder_layers": 2}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
TEXTS = ["w5 w9 w7 w30 w11 w6", "w8 w21", "w4 w17 w40"]

text_model = functools.partial(random_model, transformers.AutoModelForSeq2SeqLM)


@pytest.mark.parametrize(("kind", "sizes", "target"), [("t5", T5, "xla"), ("bart", BART, "iree")], ids=["t5", "iree"])
def test_an_encoder_decoder_generates_from_text(kind, sizes, target):
    model, options = text_model(kind, **sizes), {"preset": "float", "cache_length": 16, "prompt_length": 16}
    quantize.quantize(model, tokenizer=tokenizer_of_words(), **options).save("m.mlirbc")
    fast = quantize.load("m.mlirbc").compile(target)
    batch = fast.tokenizer(TEXTS, padding=True, return_tensors="pt")
    tokens = assert_same_tokens(fast, model, batch, max_new_tokens=8, repetition_penalty=2.0)
    assert_same_tokens(fast, model, batch, max_new_tokens=8, num_beams=2)
    assert sqnr_db(model(**batch, decoder_input_ids=tokens).logits, fast(**batch, decoder_input_ids=tokens)) > 80
    with pytest.raises(quantize.Error, match="got 17 tokens, and the encoder takes 1 to 16"):
        fast.generate([5] * 17)


def test_an_encoder_decoder_is_measured_on_its_targets_or_its_own_output():
    model, tokenizer = text_model("t5", **T5), tokenizer_of_words()
    rows = [{"prompt": text, "completion": "w3 w4 w5 </s>"} for text in TEXTS]
    result = quantize.quantize(model, iter(TEXTS), eval=rows, tokenizer=tokenizer, preset="w8a8", cache_length=8)
    assert "decoder.block.0.layer.1.EncDecAttention.k" in [unit.layer for unit in result.report.units]
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    exact = model(**batch, labels=torch.tensor([[3, 4, 5, 2]] * 3))
    assert result.report.language.perplexity_float == pytest.approx(float(exact.loss.exp()), rel=1e-3)
    found = result.compile()(**batch, decoder_input_ids=torch.tensor([[0, 3, 4, 5]] * 3))
    assert 20 < sqnr_db(exact.logits, found.logits) < 80

    with pytest.raises(quantize.Error, match=r"calib\[1\]: it holds the token 48"):
        quantize.quantize(model, [batch, {"input_ids": [3, 48]}])
    with pytest.raises(quantize.UsageError, match="does not say where its tokenizer is"):
        quantize.quantize(model, TEXTS)


def test_an_encoder_decoder_with_whole_calls_as_samples_is_a_plain_model():
    model, ids = text_model("t5", **T5), torch.randint(3, 48, (8, 5))
    batch = {"input_ids": ids, "decoder_input_ids": ids[:, :3]}
    fast = quantize.quantize(model, iter([batch]), preset="w8", effort="quick").compile()
    assert isinstance(fast, quantize.Compiled) and sqnr_db(model(**batch).logits, fast(**batch).logits) > 25


def test_an_encoder_that_sees_its_padding_is_refused():
    model = text_model("t5", **T5)
    model.encoder.final_layer_norm.register_forward_hook(lambda _, __, hidden: hidden + hidden.mean(1, keepdim=True))
    with pytest.raises(quantize.Error, match="does not compute what the model does: .* `decode` gives at position 0"):
        quantize.quantize(model, preset="w8", cache_length=4, prompt_length=8)


def test_whisper_follows_its_own_generate():
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 24, "decoder_start_token_id": 3}
    model = random_model(transformers.AutoModelForSpeechSeq2Seq, "whisper", **BART, **sizes, begin_suppress_tokens=[2])
    prompt = {"lang_to_id": {"<|en|>": 4, "<|de|>": 5}, "task_to_id": {"transcribe": 6}, "no_timestamps_token_id": 39}
    # At the timestamp of zero, Transformers would transcribe the same window again and again.
    special = {"is_multilingual": True, "suppress_tokens": [*range(3, 20), 40], "max_length": 16}
    model.generation_config.update(**prompt, **special, allow_custom_entries=True, _from_model_config=False)
    features = torch.randn(3, 8, 20)
    np.save("features.npy", features)
    result = quantize.quantize(model, "features.npy", eval=list(features), preset="float")
    result.save("m.mlirbc")
    fast = quantize.load("m.mlirbc").compile()
    assert_same_tokens(fast, model, {"input_features": features})
    assert_same_tokens(fast, model, {"input_features": features}, language="de", num_beams=2)
    recording = {"input_features": torch.randn(1, 8, 30), "attention_mask": torch.ones(1, 30)}
    thresholds = {"no_speech_threshold": 0.9, "logprob_threshold": -9.0, "temperature": (0.0,)}
    assert_same_tokens(fast, model, recording, return_timestamps=True, **thresholds)
