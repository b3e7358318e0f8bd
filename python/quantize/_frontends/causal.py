"""A Hugging Face causal language model: its two functions, its weights as a checkpoint, and its samples as text."""

import functools
import io
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from tokenizers.processors import TemplateProcessing

from .._arrays import is_array, to_numpy
from .._errors import Error, UsageError, log, with_help
from .._inputs import replace_objects
from .._language_model import LanguageModel, tokens_and_mask
from .._native import InputFile
from .._samples import SampleSet, as_numpy, is_path, is_text
from . import SAMPLE_OPTIONS, Request, Source, causal_check, causal_export
from .files import texts_in
from .torch_state import inference_mode_of

#: The library holds a text in memory and uses some 16,000 tokens of it, so about this much of a larger set is read.
MOST_CHARACTERS = 2_000_000
#: How many times as much a set with a length may give.
OVERRUN = 8
PARAGRAPH_CHARACTERS = 200
#: Few tokens are longer.
CHARACTERS_PER_TOKEN = 16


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
    refuse_quantized(model)
    read_samples(model, request)

    request.progress.show("Exporting")
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    with inference_mode_of(model), eager_attention(model):
        exported = causal_export.export(model, {name: name for name in weights}, cache_length, prompt_length)
        if request.is_checked:
            request.progress.show("Checking")
            check(model, exported, opening_tokens(request, cache_length))

    module = InputFile.in_memory("model", with_module_paths(exported.text, model).encode())
    options["weights"] = weights
    end_tokens = special_tokens(model, "eos")
    # As in `generate` of transformers, an end token stands in for a pad token.
    pad_token = next(iter(special_tokens(model, "pad") + end_tokens), None)
    as_language_model = functools.partial(
        LanguageModel, end_tokens=end_tokens, to_output=as_output, pad_token=pad_token
    )
    return Source([module], None, as_language_model, cache_length, prompt_length)


def refuse_quantized(model: Any) -> None:
    for name, parameter in model.named_parameters():
        if not parameter.is_floating_point() or parameter.element_size() < 2:
            message = f"the model is quantized already: `{name}` is {parameter.dtype}"
            raise Error(with_help(message, "load the float model that it was made from"))


def check(model: Any, exported: causal_export.CausalExport, tokens: list[int]) -> None:
    with causal_check.first_layers(model, causal_check.layers_to_check(model)), causal_check.in_float32(model):
        weights = {name: to_numpy(weight) for name, weight in model.named_parameters()}
        if weights.keys() != exported.keys.keys():
            keys = {name: name for name in weights}
            exported = causal_export.export(model, keys, exported.cache_length, exported.prompt_length)
        causal_check.check(model, exported, weights, tokens)


def opening_tokens(request: Request, count: int) -> list[int]:
    """Some of the samples, if they are plain text. Whatever is wrong with them is left for the job to tell."""
    options = request.options
    samples = next((options[name] for name in SAMPLE_OPTIONS if options.get(name) is not None), None)
    if samples is None or (is_path(samples) and not (Path(samples).suffix == ".txt" and Path(samples).is_file())):
        return []
    replace_objects(options)
    try:
        file = options["tokenizer"]
        if is_path(file):
            file = InputFile.at(Path(file, "tokenizer.json") if Path(file).is_dir() else file)
        tokenizer = Tokenizer.from_buffer(file.read())
        tokenizer.no_padding()
        with open(samples, encoding="utf-8") if is_path(samples) else io.StringIO(samples.read().decode()) as text:
            ids: list[int] = tokenizer.encode(text.read(CHARACTERS_PER_TOKEN * count)).ids
    # The package raises no finer kind.
    except Exception:
        return []
    return ids


def special_tokens(model: Any, kind: str) -> list[int]:
    """`kind` is `bos`, `eos` or `pad`."""
    ids = getattr(model.generation_config, f"{kind}_token_id", None)
    return [] if ids is None else [id for id in np.ravel(ids).tolist() if id >= 0]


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


def read_samples(model: Any, request: Request) -> None:
    """The library drives a cache from text, so token ids become a text of numbers with a tokenizer for it."""
    options = request.options
    given = {name: options[name] for name in SAMPLE_OPTIONS if options.get(name) is not None}
    vocabulary, are_tokens = model.get_input_embeddings().num_embeddings, set()
    bos, starts_with_bos = next(iter(special_tokens(model, "bos")), None), False
    for name, source in given.items():
        if is_path(source):
            are_tokens.add(False)
            continue
        samples, text = SampleSet(name, source), io.StringIO()
        are_tokens.add(not is_text(text_or_tokens(samples.first)))
        starts_with_bos |= write_text(samples, text, vocabulary, bos)
        options[name] = InputFile.in_memory(f"{name}.txt", text.getvalue().encode())

    if len(are_tokens) > 1:
        raise UsageError("`calib` and `eval` must both be text, or both be token ids")
    if True in are_tokens:
        if options.get("tokenizer") is not None:
            raise UsageError("`tokenizer` does not apply to samples that are token ids already")
        options["tokenizer"] = tokenizer_of_numbers(vocabulary, bos if starts_with_bos else None)
    elif given and options.get("tokenizer") is None:
        options["tokenizer"] = own_tokenizer(model)


def text_or_tokens(item: Any) -> Any:
    if isinstance(item, Mapping) and "input_ids" not in item and "text" in item:
        return item["text"]
    if isinstance(item, tuple | list) and item and (is_array(item[0]) or isinstance(item[0], Mapping)):
        return item[0]
    return item


def write_text(samples: SampleSet, file: io.StringIO, vocabulary: int, bos: int | None) -> bool:
    """True for token ids that start with `bos`. That is then left to the tokenizer, which opens each window with it."""
    are_texts = is_text(text_or_tokens(samples.first))

    def lines_of(number: int, item: Any) -> list[str]:
        item = text_or_tokens(item)
        try:
            if is_text(item) != are_texts:
                raise Error("text and token ids cannot be mixed")
            return texts_in(item) if are_texts else numbers_in(as_numpy(item), vocabulary)
        except Error as error:
            raise Error(f"{samples.name}[{number}]: {error}") from None

    first_lines, length = lines_of(0, samples.first), 0
    opening = f"{bos} " if not are_texts and first_lines and first_lines[0].startswith(f"{bos} ") else ""
    # The first item may be a heading, so each is taken to be a paragraph at the least.
    item_length = max(sum(map(len, first_lines)), PARAGRAPH_CHARACTERS)
    most_items = math.ceil(MOST_CHARACTERS / item_length) if samples.can_spread else None
    if most_items and most_items < samples.count:
        log.info(f"{most_items} of the {samples.count} items of `{samples.name}` are read, which is plenty")
    for number, item in samples.spread(most_items):
        lines = (line.removeprefix(opening).removesuffix("\n") for line in lines_of(number, item))
        length += file.write("".join(f"{line}\n" for line in lines))
        # Items that are spread may be longer than the first, and the last of them count as much.
        if length >= MOST_CHARACTERS * (OVERRUN if most_items else 1):
            log.info(f"`{samples.name}` is read only up to item {number}, which is plenty")
            break
    return bool(opening)


def numbers_in(item: Any, vocabulary: int) -> list[str]:
    """Each row of token ids, without its padding."""
    if isinstance(item, Mapping) and "input_ids" not in item:
        raise Error(f"it has neither `input_ids` nor `text`, but {', '.join(map(repr, item))}")
    fields = item if isinstance(item, Mapping) else {"input_ids": item}
    ids, is_token = tokens_and_mask(fields["input_ids"], fields.get("attention_mask"))
    if strays := ids[is_token & ((ids < 0) | (ids >= vocabulary))].tolist():
        raise Error(f"it holds the token {strays[0]}, and the model has {vocabulary} tokens")
    return [" ".join(map(str, row[own])) for row, own in zip(ids, is_token, strict=True)]


def tokenizer_of_numbers(vocabulary: int, bos: int | None) -> Tokenizer:
    tokenizer = Tokenizer(WordLevel({str(id): id for id in range(vocabulary)}, "0"))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    if bos is not None:
        tokenizer.post_processor = TemplateProcessing(single="bos $A", special_tokens=[("bos", bos)])
    return tokenizer


def own_tokenizer(model: Any) -> Any:
    advice = "pass `tokenizer`, or token ids in place of text"
    if not model.name_or_path:
        raise UsageError(with_help("the model does not say where its tokenizer is", advice))
    try:
        return transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    except (OSError, ValueError) as cause:
        raise Error(with_help(f"cannot load the tokenizer of {model.name_or_path}", advice)) from cause
