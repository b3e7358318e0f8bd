"""A Hugging Face encoder-decoder model, such as T5 or Whisper: its two functions, its weights and its samples."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._arrays import TensorType, is_array
from .._errors import Error, UsageError, log, option_name, with_help
from .._inputs import file_of_arrays
from .._model_files import ATTRIBUTE, attribute_of, class_in_transformers
from .._native import InputFile
from .._samples import SampleSet
from .._seq2seq_model import encoder_arguments
from . import SAMPLE_OPTIONS, Request, Source, seq2seq_check, seq2seq_export
from .causal import refuse_quantized, sample_paths
from .seq2seq_samples import Sample, SampleReader
from .torch_state import copier_of, inference_mode_of, on_scratch_attributes
from .torch_tracing import with_attribute

CACHE_LENGTH = 256
#: Unless `prompt_length` says otherwise, an encoder takes the power of two between these that holds every sample.
LEAST_PROMPT_LENGTH = 128
MOST_PROMPT_LENGTH = 1024


def wants_cache(model: Any, request: Request) -> bool:
    """False if the samples are whole calls of the model, with the decoder's input. It is then a plain model."""
    export, options = request.export, request.options
    if export.cache_length or export.prompt_length or request.earlier.cache_length:
        return True
    if request.earlier.interface:
        return False
    if export.example is not None:
        return not is_whole_call(export.example)
    name = next((name for name in SAMPLE_OPTIONS if options.get(name) is not None), None)
    # A plain model takes files only with an `example`.
    if name is None or sample_paths(options[name]):
        return True
    # It keeps the item that it has read.
    options[name] = SampleSet(name, options[name])
    return not is_whole_call(options[name].first)


def is_whole_call(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "decoder_input_ids" in item or "decoder_inputs_embeds" in item
    return isinstance(item, tuple | list) and len(item) > 1 and any(is_array(own) or is_whole_call(own) for own in item)


def prepare(model: Any, request: Request) -> Source:
    export, options = request.export, request.options
    export.allow_only(("cache_length", "prompt_length", "example"), "an encoder-decoder model, which takes one row")
    if options.get("weights") is not None:
        raise UsageError(f"{option_name('weights')} does not apply to a model that holds its own")
    if class_in_transformers(model) is None:
        advice = "give it samples with `decoder_input_ids`, and it is quantized without a cache"
        raise Error(with_help(f"{type(model).__name__} is no model of Transformers itself", advice))
    refuse_quantized(model)
    cache_length = cache_length_for(model, request)

    with inference_mode_of(model), on_scratch_attributes(model), torch.no_grad():
        reader = SampleReader(model, options.pop("tokenizer", None), most_input_tokens(model, request))
        given = {name: options[name] for name in SAMPLE_OPTIONS if options.get(name) is not None}
        sets = {name: reader.read(name, samples, options.get("limit")) for name, samples in given.items()}
        examples = [] if export.example is None else reader.read("example", [export.example], None)
        samples = [*examples, *(sample for samples in sets.values() for sample in samples)]
        inputs = encoder_inputs(reader, samples, request)

        request.progress.show("Exporting")
        text = seq2seq_export.export(model, inputs, cache_length)
        if request.is_checked:
            request.progress.show("Checking")
            seq2seq_check.check(model, text, inputs, cache_length, samples[0].input if samples else None)
        for name, samples in sets.items():
            options[name] = steps_by_function(reader, name, samples, inputs, cache_length, request)

    text = with_attribute(text, ATTRIBUTE, attribute_of(model, reader.tokenizer, cache_length))
    options["weights"] = {name: weight.detach() for name, weight in model.named_parameters()}
    return Source(
        [InputFile.in_memory("model", text.encode())],
        cache_length=cache_length,
        prompt_length=int(inputs[reader.input_name].shape[1]) if reader.takes_tokens else None,
        float_model=copier_of(model),
        parameter_of={name: name for name in options["weights"]},
    )


def most_positions(part: Any) -> int:
    """Of the encoder or the decoder. One with relative positions has no limit."""
    config = getattr(part, "config", None)
    limits = (getattr(config, name, None) or 0 for name in ("max_target_positions", "max_position_embeddings"))
    return next((limit for limit in limits if limit > 0), sys.maxsize)


def cache_length_for(model: Any, request: Request) -> int:
    positions = most_positions(model.get_decoder())
    length = request.export.cache_length or request.earlier.cache_length or min(CACHE_LENGTH, positions)
    if length > positions:
        raise UsageError(f"{option_name('cache_length')} can be at most {positions} for this model")
    return length


def most_input_tokens(model: Any, request: Request) -> int:
    positions = most_positions(model.get_encoder())
    length = request.export.prompt_length or request.earlier.prompt_length or min(MOST_PROMPT_LENGTH, positions)
    if length > positions:
        raise UsageError(f"{option_name('prompt_length')} can be at most {positions} for this model")
    return length


def encoder_inputs(reader: SampleReader, samples: list[Sample], request: Request) -> dict[str, TensorType]:
    """The arguments of `encode`."""
    name = reader.input_name
    if reader.takes_tokens:
        longest = max([LEAST_PROMPT_LENGTH, *(len(sample.input) for sample in samples)])
        fitting = min(1 << (longest - 1).bit_length(), reader.most_tokens)
        length = request.export.prompt_length or request.earlier.prompt_length or fitting
        log.info(f"the encoder takes up to {length} tokens")
        return {name: TensorType((1, length), np.int32), "attention_mask": TensorType((1, length), np.int32)}

    if request.export.prompt_length:
        raise UsageError(f"{option_name('prompt_length')} does not apply to a model that takes `{name}`")
    if not samples:
        advice = "pass samples, or `example`: what the model's processor gives for one input"
        raise UsageError(with_help(f"the model cannot be exported without the shape of `{name}`", advice))
    first = samples[0]
    inputs = {name: TensorType((1, *first.input.shape), np.float32)}
    mask_shape = first.input.shape[:1] if first.mask is None else first.mask.shape
    if reader.reads_mask(first.input, mask_shape):
        inputs["attention_mask"] = TensorType((1, *mask_shape), np.int32)
    return inputs


def steps_by_function(
    reader: SampleReader,
    name: str,
    samples: list[Sample],
    inputs: Mapping[str, TensorType],
    cache_length: int,
    request: Request,
) -> dict[str, InputFile]:
    """As the library takes samples of a model with state: each is one call of `encode`, and then steps of `decode`."""
    encoded, decoded = [], []
    for sample in samples:
        try:
            arrays = encoder_arguments(reader.input_name, list(inputs.values()), sample.input, sample.mask)
        except Error as error:
            raise Error(f"{sample.place}: {error}") from None
        encoded.append((sample.place, dict(zip(inputs, arrays, strict=True))))

    for done, sample in enumerate(samples):
        request.progress.show("Generating targets", done, len(samples))
        tokens = reader.own_output(sample, cache_length) if sample.target is None else sample.target
        decoded.append((sample.place, {"input_ids": tokens[:cache_length].astype(np.int32).reshape(-1, 1, 1)}))
    return {"encode": file_of_arrays(name, encoded), "decode": file_of_arrays(name, decoded)}
