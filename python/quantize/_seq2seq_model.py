"""A compiled encoder-decoder model, which runs `encode` once for each input and `decode` once for each token."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import TensorType, is_array, is_float, to_numpy
from ._decoding import Decoder, Text
from ._errors import Error, UsageError, require, with_help
from ._interface import ModuleSignature
from ._language_model import GenerativeModel, check_counts, tokens_and_mask, with_transformers
from ._model_files import ModelFiles
from ._runtimes import Function, Program


class Encoder:
    def __init__(self, function: Function, signature: ModuleSignature) -> None:
        self.function, self.vocabulary = function, signature.vocabularies[0]
        #: That of the model's main input, such as `input_ids` or `input_features`.
        self.name = next(name for name in signature.argument_names[0] if name != "arg0")

    def as_batch(self, inputs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray | None]:
        wanted = self.function.inputs[0]
        if not is_float(wanted.dtype):
            ids, is_token = tokens_and_mask(inputs, mask)
            return ids.astype(np.int64), is_token.astype(np.int64)
        values = to_numpy(inputs) if is_array(inputs) else np.asarray(inputs)
        if not is_float(values.dtype) or values.ndim != len(wanted.shape):
            message = f"`{self.name}` is {TensorType.of(values)}, but the model takes rows like {wanted}"
            raise Error(with_help(message, "pass what the model's processor gives"))
        return values.astype(np.float32), None if mask is None else to_numpy(mask)

    def arguments(self, row: np.ndarray, mask: np.ndarray | None) -> list[np.ndarray]:
        """Those of `encode`, for one row of a batch."""
        arrays = encoder_arguments(self.name, self.function.inputs, row, mask)
        if self.vocabulary is not None and (strays := arrays[0][(arrays[0] < 0) | (arrays[0] >= self.vocabulary)]).size:
            raise Error(f"got the token {strays[0]}, and the model has {self.vocabulary} tokens")
        return arrays


def encoder_arguments(name: str, types: list[TensorType], row: np.ndarray, mask: np.ndarray | None) -> list[np.ndarray]:
    """`types` are those of the input and, if the encoder reads one, of its mask."""
    wanted, *mask_types = types
    if not is_float(wanted.dtype):
        tokens, length = row if mask is None else row[mask != 0], int(wanted.shape[1])
        if not 0 < len(tokens) <= length:
            message = f"got {len(tokens)} tokens, and the encoder takes 1 to {length}"
            raise Error(with_help(message, "for more, quantize with a larger `prompt_length`"))
        # The mask hides the padding, but calibration sees its activations. Repeated tokens keep those usual.
        return [np.resize(tokens, (1, length)).astype(np.int32), (np.arange(length) < len(tokens))[None].astype("i4")]

    arrays = {name: row[None]}
    for mask_type in mask_types:
        arrays["attention_mask"] = np.ones(tuple(map(int, mask_type.shape))) if mask is None else mask[None]
    for (key, array), own in zip(arrays.items(), types, strict=True):
        if not own.accepts(array.shape):
            message = f"a row of `{key}` is {TensorType.of(array)}, but the encoder takes {own}"
            raise Error(with_help(message, "have the processor pad every input to one length"))
    return [array.astype(own.dtype) for array, own in zip(arrays.values(), types, strict=True)]


class Seq2SeqModel(GenerativeModel):
    """A compiled encoder-decoder model, such as T5 or Whisper."""

    def __init__(self, program: Program, files: ModelFiles, encode: ModuleSignature, gives_torch: bool) -> None:
        """With `gives_torch` a call returns what the model of Transformers does, and otherwise an array."""
        super().__init__(Decoder(program.function("decode"), None, files.cache_length or 0), files, gives_torch)
        self._encoder = Encoder(program.function("encode"), encode)

    def __call__(
        self,
        inputs: Any = None,
        attention_mask: Any = None,
        decoder_input_ids: Any = None,
        decoder_attention_mask: Any = None,
        **named: Any,
    ) -> Any:
        """The logits after each of `decoder_input_ids`. Those at padding are zeros."""
        batch, mask = self._encoder.as_batch(self._main_input(inputs, named), attention_mask)
        if named:
            raise UsageError(f"the compiled model takes no `{next(iter(named))}`")
        if decoder_input_ids is None:
            raise UsageError(with_help("a call needs `decoder_input_ids`", "to get text, call `generate`"))
        ids, is_token = tokens_and_mask(decoder_input_ids, decoder_attention_mask)
        if len(ids) != len(batch):
            raise Error(f"`{self._encoder.name}` has {len(batch)} rows, but `decoder_input_ids` has {len(ids)}")

        logits = np.zeros((*ids.shape, self._decoder.vocabulary), np.float32)
        for number, row in enumerate(batch):
            arguments = self._encoder.arguments(row, None if mask is None else mask[number])
            text = Text(self._decoder, self._encoder.function.step(*arguments))
            logits[number, is_token[number]] = text.teacher_forced(ids[number, is_token[number]].tolist(), 1)
        return self._generation().output_of(logits) if self._gives_torch else logits

    def generate(
        self, inputs: Any = None, attention_mask: Any = None, *, seed: int | None = None, **options: Any
    ) -> Any:
        """The tokens that the model's own `generate` gives, with its options. A row also ends at a full cache."""
        batch, mask = self._encoder.as_batch(self._main_input(inputs, options), attention_mask)
        check_counts(options)
        stand_in = self._generation().stand_in_for(self._files, self._encoder, self._decoder)
        return with_transformers("`generate`").generate(
            self, stand_in, batch, seed, {"attention_mask": mask, **options}
        )

    def _main_input(self, inputs: Any, named: dict[str, Any]) -> Any:
        """Takes it out of `named`, if it is there."""
        by_name = named.pop(self._encoder.name, None)
        if (inputs is None) == (by_name is None):
            raise UsageError(f"the model takes its input as `{self._encoder.name}`, once")
        return by_name if inputs is None else inputs

    @staticmethod
    def _generation() -> Any:
        return require("_seq2seq_generation", "transformers", "an encoder-decoder model")


def is_seq2seq_model(functions: Mapping[str, ModuleSignature], files: ModelFiles) -> bool:
    return functions.keys() == {"encode", "decode"} and files.cache_length is not None
