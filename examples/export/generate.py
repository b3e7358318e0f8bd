"""Generates text, on IREE or XLA, from what quantize has made of a module of from_hugging_face.py.

The module is text or bytecode, written for the same runtime with --target. If it names a weights file, that is loaded.

Needs jax and tokenizers; and for IREE, iree-base-compiler and iree-base-runtime.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

# The checkout's Python package serves if none is installed. These parts of it need no extension module.
sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))

from quantize import _runtimes  # noqa: E402
from quantize._errors import Error  # noqa: E402
from quantize._language_model import LanguageModel  # noqa: E402
from quantize._runtimes import modules  # noqa: E402


def load(path: Path, runtime: str, end_tokens: Collection[int] = ()) -> LanguageModel:
    module = modules.parse(path.read_bytes())
    functions = modules.functions_of(module)
    if "prefill" not in functions or "decode" not in functions:
        raise Error("the module lacks `prefill` or `decode`; export the model with from_hugging_face.py")
    decode = functions["decode"]
    weights = sum("quantize.weight" in marks for marks in modules.argument_marks(decode))
    if len(decode.type.inputs) != weights + 1 + len(decode.type.results):
        raise Error("the module takes more than ids, a position and the cache; give quantize its --weights first")
    if weights and runtime == "iree":
        raise Error(f"{path} takes its weights as arguments; write it with --target iree")

    file, attributes = None, module.operation.attributes
    if "quantize.weights_file" in attributes:
        file = path.parent / attributes["quantize.weights_file"].value
        if not file.is_file():
            raise Error(f"the module's weights are not at {file}")
    return LanguageModel(_runtimes.load(runtime, path, file), end_tokens)


def generate(model: LanguageModel, tokenizer: Tokenizer, prompt: str, most: int, temperature: float) -> None:
    ids = tokenizer.encode(prompt).ids
    # XLA compiles a function in its first call, which the clock should not count.
    model.feed([0] * min(model.prefill_length + 1, model.capacity))
    model.reset()
    started = time.perf_counter()
    logits = model.feed(ids)
    prompted = time.perf_counter()

    tokens = list(itertools.islice(model.continuation(logits, temperature, np.random.default_rng(0)), max(most, 1)))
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
    parser.add_argument("--runtime", choices=("iree", "xla"), default="iree", help="(default: iree)")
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
    if options.logits and options.logits.suffix != ".npy":
        parser.error("--logits must name an .npy file")

    tokenizer = Tokenizer.from_file(str(options.tokenizer))
    # The file keeps the settings of the last batch that the tokenizer was used for.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    try:
        model = load(options.module, options.runtime, special)
        if options.logits:
            ids = tokenizer.encode(options.prompt).ids
            logits = model.teacher_forced(ids, model.prefill_length)
            # Writing through a link would change the file that it shares.
            options.logits.unlink(missing_ok=True)
            np.save(options.logits, logits)
        else:
            generate(model, tokenizer, options.prompt, options.tokens, options.temperature)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
