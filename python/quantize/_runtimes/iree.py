"""Compiles a module with IREE for this machine's CPU, and runs it."""

import functools
import importlib.util
import re
import tempfile
from pathlib import Path
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np

from .._errors import Error, summary_of
from . import Function, Program, parse_type

#: Those of docs/targets.md, which the spellings are chosen for.
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
]


def load(module: Path, weights: Path | None) -> Program:
    try:
        return IreeProgram(module, weights)
    except Error:
        # IREE lacks some operations on dynamic shapes, and JAX can make those static.
        if weights is None and importlib.util.find_spec("jax") and (program := PerShapeProgram(module)).is_dynamic:
            return program
        raise


class IreeProgram:
    def __init__(self, module: Path, weights: Path | None) -> None:
        self.config = iree.runtime.Config("local-task")
        instance, modules = self.config.vm_instance, []
        if weights:
            parameters = iree.runtime.ParameterIndex()
            parameters.load(str(weights))
            modules.append(iree.runtime.create_io_parameters_module(instance, parameters.create_provider("model")))

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            binary = f"{folder}/model.vmfb"
            try:
                iree.compiler.compile_file(str(module), output_file=binary, extra_args=FLAGS)
            except iree.compiler.CompilerToolError as cause:
                raise Error(f"IREE cannot compile the module: {summary_of(cause)}") from None
            compiled = iree.runtime.VmModule.mmap(instance, binary)
        self.program = iree.runtime.load_vm_modules(*modules, compiled, config=self.config)[-1]

        # Only entry points have a declaration, such as `sync func @main(%input0: tensor<1x8xf32>) -> (...)`.
        reflections = {name: compiled.lookup_function(name).reflection for name in compiled.function_names}
        self.declarations = {name: own.get("iree.abi.declaration", "") for name, own in reflections.items()}
        self.names = [name for name, declaration in self.declarations.items() if declaration.startswith("sync")]

    def function(self, name: str) -> Function:
        return IreeFunction(self, name)


class IreeFunction(Function):
    def __init__(self, program: IreeProgram, name: str) -> None:
        self.function = program.program[name]
        self.inputs = list(map(parse_type, re.findall(r"%input\d+: (tensor<[^ ]*>)", program.declarations[name])))

    def __call__(self, *arrays: Any) -> list[Any]:
        return [np.array(result.to_host()) for result in self.step(*arrays)]

    def step(self, *arrays: Any) -> list[Any]:
        inputs = []
        for array, own in zip(arrays, self.inputs, strict=True):
            inputs.append(np.asarray(array, own.dtype, order="C") if isinstance(array, np.ndarray) else array)
        try:
            results = self.function(*inputs)
        except (ValueError, RuntimeError) as cause:
            raise Error(f"IREE cannot run the module: {summary_of(cause)}") from None
        return list(results) if isinstance(results, list | tuple) else [results]


class PerShapeProgram:
    def __init__(self, module: Path) -> None:
        from . import modules

        self.data = module.read_bytes()
        parsed = modules.parse(self.data)
        self.inputs = {name: modules.types_of(own.type.inputs) for name, own in modules.entry_points(parsed).items()}
        self.names = list(self.inputs)
        self.is_dynamic = any(map(modules.is_dynamic, self.inputs.values()))

    def function(self, name: str) -> Function:
        return PerShapeFunction(self, name)


class PerShapeFunction(Function):
    """It is compiled for each combination of shapes that it is called with."""

    def __init__(self, program: PerShapeProgram, name: str) -> None:
        self.data, self.name, self.inputs = program.data, name, program.inputs[name]
        self.compiled_for = functools.cache(self.compile)

    def __call__(self, *arrays: Any) -> list[Any]:
        return self.compiled_for(tuple(array.shape for array in arrays))(*arrays)

    def compile(self, shapes: tuple[tuple[int, ...], ...]) -> Function:
        from . import modules

        with tempfile.TemporaryDirectory() as folder:
            module = Path(folder, "model.mlirbc")
            module.write_bytes(modules.specialized(self.data, self.name, shapes)[0])
            return IreeProgram(module, None).function("main")
