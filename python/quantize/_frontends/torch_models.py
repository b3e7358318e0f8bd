"""PyTorch modules and exported programs: `torch.export` makes a graph, and torchax runs it on JAX's tracers."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._arrays import TensorType, arrays_in, is_float, map_arrays, to_numpy, with_arrays
from .._errors import Error, with_help
from .._interface import args_and_kwargs, signature_of
from .._readings import Arguments
from . import jax_export
from .framework import Framework, Tracing
from .torchax_import import torchax

#: The size that `torch.export` sees on an open axis that the samples do not vary. It would take 1 for a constant.
TRACED_SIZE = 2


def adapt(model: Any) -> Framework:
    return Program(model) if isinstance(model, torch.export.ExportedProgram) else TorchModule(model)


class TorchFramework(Framework):
    @staticmethod
    def to_framework(array: Any, dtype: np.dtype[Any]) -> Any:
        return tensor_of(array, dtype)

    def export_program(self, program: Any, tracing: Tracing) -> tuple[Path, Any]:
        program = decomposed(program)
        inputs = self.in_order_of(program, tracing.arguments)
        places = {id(own): place for place, own in enumerate(tracing.types)}

        nodes = user_outputs(program)
        leaves = [type_of(node.meta["val"]) if isinstance(node, torch.fx.Node) else node for node in nodes]
        results = pytree.tree_unflatten(leaves, program.call_spec.out_spec)

        def flat(*arrays: Any) -> tuple[Any, ...]:
            given = [arrays[places[id(own)]] if id(own) in places else own for own in inputs]
            values = dict(zip(map(id, leaves), interpret(program, given), strict=True))
            return tuple(values[id(own)] for own in arrays_in(results).values())

        types = [TensorType(own.shape, jax.dtypes.canonicalize_dtype(own.dtype)) for own in tracing.types]
        exported = jax_export.export(flat, self.names(tracing.arguments), types, bounds(program, inputs))
        return jax_export.write(exported, tracing.stem), results

    def in_order_of(self, program: Any, arguments: Arguments) -> list[Any]:
        """The leaves of `arguments`. A program remembers which of them it was given by position."""
        spec = program.call_spec.in_spec
        positions = len(pytree.tree_unflatten([None] * spec.num_leaves, spec)[0])
        args, kwargs = args_and_kwargs(self.signature, arguments)
        kwargs |= dict(zip(list(self.signature.parameters)[positions:], args[positions:], strict=False))
        return list(torch.fx._pytree.tree_flatten_spec((args[:positions], kwargs), spec))


class TorchModule(TorchFramework):
    def __init__(self, model: torch.nn.Module) -> None:
        # `torch.compile` wraps a model, and would put its own name in front of each layer's.
        self.model = getattr(model, "_orig_mod", model)
        self.signature = signature_of(self.model.forward)
        floats = [own for own in self.model.parameters() if own.is_floating_point()]
        self.device = floats[0].device if floats else torch.device("cpu")
        self.float_type = dtype_of(floats[0].dtype if floats else torch.float32)

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return self.float_type if is_float(dtype) else dtype

    def run(self, arguments: Arguments) -> Any:
        tensors = [tensor_of(array, array.dtype).to(self.device) for array in arrays_in(arguments).values()]
        with inference_mode_of(self.model), without_cache(self.model), torch.no_grad():
            return self.call(self.model, arguments, tensors)

    def export(self, tracing: Tracing) -> tuple[Path, Any]:
        tensors, open_axes = [], torch.export.ShapesCollection()
        for own in tracing.types:
            shape = [size if isinstance(size, int) else tracing.largest.get(size, TRACED_SIZE) for size in own.shape]
            tensors.append(tensor_of(np.ones(shape), own.dtype).to(self.device))
            if axes := [axis for axis, size in enumerate(own.shape) if isinstance(size, str)]:
                open_axes[tensors[-1]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)

        args, kwargs = args_and_kwargs(self.signature, with_arrays(tracing.arguments, tensors))
        with inference_mode_of(self.model), without_cache(self.model), without_chatter():
            program = torch.export.export(
                self.model, args, kwargs, dynamic_shapes=open_axes if len(open_axes) else None
            )
        return self.export_program(program, tracing)


class Program(TorchFramework):
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self.program = program
        self.signature = signature_of(program.module().forward)
        leaves = [type_of(node.meta.get("val")) for node in user_inputs(program)]
        args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        self.declared = dict(self.signature.bind(*args, **kwargs).arguments)

    def run(self, arguments: Arguments) -> Any:
        tensors = map_arrays(lambda array: tensor_of(array, array.dtype), arguments)
        return self.call(self.program.module(), arguments, arrays_in(tensors).values())

    def export(self, tracing: Tracing) -> tuple[Path, Any]:
        return self.export_program(self.program, tracing)


@contextmanager
def inference_mode_of(model: torch.nn.Module) -> Iterator[None]:
    """`model.eval()`, after which each submodule gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, is_training in modes:
            # A module may do more in `train`, as one of LoRA does, which splits the weights that `eval` has merged.
            if module.training != is_training:
                module.train(is_training)


@contextmanager
def without_cache(model: torch.nn.Module) -> Iterator[None]:
    """A decoder of Hugging Face would return its cache, which is no tree of tensors."""
    with ExitStack() as patches:
        for config in (getattr(module, "config", None) for module in model.modules()):
            if getattr(config, "use_cache", None) is True:
                patches.enter_context(mock.patch.object(config, "use_cache", False))
        yield


@contextmanager
def without_chatter() -> Iterator[None]:
    """PyTorch warns of its own use of itself, and JAX of each `int64` that it narrows. The user can change neither."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "Explicitly requested dtype .*int64")
        yield


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    # JAX has taught NumPy the name `bfloat16`.
    return np.dtype(str(dtype).removeprefix("torch."))


def tensor_of(array: Any, dtype: np.dtype[Any]) -> torch.Tensor:
    copy = np.array(array, np.float32 if dtype.name == "bfloat16" else dtype, order="C")
    return torch.from_numpy(copy).to(getattr(torch, dtype.name))


def type_of(value: Any) -> Any:
    """Of a node's value. A constant stands for itself."""
    return TensorType(TensorType.sizes(value.shape), dtype_of(value.dtype)) if torch.is_tensor(value) else value


def decomposed(program: Any) -> Any:
    """With only the operators that torchax has."""
    with without_chatter():
        program = program.run_decompositions().run_decompositions(torchax.decompositions.DECOMPOSITIONS)
    if changed := program.graph_signature.buffers_to_mutate:
        message = f"the model changes its buffer `{next(iter(changed.values()))}` in each call"
        raise Error(with_help(message, "export it after `eval()`, and pass any state as arguments and results"))
    return program


def user_inputs(program: Any) -> list[Any]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def user_outputs(program: Any, values: Any = None) -> list[Any]:
    """Their nodes, or their share of the `values` of all outputs."""
    values = values or program.graph.find_nodes(op="output")[0].args[0]
    pairs = zip(values, program.graph_signature.output_specs, strict=True)
    return [value for value, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]


def bounds(program: Any, inputs: list[Any]) -> list[str]:
    """What PyTorch knows of the open sizes, under our names for them."""
    ranges = {str(symbol): own for symbol, own in program.range_constraints.items()}
    found = []
    for node, given in zip(user_inputs(program), inputs, strict=True):
        if not isinstance(given, TensorType):
            continue
        for theirs, ours in zip(node.meta["val"].shape, given.shape, strict=True):
            if isinstance(ours, int) or str(theirs) not in ranges:
                continue
            lower, upper = ranges[str(theirs)].lower, ranges[str(theirs)].upper
            # PyTorch starts every range at 2, and its programs serve for 1 too.
            found += [f"{ours} >= {lower}"] if lower > 2 else []
            found += [f"{ours} <= {upper}"] if upper.is_Integer else []
    return list(dict.fromkeys(found))


def interpret(program: Any, inputs: list[Any]) -> list[Any]:
    """Weights become constants."""
    stored, remaining = {**program.state_dict, **program.constants}, iter(inputs)
    arguments = []
    for spec in program.graph_signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            arguments.append(next(remaining))
        else:
            tensor = stored[spec.target]
            arguments.append(jax.numpy.asarray(to_numpy(tensor).astype(dtype_of(tensor.dtype), copy=False)))
    with torchax.default_env(), without_chatter():
        values = NamingInterpreter(program.graph_module).run(*arguments, enable_io_processing=False)
    return user_outputs(program, values)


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
            return super().run_node(node)


def is_only_checked(node: Any) -> bool:
    if isinstance(node.meta.get("val"), torch.SymBool):
        return all(map(is_only_checked, node.users))
    return getattr(node.target, "__name__", "").startswith(("_assert", "sym_constrain_range"))
