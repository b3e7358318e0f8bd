"""Each kind of language model is exported so that all three functions give the logits of Transformers."""

import numpy as np
import pytest
import quantize
import torch
import transformers
from conftest import layers, sqnr_db
from quantize._frontends import causal_experts, causal_layers

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")

SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.1, "pad_token_id": 0}
SMALL |= {"bos_token_id": 1, "eos_token_id": 2}
HEADS = SMALL | {"intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
ONE_LAYER = HEADS | {"num_hidden_layers": 1}
ROUTING = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8, "v_head_dim": 4}
LATENT |= {"num_key_value_heads": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0}
DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}

#: docs/language-models.md lists these.
ARCHITECTURES = {
    "gpt_oss": HEADS | {"sliding_window": 4, "num_local_experts": 8, "num_experts_per_tok": 2},
    "llama4_text": ONE_LAYER | {"attention_chunk_size": 4, "moe_layers": [], "intermediate_size_mlp": 32},
    "gpt_neo": SMALL | {"num_heads": 4, "attention_types": [[["global", "local"], 1]], "window_size": 4},
    "deepseek_v3": ONE_LAYER | LATENT | ROUTING | {"n_routed_experts": 8},
    "bloom": SMALL | {"num_hidden_layers": 1, "n_head": 4},
    "mamba": SMALL | {"num_hidden_layers": 1, "state_size": 4},
    "qwen3_5_text": HEADS | DELTA | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16},
}
LENGTHS = {"cache_length": 24, "prompt_length": 8, "window_length": 16}


def build(model_type, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def tokens(count):
    return torch.randint(3, 64, (1, count), generator=torch.Generator().manual_seed(1))


def stepwise_logits(fast, ids):
    """From position 16 on, after two calls of `prefill`."""
    ids = ids[0].tolist()
    return np.stack([fast.feed(ids[:17]), *(fast.feed([token]) for token in ids[17:])])


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_an_architecture_keeps_its_logits_and_its_layers_names(model_type):
    model, ids = build(model_type, ARCHITECTURES[model_type]), tokens(24)
    # Transformers starts them at zero.
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.1)
    exact, module = model(ids).logits[0], quantize.convert(model, **LENGTHS)
    fast = module.compile()
    assert sqnr_db(exact[16:], stepwise_logits(fast, ids)) > 80

    # The library's engine runs the module too.
    report = quantize.quantize(module, preset="w8", eval=write_rows(ids[:, :17])).report
    loss = torch.nn.functional.cross_entropy(exact[:16], ids[0, 1:17])
    assert report.language.perplexity_float == pytest.approx(float(loss.exp()), rel=1e-4)
    assert set(layers(report)) <= dict(model.named_modules()).keys() | dict(model.named_parameters()).keys()
    assert report.weight_bytes < 0.5 * report.float_weight_bytes


def write_rows(ids):
    with open("ids.jsonl", "w") as file:
        file.writelines(f'{{"input_ids": {row}}}\n' for row in ids.tolist())
    return "ids.jsonl"


@pytest.mark.parametrize("chosen", [[3] * 20, [0] * 19 + [7], [*range(8), *range(8), 5, 5, 5, 2]])
def test_no_token_is_dropped_however_the_experts_are_chosen(chosen):
    chosen = np.array(chosen, np.int32)
    blocks = causal_experts.Blocks(causal_experts.jnp.asarray(chosen), 8)
    rows, is_token = np.asarray(blocks.rows), np.asarray(blocks.is_token)
    assert sorted(rows) == np.flatnonzero(is_token).tolist()
    np.testing.assert_array_equal(np.asarray(blocks.assignments).ravel()[rows], range(20))
    np.testing.assert_array_equal(np.asarray(blocks.experts)[rows // blocks.size], chosen)
    assert is_token.size <= 2 * 20


def test_long_rope_keeps_one_set_of_frequencies_and_says_so():
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = build("phi3", ONE_LAYER | {"rope_parameters": rope, "original_max_position_embeddings": 12})
    with pytest.warns(quantize.QuantizeWarning, match="`cache_length` is over 12"):
        fast = quantize.convert(model, **LENGTHS).compile()
    assert sqnr_db(model(tokens(24)).logits[0, 16:], stepwise_logits(fast, tokens(24))) > 80


def test_dynamic_rope_grows_as_it_does_in_generation():
    rope = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 2.0}
    model, ids = build("llama", ONE_LAYER | {"rope_parameters": rope, "max_position_embeddings": 17}), tokens(24)
    with pytest.raises(quantize.UsageError, match="at most 34"):
        quantize.convert(model, cache_length=35)
    fast, cache = quantize.convert(model, **LENGTHS).compile(), transformers.DynamicCache()
    exact = [model(piece, cache=cache).logits[0, -1] for piece in (ids[:, :17], *ids[:, 17:].split(1, 1))]
    assert sqnr_db(torch.stack(exact), stepwise_logits(fast, ids)) > 80


def test_a_model_with_a_state_of_its_own_is_refused():
    with pytest.raises(quantize.Error, match="keeps nothing in the cache classes of Transformers"):
        quantize.convert(build("rwkv", SMALL), cache_length=2)


def test_the_check_of_a_large_model_has_a_layer_of_each_kind(monkeypatch):
    monkeypatch.setattr(causal_layers, "MOST_PARAMETERS", 1)
    settings = ARCHITECTURES["deepseek_v3"] | {"num_hidden_layers": 8, "first_k_dense_replace": 3}
    assert causal_layers.layers_to_check(build("deepseek_v3", settings)) == 4
    assert causal_layers.layers_to_check(build("gemma3_text", HEADS | {"num_hidden_layers": 8})) == 6
    assert causal_layers.layers_to_check(build("llama", HEADS | {"num_hidden_layers": 8})) == 2


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_large_vocabulary_is_checked_on_its_first_tokens_and_exported_whole(monkeypatch, is_tied):
    monkeypatch.setattr(causal_layers, "MOST_VOCABULARY_WEIGHTS", 1)
    monkeypatch.setattr(causal_layers, "CHECKED_TOKENS", 10)
    model = build("llama", HEADS | {"num_hidden_layers": 1, "tie_word_embeddings": is_tied, "pad_token_id": 20})
    widened, rows = causal_layers.widened, set()
    monkeypatch.setattr(causal_layers, "widened", lambda tensor: rows.add(len(tensor)) or widened(tensor))
    fast, ids = quantize.convert(model, **LENGTHS).compile(), torch.arange(30, 50)[None]
    assert 10 in rows
    assert model.config.vocab_size not in rows
    assert sqnr_db(model(ids).logits[0, 16:], stepwise_logits(fast, ids)) > 80
