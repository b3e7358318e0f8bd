"""Checkpoints for vLLM, as Transformers loads them with the compressed-tensors package."""

import functools
import json
import shutil
from pathlib import Path

import pytest
import quantize
import transformers
from handover import CALIB, EVAL, LENGTHS, decompressed, kl, loaded, reported_kl, save_model, write_texts
from safetensors.torch import load_file

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")

SCHEMES = {
    "w4": "pack-quantized",
    "w8": "pack-quantized",
    "w8a8": "int-quantized",
    "fp8": "float-quantized",
    "nvfp4": "nvfp4-pack-quantized",
    "mxfp4": "mxfp4-pack-quantized",
}


@pytest.fixture(autouse=True)
def with_texts(in_a_fresh_folder):
    write_texts()


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    @functools.cache
    def prepare(model_type):
        folder = save_model(tmp_path_factory.mktemp(model_type) / "model", model_type)
        return folder, quantize.convert(folder, **LENGTHS)

    return prepare


def settings_in(folder):
    return json.loads(Path(folder, "config.json").read_text())["quantization_config"]


def assert_loses_as_reported(folder, report):
    assert kl(loaded(folder), decompressed("out")) == pytest.approx(reported_kl(report), rel=0.1)


@pytest.mark.parametrize(
    ("model_type", "preset"), [*(("llama", preset) for preset in SCHEMES), ("gemma3_text", "w4"), ("qwen3_moe", "w4")]
)
def test_transformers_gives_the_reported_kl(prepared, model_type, preset):
    folder, module = prepared(model_type)
    report = quantize.quantize(module, CALIB, eval=EVAL, preset=preset, target="vllm", output="out").report
    assert {group["format"] for group in settings_in("out")["config_groups"].values()} == {SCHEMES[preset]}
    assert_loses_as_reported(folder, report)
    assert report.weight_bytes == sum(file.stat().st_size for file in Path("out").iterdir())
    assert transformers.AutoTokenizer.from_pretrained("out").chat_template


def test_the_layers_that_vllm_fuses_get_one_scheme(prepared):
    folder, module = prepared("llama")
    spec = [{"layer": ".*0.self_attn.v_proj", "preset": "w8"}, {"layer": ".*1.mlp.up_proj", "preset": "float"}]
    result = quantize.quantize(module, CALIB, eval=EVAL, preset="nvfp4", spec=spec, target="vllm")
    assert result.save("out", verify="always").verified.runtime == "transformers"
    settings = settings_in("out")
    (wide,) = (group for group in settings["config_groups"].values() if group["weights"]["num_bits"] == 8)
    assert wide["targets"] == [f"model.layers.0.self_attn.{name}_proj" for name in "kqv"]
    assert {"lm_head", "model.layers.1.mlp.gate_proj", "model.layers.1.mlp.up_proj"} <= set(settings["ignore"])
    tensors = load_file("out/model.safetensors")
    assert len({tensors[f"model.layers.1.self_attn.{name}_proj.weight_global_scale"].item() for name in "qkv"}) == 1
    assert_loses_as_reported(folder, result.report)


def test_experts_that_only_vllm_reads_are_not_judged_by_transformers(prepared):
    with pytest.warns(quantize.QuantizeWarning, match="load this folder only in vLLM"):
        result = quantize.quantize(prepared("qwen3_moe")[1], target="vllm", output="out", verify="auto")
    assert result.report.verified is None and not result.report.shortfalls


def test_a_model_object_is_saved_with_the_weights_that_it_has_now(prepared):
    model = loaded(prepared("qwen3")[0])
    model.model.layers[0].mlp.down_proj.weight *= 2
    result = quantize.quantize(model, CALIB, eval=EVAL, preset="w4", group_size=128, sampled_tokens=0, **LENGTHS)
    report = result.save("out", target="vllm")
    assert kl(model, decompressed("out")) == pytest.approx(reported_kl(report), rel=0.1)
    sizes = {group["weights"]["group_size"] for group in settings_in("out")["config_groups"].values()}
    assert sizes == {32, 128}


def test_no_other_model_is_written_over(prepared):
    folder, module = prepared("llama")
    job = functools.partial(quantize.quantize, module, preset="w8", target="vllm")
    with pytest.raises(quantize.Error, match="is also an input"):
        job(output=folder)
    with pytest.raises(quantize.Error, match="holds another model"):
        job(output=save_model("other", "qwen3"))
    job(output="out")
    Path("out/notes.txt").touch()
    shutil.copytree(folder, "plain", ignore=shutil.ignore_patterns("*.jinja"))
    job(output="out", checkpoint="plain")
    assert Path("out/notes.txt").exists() and not Path("out/chat_template.jinja").exists()
