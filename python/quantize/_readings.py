"""The ways in which a sample can be the arguments of a model, and perhaps labels, from the likeliest on."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any, Literal

import numpy as np

from ._arrays import is_array, map_arrays
from ._errors import Error
from ._samples import is_text

#: The arguments of one call, by parameter, as `Signature.bind` gives them.
Arguments = dict[str, Any]

LABEL_KEYS = ("label", "labels", "target", "targets", "class", "class_id", "y")


@dataclass(frozen=True)
class Reading:
    #: How many of a tuple's elements are inputs. The next one holds the labels. None if the sample is one input.
    inputs: int | None
    #: The inputs as they are, together in a tuple, or the parts of the only one: by position, by name or in a dict.
    passing: Literal["each", "together", "positions", "keywords", "dict"]
    #: The entries of a dict that are passed.
    keys: tuple[Any, ...] = ()
    label_key: Any = None
    #: The sample is one row without a batch axis, as the items of a data set are.
    adds_batch_axis: bool = False

    def read(self, sample: Any, signature: Signature) -> tuple[Arguments, Any]:
        """The arguments, and the labels or None."""
        try:
            args, kwargs, labels = self.split(sample)
            arguments = dict(signature.bind(*args, **kwargs).arguments)
        except KeyError as missing:
            raise Error(f"it has no key {missing}, unlike the first sample") from None
        except (TypeError, IndexError) as cause:
            raise Error(f"it does not fit the model's parameters {brief(signature)}: {cause}") from None
        if self.adds_batch_axis:
            arguments = map_arrays(lambda array: array[None], arguments)
        return arguments, labels

    def split(self, sample: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        inputs, labels = (sample,), None
        if self.inputs is not None:
            if not isinstance(sample, tuple | list):
                raise TypeError("it is no tuple, unlike the first sample")
            inputs = tuple(sample[: self.inputs])
            labels = sample[self.inputs] if self.inputs < len(sample) else None
        if self.label_key is not None:
            labels = inputs[0][self.label_key]

        match self.passing:
            case "each":
                return inputs, {}, labels
            case "together":
                return (inputs,), {}, labels
            case "positions":
                return tuple(inputs[0][key] for key in self.keys), {}, labels
            case "keywords":
                return (), {key: inputs[0][key] for key in self.keys}, labels
            case "dict":
                return ({key: inputs[0][key] for key in self.keys},), {}, labels

    def with_key(self, key: Any) -> "Reading":
        """The model is also given this entry of a dict."""
        label_key = None if key == self.label_key else self.label_key
        return dataclasses.replace(self, keys=(*self.keys, key), label_key=label_key)

    def unused_keys(self, sample: Any) -> list[Any]:
        first = sample if self.inputs is None else sample[0]
        if not isinstance(first, Mapping) or not self.keys:
            return []
        return [key for key in first if key not in self.keys]


def brief(signature: Signature) -> str:
    return f"({', '.join(signature.parameters)})"


def readings_of(sample: Any, signature: Signature, expects_labels: bool = True) -> Iterator[Reading]:
    readings: list[Reading] = []
    if type(sample) in (tuple, list) and sample:
        counts = input_counts(sample, expects_labels)
        for count in counts:
            readings += of_one_input(sample[0], count, signature) if count == 1 else [Reading(count, "each")]
        readings += [Reading(count, "together") for count in counts if count > 1]
    else:
        readings += of_one_input(sample, None, signature)
    yield from readings
    for reading in readings:
        yield dataclasses.replace(reading, adds_batch_axis=True)


def input_counts(sample: Any, expects_labels: bool) -> list[int]:
    """As many as possible, except that what looks like classes is first taken for labels."""
    classes = [
        position for position in range(1, len(sample)) if expects_labels and looks_like_classes(sample[position])
    ]
    return list(dict.fromkeys([*classes, *range(len(sample), 0, -1)]))


def looks_like_classes(value: Any) -> bool:
    if is_array(value):
        return value.dtype.kind in "iu" and (value.ndim <= 1 or value.shape[1:] == (1,))
    return is_text(value) or (isinstance(value, int) and not isinstance(value, bool))


def of_one_input(value: Any, inputs: int | None, signature: Signature) -> list[Reading]:
    if type(value) in (tuple, list):
        return [Reading(inputs, "each"), Reading(inputs, "positions", tuple(range(len(value))))]
    if not isinstance(value, Mapping):
        return [Reading(inputs, "each")]

    parameters = signature.parameters
    required = [name for name, own in parameters.items() if own.default is Parameter.empty]
    label_key = next((key for key in value if str(key).lower() in LABEL_KEYS and key not in required), None)
    keys = tuple(key for key, own in value.items() if key != label_key and not is_text(own))
    named = tuple(key for key in keys if key in parameters)

    readings = [Reading(inputs, "keywords", named, label_key)] if named else []
    readings.append(Reading(inputs, "dict", keys, label_key))
    if len(keys) == 1:
        readings.append(Reading(inputs, "positions", keys, label_key))
    if keys != named and any(own.kind is Parameter.VAR_KEYWORD for own in parameters.values()):
        readings.append(Reading(inputs, "keywords", keys, label_key))
    if label_key is not None:
        readings.append(Reading(inputs, "dict", (*keys, label_key)))
    return readings


def as_labels(labels: Any) -> np.ndarray | None:
    """None for what cannot be classes, such as boxes in a dict."""
    if is_array(labels) or isinstance(labels, int):
        return None if is_text(labels) else np.asarray(labels)
    return None
