"""Nested arguments and results: tuples, lists, dicts, dataclasses, and whatever is registered with JAX."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

#: The keys, fields and positions that lead to a leaf.
TreePath = tuple[Any, ...]


def map_leaves(function: Callable[[TreePath, Any], Any], tree: Any, path: TreePath = ()) -> Any:
    """The same containers, in the same order, around `function(path, leaf)`."""

    def mapped(key: object, child: object) -> Any:
        return map_leaves(function, child, (*path, key))

    if isinstance(tree, Mapping):
        items = {key: mapped(key, child) for key, child in tree.items()}
        return rebuilt_mapping(tree, items)
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*map(mapped, range(len(tree)), tree))
    if isinstance(tree, tuple | list):
        return type(tree)(list(map(mapped, range(len(tree)), tree)))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        result = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(result, field.name, mapped(field.name, getattr(tree, field.name)))
        return result
    if "jax" in sys.modules and tree is not None and not hasattr(tree, "shape"):
        children, structure = sys.modules["jax"].tree.flatten(tree, is_leaf=lambda node: node is not tree)
        if not (len(children) == 1 and children[0] is tree):
            return structure.unflatten(map(mapped, range(len(children)), children))
    return function(path, tree)


def rebuilt_mapping(original: Any, items: dict[Any, Any]) -> Any:
    # The outputs of transformers are both mappings and dataclasses.
    kind = type(original)
    try:
        return kind(**items) if hasattr(kind, "__dataclass_fields__") else kind(items)
    except TypeError:
        return items


def leaves_of(tree: Any) -> dict[TreePath, Any]:
    leaves = {}

    def keep(path: TreePath, leaf: object) -> object:
        leaves[path] = leaf
        return leaf

    map_leaves(keep, tree)
    return leaves


def name_of(path: TreePath) -> str:
    """Such as `batch['image']`."""
    return f"{path[0]}{''.join(f'[{key!r}]' for key in path[1:])}" if path else "the result"
