"""GGUF files, from llama.cpp's own converter to its own programs. .ci/install-llama-cpp fills QUANTIZE_LLAMA_CPP."""

import functools
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import quantize
import torch
from handover import ARCHITECTURES, CALIB, EVAL, LENGTHS, kl, loaded, reported_kl, save_model, write_texts

if "QUANTIZE_LLAMA_CPP" not in os.environ:
    pytest.skip("QUANTIZE_LLAMA_CPP is not set", allow_module_level=True)
LLAMA_CPP = Path(os.environ["QUANTIZE_LLAMA_CPP"])
sys.path += [str(LLAMA_CPP / "source"), str(LLAMA_CPP / "source/gguf-py")]

import conversion.base  # noqa: E402
import gguf  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")

TYPES = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs", "iq4_nl", "q4_0", "q5_0", "q8_0", "mxfp4"]
LAYERS = {"self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output", "mlp.gate_proj": "ffn_gate"}
LAYERS |= {"mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down"}


@pytest.fixture(autouse=True)
def with_texts_and_programs(in_a_fresh_folder, monkeypatch):
    write_texts()
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{LLAMA_CPP / 'bin'}")


def convert(folder):
    template = folder.with_suffix(".gguf")
    words = ["convert", str(folder), "--outtype", "bf16", "--outfile", str(template)]
    # The converter knows only the tokenizers of published models.
    with mock.patch.object(conversion.base.TextModel, "get_vocab_base_pre", lambda *_: "gpt-2"):
        with mock.patch.object(sys, "argv", words):
            runpy.run_path(str(LLAMA_CPP / "source/convert_hf_to_gguf.py"), run_name="__main__")
    return template


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    @functools.cache
    def prepare(model_type):
        """Its folder, its float module, which is exported once, and its template."""
        folder = save_model(tmp_path_factory.mktemp(model_type) / "model", model_type)
        return folder, quantize.convert(folder, **LENGTHS), convert(folder)

    return prepare


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_llama_cpp_gives_the_reported_kl(prepared, model_type):
    _, module, template = prepared(model_type)
    job = {"gguf_template": template, "output": "model.gguf", "verify": "always"}
    report = quantize.quantize(module, CALIB, eval=EVAL, preset="q3_k", **job).report
    assert report.verified.runtime == "llama.cpp" and report.verified.agrees
    assert report.verified.kl == pytest.approx(report.verified.engine_kl, rel=0.1)
    assert report.verified.engine_kl == pytest.approx(reported_kl(report), rel=0.2)
    assert report.weight_bytes == Path("model.gguf").stat().st_size

    before, after = tensors_of(template), tensors_of("model.gguf")
    assert list(before) == list(after)
    assert not [name for name, tensor in after.items() if tensor.tensor_type.name == "BF16"]
    assert not np.array_equal(*(tensors["blk.0.attn_norm.weight"].data for tensors in (before, after)))
    kept, written = (gguf.GGUFReader(path).fields for path in (template, "model.gguf"))
    changed = {key for key in kept if kept[key].contents() != written[key].contents()}
    assert changed == {"GGUF.kv_count", "general.file_type"}

    again = quantize.compare(module, "model.gguf", EVAL)
    assert reported_kl(again) == pytest.approx(reported_kl(report), rel=1e-4)


def test_each_type_decodes_as_in_the_gguf_package(prepared):
    folder, _, template = prepared("llama")
    names = {f"model.layers.{n}.{own}": f"blk.{n}.{theirs}" for n in (0, 1) for own, theirs in LAYERS.items()}
    names["lm_head"] = "output"
    spec = [{"layer": layer, "preset": kind} for layer, kind in zip(names, TYPES, strict=True)]
    result = quantize.quantize(folder, eval=EVAL, spec=spec, target="llama.cpp", gguf_template=template, **LENGTHS)
    assert result.save("model.gguf", verify="always").verified.agrees

    ours, tensors = result.to_torch(torch.float32), tensors_of("model.gguf")
    for (layer, name), kind in zip(names.items(), TYPES, strict=True):
        tensor = tensors[f"{name}.weight"]
        assert tensor.tensor_type.name == kind.upper()
        theirs = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(ours.get_submodule(layer).weight.detach(), theirs)
    assert kl(loaded(folder), ours) == pytest.approx(reported_kl(result.report), rel=0.01)


def test_a_size_counts_the_whole_file_and_beats_llama_cpp_s_own(prepared):
    _, module, template = prepared("llama")
    others = ["--tensor-type", "attn_v=q5_1", "--tensor-type", "attn_k=q4_1"]
    subprocess.run(["llama-quantize", *others, template, "theirs.gguf", "Q3_K_M"], check=True, capture_output=True)
    theirs = quantize.compare(module, "theirs.gguf", EVAL, verify="always", measure_units=True)
    assert theirs.verified.kl == pytest.approx(theirs.verified.engine_kl, rel=0.1)
    assert {"q3_k", "q4_1", "q5_1", "q6_k"} <= {unit.preset for unit in theirs.units}

    size = Path("theirs.gguf").stat().st_size
    ours = quantize.quantize(module, CALIB, eval=EVAL, max_size=size, gguf_template=template, output="ours.gguf")
    assert 0.95 * size < Path("ours.gguf").stat().st_size <= size
    assert reported_kl(ours.report) < 0.8 * reported_kl(theirs)


def test_a_result_of_another_target_is_quantized_again(prepared):
    _, module, template = prepared("qwen3")
    quantize.quantize(module, gguf_template=template, output="direct.gguf", effort="quick")
    quantize.quantize(module, effort="quick").save("saved.gguf", gguf_template=template)
    assert Path("saved.gguf").read_bytes() == Path("direct.gguf").read_bytes()


def test_the_template_of_another_model_is_refused(prepared):
    _, module, _ = prepared("qwen3")
    with pytest.raises(quantize.Error, match="(?s)another model.*other.gguf"):
        quantize.quantize(module, gguf_template=convert(save_model("other", "qwen3", seed=1)), output="model.gguf")
    assert not Path("model.gguf").exists()
