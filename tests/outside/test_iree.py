"""IREE gives the report's numbers, with the command that we print, for this processor and for one with AVX2."""

import json
import platform
import re
import shlex
import subprocess
from pathlib import Path

import iree.compiler
import iree.runtime
import jax
import jax.numpy as jnp
import models
import numpy as np
import pytest
from conftest import quantize
from test_exporters import CASES, arguments
from test_forms import sqnr

CALLS = 20
CPU_INFO = Path("/proc/cpuinfo").read_text()
IS_ZNVER3 = re.search(r"AuthenticAMD\ncpu family\s*: 25\n", CPU_INFO) and "avx512f" not in CPU_INFO
CPUS = ["host", "znver3"] if platform.machine() == "x86_64" and not IS_ZNVER3 else ["host"]
FLAGS = """--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-opt-level=O3
    --iree-opt-data-tiling""".split()
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def load(module, flags):
    program = iree.runtime.load_vm_flatbuffer(iree.compiler.compile_str(module, extra_args=flags), driver="local-task")
    declaration = program.vm_module.lookup_function("main").reflection["iree.abi.declaration"]
    elements = re.findall(r"%input\d+: tensor<(?:[\d?]+x)*(\w+)>", declaration)

    def run(inputs):
        halves = {"bf16": jnp.bfloat16, "f16": np.float16}
        pairs = zip(inputs, elements, strict=True)
        results = program.main(*(np.asarray(array, halves.get(element)) for array, element in pairs))
        results = results if isinstance(results, list | tuple) else [results]
        return [np.array(result.to_host(), np.float64) for result in results]

    return run


def compiled_as_printed(summary, cpu):
    _, module, *words = shlex.split(re.search("Compile: (.*)", summary)[1])
    flags = [word.replace("cpu=host", f"cpu={cpu}") for word in words if word.startswith("--")]
    return load(Path(module).read_bytes(), flags)


def read_arrays(path):
    with np.load(path) as arrays:
        return [arrays[key] for key in sorted(arrays, key=lambda key: int(re.sub(r"\D", "", key)))]


def check_against_report(words, samples):
    """Each of many calls keeps what the report says, within 1.5 dB. Returns the summary."""
    summary = quantize(*words, "--target", "iree", "-o", "out.mlirbc", "--eval", samples, "--report", "r.json")
    reported = json.loads(Path("r.json").read_text())["outputs"]
    files, exact = sorted(Path(samples).glob("*.npz")), []
    for file in files:
        weights = words[words.index("--weights") :][:2] if "--weights" in words else []
        quantize("run", words[0], *weights, "--inputs", file, "-o", "exact.npz")
        exact.append(read_arrays("exact.npz"))
    inputs = list(map(read_arrays, files))
    for cpu in CPUS:
        run = compiled_as_printed(summary, cpu)
        for _ in range(CALLS):
            found = list(map(run, inputs))
            for position, output in enumerate(reported):
                pair = (np.concatenate([own[position].ravel() for own in side]) for side in (exact, found))
                assert output["sqnr_db"] is None or sqnr(*pair) > min(output["sqnr_db"], 60) - 1.5, (cpu, position)
    return summary


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_exporters_case_keeps_the_reports_figures(case):
    check_against_report([*arguments(case), "--effort", "quick"], case / "calib")


def export(function, samples, shapes=None):
    types = jax.export.symbolic_args_specs(tuple(samples[0]), shapes) if shapes else samples[0]
    Path("model.mlir").write_text(jax.export.export(jax.jit(function))(*types).mlir_module())
    Path("calib").mkdir()
    for number, sample in enumerate(samples):
        np.savez(f"calib/{number}.npz", **{f"arg{place}": array for place, array in enumerate(sample)})
    return ["model.mlir", "--calib", "calib"]


def attend(x):
    rows, length, width = x.shape
    query, key, value = (
        (x @ models.weights(seed, width, width)).reshape(rows, length, 2, -1).swapaxes(1, 2) for seed in range(3)
    )
    return (jax.nn.softmax(query @ key.swapaxes(2, 3) / 4) @ value).swapaxes(1, 2).reshape(x.shape)


@pytest.mark.parametrize(("length", "preset"), [(7, "w8a8"), (37, "w8a8"), (14, "w8")])
def test_attention_whose_rows_fill_no_whole_tiles(length, preset):
    words = export(attend, [[normal(1, length, 32)] for _ in range(8)])
    check_against_report([*words, "--preset", preset], "calib")


def test_one_float_row_by_a_long_and_narrow_weight():
    words = export(lambda x: jnp.tanh(x) @ models.weights(0, 2048, 8), [[normal(1, 2048)] for _ in range(4)])
    check_against_report([*words, "--preset", "w8", "--effort", "quick"], "calib")


def test_each_trip_of_a_scan_waits_for_the_last():
    stack = normal(4, 256, 256) / 16

    def layers(x):
        return jax.lax.scan(lambda stream, weight: (stream + jnp.tanh(stream @ weight), None), x, stack)[0]

    check_against_report([*export(layers, [[normal(64, 256)] for _ in range(4)]), "--effort", "quick"], "calib")


def test_an_open_batch_stays_open_and_an_open_length_is_fixed():
    samples = [[normal(1 + number % 3, 9, 32)] for number in range(6)]
    words = [*export(attend, samples, "rows, length, _"), "--effort", "quick"]
    check_against_report(words, "calib")

    quantize(*words, "-o", "neutral.mlir")
    quantize("convert", "neutral.mlir", "--target", "iree", "-o", "converted.mlirbc")
    assert Path("converted.mlirbc").read_bytes() == Path("out.mlirbc").read_bytes()
    command = ["quantize", "convert", "neutral.mlir", "--target", "iree", "--open-sizes", "5", "-o", "short.mlir"]
    run = compiled_as_printed(subprocess.run(command, capture_output=True, text=True, check=True).stderr, "host")
    x = normal(4, 5, 32)
    assert sqnr(np.asarray(attend(x)), run([x])[0]) > 20


def test_a_batch_whose_rows_mix_is_fixed_and_not_taken_apart():
    def bounded(x):
        # Only values beyond 1 show that the rows mix.
        return (x / jnp.maximum(abs(x).max(), 1)).reshape(x.shape[0], -1) @ models.weights(0, 12, 8)

    check_against_report(export(bounded, [[normal(4, 3, 4)] for _ in range(4)], "rows, _, _"), "calib")


def is_right_as_written(function, *inputs):
    try:
        run = load(jax.jit(function).lower(*inputs).as_text(), [*FLAGS, "--iree-llvmcpu-target-cpu=host"])
    except iree.compiler.CompilerToolError:
        return False
    return sqnr(np.asarray(function(*inputs)), run(inputs)[0]) > 60


def test_iree_misplaces_a_ragged_batch_without_barriers():
    assert not is_right_as_written(
        lambda a, scale, b: (a * scale) @ b, normal(2, 7, 12), normal(2, 7, 1), normal(2, 12, 8)
    )


def test_iree_cannot_tile_a_stored_mask():
    matrix = normal(16, 8)
    assert not is_right_as_written(
        lambda x, keep: jnp.where(keep[:, None], x @ matrix, 0), normal(4, 16), normal(4) > 0
    )
