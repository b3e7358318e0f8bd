"""A Hugging Face causal language model, as an object or by its name: its module, its weights and its samples."""

import contextlib
import copy
import functools
import gc
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from .._errors import Error, UsageError, log, option_name, summary_of, warn, with_help
from .._inputs import check_tokenizer
from .._model_files import ATTRIBUTE, attribute_of
from .._native import InputFile, release_freed_memory
from .._samples import SampleSet, is_path
from . import (
    SAMPLE_OPTIONS,
    Request,
    Source,
    TextOrder,
    causal_check,
    causal_export,
    hub,
    is_hugging_face_name,
    self_sampling,
)
from .causal_check import WeightReader
from .causal_export import Lengths
from .causal_patches import rope_settings
from .checkpoints import Checkpoint, model_without_weights
from .documents import Documents
from .streamed_weights import with_weights
from .torch_state import copier_of, inference_mode_of
from .torch_tracing import with_attribute

CACHE_LENGTH = 256
PROMPT_LENGTH = 32
WINDOW_LENGTH = 512


def prepare(model: Any, request: Request) -> Source:
    check_options(request)
    lengths = lengths_for(model.config, request)
    refuse_quantized(model)
    tokenizer = read_samples(model, request)

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    with inference_mode_of(model):
        source = export(model, {name: name for name in weights}, weights.__getitem__, lengths, tokenizer, request)
    request.options["weights"] = weights
    source.float_model = copier_of(model)
    source.checkpoint = SavedModel(model, tokenizer).folder
    source.write_text = functools.partial(write_text, model, tokenizer, None)
    return source


def prepare_named(name: str, config: Any, request: Request) -> Source:
    """The weights stay in the checkpoint. The check reads those of a few layers."""
    check_options(request)
    lengths = lengths_for(config, request)
    model = model_without_weights(config)
    model.name_or_path = name
    model.generation_config = hub.read_generation_config(name) or model.generation_config
    tokenizer = read_samples(model, request)

    request.progress.show("Opening")
    checkpoint = Checkpoint(name, config, model)
    source = export(model, checkpoint.keys(), checkpoint.read, lengths, tokenizer, request)
    request.progress.show("Reading weights")
    request.options["weights"] = checkpoint.weights()
    source.float_model, source.kept_files = checkpoint.float_model, checkpoint.kept_files()
    source.checkpoint = functools.partial(hub.fetch_folder, name)
    source.write_text = functools.partial(write_text, model, tokenizer, checkpoint.read)
    release_memory()
    return source


class SavedModel:
    """A model object as a temporary folder. That it was loaded from may no longer hold its weights."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    @functools.cached_property
    def saved(self) -> tempfile.TemporaryDirectory[str]:
        saved = tempfile.TemporaryDirectory(prefix="quantize-")
        # Saving changes the config.
        model = copy.copy(self.model)
        model.config = copy.deepcopy(model.config)
        model.save_pretrained(saved.name)
        if self.tokenizer is not None:
            as_transformers_tokenizer(self.tokenizer).save_pretrained(saved.name)
        return saved

    def folder(self) -> Path:
        return Path(self.saved.name)


def write_text(model: Any, tokenizer: Any, read: WeightReader | None, order: TextOrder) -> InputFile:
    """`read` gives the weights of a model that has only shapes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(with_weights(model, read, order.memory) if read else inference_mode_of(model))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(min(order.threads, torch.get_num_threads()))
        try:
            texts = self_sampling.sample(model, as_transformers_tokenizer(tokenizer), order.tokens, order.show)
        except (RuntimeError, TypeError, ValueError) as cause:
            message = f"the model cannot write calibration text: {summary_of(cause)}"
            raise Error(with_help(message, f"set {option_name('sampled_tokens')} to 0")) from cause
    release_memory()
    rows = "".join(json.dumps({"input_ids": text}) + "\n" for text in texts)
    return InputFile.in_memory("the model's own text.jsonl", rows.encode())


def as_transformers_tokenizer(tokenizer: Any) -> Any:
    if tokenizer is None or isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return tokenizer
    if not is_path(tokenizer):
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    if os.path.isdir(tokenizer):
        return hub.read_tokenizer(os.fspath(tokenizer))
    return transformers.PreTrainedTokenizerFast(tokenizer_file=os.fspath(tokenizer))


def export(
    model: Any, keys: Mapping[str, str], read: WeightReader, lengths: Lengths, tokenizer: Any, request: Request
) -> Source:
    """`keys` has the key that the library will find each parameter under."""
    attribute = attribute_of(model, tokenizer, lengths.cache)
    request.progress.show("Exporting")
    if request.is_checked:
        exported = causal_check.checked_export(model, keys, lengths, read)
    else:
        exported = causal_export.export(model, keys, lengths)
    release_memory()

    return Source(
        [InputFile.in_memory("model", with_attribute(exported.text, ATTRIBUTE, attribute).encode())],
        cache_length=lengths.cache,
        prompt_length=lengths.prompt,
        window_length=lengths.window,
        parameter_of={key: name for name, key in keys.items()},
    )


def release_memory() -> None:
    """The job comes next. Cycles hold the check's weights, and glibc keeps what XLA has freed."""
    gc.collect()
    release_freed_memory()


def check_options(request: Request) -> None:
    allowed = ("cache_length", "prompt_length", "window_length", "sampled_tokens")
    request.export.allow_only(allowed, "a causal language model, which takes one row of tokens")
    if request.options.get("weights") is not None:
        raise UsageError(f"{option_name('weights')} does not apply to a model that holds its own")


def lengths_for(config: Any, request: Request) -> Lengths:
    asked, earlier = request.export, request.earlier
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    # A model without a limit has none there, or -1.
    positions = positions if positions > 0 else sys.maxsize
    longest = min((int(positions * own["factor"]) for own in rope_settings(config, "dynamic")), default=positions)

    cache = asked.cache_length or earlier.cache_length or min(CACHE_LENGTH, positions)
    prompt = asked.prompt_length or min(earlier.prompt_length or PROMPT_LENGTH, cache, positions)
    window = asked.window_length or min(earlier.window_length or WINDOW_LENGTH, cache, positions)
    cache_option = option_name("cache_length")
    if cache > longest:
        raise UsageError(f"{cache_option} can be at most {longest} for this model")
    for name, length in (("prompt_length", prompt), ("window_length", window)):
        if length > cache:
            raise UsageError(f"{option_name(name)} can be at most {cache_option}, which is {cache}")
        if length > positions:
            raise UsageError(f"{option_name(name)} can be at most {positions} for this model")
    for settings in rope_settings(config, "longrope"):
        if cache > (short := settings["original_max_position_embeddings"]):
            message = f"{cache_option} is over {short}, so short texts get the rope frequencies of long ones too"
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


def read_samples(model: Any, request: Request) -> Any:
    """Puts files in the place of the samples. Returns the tokenizer for the module to keep, if there is one."""
    options = request.options
    documents = Documents(model.get_input_embeddings().num_embeddings, next(iter(special_tokens(model, "bos")), None))
    paths = []
    for name in (*SAMPLE_OPTIONS, "extra_calib"):
        if given := sample_paths(options.get(name)):
            paths += given
        elif options.get(name) is not None:
            options[name] = documents.file_of(SampleSet(name, options[name]))
    # The export takes a while. `NAME=PATH` and patterns are the library's to read.
    if missing := [path for path in paths if not path.exists() and not set("=*?[") & set(str(path))]:
        raise Error(f"cannot read {missing[0]}: there is no such file or folder")

    tokenizer = options.pop("tokenizer", None)
    if tokenizer is None:
        tokenizer = own_tokenizer(model, documents.has_text or any(path.suffix == ".txt" for path in paths))
    elif is_path(tokenizer) and not os.path.exists(tokenizer):
        if not is_hugging_face_name(tokenizer):
            raise Error(f"cannot read {tokenizer}: there is no such file or folder")
        tokenizer = hub.read_tokenizer(tokenizer)
    elif not is_path(tokenizer):
        check_tokenizer(tokenizer)
    if documents.has_text or paths:
        options["tokenizer"] = tokenizer
    return tokenizer


def sample_paths(samples: Any) -> list[Path]:
    """Empty unless they are files. In a list, a plain string is a document."""
    if isinstance(samples, list) and all(isinstance(own, os.PathLike) for own in samples):
        return list(map(Path, samples))
    return [Path(samples)] if is_path(samples) else []


def own_tokenizer(model: Any, is_needed: bool) -> Any:
    advice = f"pass {option_name('tokenizer')}, or token ids in place of text"
    if not model.name_or_path:
        if is_needed:
            raise UsageError(with_help("the model does not say where its tokenizer is", advice))
        return None
    try:
        return hub.read_tokenizer(str(model.name_or_path))
    except Error as error:
        if is_needed:
            raise Error(with_help(str(error), advice)) from error
        log.info(f"the module keeps no tokenizer: {error}")
        return None
