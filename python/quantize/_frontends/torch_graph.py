"""Runs the graph of an exported PyTorch program on JAX's tracers, with torchax's operators."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind

from .._arrays import TensorType, to_numpy
from .torchax_import import torchax


@contextmanager
def without_chatter() -> Iterator[None]:
    """PyTorch warns of its own use of itself, and JAX of each `int64` that it narrows. The user can change neither."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "Explicitly requested dtype .*int64")
        yield


@contextmanager
def with_right_lstm_state() -> Iterator[None]:
    """PyTorch's decomposition of an LSTM gives the last state an axis too many, unless the batch has one row."""
    decompositions = torch._decomp.decompositions
    one_layer = decompositions.one_layer_lstm

    def with_shapes_of_first_state(inputs: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        outputs, last_state = one_layer(inputs, state, *args, **kwargs)
        pairs = zip(last_state, state, strict=True)
        return outputs, tuple(last.squeeze(0) if last.ndim > first.ndim else last for last, first in pairs)

    with mock.patch.object(decompositions, "one_layer_lstm", with_shapes_of_first_state):
        yield


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    # JAX has taught NumPy the name `bfloat16`.
    return np.dtype(str(dtype).removeprefix("torch."))


def decomposed(program: Any) -> Any:
    """With only the operators that torchax has."""
    with without_chatter(), with_right_lstm_state():
        return program.run_decompositions().run_decompositions(torchax.decompositions.DECOMPOSITIONS)


def user_inputs(program: Any) -> list[Any]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def user_outputs(program: Any, values: Any = None) -> list[Any]:
    """Their nodes, or their share of the `values` of all outputs."""
    values = values or program.graph.find_nodes(op="output")[0].args[0]
    pairs = zip(values, program.graph_signature.output_specs, strict=True)
    return [value for value, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]


def bounds(program: Any, inputs: list[Any]) -> tuple[dict[str, int], dict[str, int]]:
    """The least and the most that PyTorch allows each open size, under our names for them."""
    ranges = {str(symbol): own for symbol, own in program.range_constraints.items()}
    least: dict[str, int] = {}
    most: dict[str, int] = {}
    for node, given in zip(user_inputs(program), inputs, strict=True):
        if not isinstance(given, TensorType):
            continue
        for theirs, ours in zip(node.meta["val"].shape, given.shape, strict=True):
            if isinstance(ours, int) or str(theirs) not in ranges:
                continue
            lower, upper = ranges[str(theirs)].lower, ranges[str(theirs)].upper
            # PyTorch starts every range at 2, and its programs serve for 1 too.
            if lower > 2:
                least[ours] = max(int(lower), least.get(ours, 0))
            if upper.is_Integer:
                most[ours] = min(int(upper), most.get(ours, int(upper)))
    return least, most


def is_embedded(node: Any) -> bool:
    """Whether these are the ids of an embedding, which unlike other indices cannot count from the end."""
    aten = torch.ops.aten
    views = (user for user in node.users if user.target is aten.view.default)
    return any(user.target is aten.embedding.default for user in node.users) or any(map(is_embedded, views))


def updated_inputs(program: Any, values: Any = None) -> dict[int, Any]:
    """By their places among the user's inputs, the new values of those that the program changes in place."""
    values = values or program.graph.find_nodes(op="output")[0].args[0]
    names = [node.name for node in user_inputs(program)]
    pairs = zip(values, program.graph_signature.output_specs, strict=True)
    return {names.index(spec.target): value for value, spec in pairs if spec.kind == OutputKind.USER_INPUT_MUTATION}


def interpret(program: Any, inputs: list[Any]) -> Any:
    """The values of all outputs. Weights become constants."""
    stored, remaining = {**program.state_dict, **program.constants}, iter(inputs)
    arguments = []
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            arguments.append(next(remaining))
        else:
            tensor = stored[spec.target]
            arguments.append(jax.numpy.asarray(to_numpy(tensor).astype(dtype_of(tensor.dtype), copy=False)))
    with torchax.default_env(), without_chatter():
        return NamingInterpreter(program.graph_module).run(*arguments, enable_io_processing=False)


class NamingInterpreter(torchax.export.JaxInterpreter):
    """Puts the path of each node's module, such as `blocks.3.mlp.fc1`, in the locations of its operations."""

    def run_node(self, node: Any) -> Any:
        # Checks of sizes and types, which the module's own types stand for.
        if node.op == "call_function" and is_only_checked(node):
            return None
        modules = list(node.meta.get("nn_module_stack", {}).values())
        with ExitStack() as scope:
            if modules and modules[-1][0]:
                scope.enter_context(jax.named_scope(modules[-1][0]))
            value = super().run_node(node)
            # With 64-bit types, some of JAX's functions give `float64` where PyTorch's do not.
            if jax.config.jax_enable_x64 and isinstance(value, jax.Array) and torch.is_tensor(node.meta.get("val")):
                return value.astype(dtype_of(node.meta["val"].dtype))
            return value

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten.convolution.default and args[6]:
            return transposed_convolution(*args)
        return super().call_function(target, args, kwargs)


def is_only_checked(node: Any) -> bool:
    if isinstance(node.meta.get("val"), torch.SymBool):
        return all(map(is_only_checked, node.users))
    return getattr(node.target, "__name__", "").startswith(("_assert", "sym_constrain_range"))


def transposed_convolution(
    input: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, _: bool, extra: Any, groups: int
) -> Any:
    """`aten.convolution`, whose `extra` is `output_padding`. That of torchax mixes up the channels of groups."""
    axes = weight.ndim - 2
    stride, padding, dilation, extra = (np.resize(sizes, axes).tolist() for sizes in (stride, padding, dilation, extra))
    # PyTorch stacks the groups along the input channels, and a convolution takes them along the output channels.
    inputs, outputs, *window = weight.shape
    kernel = weight.reshape(groups, inputs // groups, outputs, *window).swapaxes(0, 1)
    kernel = kernel.reshape(inputs // groups, groups * outputs, *window)
    kernel = jax.numpy.flip(kernel, range(2, weight.ndim))
    fronts = [dilation[axis] * (window[axis] - 1) - padding[axis] for axis in range(axes)]
    pads = [(front, front + more) for front, more in zip(fronts, extra, strict=True)]
    in_order = tuple(range(weight.ndim))
    layout = jax.lax.ConvDimensionNumbers(in_order, (1, 0, *in_order[2:]), in_order)
    result = jax.lax.conv_general_dilated(input, kernel, (1,) * axes, pads, stride, dilation, layout, groups)
    return result if bias is None else result + bias.reshape(1, -1, *(1,) * axes)
