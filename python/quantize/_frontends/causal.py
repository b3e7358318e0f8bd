"""A Hugging Face causal language model: its two functions, its weights as a checkpoint, and its samples as text."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from .._arrays import is_array
from .._errors import Error, UsageError, log, summary_of, with_help
from .._language_model import LanguageModel, tokens_and_mask
from .._samples import SampleSet, as_numpy, is_path, is_text
from .._workspace import writing
from . import SAMPLE_OPTIONS, Request, Source, causal_export, model_file
from .files import texts_in
from .torch_models import inference_mode_of

#: The library holds a text in memory and uses some 16,000 tokens of it, so a larger set is read only this far.
MOST_CHARACTERS = 2_000_000


def prepare(model: Any, request: Request) -> Source:
    export, options = request.export, request.options
    export.allow_only(("cache_length", "prompt_length"), "a causal language model, which takes one row of tokens")
    longest = causal_export.longest_context(model.config)
    cache_length = export.cache_length or request.earlier.cache_length or min(causal_export.CACHE_LENGTH, longest)
    usual_prompt_length = request.earlier.prompt_length or causal_export.PROMPT_LENGTH
    prompt_length = export.prompt_length or min(usual_prompt_length, cache_length)
    if cache_length > longest:
        raise UsageError(f"`cache_length` can be at most {longest} for this model")
    if prompt_length > cache_length:
        raise UsageError(f"`prompt_length` can be at most `cache_length`, which is {cache_length}")
    if options.get("weights") is not None:
        raise UsageError("`weights` does not apply to a model that holds its own")
    write_samples(model, request)

    request.progress.show("Exporting")
    weights = {name: own.detach().cpu().contiguous() for name, own in model.named_parameters()}
    try:
        with inference_mode_of(model), eager_attention(model):
            text = causal_export.export(model, {name: name for name in weights}, cache_length, prompt_length)
    except Exception as cause:
        advice = "models like GPT-2, Llama and Qwen2 are supported; wrap another in a module that returns its logits"
        raise Error(with_help(f"cannot export the model with a cache\n  {summary_of(cause)}", advice)) from cause

    path, options["weights"] = model_file(request, ".mlir"), model_file(request, ".safetensors")
    with writing(path):
        path.write_text(with_module_paths(text, model), "utf-8")
        save_file(weights, options["weights"])
    ends = model.generation_config.eos_token_id
    end_tokens = [] if ends is None else np.ravel(ends).tolist()
    as_language_model = functools.partial(LanguageModel, end_tokens=end_tokens, to_output=as_output)
    return Source([path], None, as_language_model, cache_length, prompt_length)


def with_module_paths(text: str, model: Any) -> str:
    """Each location names its layer as PyTorch does: `layers.3.mlp` for `jit(flat)/layers.3/mlp/aten::mul`."""
    known = {name for name, _ in model.named_modules()}

    def rename(location: re.Match[str]) -> str:
        scopes = location[1].split("/")
        paths = (".".join(scopes[:count]) for count in range(len(scopes), 0, -1))
        return next((f'loc("{path}"' for path in paths if path in known), location[0])

    return re.sub(r'loc\("jit\(\w+\)/([^"\n]*)"', rename, text)


def as_output(logits: np.ndarray) -> Any:
    return transformers.modeling_outputs.CausalLMOutputWithPast(logits=torch.from_numpy(logits))


@contextmanager
def eager_attention(model: Any) -> Iterator[None]:
    """The kind that takes our additive mask, and whose products are plain."""
    kind = model.config._attn_implementation
    model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(kind)


def write_samples(model: Any, request: Request) -> None:
    """The library drives a cache from text, so token ids become a text of numbers with a tokenizer for it."""
    options, folder = request.options, request.workspace.folder
    given = {name: options[name] for name in SAMPLE_OPTIONS if options.get(name) is not None}
    vocabulary, are_tokens = model.get_input_embeddings().num_embeddings, set()
    for name, own in given.items():
        if is_path(own):
            are_tokens.add(False)
            continue
        samples, options[name] = SampleSet(name, own), folder / f"{name}.txt"
        are_tokens.add(not is_text(text_or_tokens(samples.first)))
        write_text(samples, options[name], vocabulary)

    if len(are_tokens) > 1:
        raise UsageError("`calib` and `eval` must both be text, or both be token ids")
    if True in are_tokens:
        if options.get("tokenizer") is not None:
            raise UsageError("`tokenizer` does not apply to samples that are token ids already")
        options["tokenizer"] = folder / "tokenizer.json"
        options["tokenizer"].write_text(tokenizer_of_numbers(vocabulary))
    elif given and options.get("tokenizer") is None:
        options["tokenizer"] = own_tokenizer(model)


def text_or_tokens(item: Any) -> Any:
    if isinstance(item, Mapping) and "input_ids" not in item and "text" in item:
        return item["text"]
    if isinstance(item, tuple | list) and item and (is_array(item[0]) or isinstance(item[0], Mapping)):
        return item[0]
    return item


def write_text(samples: SampleSet, path: Path, vocabulary: int) -> None:
    are_texts, length = is_text(text_or_tokens(samples.first)), 0
    with path.open("w", encoding="utf-8") as file:
        for number, item in enumerate(samples):
            item = text_or_tokens(item)
            try:
                if is_text(item) != are_texts:
                    raise Error("text and token ids cannot be mixed")
                lines = texts_in(item) if are_texts else numbers_in(as_numpy(item), vocabulary)
            except Error as error:
                raise Error(f"{samples.name}[{number}]: {error}") from None
            with writing(path):
                length += file.write("".join(line if line.endswith("\n") else f"{line}\n" for line in lines))
            if length >= MOST_CHARACTERS:
                log.info(f"only the first {number + 1} items of `{samples.name}` are read, which is plenty")
                return


def numbers_in(item: Any, vocabulary: int) -> list[str]:
    """Each row of token ids, without its padding."""
    if isinstance(item, Mapping) and "input_ids" not in item:
        raise Error(f"it has neither `input_ids` nor `text`, but {', '.join(map(repr, item))}")
    fields = item if isinstance(item, Mapping) else {"input_ids": item}
    ids, is_token = tokens_and_mask(fields["input_ids"], fields.get("attention_mask"))
    if strays := ids[is_token & ((ids < 0) | (ids >= vocabulary))].tolist():
        raise Error(f"it holds the token {strays[0]}, and the model has {vocabulary} tokens")
    return [" ".join(map(str, row[own])) for row, own in zip(ids, is_token, strict=True)]


def tokenizer_of_numbers(vocabulary: int) -> str:
    words = {"type": "WordLevel", "vocab": {str(id): id for id in range(vocabulary)}, "unk_token": "0"}
    return json.dumps({"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words})


def own_tokenizer(model: Any) -> Any:
    advice = "pass `tokenizer`, or token ids in place of text"
    if not model.name_or_path:
        raise UsageError(with_help("the model does not say where its tokenizer is", advice))
    try:
        return transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    except (OSError, ValueError) as cause:
        raise Error(with_help(f"cannot load the tokenizer of {model.name_or_path}", advice)) from cause
