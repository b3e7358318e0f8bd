"""Varied text that a language model writes itself, so that GPTQ does not overfit the kind that the user has given."""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
import torch
import transformers

#: Short texts keep the cache small, and make many topics.
LENGTH = 128
#: The memory budget must not change the text, so this is fixed.
BATCH = 64
#: Beyond so many tokens, a small model's tail is noise that derails the text.
TOP_K = 200
SEED = 0

PRODUCTS = (torch.nn.functional.linear, torch.addmm, torch.matmul)
#: So many weights are widened at a time, since they then stay in the processor's cache.
BLOCK = 1 << 17

#: Left to itself, a model writes almost nothing but English prose. `{}` stands for a random word of its vocabulary.
OPENINGS = (
    "import os\nimport re\n\n\nclass {}",
    'def {}(self, value, *args):\n    """',
    "        return self._{}\n\n    def",
    "#include <stdio.h>\n\nstatic int {}",
    "export async function {}",
    "package main;\n\npublic class {}",
    "pub fn {}(",
    "#!/bin/sh\n# {}",
    '{{"id": 17, "{}":',
    '<div class="{}">',
    "SELECT {},",
    "\\section{{{}}}\nLet $",
    "Problem: A {} costs",
    "| {} | Year |",
    '"{}," she said',
    "# {}\n\n",
    "Der {} ist",
    "El {} es una",
    "{}是一种",
    "{} — это",
)
REQUESTS = (
    "What is {}?",
    "Write a program that",
    "Tell me a story about {}.",
    "How do I {}",
    "Solve step by step: a {}",
    "Write an email about {}.",
    "Give me some advice on {}.",
    "Write Python code for {}.",
)


def sample(model: Any, tokenizer: Any, count: int, show: Callable[[int, int], None]) -> list[list[int]]:
    """Texts of about `count` tokens in all. `show` hears of the steps that are done, and of all."""
    length = min(LENGTH, getattr(model.config.get_text_config(), "max_position_embeddings", None) or LENGTH)
    starts = sorted(itertools.islice(beginnings(model, tokenizer, length // 2), -(-count // length)), key=len)
    batches = [starts[first : first + BATCH] for first in range(0, len(starts), BATCH)]
    generator, texts = torch.Generator().manual_seed(SEED), []
    for number, batch in enumerate(batches):
        sampler = Sampler(batch, generator, lambda place: show(number * length + place, len(batches) * length))
        with FastProducts():
            texts += continued(model, sampler, length)
    # They are sorted by kind now, and the job may take only some.
    random.Random(SEED).shuffle(texts)
    return texts


class FastProducts(torch.overrides.TorchFunctionMode):
    """Widens the products of 16-bit floats where the processor has no instructions for them."""

    def __init__(self) -> None:
        super().__init__()
        has_bfloat16 = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        self.slow_types = (torch.float16,) if has_bfloat16 else (torch.float16, torch.bfloat16)

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.linear:
            # For a slice, such as the last position, PyTorch would copy the weight once for each text.
            args = (args[0].contiguous(), *args[1:])
        if function not in PRODUCTS or args[0].dtype not in self.slow_types or not args[0].is_cpu:
            return function(*args, **kwargs or {})
        if function is torch.nn.functional.linear:
            return widened_linear(*args, **kwargs or {})
        if function is torch.matmul and args[0].ndim == args[1].ndim == 4 and args[0].shape[:2] == args[1].shape[:2]:
            # Attention, which would widen a layer's whole cache.
            return torch.stack([a.float() @ b.float() for a, b in zip(*args, strict=True)]).to(args[0].dtype)
        return function(*(operand.float() for operand in args), **kwargs or {}).to(args[0].dtype)


def widened_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    wide, blocks = x.float(), weight.split(max(BLOCK // weight.shape[1], 16))
    product = torch.cat([wide @ block.float().T for block in blocks], -1)
    return (product if bias is None else product + bias).to(x.dtype)


def beginnings(model: Any, tokenizer: Any, longest: int) -> Iterator[list[int]]:
    """In turn: a random word, three openings, and two requests in a chat if the model knows chats.

    Prose, which a random word leads to, gets the least: most users bring that, and the answers in chats are prose too.
    """
    chance, vocabulary = random.Random(SEED), model.get_input_embeddings().num_embeddings
    if tokenizer is None:
        while True:
            yield [chance.randrange(vocabulary)]

    def word() -> str:
        tokens = (tokenizer.decode([chance.randrange(len(tokenizer))]).strip() for _ in range(100))
        return next((token for token in tokens if len(token) > 3 and token.isalpha()), "")

    openings, requests = itertools.cycle(OPENINGS), itertools.cycle(REQUESTS)
    while True:
        plain = [word().capitalize(), *(opening.format(word()) for opening in itertools.islice(openings, 3))]
        texts = [tokenizer(text).input_ids for text in plain]
        for request in itertools.islice(requests, 2 if tokenizer.chat_template else 0):
            if text := as_chat(tokenizer, request.format(word())):
                texts.append(tokenizer(text, add_special_tokens=False).input_ids)
        for ids in texts:
            yield [id for id in ids if id < vocabulary][:longest] or [chance.randrange(vocabulary)]


def as_chat(tokenizer: Any, request: str) -> str | None:
    """The model finishes a request that has no full stop. None if the template takes no such chat."""
    chat, is_whole = [{"role": "user", "content": request}], request.endswith((".", "?"))
    try:
        text: str = tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=is_whole, continue_final_message=not is_whole
        )
    except (jinja2.TemplateError, ValueError):
        return None
    return text


class Sampler(transformers.LogitsProcessor):
    """Leaves one token for each row: the next of its beginning, or a drawn one. So no row needs padding."""

    def __init__(self, starts: list[list[int]], generator: torch.Generator, show: Callable[[int], None]) -> None:
        self.starts, self.generator, self.show = starts, generator, show

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        place = ids.shape[1]
        self.show(place)
        likeliest = scores.topk(min(TOP_K, scores.shape[1]))
        drawn = torch.multinomial(likeliest.values.cpu().softmax(-1), 1, generator=self.generator)
        tokens = likeliest.indices.cpu().gather(1, drawn)
        for row, start in enumerate(self.starts):
            if place < len(start):
                tokens[row] = start[place]
        return torch.full_like(scores, -torch.inf).scatter_(1, tokens.to(scores.device), 0.0)


def continued(model: Any, sampler: Sampler, length: int) -> list[list[int]]:
    """A text goes on after an end token, which is how a chat gets its further turns."""
    shortest = min(map(len, sampler.starts))
    ids = torch.tensor([start[:shortest] for start in sampler.starts], device=model.device)
    # A cache that grows is copied at each step, and leaves holes of twice its size in the heap.
    cache = "static" if model._can_compile_fullgraph else None
    settings = transformers.GenerationConfig(max_length=length, cache_implementation=cache, disable_compile=True)
    own_config, model.generation_config = model.generation_config, settings
    try:
        texts = model.generate(ids, attention_mask=torch.ones_like(ids), logits_processor=[sampler])
    finally:
        model.generation_config = own_config
    rows: list[list[int]] = texts.tolist()
    return rows
