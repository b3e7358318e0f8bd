"""How a model is called, and how that maps to the flat lists of arrays that a module takes and gives."""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from inspect import BoundArguments, Parameter, Signature
from keyword import iskeyword
from typing import Any

import numpy as np

from ._arrays import arrays_in, is_array
from ._buckets import Buckets
from ._errors import Error, with_help
from ._readings import Arguments
from ._trees import leaves_of, name_of


@dataclass
class Interface:
    signature: Signature
    #: With a `TensorType` for each array. Any other leaf is a constant of the module.
    arguments: Arguments
    #: For each size that may vary, the largest in the samples.
    largest: dict[str, int]
    results: Any
    #: Whether the model treats the rows of a batch one by one. None if that could not be tried.
    has_independent_rows: bool | None
    #: The places of the arrays whose first axis counts those rows.
    batched: list[int]
    #: Turns a result into the tensor that the model itself would give, whose type is the second argument.
    to_framework: Callable[[Any, np.dtype[Any]], Any]
    #: Keys of the samples that the model was not given, such as `labels`. A call may hold them too.
    unused_keys: Set[Any] = frozenset()
    #: The places of the arrays that the model changes in place. The module gives their new values after its results.
    updated: list[int] = field(default_factory=list)
    #: The places of the token ids that the model refuses if they are negative.
    never_negative: list[int] = field(default_factory=list)
    #: For each open length that may be padded.
    buckets: list[Buckets] = field(default_factory=list)


@dataclass
class ModuleSignature:
    """What a module itself says of one of its functions."""

    #: For each argument, `argN` and the names that the exporter gave it.
    argument_names: list[list[str]]
    #: For each argument that holds token ids, the rows of the table that they index.
    vocabularies: list[int | None]
    result_names: list[str | None]
    #: As MLIR spells them.
    argument_types: list[str] = field(default_factory=list)


def arrays_for(template: Arguments, arguments: Arguments, unused_keys: Set[Any] = frozenset()) -> list[Any]:
    """The arrays of a call, in the order of those in `template`. All else must be as it is there."""
    wanted, given = leaves_of(template), leaves_of(arguments)
    arrays = []
    for path, leaf in wanted.items():
        value = given.pop(path, None)
        if is_array(leaf):
            if not is_array(value) and not isinstance(value, int | float):
                raise Error(f"`{name_of(path)}` must be given as an array such as {leaf}")
            arrays.append(value if is_array(value) else np.asarray(value))
        elif is_array(value) or value != leaf:
            message = f"`{name_of(path)}` is {value!r:.60}, but the model was exported with the constant {leaf!r}"
            raise Error(with_help(message, "what varies must be an array in the samples"))

    if extra := [f"`{name_of(path)}`" for path in given if given[path] is not None and unused_keys.isdisjoint(path)]:
        known = ", ".join(map(name_of, wanted))
        raise Error(f"the model was exported without {', '.join(extra)}; it takes {known}")
    return arrays


def args_and_kwargs(signature: Signature, arguments: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    bound = BoundArguments(signature, arguments)  # type: ignore[arg-type]
    return bound.args, bound.kwargs


def argument_names(signature: Signature, arguments: Arguments) -> list[str]:
    """A distinct identifier for each array, such as `input_ids` or `batch_image`."""
    names: list[str] = []
    for path in arrays_in(arguments):
        is_keyword = signature.parameters[path[0]].kind is Parameter.VAR_KEYWORD
        name = re.sub(r"\W", "_", "_".join(map(str, path[is_keyword:])), flags=re.ASCII)
        while name in names or not name.isidentifier() or iskeyword(name):
            name = f"_{name}"
        names.append(name)
    return names


def signature_of(function: Callable[..., Any]) -> Signature:
    """One that takes anything, if Python cannot tell."""
    try:
        return Signature.from_callable(function)
    except (TypeError, ValueError):
        return ANY_ARGUMENTS


ANY_ARGUMENTS = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])
