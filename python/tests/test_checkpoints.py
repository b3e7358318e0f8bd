"""A language model by its folder: the checkpoint is read as Transformers reads it, and so are the usual samples."""

import contextvars
import json
from pathlib import Path

import numpy as np
import pytest
import quantize
import torch
import transformers
from conftest import sqnr_db
from quantize.__main__ import export
from quantize._frontends import causal_layers, hub
from quantize._frontends.checkpoints import Checkpoint, model_without_weights
from quantize._frontends.documents import Documents
from quantize._samples import SampleSet
from safetensors.torch import load_file, save_file
from test_architectures import ARCHITECTURES, HEADS, ONE_LAYER, SMALL, build, tokens
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")


def edit_checkpoint(change, **settings):
    tensors = {key: own.clone() for key, own in load_file("saved/model.safetensors").items()}
    save_file(change(tensors), "changed.safetensors", {"format": "pt"})
    Path("changed.safetensors").replace("saved/model.safetensors")
    Path("saved/config.json").write_text(json.dumps(json.loads(Path("saved/config.json").read_text()) | settings))


def opened():
    config = hub.read_config("saved")
    return Checkpoint("saved", config, model_without_weights(config))


def assert_holds(checkpoint, model):
    parameters, loaded = dict(model.named_parameters()), dict(checkpoint.float_model().named_parameters())
    assert checkpoint.keys().keys() == parameters.keys() == loaded.keys()
    for name, parameter in parameters.items():
        assert torch.equal(checkpoint.read(name).float(), parameter), name
        assert torch.equal(loaded[name].float(), parameter), name


def test_the_float_size_is_the_same_whether_or_not_the_checkpoint_is_mapped():
    model = build("llama", ONE_LAYER)
    model.bfloat16().save_pretrained("saved")
    held, mapped = (
        quantize.quantize("saved", preset="w8", cache_length=16, memory=memory).report.float_weight_bytes
        for memory in ("1GB", "10KB")
    )
    assert held == mapped >= 4 * sum(weight.numel() for weight in model.parameters() if weight.ndim > 1)


def test_a_folder_of_merged_experts_is_quantized_on_chats(monkeypatch):
    monkeypatch.setattr(causal_layers, "MOST_PARAMETERS", 1)
    # With more than ten, the order of their names is not that of their numbers.
    model = build("mixtral", HEADS | {"num_hidden_layers": 3, "num_local_experts": 12})
    model.save_pretrained("saved", max_shard_size="100KB")
    assert "block_sparse_moe.experts.11.w1" in Path("saved/model.safetensors.index.json").read_text()
    words = Tokenizer(models.WordLevel({"<s>": 1} | {str(id): id for id in range(2, 64)}, "2"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{{ bos_token }} {% for message in messages %}7 {{ message.content }} {% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", chat_template=template)
    tokenizer.save_pretrained("saved")

    chat = [{"role": "user", "content": "10 11 12"}, {"role": "assistant", "content": "20 21 22"}]
    result = quantize.quantize("saved", eval=[{"messages": chat}], preset="w8", cache_length=8, prompt_length=4)
    ids = torch.tensor([1, 7, 10, 11, 12, 7, 20, 21, 22])
    loss = torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:])
    assert result.report.language.perplexity_float == pytest.approx(float(loss.exp()), rel=1e-4)
    with pytest.raises(quantize.Error, match="also an input"):
        result.save("m.mlirbc", external_weights=next(Path("saved").glob("*.safetensors")))
    for file in ("config.json", "chat_template.jinja"):
        with pytest.raises(quantize.Error, match="also an input"):
            result.save(f"saved/{file}")


def test_keys_without_their_prefix_are_read_in_place():
    model = build("gpt2", SMALL | {"num_hidden_layers": 1, "n_head": 2})
    model.save_pretrained("saved")
    edit_checkpoint(lambda tensors: {key.removeprefix("transformer."): own for key, own in tensors.items()})
    checkpoint = opened()
    assert (checkpoint.weights().name, checkpoint.keys()["transformer.wte.weight"]) == (
        "model.safetensors",
        "wte.weight",
    )
    assert_holds(checkpoint, model)
    fast = quantize.convert("saved", cache_length=4).compile()
    assert sqnr_db(model(tokens(4)).logits[0, -1], fast.feed(tokens(4)[0].tolist())) > 80


def test_a_model_that_also_reads_images_is_opened():
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Mistral3Config(text_config=dict(ONE_LAYER), vision_config=vision)
    model = transformers.Mistral3ForConditionalGeneration(config)
    model.save_pretrained("saved")
    assert_holds(opened(), model)


def test_the_checkpoint_is_followed_where_it_departs_from_the_config():
    model = build("apertus", ONE_LAYER | {"tie_word_embeddings": False})
    model.model.layers[0].mlp.act_fn.beta.fill_(-1.0)
    model.float().save_pretrained("saved")
    edit_checkpoint(dict, tie_word_embeddings=True)
    checkpoint = opened()
    assert_holds(checkpoint, model)
    assert checkpoint.model.model.layers[0].mlp.act_fn.beta == -1

    edit_checkpoint(lambda tensors: tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()})
    assert "lm_head.weight" not in opened().keys()  # noqa: SIM118


def test_codes_of_8_bits_are_multiplied_by_their_scales():
    model = build("llama", ONE_LAYER)
    model.save_pretrained("saved")
    key, scales = "model.layers.0.mlp.up_proj.weight", torch.tensor([[0.01, 0.02], [0.03, 0.04]])
    blocks = scales.repeat_interleave(24, 0).repeat_interleave(24, 1)[:32, :32]
    codes = (model.get_parameter(key) / blocks).to(torch.float8_e4m3fn)
    model.get_parameter(key).copy_(codes.float() * blocks)
    edit_checkpoint(lambda tensors: tensors | {key: codes, f"{key}_scale_inv": scales})
    with pytest.raises(quantize.Error, match="quantized already: .*float8"):
        opened()
    edit_checkpoint(dict, quantization_config={"quant_method": "fp8", "weight_block_size": [24, 24]})
    assert_holds(opened(), model)


def test_experts_in_mxfp4_are_decoded():
    model, key = build("gpt_oss", ARCHITECTURES["gpt_oss"]), "model.layers.0.mlp.experts.gate_up_proj"
    model.save_pretrained("saved")
    codes, exponents = torch.randint(16, (8, 64, 32)), torch.randint(-6, 0, (8, 64, 1))
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    model.get_parameter(key).copy_((torch.cat([sizes, -sizes])[codes] * 2.0**exponents).mT)
    packed = {f"{key}_blocks": (codes[..., ::2] + 16 * codes[..., 1::2])[:, :, None], f"{key}_scales": exponents + 127}

    def pack(tensors):
        del tensors[key]
        return tensors | {name: own.to(torch.uint8).contiguous() for name, own in packed.items()}

    edit_checkpoint(pack, quantization_config={"quant_method": "mxfp4"})
    assert_holds(opened(), model)


def test_what_cannot_be_read_is_refused_before_the_export(monkeypatch):
    def refuses(message, name="saved", **options):
        with pytest.raises(quantize.Error, match=message):
            quantize.quantize(name, **options)

    def offline(*_, **__):
        raise OSError("no connection")

    build("llama", ONE_LAYER).save_pretrained("saved")
    refuses("saved has no tokenizer|cannot load the tokenizer", calib=["some text"])
    refuses("cannot read chat.jsonl", calib="chat.jsonl")
    refuses("`window_length` can be at most `cache_length`", cache_length=8, window_length=9)
    edit_checkpoint(dict, intermediate_size=16)
    refuses(r"has the shape \[32, 32\] in .*, but \[16, 32\] by config.json")
    edit_checkpoint(dict, intermediate_size=32, num_hidden_layers=2)
    refuses("has no `model.layers.1.")
    edit_checkpoint(dict, quantization_config={"quant_method": "gptq"})
    refuses("quantized already, by `gptq`")
    edit_checkpoint(dict, architectures=["LlamaForSequenceClassification"])
    refuses("generates no text")

    monkeypatch.setattr(hub, "cached_file", offline)
    refuses("owner/model-1.5B is no file or folder, and no model that the Hugging Face Hub gives", "owner/model-1.5B")
    refuses("cannot read .*model.mlri", "model.mlri")


def test_the_command_names_options_by_their_flags(monkeypatch):
    # The command would set it for good.
    monkeypatch.setenv("TRANSFORMERS_VERBOSITY", "error")
    build("llama", ONE_LAYER).save_pretrained("saved")
    lengths = json.dumps({"cache_length": 8, "window_length": 9})
    with pytest.raises(quantize.UsageError, match="^--window-length can be at most --cache-length,"):
        contextvars.copy_context().run(export, "quantize", "saved", lengths)


def test_each_kind_of_sample_becomes_documents():
    def rows(samples):
        file = Documents(vocabulary=64, bos_token=1).file_of(SampleSet("calib", samples))
        return [json.loads(line) for line in file.read().splitlines()]

    chat, texts = [{"role": "user", "content": "Hi"}], [{"text": "a"}, {"text": "b"}]
    pairs = [{"prompt": "a", "completion": "b"}, {"prompt": "c", "completion": "d"}]
    assert (
        rows(["a", "", "b"]) == rows(DataLoader(texts, 2)) == rows({"text": ["a", "b"]}) == rows(iter(texts)) == texts
    )
    assert rows([chat, {"messages": np.array(chat), "prompt": "Hi"}]) == [{"messages": chat}] * 2
    assert rows(DataLoader(pairs, 2)) == pairs
    assert rows([{"prompt": chat, "completion": chat}]) == [{"prompt": chat, "completion": chat}]
    padded = {"input_ids": torch.tensor([[0, 1, 5]]), "attention_mask": torch.tensor([[0, 1, 1]])}
    assert rows([padded, [1, 5], (torch.tensor([1, 5]), 0)]) == [{"input_ids": [1, 5], "bos_token_id": 1}] * 3
    with pytest.raises(quantize.Error, match=r"calib\[1\]: it has no text, but 'question'"):
        rows(["a", {"question": "b"}])
    with pytest.raises(quantize.Error, match=r"calib\[0\]: `messages` must be a list of dicts"):
        rows([{"messages": ["Hi"]}])
