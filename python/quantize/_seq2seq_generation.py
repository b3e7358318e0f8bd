"""The stand-in of an encoder-decoder model. It is of the model's own class, since Whisper's has its own `generate`."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from ._decoding import Decoder, Row, Text
from ._errors import Error, summary_of, with_help
from ._generation import StandIn, refuse_arguments, rows_of
from ._model_files import ModelFiles
from ._seq2seq_model import Encoder


class DeferredEncoder(torch.nn.Module):
    """Hands its input on, which Transformers then repeats for each beam. It is encoded when a text first needs it."""

    def __init__(self, input_name: str) -> None:
        super().__init__()
        self.input_name = input_name

    def forward(self, **inputs: Any) -> Any:
        return BaseModelOutput(last_hidden_state=inputs[self.input_name])


class Seq2SeqStandIn(StandIn):
    compiled_encoder: Encoder
    #: What `encode` has given for the inputs of the last step, by their bytes.
    encoded: dict[Any, list[Any]]

    def get_encoder(self, *_: Any, **__: Any) -> DeferredEncoder:
        return DeferredEncoder(self.compiled_encoder.name)

    def forward(
        self,
        decoder_input_ids: torch.Tensor,
        decoder_attention_mask: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        encoder_outputs: Any = None,
        logits_to_keep: int = 0,
        **others: Any,
    ) -> Any:
        """A search keeps the last logits. Whisper also asks for all, to tell the language and silence."""
        encoder = self.compiled_encoder
        inputs = others.pop(encoder.name, None) if encoder_outputs is None else encoder_outputs[0]
        refuse_arguments(others)
        masks = [None] * len(inputs) if attention_mask is None else attention_mask.numpy()
        # Whisper's mask is that of a whole recording, and its encoder reads none.
        calls = [encoder.arguments(row, masks[number]) for number, row in enumerate(inputs.numpy())]
        sources = [b"".join(array.tobytes() for array in call) for call in calls]
        self.encoded = {
            source: self.encoded.get(source) or encoder.function.step(*call)
            for source, call in dict(zip(sources, calls, strict=True)).items()
        }

        def new_text(row: Row) -> Text:
            return Text(self.compiled_decoder, self.encoded[row.source])

        rows = rows_of(decoder_input_ids, decoder_attention_mask, sources)
        if logits_to_keep:
            return output_of(self.search.next_logits(rows, new_text)[:, None])
        logits = np.zeros((*decoder_input_ids.shape, self.compiled_decoder.vocabulary), np.float32)
        for number, row in enumerate(rows):
            # The padding of a prompt is on its left.
            logits[number, -len(row.tokens) :] = new_text(row).teacher_forced(row.tokens, 1)
        return output_of(logits)


def stand_in_for(files: ModelFiles, encoder: Encoder, decoder: Decoder) -> Any:
    """It has the model's layers, without their values."""
    try:
        with files.folder() as folder:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = getattr(transformers, config.architectures[0])
    except (ValueError, AttributeError) as cause:
        message = f"Transformers does not know this model\n  {summary_of(cause)}"
        raise Error(with_help(message, "upgrade transformers")) from cause
    with torch.device("meta"):
        model = kind._from_config(config, attn_implementation="eager")
    model.__class__ = type(kind.__name__, (Seq2SeqStandIn, kind), {})
    model.compiled_encoder, model.compiled_decoder, model.encoded = encoder, decoder, {}
    return model


def output_of(logits: np.ndarray) -> Any:
    return Seq2SeqLMOutput(logits=torch.from_numpy(logits))
