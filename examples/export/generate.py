"""Generates text, on IREE or XLA, from what quantize has made of a module of from_hugging_face.py.

The module is text or bytecode, written for the same runtime with --target. If it names a weights file, that is loaded.

Needs jax and tokenizers; and for IREE, iree-base-compiler and iree-base-runtime.
"""

import argparse
import io
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend
import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from safetensors.numpy import load_file
from tokenizers import Tokenizer

ENTRIES = ("prefill", "decode")
DTYPES = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "ui8": np.uint8, "i32": np.int32}
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
]


class Unusable(Exception):
    """The module or the prompt does not suit."""


@dataclass
class Runtime:
    #: By name. Each takes the ids, their position and the cache, and returns the logits and the cache.
    functions: dict[str, Callable[..., Sequence[Any]]]
    to_device: Callable[[np.ndarray], Any]


def parse(path: Path) -> ir.Module:
    data, context = path.read_bytes(), make_ir_context()
    context.allow_unregistered_dialects = True
    try:
        if b"StableHLO_v" in data[:32]:
            return stablehlo.deserialize_portable_artifact(context, data)
        return ir.Module.parse(data, context)
    except (ir.MLIRError, ValueError) as error:
        raise Unusable(f"cannot read {path}; was it written with --target?\n{str(error)[:500]}") from None


def entry(module: ir.Module, name: str) -> Any:
    symbols = ir.SymbolTable(module.operation)
    if name not in symbols:
        raise Unusable(f"the module has no function `{name}`; export the model with from_hugging_face.py")
    return symbols[name]


def weight_keys(function: Any) -> list[str]:
    """Of the leading arguments, which take the tensors of the weights file."""
    marks = map(ir.DictAttr, function.arg_attrs if "arg_attrs" in function.attributes else [])
    return [mark["quantize.weight"].value for mark in marks if "quantize.weight" in mark]


def input_types(function: Any) -> list[Any]:
    types = list(function.type.inputs)[len(weight_keys(function)) :]
    if len(types) != len(function.type.results) + 1:
        raise Unusable("the module takes more than ids, a position and the cache; give quantize its --weights first")
    return types


def weights_file(module: ir.Module, path: Path) -> Path | None:
    attributes = module.operation.attributes
    if "quantize.weights_file" not in attributes:
        return None
    file = path.parent / attributes["quantize.weights_file"].value
    if not file.is_file():
        raise Unusable(f"the module's weights are not at {file}")
    return file


def as_main(module: ir.Module, name: str) -> bytes:
    """XLA compiles one function, and wants it to be called `main`."""
    function, stream = entry(module, name), io.BytesIO()
    ir.SymbolTable.set_symbol_name(function, "main")
    module.operation.write_bytecode(stream)
    ir.SymbolTable.set_symbol_name(function, name)
    return stream.getvalue()


def on_xla(module: ir.Module, path: Path) -> Runtime:
    backend, file = jax.extend.backend.get_backend(), weights_file(module, path)
    weights = jax.device_put(load_file(file)) if file else {}

    def compiled(name: str) -> Callable[..., Sequence[Any]]:
        try:
            program = backend.compile_and_load(as_main(module, name), backend.devices()[:1])
        except jax.errors.JaxRuntimeError as error:
            raise Unusable(f"XLA refuses {path}; was it written with --target xla?\n{str(error)[:500]}") from None
        leading = [weights[key] for key in weight_keys(entry(module, name))]
        return lambda *inputs: program.execute([*leading, *inputs])

    return Runtime({name: compiled(name) for name in ENTRIES}, jax.device_put)


def on_iree(module: ir.Module, path: Path) -> Runtime:
    import iree.compiler
    import iree.runtime

    if weight_keys(entry(module, "decode")):
        raise Unusable(f"{path} takes its weights as arguments; write it with --target iree")
    config = iree.runtime.Config("local-task")
    modules = []
    if file := weights_file(module, path):
        parameters = iree.runtime.ParameterIndex()
        parameters.load(str(file))
        modules.append(
            iree.runtime.create_io_parameters_module(config.vm_instance, parameters.create_provider("model"))
        )

    with tempfile.TemporaryDirectory() as folder:
        binary = f"{folder}/model.vmfb"
        try:
            iree.compiler.compile_file(str(path), output_file=binary, extra_args=IREE_FLAGS)
        except iree.compiler.CompilerToolError as error:
            raise Unusable(f"IREE refuses {path}; was it written with --target iree?\n{str(error)[:500]}") from None
        modules.append(iree.runtime.VmModule.mmap(config.vm_instance, binary))
    program = iree.runtime.load_vm_modules(*modules, config=config)[-1]
    functions = {name: program[name] for name in ENTRIES}
    return Runtime(functions, lambda array: iree.runtime.asdevicearray(config.device, array))


RUNTIMES = {"iree": on_iree, "xla": on_xla}


class LanguageModel:
    """A compiled module, and the cache of one text."""

    def __init__(self, path: Path, runtime: str) -> None:
        module = parse(path)
        ids, _, *cache = input_types(entry(module, "prefill"))
        self.prefill_length = ids.shape[1]
        self.cache_types = [(tensor.shape, DTYPES[str(tensor.element_type)]) for tensor in cache]
        self.capacity = cache[0].shape[2]
        self.runtime = RUNTIMES[runtime](module, path)
        self.reset()

    def reset(self) -> None:
        self.position = 0
        self.cache = [self.runtime.to_device(np.zeros(shape, dtype)) for shape, dtype in self.cache_types]

    def feed(self, ids: Sequence[int]) -> np.ndarray:
        """The logits of the token after `ids`. Whole chunks go through `prefill`, and the rest through `decode`."""
        if not 0 < len(ids) <= self.capacity - self.position:
            raise Unusable(f"got {len(ids)} tokens, and the cache has room for 1 to {self.capacity - self.position}")
        while len(ids) > 0:
            name, count = ("prefill", self.prefill_length) if len(ids) >= self.prefill_length else ("decode", 1)
            inputs = [self.runtime.to_device(np.array([x], np.int32)) for x in (ids[:count], self.position)]
            logits, *self.cache = self.runtime.functions[name](*inputs, *self.cache)
            ids, self.position = ids[count:], self.position + count
        return np.asarray(logits)[0].copy()

    def teacher_forced(self, ids: Sequence[int], prompt_length: int) -> np.ndarray:
        """A row of logits after the first `prompt_length` of `ids`, and one after each that follows."""
        self.reset()
        return np.stack([self.feed(ids[:prompt_length]), *(self.feed([token]) for token in ids[prompt_length:])])

    def continuation(self, logits: np.ndarray, temperature: float) -> Iterator[int]:
        """Tokens until the cache is full. `logits` are those of the first."""
        random = np.random.default_rng(0)
        while True:
            token = int(np.argmax(logits + temperature * random.gumbel(size=logits.shape) if temperature else logits))
            yield token
            if self.position == self.capacity:
                return
            logits = self.feed([token])


def generate(model: LanguageModel, tokenizer: Tokenizer, prompt: str, most: int, temperature: float) -> None:
    ids = tokenizer.encode(prompt).ids
    started = time.perf_counter()
    logits = model.feed(ids)
    prompted = time.perf_counter()

    special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    tokens = []
    for token in model.continuation(logits, temperature):
        tokens.append(token)
        if len(tokens) >= most or token in special:
            break
    finished = time.perf_counter()

    print(tokenizer.decode(ids + tokens))
    print(f"prompt: {len(ids)} tokens, {len(ids) / (prompted - started):.1f} a second", file=sys.stderr)
    # The first token comes with the prompt.
    if steps := len(tokens) - 1:
        print(f"decode: {steps} tokens, {steps / (finished - prompted):.1f} a second", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("module", type=Path)
    parser.add_argument("--tokenizer", type=Path, required=True, help="the model's tokenizer.json")
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--runtime", choices=RUNTIMES, default="iree", help="(default: iree)")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate (default: 64)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    parser.add_argument(
        "--logits",
        type=Path,
        help="an .npy file for the prompt's logits, from the end of one prefill on; nothing is generated",
    )
    options = parser.parse_args()
    if not options.tokenizer.is_file():
        parser.error(f"there is no file {options.tokenizer}")

    tokenizer = Tokenizer.from_file(str(options.tokenizer))
    try:
        model = LanguageModel(options.module, options.runtime)
        if options.logits:
            ids = tokenizer.encode(options.prompt).ids
            np.save(options.logits, model.teacher_forced(ids, model.prefill_length))
        else:
            generate(model, tokenizer, options.prompt, options.tokens, options.temperature)
    except (Unusable, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
