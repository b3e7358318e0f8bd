"""A Hugging Face encoder-decoder model, such as T5 or Whisper."""

from typing import Any

from . import Request


def wants_cache(model: Any, request: Request) -> bool:
    return False
