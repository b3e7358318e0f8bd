"""Cuts a language model down to the layers and tokens on which its export is checked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from .torch_state import on_scratch_attributes

#: The check compiles the module, and holds its weights as `float32`. A model up to this size is checked whole.
MOST_PARAMETERS = 50_000_000
#: If its table and its head have more weights together, it is checked on so many tokens of its vocabulary.
MOST_VOCABULARY_WEIGHTS = 300_000_000
CHECKED_TOKENS = 8192


def layer_count(model: Any) -> int:
    return int(getattr(model.config.get_text_config(), "num_hidden_layers", 0))


def layer_lists(model: Any) -> list[torch.nn.ModuleList]:
    """A list within a layer, as of experts, may have as many members by chance."""
    lists: dict[str, torch.nn.ModuleList] = {}
    for path, module in model.named_modules():
        is_nested = any(path.startswith(f"{outer}.") for outer in lists)
        if isinstance(module, torch.nn.ModuleList) and len(module) == layer_count(model) and not is_nested:
            lists[path] = module
    return list(lists.values())


def layers_to_check(model: Any) -> int:
    """All, if the model is small. Otherwise the first two, and as many more as hold one of each kind."""
    count = layer_count(model)
    if sum(weight.numel() for weight in model.parameters()) <= MOST_PARAMETERS:
        return count
    types = getattr(model.config.get_text_config(), "layer_types", None) or [None] * count
    kinds = [(own, *map(structure_of, layers)) for own, *layers in zip(types, *layer_lists(model), strict=False)]
    return min(count, max([2, *(1 + kinds.index(kind) for kind in kinds)]))


def structure_of(layer: torch.nn.Module) -> list[Any]:
    """What may make it run other code than another layer. Numbers are left out, since some are its index."""
    structure: list[Any] = [weight.shape for weight in layer.parameters()]
    for module in layer.modules():
        settings = {name: value for name, value in vars(module).items() if isinstance(value, str | bool | None)}
        hooks = len(module._forward_hooks), len(module._forward_pre_hooks)
        structure.append((type(module), settings, hooks, "forward" in vars(module)))
    return structure


@contextmanager
def first_layers(model: Any, count: int) -> Iterator[None]:
    """For a while, `model` has only so many."""
    with on_scratch_attributes(model):
        for layers in layer_lists(model):
            del layers[count:]
        yield


def tables_to_cut(model: Any) -> list[torch.nn.Module]:
    """The embedding and the head, if they are large and of the usual kinds."""
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    if not (isinstance(table, torch.nn.Embedding) and isinstance(head, torch.nn.Linear)):
        return []
    weights = sum(weight.numel() for weight in {table.weight, head.weight})
    return [table, head] if weights > MOST_VOCABULARY_WEIGHTS and table.num_embeddings > CHECKED_TOKENS else []


@contextmanager
def first_tokens(model: Any, tables: list[torch.nn.Module]) -> Iterator[None]:
    """For a while, the `tables` of `model` have only the rows of the tokens that are checked."""
    # Weights that are tied stay so.
    cut = {id(own): torch.nn.Parameter(own[:CHECKED_TOKENS], False) for table in tables for own in table.parameters()}
    with on_scratch_attributes(model):
        for module in model.modules():
            module._parameters = {name: cut.get(id(own), own) for name, own in module._parameters.items()}
            if isinstance(module, torch.nn.Embedding) and module.weight in set(cut.values()):
                module.num_embeddings, module.padding_idx = CHECKED_TOKENS, None
        yield


@contextmanager
def in_float32(model: Any, weights: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """With these values for its parameters. In 16 bits, the model's own rounding would hide small faults."""
    # Weights that are tied stay so.
    parameters = {id(model.get_parameter(name)): torch.nn.Parameter(own, False) for name, own in weights.items()}

    with on_scratch_attributes(model):
        for module in model.modules():
            module._parameters = {name: parameters.get(id(own), own) for name, own in module._parameters.items()}
            module._buffers = {name: own if own is None else widened(own) for name, own in module._buffers.items()}
        yield


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else tensor.dtype)
