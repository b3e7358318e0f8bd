"""Specs as objects. The fields are the keys of docs/specs.md, and the library checks their values."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._errors import UsageError


@dataclass(kw_only=True)
class Weights:
    """How weights are stored. What is None follows from the preset."""

    bits: int | None = None
    format: str | None = None
    scale_bits: int | None = None
    granularity: str | None = None
    group_size: int | None = None
    symmetric: bool | None = None
    method: str | None = None


@dataclass(kw_only=True)
class Activations:
    """How activations are quantized. What is None follows from the preset."""

    bits: int | None = None
    format: str | None = None
    scales: str | None = None
    symmetric: bool | None = None
    method: str | None = None
    percentiles: tuple[float, float] | None = None
    range: tuple[float, float] | None = None


@dataclass(kw_only=True)
class Rule:
    """The settings of the units that all its selectors match. `name` and `layer` are regular expressions."""

    name: str | None = None
    layer: str | None = None
    op: str | None = None
    weight_shape: Sequence[int] | None = None
    index: int | None = None

    preset: str | None = None
    weights: Weights | Mapping[str, Any] | None = None
    activations: Activations | Mapping[str, Any] | str | None = None
    spelling: str | None = None


@dataclass(kw_only=True)
class Spec:
    """The settings of all units, and rules for some. Later rules win."""

    preset: str | None = None
    effort: str | None = None
    rotate: str | None = None
    full_integer: bool | None = None
    weights: Weights | Mapping[str, Any] | None = None
    activations: Activations | Mapping[str, Any] | str | None = None
    unit: Sequence[Rule | Mapping[str, Any]] = ()


def json_of(spec: object) -> str:
    """The file for a `Spec`, a dict, a rule or a list of rules."""
    if isinstance(spec, Rule):
        spec = [spec]
    if isinstance(spec, list | tuple):
        spec = {"unit": spec}
    if not isinstance(spec, Spec | Mapping):
        raise UsageError(f"`spec` is a path, a dict, a Spec or a list of rules, not {type(spec).__name__}")
    # One key to a line, since errors quote the line at fault.
    return json.dumps(spec, indent=1, default=plain)


def plain(value: Any) -> object:
    if isinstance(value, Spec | Rule | Weights | Activations):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {key: own for key, own in fields.items() if own is not None}
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise UsageError(f"a spec cannot hold {value!r}")
