"""Times the programs of a job of xla.rs, and prints {"Ok": milliseconds} or {"Err": why} for each."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROUNDS = 5
ROUND_SECONDS = 0.1


def dtype_name(element: str) -> str:
    if element == "i1":
        return "bool"
    kind = element.rstrip("0123456789")
    return {"f": "float", "bf": "bfloat", "i": "int", "ui": "uint"}[kind] + element.removeprefix(kind)


def compile_program(program: dict[str, Any]) -> Callable[[], object]:
    import jax
    import jax.extend.backend
    import numpy as np

    backend = jax.extend.backend.get_backend()
    executable = backend.compile_and_load(Path(program["module"]).read_bytes(), backend.devices()[:1])
    inputs = [jax.device_put(np.ones(own["shape"], dtype_name(own["element"]))) for own in program["inputs"]]

    def call() -> None:
        results = jax.block_until_ready(executable.execute(inputs))
        # An argument that is updated in place, as a cache is, lives on as a result.
        for position, used in enumerate(inputs):
            if used.is_deleted():
                heir = next(number for number, result in enumerate(results) if result.aval == used.aval)
                inputs[position] = results.pop(heir)

    return call


def median_milliseconds(call: Callable[[], object]) -> float:
    spent: list[float] = []
    while sum(spent) < ROUND_SECONDS:
        start = time.perf_counter()
        call()
        spent.append(time.perf_counter() - start)
    return 1e3 * statistics.median(spent)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    os.environ["JAX_ENABLE_X64"] = "1"
    # XLA starts a thread for each core that it may use.
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["threads"]])

    calls = {}
    timings: list[dict[str, Any]] = []
    for number, program in enumerate(job["programs"]):
        try:
            calls[number] = compile_program(program)
            calls[number]()
            timings.append({"Ok": float("inf")})
        except (RuntimeError, KeyError) as error:
            calls.pop(number, None)
            timings.append({"Err": str(error)[:400]})
    for _ in range(ROUNDS):
        for number, call in calls.items():
            timings[number]["Ok"] = min(timings[number]["Ok"], median_milliseconds(call))
    print(json.dumps(timings))


main()
