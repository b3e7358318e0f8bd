"""A Hugging Face causal language model: its two functions, its weights as a checkpoint, and its samples as text."""

import functools
import io
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from tokenizers.processors import TemplateProcessing

from .._arrays import is_array
from .._errors import Error, UsageError, log, warn, with_help
from .._language_model import LanguageModel, tokens_and_mask
from .._model_files import attribute_of
from .._native import InputFile
from .._samples import SampleSet, as_numpy, is_path, is_text
from . import SAMPLE_OPTIONS, Request, Source, causal_check, causal_export
from .causal_export import Lengths
from .causal_patches import rope_settings
from .files import texts_in
from .torch_state import inference_mode_of
from .torch_tracing import with_attribute

#: The library holds a text in memory and uses some 16,000 tokens of it, so about this much of a larger set is read.
MOST_CHARACTERS = 2_000_000
#: How many times as much a set with a length may give.
OVERRUN = 8
PARAGRAPH_CHARACTERS = 200


CACHE_LENGTH = 256
PROMPT_LENGTH = 32
WINDOW_LENGTH = 512


def prepare(model: Any, request: Request) -> Source:
    options = request.options
    allowed = ("cache_length", "prompt_length", "window_length")
    request.export.allow_only(allowed, "a causal language model, which takes one row of tokens")
    lengths = lengths_for(model.config, request)
    if options.get("weights") is not None:
        raise UsageError("`weights` does not apply to a model that holds its own")
    refuse_quantized(model)
    read_samples(model, request)

    request.progress.show("Exporting")
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    keys = {name: name for name in weights}
    with inference_mode_of(model):
        if request.is_checked:
            exported = causal_check.checked_export(model, keys, lengths, weights.__getitem__)
        else:
            exported = causal_export.export(model, keys, lengths)

    text = with_attribute(exported.text, "quantize.language_model", attribute_of(model, None, lengths.cache))
    module = InputFile.in_memory("model", text.encode())
    options["weights"] = weights
    end_tokens = special_tokens(model, "eos")
    # As in `generate` of transformers, an end token stands in for a pad token.
    pad_token = next(iter(special_tokens(model, "pad") + end_tokens), None)
    as_language_model = functools.partial(
        LanguageModel, end_tokens=end_tokens, to_output=as_output, pad_token=pad_token
    )
    return Source([module], None, as_language_model, lengths.cache, lengths.prompt, lengths.window)


def lengths_for(config: Any, request: Request) -> Lengths:
    asked, earlier = request.export, request.earlier
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    # A model without a limit has none there, or -1.
    positions = positions if positions > 0 else sys.maxsize
    longest = min((int(positions * own["factor"]) for own in rope_settings(config, "dynamic")), default=positions)

    cache = asked.cache_length or earlier.cache_length or min(CACHE_LENGTH, positions)
    prompt = asked.prompt_length or min(earlier.prompt_length or PROMPT_LENGTH, cache, positions)
    window = asked.window_length or min(earlier.window_length or WINDOW_LENGTH, cache, positions)
    if cache > longest:
        raise UsageError(f"`cache_length` can be at most {longest} for this model")
    for name, length in (("prompt_length", prompt), ("window_length", window)):
        if length > cache:
            raise UsageError(f"`{name}` can be at most `cache_length`, which is {cache}")
        if length > positions:
            raise UsageError(f"`{name}` can be at most {positions} for this model")
    for settings in rope_settings(config, "longrope"):
        if cache > (short := settings["original_max_position_embeddings"]):
            message = f"`cache_length` is over {short}, so short texts get the rope frequencies of long ones too"
            warn(with_help(message, f"for the logits that Transformers gives short texts, keep it at {short} or less"))
    return Lengths(cache, prompt, window)


def refuse_quantized(model: Any) -> None:
    for name, parameter in model.named_parameters():
        if not parameter.is_floating_point() or parameter.element_size() < 2:
            message = f"the model is quantized already: `{name}` is {parameter.dtype}"
            raise Error(with_help(message, "load the float model that it was made from"))


def special_tokens(model: Any, kind: str) -> list[int]:
    """`kind` is `bos`, `eos` or `pad`."""
    ids = getattr(model.generation_config, f"{kind}_token_id", None)
    return [] if ids is None else [id for id in np.ravel(ids).tolist() if id >= 0]


def as_output(logits: np.ndarray) -> Any:
    return transformers.modeling_outputs.CausalLMOutputWithPast(logits=torch.from_numpy(logits))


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
