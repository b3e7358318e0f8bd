"""The export of a PyTorch or Hugging Face model is right, or is refused with the layer at fault."""

import copy

import pytest
import quantize
import torch
import transformers
from conftest import sqnr_db
from quantize._frontends import causal_layers
from torch import nn
from torch.utils.data import DataLoader, Dataset

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Function(nn.Module):
    """`function` takes the module, which has `layers` as its attributes, and then the arguments."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *arguments):
        return self.function(self, *arguments)


def exported(model, *example):
    return quantize.convert(model, example=example).compile()


def test_a_mismatch_names_the_first_layer_that_differs():
    def shifts_when_exported(_, x):
        return x + 0.1 if torch.compiler.is_exporting() else x

    block = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), Function(shifts_when_exported))
    model = nn.Sequential(nn.Linear(8, 8), block, nn.Linear(8, 4))
    with pytest.raises(quantize.Error, match=r"the result is off by(.|\n)*arises in the layer `1.2` \(Function\)"):
        quantize.quantize(model, torch.randn(6, 8))


def test_grouped_transposed_convolutions_are_right():
    layers = {
        "line": nn.ConvTranspose1d(4, 6, 3, 3, 1, output_padding=2, groups=2, dilation=2),
        "depthwise": nn.ConvTranspose2d(4, 8, (2, 3), (2, 1), (0, 1), output_padding=(1, 0), groups=4),
        "volume": nn.ConvTranspose3d(4, 2, 2, 2, groups=2, bias=False),
    }
    model = Function(lambda m, x: (m.line(x.flatten(2)), m.depthwise(x.flatten(3)), m.volume(x)), **layers)
    x = torch.randn(1, 4, 2, 3, 2)
    torch.testing.assert_close(exported(model, x)(x), model(x))


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_the_last_state_of_an_lstm_has_its_shape_in_a_batch():
    model, x = nn.LSTM(4, 3, batch_first=True), torch.randn(2, 2, 4)
    torch.testing.assert_close(exported(model, x)(x), model(x))


def test_integers_have_64_bits_where_they_need_them():
    model = Function(lambda m, ids: m.table(ids * 1_000_003 % 97) / 3, table=nn.Embedding(97, 4))
    ids = torch.tensor([[5, 49_999, 2**33]])
    torch.testing.assert_close(exported(model, torch.zeros_like(ids))(ids), model(ids))


def test_an_argument_that_is_changed_in_place_is_changed_by_the_compiled_function():
    model, x = Function(lambda m, x, state: m.head(state.add_(x)), head=nn.Linear(4, 4)), torch.randn(3, 4)
    fast, ours, theirs = exported(model, x[:1], x[:1].clone()), torch.zeros(3, 4), torch.zeros(3, 4)
    for _ in range(3):
        torch.testing.assert_close(fast(x, ours), model(x, theirs))
    assert torch.equal(ours, theirs)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_state_inside_the_model_is_refused_and_left_as_it_was():
    def remembers(module, x):
        previous, module.previous = module.previous, x
        return x if previous is None else x - previous

    def counts(module, x):
        return x + module.total.add_(1e-6)

    x = torch.randn(4, 8)
    with pytest.raises(quantize.Error, match="changes `1.previous` in each call"):
        quantize.quantize(model := nn.Sequential(nn.Linear(8, 8), Function(remembers, previous=None)), x)
    assert model[1].previous is None
    with pytest.raises(quantize.Error, match="changes its buffer `total` in each call"):
        quantize.quantize(model := Function(counts, total=nn.Buffer(torch.zeros(()))), x)
    assert model.total == 0


def test_ties_infinities_and_unchanged_statistics_raise_no_alarm():
    def choose(module, x):
        scores = module.head(module.norm(x)).flatten(1)
        chosen = scores.relu().topk(10).indices
        return scores.gather(1, chosen), chosen, scores.log(), scores.masked_fill(scores < 0, -torch.inf)

    model = Function(choose, norm=nn.InstanceNorm1d(3, track_running_stats=True), head=nn.Linear(4, 4))
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    quantize.convert(model, example=torch.linspace(-1, 1, 24).view(2, 3, 4))
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state())

    narrow = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 32)).bfloat16()
    quantize.convert(Function(lambda m, x: (m.body(x), m.body(x).argsort()), body=narrow), example=torch.randn(4, 32))


def test_a_data_set_ends_at_its_length_and_limit_spreads_over_a_loader():
    asked = []

    class Sorted(Dataset):
        def __len__(self):
            return 200

        def __getitem__(self, index):
            assert index < 200
            asked.append(index)
            return torch.tensor([index / 200, 1]), index // 50

    model, options = nn.Linear(2, 4), {"effort": "quick"}
    report = quantize.quantize(model, Sorted(), eval=DataLoader(Sorted(), 5), limit=8, **options).report
    assert report.samples == 8
    assert asked == [*range(0, 200, 25), *(start + row for start in range(0, 200, 25) for row in range(5))]

    rows = torch.tensor([[index / 200, 1] for index in range(200)])
    result = quantize.quantize(model, DataLoader(rows, 50), eval=rows, limit=20, **options)
    assert result.report.sqnr_db > 35


def test_a_saved_module_keeps_its_names_and_refuses_unknown_tokens():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.kinds = nn.Embedding(50, 8, padding_idx=0), nn.Embedding(2, 8)

        def forward(self, input_ids, attention_mask, token_type_ids):
            hidden = (self.words(input_ids) + self.kinds(token_type_ids)) * attention_mask[..., None]
            return {"pooled": hidden.sum(1), "hidden": hidden}

    model, ids = Encoder(), torch.randint(50, (2, 5))
    batch = {"input_ids": ids, "token_type_ids": ids % 2, "attention_mask": torch.ones_like(ids)}
    result = quantize.quantize(model, preset="w8", example=batch)
    result.save("m.mlirbc", target="xla")
    loaded = quantize.load("m.mlirbc").compile()
    found = loaded(**batch)
    assert found._fields == ("pooled", "hidden") and sqnr_db(model(**batch)["pooled"], found.pooled) > 30
    fast = result.compile()
    for function, stray in ((loaded, 50), (fast, 50), (fast, -1)):
        with pytest.raises(quantize.Error, match=f"holds {stray}, but the table .* has 50 rows"):
            function(**batch | {"input_ids": torch.full_like(ids, stray)})


def llama(**settings):
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes | {"num_hidden_layers": 1, "initializer_range": 0.2} | settings)
    return transformers.LlamaForCausalLM(config).eval()


def test_a_language_model_is_checked_up_to_the_end_of_its_cache(monkeypatch):
    def sees_only_recent_positions(_, args, kwargs):
        """In PyTorch alone, and only in the last call."""
        mask = kwargs["attention_mask"]
        if type(mask) is torch.Tensor and mask.shape[-1] > 30:
            return args, kwargs | {"attention_mask": mask.masked_fill(torch.arange(mask.shape[-1]) < 10, -1e9)}

    monkeypatch.setattr(causal_layers, "MOST_PARAMETERS", 1)
    model = llama(num_hidden_layers=3).bfloat16()
    model.model.layers[1].self_attn.register_forward_pre_hook(sees_only_recent_positions, with_kwargs=True)
    with pytest.raises(quantize.Error, match="`decode` gives at position 30"):
        quantize.quantize(model, preset="w8", cache_length=31, prompt_length=4, window_length=4)
    assert (len(model.model.layers), model.config.num_hidden_layers, model.dtype) == (3, 3, torch.bfloat16)


def test_the_layer_at_fault_in_a_language_model_is_named():
    model = llama()
    model.model.layers[0].mlp.register_forward_hook(
        lambda _, __, rows: 2 * rows if type(rows) is torch.Tensor else rows
    )
    with pytest.raises(quantize.Error, match=r"`decode` gives at position 0(.|\n)*`model.layers.0`"):
        quantize.convert(model, cache_length=2)


def test_token_ids_keep_their_first_token_and_short_rows_get_the_pad_token():
    llama(bos_token_id=1, pad_token_id=0, eos_token_id=None).save_pretrained("saved")
    model, ids = transformers.AutoModelForCausalLM.from_pretrained("saved"), torch.randint(2, 32, (1, 16))
    ids[0, 0] = 1
    result = quantize.quantize(model, eval=ids, preset="w8", cache_length=8, prompt_length=1)
    windows = torch.stack([ids[0, :9], torch.cat([ids[0, :1], ids[0, 8:]])])
    loss = nn.functional.cross_entropy(model(windows[:, :-1]).logits.transpose(1, 2), windows[:, 1:])
    assert result.report.language.perplexity_float == pytest.approx(float(loss.exp()), rel=1e-3)

    mask = torch.arange(7) >= torch.tensor([[0], [4]])
    assert result.compile().generate(ids[:, :7].repeat(2, 1), mask, max_new_tokens=4)[0, 9:].tolist() == [0, 0]
    with pytest.raises(quantize.Error, match="also an input"):
        result.save("m.mlirbc", external_weights="saved/model.safetensors")
