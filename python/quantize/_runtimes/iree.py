"""Compiles a module with IREE for this machine's CPU, and runs it."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np

from .._arrays import TensorType
from .._errors import Error, summary_of
from . import Function, parse_type

#: Those of docs/xla-and-iree.md, which the spellings are chosen for.
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
]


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


load = IreeProgram


def declared_types(declaration: str, kind: str) -> list[TensorType]:
    return list(map(parse_type, re.findall(rf"%{kind}\d+: (tensor<[^ ]*>)", declaration)))


@contextlib.contextmanager
def waiting_its_turn() -> Iterator[None]:
    """Keeps this thread, when it wakes, from taking the core of the worker that woke it.

    IREE 3.14 spins until that worker has finished waking it, which would then take a whole slice of time.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            # A sandbox may refuse it, which only costs time.
            with contextlib.suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


class IreeFunction(Function):
    def __init__(self, program: IreeProgram, name: str) -> None:
        self.function = program.program[name]
        self.inputs = declared_types(program.declarations[name], "input")
        self.results = declared_types(program.declarations[name], "output")

    def __call__(self, *arrays: Any) -> list[Any]:
        return [np.array(result.to_host()) for result in self.step(*arrays)]

    def step(self, *arrays: Any) -> list[Any]:
        inputs = []
        for array, own in zip(arrays, self.inputs, strict=True):
            inputs.append(np.asarray(array, own.dtype, order="C") if isinstance(array, np.ndarray) else array)
        try:
            with waiting_its_turn():
                results = self.function(*inputs)
        except (ValueError, RuntimeError) as cause:
            raise Error(f"IREE cannot run the module: {summary_of(cause)}") from None
        return list(results) if isinstance(results, list | tuple) else [results]
