"""Runs a written file for runtime.rs: run_file.py FOLDER FILE [WEIGHTS].

FOLDER holds job.json and the inputs of each call. The results and ending.json go there too.
"""

import functools
import importlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: From an entry point's name and its inputs to its results.
Caller = Callable[[str, list[Any]], list[Any]]

FIX_SHAPES = [
    "inline",
    "func.func(chlo-legalize-to-stablehlo,shape-legalize-to-stablehlo)",
    "stablehlo-refine-shapes",
    "func.func(stablehlo-canonicalize-dynamism,stablehlo-check-shape-assertions)",
]

FOLDER, FILE, *WEIGHTS = map(Path, sys.argv[1:])
JOB = json.loads((FOLDER / "job.json").read_text())


def dtype_of(element: str) -> Any:
    """Of MLIR's `f32` or `ui8`. Both compilers depend on ml_dtypes."""
    import ml_dtypes
    import numpy as np

    if element in ("i1", "bf16", "complex<f32>", "complex<f64>"):
        return {"i1": bool, "bf16": ml_dtypes.bfloat16, "complex<f32>": np.complex64}.get(element, np.complex128)
    kind = element.rstrip("0123456789")
    return np.dtype({"f": "float", "i": "int", "si": "int", "ui": "uint"}[kind] + element.removeprefix(kind))


def read_weights() -> dict[str, Any]:
    """Their bytes by their keys. The module knows their types, and the user may lack the safetensors package."""
    import numpy as np

    if not WEIGHTS:
        return {}
    data = np.memmap(WEIGHTS[0], np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    return {key: data[start:][slice(*entry["data_offsets"])] for key, entry in header.items() if "shape" in entry}


def load_xla() -> Caller:
    import jax
    import jax.extend.backend
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo
    from jaxlib.mlir.passmanager import PassManager

    backend, data, weights = jax.extend.backend.get_backend(), FILE.read_bytes(), read_weights()
    stablehlo.register_stablehlo_passes()

    def parse() -> tuple[Any, dict[str, Any]]:
        context = mlir.make_ir_context()
        context.allow_unregistered_dialects = True
        is_portable = b"StableHLO_v" in data[:32]
        module = (
            stablehlo.deserialize_portable_artifact(context, data) if is_portable else ir.Module.parse(data, context)
        )
        return module, {op.name.value: op for op in module.body.operations if op.operation.name == "func.func"}

    @functools.cache
    def arguments_of(entry: str) -> list[tuple[list[int | None], Any, str | None]]:
        """The shape and the type of each, and its key if it comes from the weights file."""
        module, functions = parse()
        function, arguments = functions[entry], []
        for place, type in enumerate(function.type.inputs):
            marks = ir.DictAttr(function.arg_attrs[place]) if "arg_attrs" in function.attributes else {}
            key = marks["quantize.weight"].value if "quantize.weight" in marks else None
            shape = [size if size >= 0 else None for size in type.shape]
            arguments.append((shape, dtype_of(str(type.element_type)), key))
        return arguments

    def is_open(entry: str) -> bool:
        return any(None in shape for shape, _, _ in arguments_of(entry))

    def as_main(entry: str, shapes: tuple[tuple[int, ...], ...]) -> bytes:
        """XLA compiles only a function that is called `main`, and only for known sizes."""
        module, functions = parse()
        with module.context, ir.Location.unknown():
            if entry != "main" and "main" in functions:
                ir.SymbolTable.set_symbol_name(functions["main"], f"{entry}.not_main")
            ir.SymbolTable.set_symbol_name(functions[entry], "main")
            for name, function in functions.items():
                function.attributes["sym_visibility"] = ir.StringAttr.get("public" if name == entry else "private")
            pairs = zip(shapes, functions[entry].type.inputs)
            types = ",".join(str(ir.RankedTensorType.get(shape, type.element_type)) for shape, type in pairs)
            passes = ["symbol-dce"]
            if is_open(entry):
                passes += [f"stablehlo-refine-arguments{{types='{types}'}}", *FIX_SHAPES]
            PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
            return bytes(mlir.module_to_bytecode(module))

    @functools.cache
    def compiled(entry: str, shapes: tuple[tuple[int, ...], ...]) -> Any:
        is_ready = entry == "main" and not is_open(entry)
        return backend.compile_and_load(data if is_ready else as_main(entry, shapes), backend.devices()[:1])

    def call(entry: str, inputs: list[Any]) -> list[Any]:
        arguments, given = [], iter(inputs)
        for shape, dtype, key in arguments_of(entry):
            arguments.append(weights[key].view(dtype).reshape(shape) if key else next(given).astype(dtype))
        program = compiled(entry, tuple(array.shape for array in arguments))
        return list(program.execute([jax.device_put(array) for array in arguments]))

    return call


def load_iree() -> Caller:
    import iree.runtime
    import numpy as np
    from iree.compiler.tools.binaries import find_tool

    binary = str(FOLDER / "module.vmfb")
    command = [find_tool("iree-compile"), str(FILE.absolute()), "-o", binary, *JOB["compiler_flags"]]
    compiler = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=JOB["seconds"])
    if compiler.returncode:
        errors = re.findall(r"error: (.*)", compiler.stderr)
        raise RuntimeError(errors[0] if errors else f"iree-compile has ended with status {compiler.returncode}")

    config, modules = iree.runtime.Config("local-task"), []
    if WEIGHTS:
        parameters = iree.runtime.ParameterIndex()
        parameters.load(str(WEIGHTS[0]))
        modules.append(
            iree.runtime.create_io_parameters_module(config.vm_instance, parameters.create_provider("model"))
        )
    compiled = iree.runtime.VmModule.mmap(config.vm_instance, binary)
    program = iree.runtime.load_vm_modules(*modules, compiled, config=config)[-1]

    def call(entry: str, inputs: list[Any]) -> list[Any]:
        declaration = compiled.lookup_function(entry).reflection["iree.abi.declaration"]
        elements = re.findall(r"%input\d+: tensor<(?:[\d?]+x)*(\w+(?:<\w+>)?)>", declaration)
        results = program[entry](*(np.asarray(array, dtype_of(kind)) for array, kind in zip(inputs, elements)))
        return [result.to_host() for result in (results if isinstance(results, (list, tuple)) else [results])]

    return call


def load_litert() -> Caller:
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(FILE))

    def ports_of(entry: str, direction: str) -> list[dict[str, Any]]:
        return [
            port for port in JOB["interface"]["ports"] if (port["signature"], port["direction"]) == (entry, direction)
        ]

    def call(entry: str, inputs: list[Any]) -> list[Any]:
        arguments = {}
        for array, port in zip(inputs, ports_of(entry, "input")):
            if (
                JOB["interface"]["nhwc_input"]
                and array.ndim == 4
                and port["shape"][1:] == [*array.shape[2:], array.shape[1]]
            ):
                array = array.transpose(0, 2, 3, 1)
            if port["scale"]:
                codes = np.iinfo(port["type"])
                array = np.clip(np.rint(array / np.float32(port["scale"])) + port["zero_point"], codes.min, codes.max)
            arguments[port["name"]] = array.astype(port["type"]).reshape(port["shape"])
        named, results = interpreter.get_signature_runner(entry)(**arguments), []
        for port in ports_of(entry, "output"):
            array = named[port["name"]]
            results.append((array.astype(np.float32) - port["zero_point"]) * port["scale"] if port["scale"] else array)
        return results

    return call


def field(number: int, content: bytes) -> bytes:
    """Of a protobuf message, since the user may lack the onnx package."""
    length = [len(content) >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)]
    return bytes([number << 3 | 2, *length, 0]) + content


def load_onnxruntime() -> Caller:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    for key in JOB["compiler_flags"]:
        options.add_session_config_entry(key, "1")
    session = onnxruntime.InferenceSession(FILE, options, providers=["CPUExecutionProvider"])
    if names := JOB["interface"]["inner_results"]:
        known = [output.name for output in session.get_outputs()]
        # Messages that follow each other are merged, so this adds outputs to the graph.
        outputs = b"".join(field(12, field(1, name.encode())) for name in names if name not in known)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(FILE.parent))
        session = onnxruntime.InferenceSession(FILE.read_bytes() + field(7, outputs), options, ["CPUExecutionProvider"])
    if any("bfloat16" in port.type for port in (*session.get_inputs(), *session.get_outputs())):
        raise AttributeError("its Python interface passes no bfloat16")
    numpy_names = {"float": "float32", "double": "float64"}

    def call(_: str, inputs: list[Any]) -> list[Any]:
        arguments = {}
        for array, port in zip(inputs, session.get_inputs()):
            element = port.type.removeprefix("tensor(").removesuffix(")")
            arguments[port.name] = array.astype(numpy_names.get(element, element))
        return list(session.run(names or None, arguments))

    return call


def load_transformers() -> Caller:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(FILE)
    is_listed = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    kind = transformers.AutoModelForCausalLM if is_listed else transformers.AutoModelForImageTextToText
    model = kind.from_pretrained(FILE, dtype=torch.float32).eval()
    # The first call decompresses the weights, and those of 4-bit floats to bfloat16.
    model.register_forward_pre_hook(lambda *_: torch.nn.Module.float(model) and None)

    def call(_: str, inputs: list[Any]) -> list[Any]:
        with torch.no_grad():
            return [model(torch.tensor(inputs[0]).long(), use_cache=False).logits.numpy()]

    return call


def start_xla() -> None:
    importlib.import_module("jax").devices()


def start_iree() -> None:
    importlib.import_module("iree.runtime").Config("local-task")


#: What each imports, what shows that it works whatever the file, and what loads the file.
RUNTIMES: dict[str, tuple[list[str], Callable[[], None], Callable[[], Caller]]] = {
    "xla": (["jax"], start_xla, load_xla),
    "iree": (["iree.compiler", "iree.runtime"], start_iree, load_iree),
    "litert": (["ai_edge_litert.interpreter"], lambda: None, load_litert),
    "onnxruntime": (["onnxruntime"], lambda: None, load_onnxruntime),
    "transformers": (["transformers", "compressed_tensors"], lambda: None, load_transformers),
}


def run_calls(call: Caller) -> None:
    import numpy as np

    for number, entry in enumerate(JOB["entries"]):
        with np.load(FOLDER / f"inputs{number}.npz") as inputs:
            results = call(entry, [inputs[str(place)] for place in range(len(inputs.files))])
        floats: Any = {str(place): np.asarray(result).real.astype(np.float32) for place, result in enumerate(results)}
        np.savez(FOLDER / f"results{number}.npz", **floats)


def complaint(error: Exception) -> str:
    """Diagnostics go on to quote whole weights."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def ending() -> str | dict[str, str]:
    packages, start, load = RUNTIMES[JOB["runtime"]]
    try:
        for package in packages:
            importlib.import_module(package)
        start()
    except Exception as error:
        return {"Unusable": complaint(error)}
    try:
        run_calls(load())
    except subprocess.TimeoutExpired:
        return "TooSlow"
    except (ImportError, AttributeError) as error:
        # A release with another Python interface says nothing about the file.
        return {"Unusable": complaint(error)}
    except Exception as error:
        return {"Refused": complaint(error)}
    return "Done"


# A check must not take the memory of a GPU unless the user has asked for that platform.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_ENABLE_X64"] = "1"
# ONNX Runtime reads this as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
(FOLDER / "ending.json").write_text(json.dumps(ending()))
