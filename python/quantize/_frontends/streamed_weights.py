"""Lets a model that has only shapes run, without ever holding all of its checkpoint."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def with_weights(model: Any, read: Callable[[str], torch.Tensor], memory: int) -> Iterator[None]:
    """If the weights would take over half of `memory`, each layer reads its own anew whenever it is called."""
    shapes = dict(model.named_parameters())
    names = {id(parameter): name for name, parameter in shapes.items()}
    places = {
        (module, attribute): names[id(parameter)]
        for module in model.modules()
        for attribute, parameter in module.named_parameters(recurse=False)
    }
    # Matrices that were dequantized, or kept wide, must have the type of the activations.
    dtype = read(names[id(model.get_input_embeddings().weight)]).dtype

    def load(own: list[tuple[torch.nn.Module, str]]) -> None:
        values = {name: torch.nn.Parameter(read(name).to(dtype), False) for name in {places[place] for place in own}}
        for place in own:
            setattr(*place, values[places[place]])

    def drop(own: list[tuple[torch.nn.Module, str]]) -> None:
        for place in own:
            setattr(*place, shapes[places[place]])

    is_streamed = 2 * dtype.itemsize * sum(parameter.numel() for parameter in shapes.values()) > memory
    resident = dict.fromkeys(places)
    with contextlib.ExitStack() as stack:
        stack.callback(drop, list(places))
        for layer in layers_of(model) if is_streamed else []:
            own = [place for module in layer.modules() for place in places if place[0] is module]
            resident = {place: None for place in resident if place not in own}
            stack.enter_context(layer.register_forward_pre_hook(lambda *_, own=own: load(own)))
            stack.enter_context(layer.register_forward_hook(lambda *_, own=own: drop(own)))
        load(list(resident))
        yield


def layers_of(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The items of its outermost lists. Within one, a module may read the weights of another without calling it."""
    for child in module.children():
        yield from child if isinstance(child, torch.nn.ModuleList) else layers_of(child)
