"""What the job does for a language model, judged in PyTorch."""

import copy

import pytest
import quantize
import torch
from conftest import sqnr_db
from test_architectures import HEADS, build

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")

JOB = {"cache_length": 64, "prompt_length": 8}
TEXT, OTHER = torch.randint(3, 64, (2, 32, 64), generator=torch.Generator().manual_seed(2))
WIDE = HEADS | {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16}


def test_the_effects_that_gradients_give_are_those_of_rounding_each_layer_alone():
    model = build("llama", WIDE)
    result = quantize.quantize(model, eval=OTHER[:2], preset="w5", measure_units=True, **JOB)
    rounded, exact = result.to_torch(), model(OTHER[:2]).logits
    effects = {unit.layer: unit.effect_db for unit in result.report.units if unit.effect_db is not None}
    assert len(effects) == 16
    for layer, effect_db in effects.items():
        alone = copy.deepcopy(model)
        alone.get_submodule(layer).weight.copy_(rounded.get_submodule(layer).weight)
        assert effect_db == pytest.approx(sqnr_db(exact, alone(OTHER[:2]).logits), abs=3), layer


def test_each_expert_is_fitted_to_its_own_tokens():
    model = build("mixtral", WIDE | {"num_hidden_layers": 1, "num_local_experts": 8})
    spec = {"preset": "float", "unit": [{"layer": ".*experts.*", "preset": "w3"}]}
    nearest, fitted = (
        quantize.quantize(model, calib, spec=spec, sampled_tokens=0, **JOB).to_torch() for calib in (None, TEXT)
    )
    exact = model(OTHER).logits
    assert sqnr_db(exact, fitted(OTHER).logits) > sqnr_db(exact, nearest(OTHER).logits) + 1.5
