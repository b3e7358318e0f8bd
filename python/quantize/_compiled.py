"""A compiled function that is called as the float model is."""

import functools
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import TensorType, arrays_in, is_close, is_float, with_arrays
from ._buckets import Buckets, Padder, Run
from ._errors import Error, with_help
from ._interface import Interface, ModuleSignature, arrays_for
from ._runtimes import Function
from ._trees import name_of


class Compiled:
    """Takes and gives what the model does. A batch of any size runs in batches of the module's own."""

    def __init__(
        self,
        function: Function,
        interface: Interface | None,
        signature: ModuleSignature | None,
        buckets: Sequence[Buckets] = (),
    ) -> None:
        """Without an `interface`, arguments are arrays, by position or by their names in the module's `signature`."""
        self._function = function
        self._interface = interface
        count = len(function.inputs)
        self._signature = signature or ModuleSignature([[f"arg{n}"] for n in range(count)], [None] * count, [])
        self._result_tuple = tuple_with_names(self._signature.result_names)
        self._mixes_rows = functools.cache(functools.partial(mixes_rows, function))
        # The options of `compile` may have fixed a length.
        self._padders = [Padder(own, function) for own in buckets if own.is_open_in(function.inputs)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._interface is None:
            names = [aliases[0] for aliases in self._signature.argument_names]
            results = self._run(self._by_position(args, kwargs), names)
            return results[0] if len(results) == 1 else self._result_tuple(results)

        interface = self._interface
        arguments = dict(interface.signature.bind(*args, **kwargs).arguments)
        names = [name_of(path) for path in arrays_in(interface.arguments)]
        given = arrays_for(interface.arguments, arguments, interface.unused_keys)
        dtypes = [result.dtype for result in arrays_in(interface.results).values()]
        outputs = self._run(given, names)
        results, updates = outputs[: len(dtypes)], outputs[len(dtypes) :]
        for place, update in zip(interface.updated, updates, strict=True):
            self._write_back(given[place], update, names[place], interface)
        if not any(map(self._function.is_traced, results)):
            results = list(map(interface.to_framework, results, dtypes))
        return with_arrays(interface.results, results)

    def _write_back(self, argument: Any, update: Any, name: str, interface: Interface) -> None:
        """Changes the caller's array as the model does."""
        if isinstance(argument, np.ndarray) and argument.flags.writeable and not self._function.is_traced(update):
            argument[...] = update
        elif hasattr(argument, "copy_") and not self._function.is_traced(update):
            argument.detach().copy_(interface.to_framework(update, update.dtype))
        else:
            raise Error(f"the model changes `{name}` in place, so it must be a tensor or a writable array")

    def __repr__(self) -> str:
        return f"<quantize.Compiled, of {', '.join(map(str, self._function.inputs))}>"

    def _by_position(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if len(args) == 1 and isinstance(args[0], Mapping) and not kwargs:
            return self._by_position([], args[0])
        count = len(self._function.inputs)
        if len(args) + len(kwargs) != count:
            raise TypeError(f"the module takes {count} arrays, not {len(args) + len(kwargs)}")
        arrays = list(args)
        for names in self._signature.argument_names[len(args) :]:
            found = [name for name in names if name in kwargs]
            if not found:
                raise TypeError(f"the argument {' or '.join(f'`{name}`' for name in names)} is missing")
            arrays.append(kwargs[found[0]])
        return arrays

    def _run(self, given: list[Any], names: list[str]) -> list[Any]:
        function = self._function
        arrays = list(map(self._converted, given, function.inputs, names))
        self._check_tokens(arrays, names)
        misfits = self._misfits(arrays)
        if misfits and self._is_one_row(arrays, misfits):
            batch_of_one = [array[None] if place in misfits else array for place, array in enumerate(arrays)]
            return [result[0] if result.shape[:1] == (1,) else result for result in self._run(batch_of_one, names)]

        run: Run = functools.partial(self._in_batches, names)
        if not any(map(function.is_traced, arrays)):
            for padder in self._padders:
                run = functools.partial(padder.call, run)
        return run(arrays)

    def _misfits(self, arrays: list[Any]) -> list[int]:
        return [place for place, array in enumerate(arrays) if not self._function.inputs[place].accepts(array.shape)]

    def _in_batches(self, names: list[str], given: list[Any]) -> list[Any]:
        function, arrays, misfits = self._function, list(given), self._misfits(given)
        if not misfits:
            return function(*arrays)
        rows, batch = self._rows_and_batch(arrays, misfits, names)
        count = -(-rows // batch)
        # The last row fills a short batch, since zeros may lie outside what the model accepts.
        filled = np.minimum(np.arange(count * batch), rows - 1)
        for place in misfits:
            array = arrays[place][filled] if rows % batch else arrays[place]
            arrays[place] = array.reshape(count, batch, *array.shape[1:])
        return [self._joined(stack, batch)[:rows] for stack in function.map(arrays, misfits)]

    def _converted(self, given: Any, wanted: TensorType, name: str) -> Any:
        array = self._function.as_array(given)
        # A lone integer may stand for a float, as it does in Python.
        is_number_for_float = array.ndim == 0 and is_float(wanted.dtype)
        if is_float(array.dtype) != is_float(wanted.dtype) and not is_number_for_float:
            raise Error(f"`{name}` is {TensorType.of(array)}, but the model takes {wanted}")
        is_narrowed = wanted.dtype.kind in "iub" and not np.can_cast(array.dtype, wanted.dtype)
        if is_narrowed and not self._function.is_traced(array):
            values = np.asarray(array)
            if (lost := values[values.astype(wanted.dtype) != values]).size:
                raise Error(f"`{name}` holds {lost[0]}, which does not fit the module's {wanted.dtype.name}")
        return array

    def _check_tokens(self, arrays: list[Any], names: list[str]) -> None:
        """A compiled lookup takes any index, and gives some other row. In JAX a negative one counts from the end."""
        for place, vocabulary in enumerate(self._signature.vocabularies):
            if vocabulary is None or self._function.is_traced(arrays[place]):
                continue
            least = 0 if self._interface and place in self._interface.never_negative else -vocabulary
            ids = np.asarray(arrays[place]).astype(np.int64)
            if (strays := ids[(ids < least) | (ids >= vocabulary)]).size:
                message = f"`{names[place]}` holds {strays[0]}, but the table that it indexes has {vocabulary} rows"
                raise Error(with_help(message, "use the tokenizer that the model was trained with"))

    def _is_one_row(self, arrays: list[Any], misfits: list[int]) -> bool:
        if not self._interface or not self._interface.has_independent_rows:
            return False
        inputs = self._function.inputs
        rows = {place: TensorType(inputs[place].shape[1:], inputs[place].dtype) for place in misfits}
        return all(row.accepts(arrays[place].shape) for place, row in rows.items())

    def _rows_and_batch(self, arrays: list[Any], misfits: list[int], names: list[str]) -> tuple[int, int]:
        """The first axis of the arrays that do not fit as they are, and that of the module."""
        inputs, first = self._function.inputs, misfits[0]
        is_known = self._interface is not None and self._interface.has_independent_rows is not None
        batched = self._interface.batched if self._interface and is_known else misfits
        for place in [*misfits, *batched]:
            shape, wanted = arrays[place].shape, inputs[place]
            batch = wanted.shape[0] if wanted.shape else None
            fits_in_rows = isinstance(batch, int) and shape[:1] > (0,) and wanted.accepts((batch, *shape[1:]))
            if place not in batched or not fits_in_rows:
                message = f"`{names[place]}` is {TensorType.of(arrays[place])}, but the model takes {wanted}"
                advice = "sizes can vary if they do in the samples that the model is exported with"
                raise Error(with_help(message, advice))
            if (shape[0], batch) != (arrays[first].shape[0], inputs[first].shape[0]):
                raise Error(f"`{names[first]}` has {arrays[first].shape[0]} rows, but `{names[place]}` has {shape[0]}")

        rows, batch = arrays[first].shape[0], int(inputs[first].shape[0])
        shapes = tuple((batch, *own.shape[1:]) if place in misfits else own.shape for place, own in enumerate(arrays))
        if not is_known and batch > 1 and self._mixes_rows(shapes, tuple(misfits)):
            raise Error(f"`{names[first]}` has {rows} rows, but the model mixes its rows, so it takes exactly {batch}")
        return rows, batch

    def _joined(self, stack: Any, batch: int) -> Any:
        """The results of all batches as rows."""
        if stack.shape[1:2] == (batch,):
            return stack.reshape(stack.shape[0] * batch, *stack.shape[2:])
        # A model that squeezes its result loses the axis of a batch of one.
        if batch == 1 and self._interface and self._interface.has_independent_rows:
            return stack
        raise Error(
            f"the model takes exactly {batch} rows, since a result of shape {stack.shape[1:]} has none for each"
        )


def tuple_with_names(names: list[str | None]) -> Callable[[list[Any]], tuple[Any, ...]]:
    """A named tuple, if every result has a name that Python can use."""
    fields = [name for name in names if name and name.isidentifier()]
    if not fields or len(fields) < len(names):
        return tuple
    make: Callable[[list[Any]], tuple[Any, ...]] = namedtuple("Results", fields, rename=True)._make  # type: ignore[attr-defined]
    return make


def mixes_rows(function: Function, shapes: Sequence[tuple[int, ...]], batched: Sequence[int]) -> bool:
    """Whether a row's results depend on its place in the batch, or on the other rows. Tried on made-up arguments."""
    random, varied = np.random.default_rng(0), []
    for shape, wanted in zip(shapes, function.inputs, strict=True):
        values = random.random(shape) if is_float(wanted.dtype) else random.integers(2, size=shape)
        varied.append(np.asarray(values, wanted.dtype))
    batch = shapes[batched[0]][0]
    last = np.full(batch, -1)
    repeated = [array[last] if place in batched else array for place, array in enumerate(varied)]

    with function.untraced():
        pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(function(*varied), function(*repeated), strict=True)]
    # A sum in another order can move a quantized value by a step.
    return not all(is_close(among[last], alone, 0.05) for among, alone in pairs if among.shape[:1] == (batch,))
